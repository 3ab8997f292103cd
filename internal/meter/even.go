package meter

// This file is how a quota of a few calls that slides over one second is spent, while
// calls wait for it.
//
// What comes back of such a quota is what was spent a window ago. So a measured refill
// only repeats our own pace, and falls by every margin that is left. An even pace that
// leaves one call of each window unspent has no such error.

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

// A smaller quota cannot spare the call, and in a larger one the margins cost little.
const leastEven, mostEven = 3, 9

// suitsEvenPace reports whether q is such a quota, and in demand. Rounding can make a
// longer window seem a second long, which refusals then show.
func (q *quota) suitsEvenPace(v view) bool {
	small := leastEven <= v.size() && v.size() <= mostEven
	second := v.brief() && q.length() <= time.Second && q.refill.strikes <= maxStrikes-1
	return v.shape == sliding && small && second && q.refill.rate > 0 && q.refill.waited
}

// evenPace returns that pace in units a second.
func (q *quota) evenPace(v view, ch charge) float64 {
	return max(v.size()-ch.cost, ch.cost) / q.length().Seconds()
}

func (q *quota) evenHold(v view, ch charge) gate.Hold {
	if ch.reserve > 0 {
		return q.refill.hold(v, ch) // a pace alone would not keep the reserve
	}
	return gate.Likely(v.lastSent.Add(limit.Seconds(ch.cost/q.evenPace(v, ch))), gate.Quota)
}
