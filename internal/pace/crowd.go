package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// crowdMemory is how many readings without a sign of other clients it takes
	// to believe that they have gone.
	crowdMemory = 100

	// shareDecay weighs the older readings in the measure of our share.
	shareDecay = 0.9

	// crowdCaution is the part of our share that is spent on one reading, since
	// the others' calls in flight are not in it.
	crowdCaution = 0.5

	// crowdLevel is the least level, in calls, at which a shared flow is kept:
	// enough that clients which happen to call together do not empty it.
	crowdLevel = 16

	// maxLevel caps that level as a share of a small bucket, which would
	// otherwise be full and overflow.
	maxLevel = 0.4

	// emptyPace is the share of the pace kept up at an empty level, to see it rise.
	emptyPace = 0.2

	// counterLevel is that level as a share of a sliding counter, which loses it
	// again in every window.
	counterLevel = 0.04

	// loneShare is the least of a flow that a client on its own gets.
	loneShare = 0.7

	// lateness is how long after a reset other clients may still be waiting
	// for it, what with rounding and jitter.
	lateness = 3 * time.Second

	// crowdGain is how much one reading at an empty or doubled level changes
	// the pace. More would make the level swing.
	crowdGain = 0.15
)

// A crowd is what is known of other clients on the same quota. They show as a
// remainder that falls by more than our own calls explain.
//
// In a window, we take only our share of the credit. In a flow, the pace follows
// the level, so that all clients slow down together before it is empty.
type crowd struct {
	memory    int8    // readings left before the others are taken to have gone
	ours, all float64 // what we, and everyone, spent lately
	contested bool    // the quota has been seen to run low
	throttled bool    // that pace timed the last call
	pace      float64 // for a flow at its target level, in units a second
}

// present reports whether to make room for others. While most of the quota is
// left there is no need, and a job that fits is not slowed.
func (c *crowd) present(f *flight) bool { return c.memory > 0 && c.contested || f.members > 1 }

// clash records a refusal that only other clients can explain.
func (c *crowd) clash() { c.memory, c.contested = crowdMemory, true }

// likely reports whether we get too little of a flow to be its only client.
func (c *crowd) likely(m *meter, f *flight) bool { return m.flow.known && c.share(f) < loneShare }

// fairPace returns the pace, in units a second, at which a shared window lasts
// long enough for a client that comes late to get some of it; or 0 for any.
func (c *crowd) fairPace(m *meter, f *flight) float64 {
	if !c.present(f) || !m.isWindow() || !c.contested {
		return 0
	}
	return c.share(f) * m.size() / min(lateness, m.longest/2).Seconds()
}

// portion returns the part of the reported remainder that we may spend.
func (c *crowd) portion(f *flight) float64 {
	if !c.present(f) {
		return 1
	}
	return crowdCaution * c.share(f)
}

func (c *crowd) share(f *flight) float64 {
	share := 1 / float64(max(1, f.members))
	if c.all > 0 {
		share = min(share, c.ours/c.all)
	}
	return share
}

// worthAsking reports whether one call may go although less than that is ours:
// by the time it arrives, the others will have left enough of the window.
func (c *crowd) worthAsking(m *meter, f *flight, need float64) bool {
	return c.present(f) && f.pending.Calls() == 0 && m.left >= max(need, min(need/c.share(f)-need, m.size()/2))
}

// compare learns from a reading that is independent of the meter's mark.
func (c *crowd) compare(m *meter, f *flight, r *reading, need float64) {
	ours, fell := float64(m.answered-m.mark.answered), float64(m.mark.remaining-r.remaining)
	slack := 0.0
	if m.flow.known {
		slack = m.flow.rate * f.rtt.Seconds()
	}
	if fell > ours+m.pending(f)+slack {
		c.memory = crowdMemory
	} else if c.memory > 0 && !c.likely(m, f) {
		c.memory--
	}
	low := float64(r.remaining) < m.size()/2 || m.limit == 0
	c.contested = low || c.contested && (c.memory > 0 || f.members > 1)
	if m.flow.known && low { // a fuller one may have overflowed rather than been spent
		fell += m.capacity(r) * r.sent.Sub(m.mark.sent).Seconds()
	}
	if fell > 0 && ours > 0 {
		c.ours, c.all = c.ours*shareDecay+ours, c.all*shareDecay+fell
	}

	if !m.flow.known || !c.present(f) {
		c.pace = 0
		return
	}
	target := c.target(m, need)
	if c.pace == 0 {
		c.pace = c.startPace(m, f)
	}
	if excess := float64(r.remaining)/target - 1; excess < 0 || c.throttled {
		c.pace *= math.Exp(crowdGain * min(excess, 1))
	}
	c.pace = max(need/maxGuess.Seconds()/crowdLevel, min(c.pace, unlimited*need))
}

func (c *crowd) startPace(m *meter, f *flight) float64 {
	return max(m.capacity(&m.current)*c.share(f), 1/maxGuess.Seconds())
}

// target returns the level at which to keep a shared flow.
func (c *crowd) target(m *meter, need float64) float64 {
	if !m.flow.bucket {
		return max(counterLevel*m.size(), 2*need)
	}
	target := max(defaultSpread*m.size(), crowdLevel*need)
	if m.limit > 0 {
		target = min(target, maxLevel*m.size())
	}
	return target
}

func (c *crowd) refused() {
	c.clash()
	c.pace *= rateCut
}

// paceAt returns the pace for a shared flow at its current level, or 0 for none.
func (c *crowd) paceAt(m *meter, f *flight, need float64) float64 {
	target := c.target(m, need)
	if m.left > 2*target && (m.left-target)*c.portion(f)-m.pending(f) >= need {
		return 0
	}
	return cmp.Or(c.pace, c.startPace(m, f)) * (emptyPace + (1-emptyPace)*max(0, m.left)/target)
}

// paces reports whether the pace, rather than the demand, timed call.
func (c *crowd) paces(m *meter, f *flight, call Call, need float64) bool {
	pace := c.paceAt(m, f, need)
	return pace > 0 && call.Sent.Sub(f.sent).Seconds() < 2*need/pace
}

// nextInCrowd is next for a flow that others draw on.
func (m *meter) nextInCrowd(w *Wait, f *flight, need float64) {
	if pace := m.crowd.paceAt(m, f, need); pace > 0 {
		// However small our share has become, look again once it could be full.
		w.pace(f.sent.Add(min(limit.Seconds(need/pace), cmp.Or(m.longest, maxGuess))), Quota)
	}
}
