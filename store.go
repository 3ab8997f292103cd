package polite

import (
	"context"
	"time"
)

// A Store keeps quotas for a fleet of processes, so that together they behave as
// one client. Package politeredis has one; few programs need to write their own.
//
// Later releases may add fields to the request and the lease, but no method.
// Times are durations from the moment of the call, so clocks need not agree.
type Store interface {
	// Lease records what the request reports and reserves calls on all of its
	// quotas, in one atomic step. It must be safe for concurrent use.
	Lease(context.Context, LeaseRequest) (Lease, error)
}

// A LeaseRequest asks a [Store] for leave to send some calls.
type LeaseRequest struct {
	// Member is a random name for the asking Transport.
	Member string

	// Quotas are those that each call draws on, narrowest first. They all have
	// the same Host or Group.
	Quotas []SharedQuota

	// Calls is how many calls are wanted, or 0 to report only. Each costs Cost,
	// by unit; the empty unit, for requests, is always there.
	Calls int
	Cost  map[string]int

	// MaxWait is how long the first call can wait. Nothing later is reserved.
	MaxWait time.Duration
}

// A SharedQuota is one quota in a [LeaseRequest], with this member's news of it.
type SharedQuota struct {
	Quota QuotaID
	Rates []Rate

	// Pause is for how much longer the server has asked that nothing be sent.
	Pause time.Duration

	// Reported holds the server's own counts that are new since the last request.
	Reported []ReportedQuota

	// Settled corrects earlier leases, by unit: what was spent beyond them or,
	// if negative, what was not needed.
	Settled map[string]int

	// Spent is, for each of Rates, how much of it this member has used up by its
	// own count, and Members the size of the fleet as it last heard; both are
	// zero on first contact. They let a store that has lost its record go on
	// without a burst. Rejoining says that the member has been sending without
	// the store, so that even a record which survived is short.
	Spent     []int
	Members   int
	Rejoining bool
}

// A ReportedQuota is what a server says is left of a window.
type ReportedQuota struct {
	Name      string // tells it from the server's other windows
	Unit      string
	Remaining int
	Reset     time.Duration
}

// A Lease is a [Store]'s answer: the first of Calls may go after Wait, and each
// further one a Gap later. Those not sent within Valid of the first's time lapse.
// If Calls is 0, nothing was reserved, and there is no use asking before Wait.
type Lease struct {
	Calls int
	Wait  time.Duration
	Gap   time.Duration
	Valid time.Duration

	// Paused says that nothing was reserved because the server holds one of the
	// quotas for Wait, rather than because of a configured rate.
	Paused bool

	// Members is, for each quota, how many members have drawn on it lately.
	Members []int
}
