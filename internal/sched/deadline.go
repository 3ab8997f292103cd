package sched

// This file is how waiting has an end: which calls would wait in vain.

import (
	"slices"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// affords reports whether every quota of p could ever hold r's cost.
func (h *host) affords(r *Request, p *path) bool {
	return !slices.ContainsFunc(p[:], func(q *quota) bool {
		return q != nil && (!limit.Fits(h.limits.rulesFor(q.key), r.Cost) || !q.pacer.Fits(r.Cost, &h.limits.Learning))
	})
}

// earliest returns a time before which r is sure not to go, behind the calls in
// ahead, and whether the server is holding it for longer than calls sit out.
func (h *host) earliest(r *Request, p *path, ahead *limit.Tally, now mono.Time) (at mono.Time, tooLong bool) {
	start := now // of the calls ahead, which a pause holds as well
	for _, q := range p {
		if q != nil && ahead != nil {
			start = max(start, q.pacer.PausedUntil(&h.limits.Learning))
		}
	}
	at = max(now, h.leaseDue(r, p, now))
	d := h.limits.demandOf(r)
	for _, q := range p {
		if q == nil {
			continue
		}
		held := q.heldUntil(&d, h.limits, now)
		tooLong = tooLong || h.pastMaxPause(q, held, now)
		at = max(at, held)
		// On lease, the store has the last word on the very next call.
		if ahead != nil || !h.onLease() {
			at = max(at, q.rates.DueLeaving(d.Reserve, start, ahead, d.Cost))
		}
	}
	return at, tooLong
}

func (h *host) pastMaxPause(q *quota, held, now mono.Time) bool {
	most := h.limits.MaxPause
	return held.After(now) && (held.Sub(now)-mostJitter(most) > most || q.pacer.Refusing() >= most)
}

// denial returns why t would wait in vain behind the calls in ahead, or nil.
func (h *host) denial(t *Ticket, ahead *limit.Tally, now mono.Time) *Denial {
	if !h.affords(&t.request, &t.path) {
		return &Denial{Reason: Cost}
	}
	at, tooLong := h.earliest(&t.request, &t.path, ahead, now)
	switch waits := at.After(now); {
	case waits && t.request.NoWait:
		return &Denial{Reason: NoWait, RetryAt: at}
	case waits && !t.latest.IsZero() && !at.Before(t.latest):
		return &Denial{Reason: Deadline, RetryAt: at}
	case tooLong:
		return &Denial{Reason: MaxPause, RetryAt: at}
	}
	return nil
}

// probeSpent has a spent quota put to the test if t is about to be lost to it,
// since some are not enforced. It reports whether t's prospects have changed.
func (h *host) probeSpent(t *Ticket, now mono.Time) (changed bool) {
	if t.request.NoWait {
		return false
	}
	d := h.limits.demandOf(&t.request)
	for _, q := range t.path {
		if q == nil {
			continue
		}
		w := q.pacer.Next(now, &d, &h.limits.Learning)
		tooLate := !t.latest.IsZero() && w.Paced.After(now) && !w.Paced.Before(t.latest)
		if (tooLate || h.pastMaxPause(q, w.Held, now)) && q.pacer.ProbeSpent(now, &d, &h.limits.Learning) {
			h.marked.add(q)
			changed = true
		}
	}
	return changed
}

// rejectExpired turns away the calls that the hold on q dooms, and reports
// whether anything changed. It looks only at the one that can wait least and at
// the head, until each is safe; any other has its own alarm, or comes to the head.
func (h *host) rejectExpired(q *quota, now mono.Time) (rejected bool) {
	for h.rejectIfDenied(q.deadlines.soonest(), now) {
		rejected = true
	}
	return rejected || h.rejectIfDenied(q.queue.head(), now)
}

func (h *host) rejectIfDenied(t *Ticket, now mono.Time) bool {
	if t == nil || t.stale() {
		return false
	}
	if h.repath(t, now) || h.probeSpent(t, now) {
		return true
	}
	denial := h.denial(t, nil, now)
	if denial != nil {
		t.path.noteMissed(denial.Reason, now)
		h.reject(t, denial)
	}
	return denial != nil
}

// reject ends t's wait with err.
func (h *host) reject(t *Ticket, err error) {
	h.dequeue(t)
	h.unpin(&t.path)
	t.decide(err)
}

// giveUp ends t's wait, with the best guess at when it could go were it to
// start again.
func (h *host) giveUp(t *Ticket, reason Reason, now mono.Time) {
	t.path.noteMissed(reason, now)
	denial := &Denial{Reason: reason}
	h.reject(t, denial)
	r, p := &t.request, &t.path
	denial.RetryAt, _ = h.earliest(r, p, p.leaf().queue.ahead(r), now)
	for _, q := range p {
		if q != nil {
			denial.RetryAt = max(denial.RetryAt, h.holdOn(q, r, p, true, now).until)
		}
	}
}
