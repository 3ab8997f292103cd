package polite

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/gate"
)

// A Store keeps quotas for a fleet of processes, so that together they behave as
// one client. Packages politeredis and politefile each have one; few programs
// need to write their own.
//
// Later releases may add fields to the request and the lease, but no method.
// Times are durations from the moment of the call, so clocks need not agree.
//
// A Store may have the methods Timeout() time.Duration and FailClosed() bool,
// which give the defaults for [Config.StoreTimeout] and [Config.FailClosed].
type Store interface {
	// Lease records what the request reports and reserves calls on all of its
	// quotas, in one atomic step. It must be safe for concurrent use, and is
	// called by up to 256 goroutines of a Transport at once. The context has no
	// deadline, but is canceled when the Transport gives up; see [Config.StoreTimeout].
	Lease(context.Context, LeaseRequest) (Lease, error)
}

// A LeaseRequest asks a [Store] for leave to send some calls.
type LeaseRequest struct {
	// Member is a random name for the asking Transport.
	Member string

	// Quotas are those that each call draws on, narrowest first. There is at
	// least one, and they all have the same Host or Group.
	Quotas []SharedQuota

	// Calls is the most calls that are wanted, or 0 to report only. Each costs
	// Cost, by unit; the empty unit, for requests, is always there.
	Calls int
	Cost  map[string]int

	// MaxWait is how far ahead the first call may be reserved.
	MaxWait time.Duration

	// Span is for how long a lease has to last if this member is to fetch the
	// next in time. It grows with the distance to the store. Zero leaves it to the store.
	Span time.Duration

	// Reserve is the share of each window, burst and reported quota that these
	// calls must leave unspent; see [Policy.Reserve]. While they wait for that,
	// nothing is reserved for them, and the lease is not Paused.
	Reserve float64

	// Settled corrects what earlier leases charged to all of Quotas.
	Settled []Settlement
}

// A SharedQuota is one quota in a [LeaseRequest], with this member's news of it.
type SharedQuota struct {
	Quota QuotaID
	Rates []Rate

	// Pause is for how much longer the server has asked that nothing be sent.
	Pause time.Duration

	// Holds are pauses for some of the quota's calls only, by an opaque name for
	// those. A store keeps the longest under each name and hands them back in
	// every [Lease], and the members obey them.
	Holds map[string]time.Duration

	// Pace, if positive, is the calls a second that the fleet has learned from
	// refusals. These calls are to go that far apart from each other, and from all that
	// were leased on this quota under any pace. It may change at any moment, so nothing
	// is reserved beyond a span: a member is told when to come back for its turn.
	Pace float64

	// Search is this member's news of the search for that pace.
	Search SharedSearch

	// Reported holds the server's own counts that are new since the last request.
	Reported []ReportedQuota

	// Withdrawn names reported quotas to forget, since they have turned out to
	// count only some of this quota's calls.
	Withdrawn []string

	// Stamp and Members are from the last [Lease] on this quota, or zero. Spent
	// is, for each of Rates, how much of it this member has used up by its own
	// count, and FleetSpent is that Lease's Spent, for the windows that have not
	// passed since. With them a store can tell that it has lost its record, and go
	// on without a burst.
	Stamp      int64
	Members    int
	Spent      []int
	FleetSpent []int
}

// A SharedSearch is how the members of a fleet learn one pace. A [Store] keeps one for
// each quota, until two minutes after the last news of it.
//
// If a request has a Version above the stored one, its Text takes the place of that,
// and the counts start from zero. Otherwise its counts are added to the stored ones.
type SharedSearch struct {
	Version int64
	Text    string // up to 4 KiB of ASCII, which only members read

	// Age is, in a [Lease], how long ago Text was stored.
	Age time.Duration

	// Sent and Refused count attempts: in a request, those since the member's last, and
	// in a lease, the fleet's since Text was stored.
	Sent, Refused int
}

// A ReportedQuota is what a server says is left of a window. It replaces one of
// the same name that resets seconds earlier.
type ReportedQuota struct {
	Name      string // tells it from the server's other windows
	Unit      string
	Limit     int // what a new window holds; 0 if unknown
	Remaining int
	Reset     time.Duration
}

// A Settlement is a difference between what was leased and what was spent.
type Settlement struct {
	Unit string

	// A positive N was spent without a lease, in the course of the last Age.
	// A negative N was leased for Age ago, and not needed.
	N   int
	Age time.Duration

	// Unsent says that N is of calls that never went. A window can have those
	// back, but a bucket cannot: their time has passed, or others follow it.
	Unsent bool

	// Booking is, for a negative N, that of the [Lease] that charged it or of an
	// earlier one, or zero. Unlike Age, it stays true if the request is delayed.
	Booking int64
}

