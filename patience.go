package polite

// This file is how waiting has an end: which calls would wait in vain.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

// latest returns the last moment for sending c, or zero if it has no deadline.
// A write needs a round trip to spare: cut off midway, its fate is unknown.
func (c *claim) latest(roundTrip time.Duration) time.Time {
	if c.write && !c.deadline.IsZero() {
		return c.deadline.Add(-roundTrip)
	}
	return c.deadline
}

func (c *claim) tooLate(at time.Time, roundTrip time.Duration) bool {
	return !c.deadline.IsZero() && !at.Before(c.latest(roundTrip))
}

// affords reports whether every quota of p could ever hold c's cost.
func (h *host) affords(c *claim, p *path) bool {
	return !slices.ContainsFunc(p[:], func(q *quota) bool {
		return q != nil && (!q.rates.Fits(c.cost) || !q.pacer.Fits(c.cost, &h.policy.learning))
	})
}

// earliest returns a time before which c is sure not to go, behind the calls in
// ahead, and whether the server is holding it for longer than calls sit out.
func (h *host) earliest(c *claim, p *path, ahead *limit.Tally, now time.Time) (at time.Time, hopeless bool) {
	at = now
	for _, q := range p {
		if q == nil {
			continue
		}
		held := q.heldUntil(c.cost, h.policy, now)
		hopeless = hopeless || h.hopeless(q, held, now)
		at = limit.Later(at, limit.Later(held, h.ratesDue(q, c.cost, ahead, now)))
	}
	return at, hopeless
}

// ratesDue returns the time before which the configured rates let no call of
// this cost go on q.
func (h *host) ratesDue(q *quota, cost limit.Cost, ahead *limit.Tally, now time.Time) time.Time {
	due := q.rates.Due(now, ahead, cost)
	if s := q.share; s != nil && h.onLease() {
		if ahead == nil {
			due = time.Time{} // the store has the last word on the very next call
		}
		if s.calls == 0 || s.covers(cost, now) {
			due = limit.Later(due, s.next)
		}
	}
	return due
}

func (h *host) hopeless(q *quota, held, now time.Time) bool {
	return held.After(now) && (held.Sub(now) > h.policy.MaxPause || q.pacer.Refusing() >= h.policy.MaxPause)
}

// obstacle returns why w would wait in vain, or nil.
func (h *host) obstacle(w *waiter, now time.Time) error {
	if !h.affords(&w.claim, &w.path) {
		return ErrCostTooHigh
	}
	at, hopeless := h.earliest(&w.claim, &w.path, w.ahead(), now)
	switch {
	case at.After(now) && w.noWait:
		return &WaitError{RetryAt: at, reason: reasonNoWait}
	case at.After(now) && !w.latest.IsZero() && !at.Before(w.latest):
		return &WaitError{RetryAt: at, reason: reasonDeadline}
	case hopeless:
		return &WaitError{RetryAt: at, reason: reasonMaxPause}
	}
	return nil
}

// ahead returns the calls known to go before w, if it is yet to join its line.
func (w *waiter) ahead() *limit.Tally {
	if leaf := w.path.leaf(); w.index[leaf.key.level] == notInLine {
		return leaf.line.ahead(w.rank)
	}
	return nil
}

// forecast returns the best guess at when w could go, were it to start again.
func (h *host) forecast(w *waiter, now time.Time) time.Time {
	w.withdraw(bucketLevel)
	at, _ := h.earliest(&w.claim, &w.path, w.ahead(), now)
	for _, q := range w.path {
		if q != nil {
			at = limit.Later(at, h.holdOn(q, &w.claim, now, true).until)
		}
	}
	return at
}

// cull turns away the calls in q's line that the hold on it dooms. A narrower
// line then sends up its next call, which is judged in its turn.
func (h *host) cull(q *quota, now time.Time, todo *worklist) {
	l, head := q.line, q.line.head()
	held := q.heldUntil(head.cost, h.policy, now)
	certain := limit.Later(held, h.ratesDue(q, head.cost, nil, now))
	late := !l.soonest.IsZero() && !certain.Before(l.soonest)
	if !late && !head.noWait && !h.hopeless(q, held, now) && h.affords(&head.claim, &head.path) {
		return
	}
	l.soonest = time.Time{}
	for _, w := range slices.Clone(l.waiters) {
		if err := h.obstacle(w, now); err != nil && w.settings.version == h.version {
			h.turnAway(w, err)
			todo.addPath(&w.path)
		} else {
			l.noteDeadline(w)
		}
	}
}
