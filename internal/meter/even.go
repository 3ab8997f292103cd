package meter

// This file is how a small quota is spent that slides, and whose reset is always near.
//
// What comes back of such a quota is what was spent a window ago. So a measured refill
// only repeats our own pace, and falls by every margin that is left. But an even pace
// that leaves one call of each window unspent is not refused, and needs no measuring.

import (
	"cmp"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

const (
	// Of a quota of few calls, those margins are much of the whole.
	few = 20

	// Above this share of the quota, calls need not keep to the even pace.
	plenty = 0.25
)

// evenPace returns that pace in units a second, or 0 while there is plenty.
func (q *quota) evenPace(v view, ch charge) float64 {
	if v.spare(ch) >= plenty*v.size() {
		return 0
	}
	// Rounding leaves the window's length in doubt. It is the shorter until that is refused.
	length := q.length()
	if q.refill.strikes > maxStrikes-1 {
		length = cmp.Or(v.latest.window, v.longest.Round(v.latest.grain))
	}
	return max(v.size()-ch.total(), ch.cost) / length.Seconds()
}

func (q *quota) evenHold(v view, ch charge) gate.Hold {
	pace := q.evenPace(v, ch)
	if pace == 0 {
		return gate.Hold{}
	}
	return gate.Likely(v.lastSent.Add(limit.Seconds(ch.cost/pace)), gate.Quota)
}
