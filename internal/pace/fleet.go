package pace

// This file is what a Pacer tells the other members of a fleet, and hears from them.

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

// SharedBy records how many clients are known to draw on the quota.
func (p *Pacer) SharedBy(members int) { p.members = int32(min(members, 1<<20)) }

// Pause holds the quota because of what another member has heard.
func (p *Pacer) Pause(until, now time.Time) {
	g := &p.gate
	if g.streak == 0 {
		g.streak, g.spell = 1, &spell{since: now}
	}
	g.until, g.episode, g.probing = limit.Later(g.until, until), p.last, false
	p.sent = now // belief in a hold runs from the last activity
}

// PausedUntil returns the end of the hold after a refusal, as far as believed.
func (p *Pacer) PausedUntil(o *Options) time.Time {
	return limit.Sooner(p.gate.until, p.LastUsed().Add(min(o.Belief, limit.Forever)))
}

// Backdate returns the slot to record for a call that spent waited in the fleet's
// line. Were that added to the gap of a learned pace, the member would get one
// call in each round of the others' leases, and its pace would never be put to the test.
func (p *Pacer) Backdate(slot time.Time, waited time.Duration) time.Time {
	if p.search == nil {
		return slot
	}
	return limit.Sooner(slot, limit.Later(p.search.next, slot.Add(-waited)))
}

// LearnedPace returns the pace inferred from refusals, in calls a second, or 0.
func (p *Pacer) LearnedPace() float64 { return p.learnedPace() }

// StartAt adopts as a guess a pace that another client has learned, unless p has
// one of its own.
func (p *Pacer) StartAt(pace float64, now time.Time) {
	if p.learnedPace() > 0 || !(pace > 0 && pace < unlimited) {
		return
	}
	if p.search == nil {
		p.search = &search{stretch: p.run}
	}
	p.search.settle(pace, pace, headroom, minPatience)
	p.search.next = now
}
