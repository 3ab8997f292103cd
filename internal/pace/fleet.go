package pace

// This file is what a Pacer tells the other members of a fleet, and hears from them.

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// SharedBy records how many clients are known to draw on the quota.
func (p *Pacer) SharedBy(members int) { p.members = int32(min(members, 1<<20)) }

// Pause holds the quota because of what another member has heard.
func (p *Pacer) Pause(until, now mono.Time) {
	h := &p.hold
	if h.streak == 0 {
		h.streak, h.episode = 1, &episode{began: now, holds: 1}
	}
	h.until, h.covered, h.probing = max(h.until, until), p.last, false
	p.sent = now // belief in a hold runs from the last activity
}

// PausedUntil returns the end of the hold after a refusal, as far as believed.
func (p *Pacer) PausedUntil(o *Options) mono.Time {
	return min(p.hold.until, p.believedUntil(o))
}

// Backdate returns the slot to record for a call that spent waited in the fleet's
// line. Were that added to the gap of a learned pace, the member would get one
// call in each round of the others' leases, and its pace would never be put to the test.
func (p *Pacer) Backdate(slot mono.Time, waited time.Duration) mono.Time {
	if p.inferred == nil {
		return slot
	}
	return min(slot, max(p.inferred.search.next, slot.Add(-waited)))
}

// LearnedPace returns the pace inferred from refusals, in calls a second, or 0.
// During a retest or an episode, that is the pace before it.
func (p *Pacer) LearnedPace() float64 {
	if p.inferred == nil {
		return 0
	}
	switch s := &p.inferred.search; {
	case s.floor > 0:
		return s.floor
	case !s.stopped.began.IsZero():
		return s.stopped.learned
	default:
		return s.pace
	}
}

// StartAt adopts as a guess a pace that another client has learned, unless p has
// one of its own.
func (p *Pacer) StartAt(pace float64, now mono.Time) {
	if p.inferred.limits() || !(pace > 0 && pace < unlimited) {
		return
	}
	in := p.infer()
	in.search.set(pace, pace, headroom, minRegain)
	in.search.next, in.retested = now, now
	in.startPace = startPace{since: now, refusals: p.history.Refused}
}
