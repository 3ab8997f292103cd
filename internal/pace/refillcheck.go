package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// checkSlots is how many calls' worth of time a check leaves a quota to
	// refill: more than one, so that it does not fail by a hair.
	checkSlots = 2

	// checkPasses is how many admitted checks prove a refill where the reset is
	// too near to prove anything. One could be a window turning.
	checkPasses = 2

	// After a failed check, firstRest resets pass before the next. Each further
	// failure makes that restGrowth times as many, up to maxRest.
	firstRest  = 2
	restGrowth = 8
	maxRest    = 1024
)

// A refillCheck sends one call before the reset of an exhausted quota, to see
// whether what looks like a window refills continuously. Being wrong costs one
// refusal; not checking can cost half the quota.
type refillCheck struct {
	after    time.Duration // the last call; 0 while no check is planned
	running  bool
	passed   bool  // the latest scout was a check, and was admitted
	passes   int8  // since the last failure
	rest     int16 // resets yet to let pass
	lastRest int16
}

// planRefillCheck is told of a reset. A check is called for if the quota came
// back only in part, or if its window is too short for a rounded reset to say much.
func (m *meter) planRefillCheck(r *reading, ch charge, whole bool) {
	rc := &m.refillCheck
	span := max(m.longest, r.window)
	switch {
	case rc.after != 0 || m.limit == 0 || r.reset.IsZero():
	case rc.rest > 0:
		rc.rest--
	case !whole || span < 2*r.grain:
		rc.after = min(span/2, limit.Seconds(span.Seconds()*checkSlots*ch.cost/m.size()))
	}
}

// refillCheckDue returns when to send a check, or else the meter's reset.
func (m *meter) refillCheckDue(f *flight) mono.Time {
	if m.refillCheck.after == 0 || m.pendingCalls(f) > 0 {
		return m.reset
	}
	return min(m.reset, m.lastSent.Add(m.refillCheck.after))
}

// admitted records the admission of a scout, which may have been a check.
func (rc *refillCheck) admitted() {
	rc.passed, rc.running = rc.running, false
	if rc.passed {
		rc.passes = min(rc.passes+1, checkPasses)
	}
}

// refillCheckProves reports whether the scout that brought r has shown a refill.
// Of a longer window, the reading shows it, by rising well before the reset.
func (m *meter) refillCheckProves(r *reading) bool {
	return m.refillCheck.passed && m.refillCheck.passes == checkPasses && m.longest <= 3*r.grain
}

func (rc *refillCheck) fail() {
	rest := min(max(firstRest, rc.lastRest*restGrowth), maxRest)
	*rc = refillCheck{rest: rest, lastRest: rest}
}
