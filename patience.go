package polite

// This file is how waiting has an end: which calls would wait in vain.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

// latest returns the last moment for sending c, or zero if it has no deadline.
// A write needs a round trip to spare: cut off midway, its fate is unknown.
func (c *claim) latest(now time.Time, roundTrip time.Duration) time.Time {
	if !c.write || c.deadline.IsZero() {
		return c.deadline
	}
	if left := c.deadline.Sub(now); roundTrip >= left {
		roundTrip = max(0, left/2) // its caller expects it to be quicker than most
	}
	return c.deadline.Add(-roundTrip)
}

// affords reports whether every quota of p could ever hold c's cost.
func (h *host) affords(c *claim, p *path) bool {
	return !slices.ContainsFunc(p[:], func(q *quota) bool {
		return q != nil && (!limit.Fits(h.policy.rulesFor(q.key), c.cost) || !q.pacer.Fits(c.cost, &h.policy.learning))
	})
}

// earliest returns a time before which c is sure not to go, behind the calls in
// ahead, and whether the server is holding it for longer than calls sit out.
func (h *host) earliest(c *claim, p *path, ahead *limit.Tally, now time.Time) (at time.Time, hopeless bool) {
	start := now // of the calls ahead, which a pause holds as well
	for _, q := range p {
		if q != nil && ahead != nil {
			start = limit.Later(start, q.pacer.PausedUntil(&h.policy.learning))
		}
	}
	at = limit.Later(now, p.home().share.due(c.cost, now))
	for _, q := range p {
		if q == nil {
			continue
		}
		held := q.heldUntil(c.cost, h.policy, now)
		hopeless = hopeless || h.hopeless(q, held, now)
		at = limit.Later(at, limit.Later(held, h.ratesDue(q, c.cost, ahead, start)))
	}
	return at, hopeless
}

// ratesDue returns the time before which the configured rates let no call of
// this cost go on q.
func (h *host) ratesDue(q *quota, cost limit.Cost, ahead *limit.Tally, now time.Time) time.Time {
	if ahead == nil && h.onLease() {
		return time.Time{} // the store has the last word on the very next call
	}
	return q.rates.Due(now, ahead, cost)
}

func (h *host) hopeless(q *quota, held, now time.Time) bool {
	most := h.policy.MaxPause
	return held.After(now) && (held.Sub(now)-mostJitter(most) > most || q.pacer.Refusing() >= most)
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

// cullStep is by how much a hold must grow for the lines below to be culled again.
const cullStep = 100 * time.Millisecond

// cull turns away the calls that the hold on q dooms: those in its line, and
// when the server has just begun to hold it, those behind them in narrower ones.
func (h *host) cull(q *quota, now time.Time, todo *worklist) {
	l, head := q.line, q.line.head()
	held := q.heldUntil(head.cost, h.policy, now)
	if held.After(now) && held.Sub(l.culled) > cullStep && l.level > bucketLevel {
		l.culled = held
		for _, below := range l.below() {
			if below.doomsSome(held) {
				h.cullLine(below, now, todo)
			}
		}
	}
	certain := limit.Later(held, limit.Later(h.ratesDue(q, head.cost, nil, now), q.share.due(head.cost, now)))
	if l.doomsSome(certain) || head.noWait || h.hopeless(q, held, now) || !h.affords(&head.claim, &head.path) {
		h.cullLine(l, now, todo)
	}
}

func (h *host) cullLine(l *line, now time.Time, todo *worklist) {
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
