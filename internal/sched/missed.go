package sched

// This file is what the queue and the learners tell each other of waiting calls.

import (
	"slices"

	"github.com/polite/polite/internal/mono"
)

// noteArrival tells the quotas of p of a new call, since how calls come shows
// whether they would pile up under too slow a pace.
func (p *path) noteArrival(now mono.Time) {
	for _, q := range p {
		if q != nil {
			q.pacer.Arrived(now)
		}
	}
}

// noteMissed tells the quotas of p of a call that is turned away for want of time
// or room, since a pace that they have only guessed may be to blame.
func (p *path) noteMissed(reason Reason, now mono.Time) {
	if reason != Deadline && reason != QueueFull {
		return
	}
	for _, q := range p {
		if q != nil {
			q.pacer.Missed(now)
		}
	}
}

// yieldIfFailing ranks r as a call that has been a probe if its route is failing,
// so that calls on other routes are not held behind it.
func (r *Request) yieldIfFailing(p *path) {
	if slices.ContainsFunc(p[:], func(q *quota) bool { return q != nil && q.pacer.Failing(r.shape) }) {
		r.probes = max(r.probes, 1)
	}
}
