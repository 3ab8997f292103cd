package meter

// This file is how a quota of a few calls is spent that slides over one second.
//
// What comes back of such a quota is what was spent a window ago. So a measured refill
// only repeats our own pace, and falls by every margin that is left. But an even pace
// that leaves one call of each window unspent is not refused, and needs no measuring.

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

const (
	// A smaller quota cannot spare the call, and in a larger one the margins cost little.
	leastEven, mostEven = 3, 9

	// While this share of the quota is left, calls need not keep to the even pace.
	plenty = 2.0 / 3
)

// suitsEvenPace reports whether q is such a quota. Rounding can make a longer window
// seem a second long, which refusals then show.
func (q *quota) suitsEvenPace(v view) bool {
	small := leastEven <= v.size() && v.size() <= mostEven
	return small && v.shape == sliding && v.brief() && q.length() <= time.Second && q.refill.strikes <= maxStrikes-1
}

// evenPace returns that pace in units a second, or 0 while there is plenty.
func (q *quota) evenPace(v view, ch charge) float64 {
	if v.spare(ch) >= plenty*v.size() {
		return 0
	}
	return max(v.size()-ch.cost, ch.cost) / q.length().Seconds()
}

func (q *quota) evenHold(v view, ch charge) gate.Hold {
	if ch.reserve > 0 {
		return q.refill.hold(v, ch) // a pace alone would not keep the reserve
	}
	pace := q.evenPace(v, ch)
	if pace == 0 {
		return gate.Hold{}
	}
	return gate.Likely(v.lastSent.Add(limit.Seconds(ch.cost/pace)), gate.Quota)
}
