package polite

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/pace"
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

func quotaID(hostKey string, k quotaKey) QuotaID {
	id := QuotaID{Partition: k.partition, Route: k.route, Bucket: k.bucket, Total: k.level == totalLevel}
	if group, ok := strings.CutPrefix(hostKey, groupPrefix); ok {
		id.Group = group
	} else {
		id.Host = hostKey
	}
	return id
}

// QuotaState is a quota at one moment.
type QuotaState struct {
	Quota QuotaID

	// Pace is the ceiling in calls a second, or 0 if there is none. Reason is
	// what sets it, or what is holding calls altogether.
	Pace   float64
	Reason Reason

	// HeldUntil is the time before which the server is known to take no call.
	// It is zero if there is no such hold.
	HeldUntil time.Time

	// Remaining is what is left of the tightest quota that the server reports,
	// or -1 if it reports none. Unit is empty for requests. Reset is zero
	// unless the server has given it.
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
	for h := range t.hosts.all() {
		states = h.appendStates(states)
	}
	slices.SortFunc(states, func(a, b QuotaState) int {
		x, y := a.Quota, b.Quota
		return cmp.Or(
			strings.Compare(x.Host, y.Host), strings.Compare(x.Group, y.Group),
			strings.Compare(x.Partition, y.Partition), strings.Compare(x.Route, y.Route),
			strings.Compare(x.Bucket, y.Bucket), cmp.Compare(x.level(), y.level()),
		)
	})
	return states
}

func (id QuotaID) level() level {
	if id.Total {
		return totalLevel
	}
	return partitionLevel
}

func (h *host) appendStates(states []QuotaState) []QuotaState {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for q := range h.quotas() {
		if !q.provisional() && !q.expired(h.policy, now) {
			states = append(states, h.stateOf(q, now))
		}
	}
	return states
}

func (h *host) stateOf(q *quota, now time.Time) QuotaState {
	learned := q.pacer.State(now, &h.policy.learning)
	s := QuotaState{
		Quota:     quotaID(h.key, q.key),
		Pace:      learned.Pace,
		Reason:    reasonOf(learned.Cause),
		Remaining: learned.Remaining,
		Unit:      learned.Unit,
		Reset:     learned.Reset,
		Waiting:   int(q.waiting),
		InFlight:  int(q.inFlight),
	}
	if pace := q.rates.Pace(); pace > 0 && (s.Pace == 0 || pace <= s.Pace) {
		s.Pace, s.Reason = pace, reasonRate
	}
	if w := q.pacer.Next(now, pace.Demand{}, &h.policy.learning); w.Held.After(now) {
		s.HeldUntil, s.Reason = w.Held, reasonOf(w.Cause)
	} else if s.Reason == "" && q.line != nil {
		s.Reason = q.line.reason
	}
	return s
}
