package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// trialSlots is how many slots' worth of time a trial leaves a quota to
	// refill: more than one, so that it does not fail by a hair.
	trialSlots = 2

	// trialPasses is how many admitted trials prove a flow where the reset is
	// too near to prove anything. One could be a window turning.
	trialPasses = 2

	// After a failed trial, firstRest resets pass before the next. Each further
	// failure makes that restGrowth times as many, up to maxRest.
	firstRest  = 2
	restGrowth = 8
	maxRest    = 1024
)

// A trial sends one call before the reset of an exhausted quota, to see whether
// what looks like a window is a flow. Being wrong costs one refusal; not trying
// can cost half the quota.
type trial struct {
	after  time.Duration // the last call; 0 while no trial is called for
	trying bool
	passed int8
	rest   int16 // resets yet to let pass
	rested int16 // how many were, the last time
}

// consider is told of a reset. A trial is called for if the quota came back only
// in part, or if its window is too short for a rounded reset to say much.
func (t *trial) consider(m *meter, r *reading, need float64, whole bool) {
	span := max(m.longest, r.window)
	switch {
	case t.after != 0 || m.limit == 0 || r.reset.IsZero():
	case t.rest > 0:
		t.rest--
	case !whole || span < 2*r.grain:
		t.after = min(span/2, limit.Seconds(span.Seconds()*trialSlots*need/m.size()))
	}
}

// due returns when to try a call, or else the meter's reset.
func (t *trial) due(m *meter, f *flight) time.Time {
	if t.after == 0 || f.pending.Calls() > 0 {
		return m.reset
	}
	return limit.Sooner(m.reset, f.sent.Add(t.after))
}

// pass is told that a scout was admitted, and reports whether that proves a flow.
func (t *trial) pass(r *reading) bool {
	if !t.trying {
		return false
	}
	t.trying, t.passed = false, min(t.passed+1, trialPasses)
	return t.passed == trialPasses && r.reset.Sub(r.heard) <= 2*r.grain
}

func (t *trial) fail() {
	rest := min(max(firstRest, t.rested*restGrowth), maxRest)
	*t = trial{rest: rest, rested: rest}
}