// A Lease is a [Store]'s answer: the first of Calls may go after Wait, and each
// further one a Gap later. Those not sent within Valid of the first's time lapse.
// If Calls is 0, nothing was reserved, and no call can go before Wait.
type Lease struct {
	Calls int
	Wait  time.Duration
	Gap   time.Duration
	Valid time.Duration

	// Paused says that nothing was reserved because the server holds one of the
	// quotas for Wait, rather than because of a configured rate.
	Paused bool

	// Reason says what else Wait is for, if not a configured rate: "quota" for one
	// that the server reports, of which the calls must leave a reserve, or "learned"
	// for a pace.
	Reason Reason

	// Members is, for each quota, how many members have drawn on it lately.
	Members []int

	// Spent is, for each quota and each of its Rates, how much of the current
	// window the fleet has spent, this lease included. It is zero for an even pace.
	Spent [][]int

	// Holds is what is left of those that any member has reported for the quotas.
	Holds map[string]time.Duration

	// Paces is, for each quota, the pace that was last stated for it, or zero.
	Paces []float64

	// Searches has one for each quota. If it is empty, each member learns its own pace.
	Searches []SharedSearch

	// Stamp means something to the store alone, which gets it back in the next
	// [SharedQuota].
	Stamp int64

	// Booking tells the store, which gets it back in a [Settlement], when these
	// calls were charged. It is greater for a later time, or else always zero.
	Booking int64
}

const defaultStoreTimeout = 250 * time.Millisecond

func fleetSettings(cfg Config) (fleet.Settings, error) {
	switch {
	case cfg.StoreTimeout < 0:
		return fleet.Settings{}, errors.New("polite: StoreTimeout: must not be negative, or a store that hangs would hang every call")
	case cfg.FleetSize < 0:
		return fleet.Settings{}, errors.New("polite: FleetSize: must not be negative")
	case cfg.FailClosed && cfg.FailOpen:
		return fleet.Settings{}, errors.New("polite: FailOpen: must not be set together with FailClosed")
	}
	timeout, failClosed := defaultStoreTimeout, cfg.FailClosed
	if s, ok := cfg.Store.(interface{ Timeout() time.Duration }); ok && s.Timeout() > 0 {
		timeout = s.Timeout()
	}
	if s, ok := cfg.Store.(interface{ FailClosed() bool }); ok && s.FailClosed() {
		failClosed = !cfg.FailOpen
	}
	return fleet.Settings{
		Store:      askerOf(cfg.Store),
		Member:     rand.Text(),
		Timeout:    cmp.Or(cfg.StoreTimeout, timeout),
		Stretch:    cfg.StoreTimeout == 0,
		Size:       max(1, cfg.FleetSize),
		FailClosed: failClosed,
	}, nil
}

// askerOf returns s as the scheduler calls it, or nil if s is. The types above
// cannot be aliases of the scheduler's, which would hide their fields from users.
func askerOf(s Store) func(context.Context, fleet.Request) (fleet.Reply, error) {
	if s == nil {
		return nil
	}
	return func(ctx context.Context, r fleet.Request) (fleet.Reply, error) {
		l, err := s.Lease(ctx, leaseRequestOf(r))
		return replyOf(l), err
	}
}

func replyOf(l Lease) fleet.Reply {
	r := fleet.Reply{
		Calls: l.Calls, Wait: l.Wait, Gap: l.Gap, Valid: l.Valid, Paused: l.Paused, Reason: gate.Reason(l.Reason),
		Members: l.Members, Spent: l.Spent, Stamp: l.Stamp, Booking: l.Booking,
	}
	for _, s := range l.Searches {
		r.Searches = append(r.Searches, fleet.Search(s))
	}
	for scope, left := range l.Holds {
		r.Holds = append(r.Holds, fleet.Pause{Scope: scope, For: left})
	}
	return r
}

func leaseRequestOf(r fleet.Request) LeaseRequest {
	req := LeaseRequest{Member: r.Member, Calls: r.Calls, MaxWait: r.MaxWait, Span: r.Span, Reserve: r.Reserve}
	if r.Calls > 0 {
		req.Cost = make(map[string]int, len(r.Cost))
	}
	for _, a := range r.Cost {
		req.Cost[a.Unit] = clampInt(a.N)
	}
	for _, q := range r.Quotas {
		req.Quotas = append(req.Quotas, sharedQuotaOf(q))
	}
	for _, s := range r.Settled {
		req.Settled = append(req.Settled, Settlement{Unit: s.Unit, N: clampInt(s.N), Age: s.Age, Unsent: s.Unsent, Booking: s.Booking})
	}
	return req
}

func sharedQuotaOf(q fleet.Quota) SharedQuota {
	shared := SharedQuota{Quota: QuotaID(q.ID), Pause: q.Pause, Withdrawn: q.Withdrawn, Stamp: q.Stamp, Members: q.Members, FleetSpent: q.FleetSpent}
	shared.Pace, shared.Search = q.Pace, SharedSearch(q.Search)
	for i, spent := range q.Spent {
		shared.Rates = append(shared.Rates, rateOf(q.Rules[i]))
		shared.Spent = append(shared.Spent, clampInt(spent))
	}
	if len(q.Holds) > 0 {
		shared.Holds = make(map[string]time.Duration, len(q.Holds))
	}
	for _, h := range q.Holds {
		shared.Holds[h.Scope] = h.For
	}
	for _, w := range q.Reported {
		shared.Reported = append(shared.Reported, ReportedQuota{w.Name, w.Unit, clampInt(w.Limit), clampInt(w.Remaining), w.Reset})
	}
	return shared
}

func clampInt(n int64) int { return int(max(math.MinInt32, min(n, math.MaxInt32))) }
