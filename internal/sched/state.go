package sched

import (
	"strings"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// A QuotaID mirrors polite.QuotaID.
type QuotaID = fleet.QuotaID

func quotaID(host string, k quotaKey) QuotaID {
	id := QuotaID{Partition: k.partition, Route: k.route, Bucket: k.bucket, Total: k.level == totalLevel}
	if group, ok := strings.CutPrefix(host, GroupPrefix); ok {
		id.Group = group
	} else {
		id.Host = host
	}
	return id
}

func (h *host) idOf(q *quota) QuotaID {
	id := quotaID(h.key, q.key)
	id.Scope = q.scopeName
	return id
}

// A State mirrors polite.QuotaState.
type State struct {
	Quota             QuotaID
	Pace              float64
	Reason            Reason
	HeldUntil         mono.Time
	Remaining         int64
	Unit              string
	Reset             mono.Time
	Waiting, InFlight int
}

// States returns the state of every quota, in no order.
func (s *Scheduler) States() []State {
	var states []State
	lead := mono.Lead()
	for h := range s.all() {
		h.mu.Lock()
		now := mono.Now()
		for q := range h.quotas() {
			if h.shown(q, now) {
				states = append(states, h.stateOf(q, now, lead))
			}
		}
		h.mu.Unlock()
	}
	return states
}

// shown reports whether q has anything to show.
func (h *host) shown(q *quota, now mono.Time) bool {
	switch {
	case q.provisional(), q.expired(h.limits, now):
		return false
	case !q.inferred(), q.users > 0:
		return true
	}
	state := q.pacer.State(now, &h.limits.Learning)
	return state.Pace > 0 || state.Remaining >= 0 || q.heldUntil(&pace.Demand{}, h.limits, now).After(now)
}

func (h *host) stateOf(q *quota, now mono.Time, lead time.Duration) State {
	learned := q.pacer.State(now, &h.limits.Learning)
	s := State{
		Quota:     h.idOf(q),
		Pace:      learned.Pace,
		Reason:    reasonOf(learned.Cause),
		Remaining: learned.Remaining,
		Unit:      learned.Unit,
		Reset:     learned.Reset,
		Waiting:   int(q.waiting),
		InFlight:  int(q.inFlight),
	}
	if pace := q.rates.Pace(); pace > 0 && (s.Pace == 0 || pace <= s.Pace) {
		s.Pace, s.Reason = pace, Rate
	}
	if window, ok := q.rates.Tightest(now); ok {
		s.tighten(window)
	}
	if window, ok := q.account.Tightest(now, lead); ok {
		s.tighten(window)
	}
	if w := q.pacer.Next(now, &pace.Demand{}, &h.limits.Learning); w.Held.After(now) {
		s.HeldUntil, s.Reason = w.Held, reasonOf(w.Cause)
	} else if s.Reason == "" && q.queue != nil {
		s.Reason = q.queue.reason
	}
	return s
}

// tighten makes window the one that s shows, if less is left of it.
func (s *State) tighten(window limit.Balance) {
	lower := window.Remaining < s.Remaining && (window.Unit == s.Unit || window.Remaining == 0)
	if lower || s.Remaining < 0 {
		s.Remaining, s.Unit, s.Reset = window.Remaining, window.Unit, window.Reset
	}
}
