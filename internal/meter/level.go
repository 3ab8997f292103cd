package meter

import (
	"cmp"
	"math"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// bucketCalls is the least level at which a shared bucket is kept: enough
	// that clients which happen to call together do not empty it. maxBucketLevel
	// caps that as a share of a small one, which would otherwise overflow.
	bucketCalls    = 16
	maxBucketLevel = 0.4

	// slidingLevel is that level as a share of a sliding quota, which loses it
	// again in every window.
	slidingLevel = 0.04

	// emptyPace is the share of the pace kept up at an empty level, to see it rise.
	emptyPace = 0.2

	// levelGain is how much one reading at an empty or doubled level changes
	// the pace. More would make the level swing.
	levelGain = 0.15

	// evenPull is how far one reading moves a member's pace towards its even share.
	evenPull = 0.1

	// shareGain is how much more of a refill than our share the pace may claim.
	shareGain = 0.1
)

// A sharedRefill is a refill that others draw on, so that none of it can be counted
// on before it is reported. Its pace follows the level instead, and all clients slow
// down together before the quota is empty.
type sharedRefill struct {
	capacity float64 // the whole refill, in units a second
	pace     float64 // at the target level, in units a second
	binding  bool    // that pace, rather than the demand, timed the last call
}

// targetLevel returns the level, above any reserve, at which to keep the quota.
func targetLevel(v view, ch charge) float64 {
	if v.shape != bucket {
		return max(slidingLevel*v.size(), 2*ch.cost)
	}
	target := max(defaultSpread*v.size(), bucketCalls*ch.cost)
	if v.limit > 0 {
		target = min(target, maxBucketLevel*(v.size()-ch.reserve))
	}
	return target
}

// steer moves the pace so as to bring the quota to its target level.
func (sr *sharedRefill) steer(v view, r *reading, capacity float64) {
	ch := r.charge
	sr.capacity = capacity
	sr.pace = sr.steadyPace(v)
	excess := max(0, r.remaining-ch.reserve)/targetLevel(v, ch) - 1
	if excess < 0 || sr.binding {
		sr.pace *= math.Exp(levelGain * min(excess, 1))
	}
	if v.members > 1 && capacity > 0 {
		// The level says only whether the sum is right, so draw every member to an even share.
		sr.pace *= math.Pow(capacity/float64(v.members)/sr.pace, evenPull)
	}
	if v.limit > 0 && v.longest > 0 && (v.shape == sliding || !v.brief()) {
		sr.pace = min(sr.pace, max(capacity, v.evenRate())*(v.share+shareGain))
	}
	sr.pace = max(sr.pace, ch.cost/maxGuess.Seconds()/bucketCalls)
}

func (sr *sharedRefill) steadyPace(v view) float64 {
	return cmp.Or(sr.pace, max(cmp.Or(sr.capacity, v.fillRate(&v.latest))*v.share, 1/maxGuess.Seconds()))
}

// paceNow returns the pace at the current level, or 0 for none.
func (sr *sharedRefill) paceNow(v view, ch charge) float64 {
	level, target := max(0, v.left-ch.reserve), targetLevel(v, ch)
	if level > 2*target && (level-target)*portion(v)-v.unread >= ch.cost {
		return 0
	}
	return sr.steadyPace(v) * (emptyPace + (1-emptyPace)*level/target)
}

func (sr *sharedRefill) hold(v view, ch charge) gate.Hold {
	pace := sr.paceNow(v, ch)
	if pace == 0 {
		return gate.Hold{}
	}
	// However small our share has become, look again once it could be full.
	return gate.Likely(v.lastSent.Add(min(limit.Seconds(ch.cost/pace), cmp.Or(v.longest, maxGuess))), gate.Quota)
}

func (sr *sharedRefill) sent(v view, ch charge, at mono.Time) {
	pace := sr.paceNow(v, ch)
	sr.binding = pace > 0 && at.Sub(v.lastSent).Seconds() < 2*ch.cost/pace
}

func (sr *sharedRefill) refused() { sr.pace *= rateCut }
