package polite

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A QuotaID names a quota. It holds no secret and no part of a URL but the host.
type QuotaID struct {
	Host      string // with its port, unless the default; empty for a group
	Group     string // Policy.Group
	Partition string // a hash of the Policy.Partition value
	Route     string // a pattern from Policy.Routes
	Bucket    string // the server's name for it; per resource, with "#" and a hash added
	Scope     string // an opaque name for calls that were found to have a limit of their own
	Total     bool   // the quota of Policy.TotalRates, which spans all partitions
}

// QuotaState is a quota at one moment.
type QuotaState struct {
	Quota QuotaID

	// Pace is the ceiling in calls a second, and Cap that on calls in flight; each is
	// 0 if there is none. Reason is what sets them, or what is holding calls altogether.
	Pace   float64
	Cap    int
	Reason Reason

	// HeldUntil is the time before which the server is known to take no call.
	// It is zero if there is no such hold.
	HeldUntil time.Time

	// Remaining is what is left of the tightest window that is configured or
	// quota that the server reports, or -1 if there is neither. Unit is empty for
	// requests. Reset is when more comes, or zero if that is not known. With a
	// Store, what other processes have spent counts as of this one's last call.
	Remaining int64
	Unit      string
	Reset     time.Time

	// Waiting counts each call once, at its narrowest quota. InFlight counts a
	// call at every quota that it draws on.
	Waiting  int
	InFlight int
}

// Snapshot returns the state of every quota, ordered by name. Its cost grows
// with their number, so it suits a status page or a scrape, not every call.
func (t *Transport) Snapshot() []QuotaState {
	var states []QuotaState
	for _, s := range t.queue.States() {
		if !s.Counted {
			s.Remaining = -1
		}
		states = append(states, QuotaState{
			Quota: QuotaID(s.Quota), Pace: s.Pace, Cap: s.Cap, Reason: Reason(s.Reason), HeldUntil: s.HeldUntil.Wall(),
			Remaining: s.Remaining, Unit: s.Unit, Reset: s.Reset.Wall(), Waiting: s.Waiting, InFlight: s.InFlight,
		})
	}
	slices.SortFunc(states, func(a, b QuotaState) int {
		x, y := a.Quota, b.Quota
		return cmp.Or(
			strings.Compare(x.Host, y.Host), strings.Compare(x.Group, y.Group),
			strings.Compare(x.Partition, y.Partition), strings.Compare(x.Route, y.Route),
			strings.Compare(x.Bucket, y.Bucket), strings.Compare(x.Scope, y.Scope), cmp.Compare(x.width(), y.width()),
		)
	})
	return states
}

// width puts a host's total after the quota of its calls that have no partition.
func (id QuotaID) width() int {
	if id.Total {
		return 1
	}
	return 0
}
