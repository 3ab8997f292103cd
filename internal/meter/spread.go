package meter

// This file is when a quota is spent more slowly than its credit allows.

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// defaultSpread is the last share of a quota that is spent slowly, if its
	// reset is within spreadWithin. That leaves room for clients we cannot see,
	// and shows whether the quota refills before the reset.
	defaultSpread = 0.1
	spreadWithin  = time.Minute
)

// easedPace returns the pace, in units a second, that courtesy sets; 0 for none.
// spread is as Policy.Spread.
func (q *quota) easedPace(v view, ch charge, spread float64) float64 {
	state := q.state(v)
	if spread < 0 || spread == 0 && ch.reserve > 0 || v.latest.reset.IsZero() {
		return 0 // a reserve leaves the room that the default spread would
	}
	// As of the last call or reading, so that the gap does not shrink as it passes.
	credit := max(0, q.credit(v, max(v.lastSent, v.latest.heard))-ch.reserve)
	last := credit <= cmp.Or(spread, defaultSpread)*v.size()
	toReset := v.latest.reset.Sub(v.lastSent)
	surely := toReset - v.latest.grain - v.minRTT
	// In a log each delay would recur, and of a shared window others take the rest.
	worthwhile := spread > 0 || state == inWindow && toReset <= spreadWithin

	switch {
	case state == inRefill && last:
		return q.refill.rate + credit/max(toReset, v.rtt, time.Millisecond).Seconds()
	case v.shape != windowed, !state.binds():
		return 0
	case last && worthwhile && surely > 0:
		return (credit*portion(v) + 1) / surely.Seconds()
	case state == inSharedWindow:
		return fairPace(v)
	}
	return 0
}

// A ration is an even pace through a window, so that no wait is much longer than
// another. It ends once the demand no longer keeps up with it.
type ration struct {
	next     mono.Time     // when the calls so far would have gone, at that pace
	patience time.Duration // how long they can wait
}

func (r *ration) active(now mono.Time) bool { return now.Before(r.next.Add(2 * r.patience)) }

// start begins or prolongs the ration, for calls that can wait so long.
func (r *ration) start(now mono.Time, patience time.Duration) {
	r.next, r.patience = max(r.next, now), max(r.patience, patience)
}

func (r *ration) hold(now mono.Time, length time.Duration) gate.Hold {
	if !r.active(now) {
		return gate.Hold{}
	}
	lead := min(r.patience/4, length/8) // calls that come together need not all wait
	return gate.Likely(r.next.Add(-lead), gate.Quota)
}

// sent records a call that takes the given share of a window.
func (r *ration) sent(at mono.Time, share float64, length time.Duration) {
	if r.active(at) {
		r.next = max(r.next, at).Add(limit.Seconds(share * length.Seconds()))
	}
}

// hold returns what the quota asks of ch.
func (q *quota) hold(ch charge, now mono.Time, spread float64) gate.Hold {
	v := q.view()
	h := q.creditHold(v, ch, now)
	if q.state(v).binds() && v.shape == windowed && spread >= 0 {
		h = h.And(q.ration.hold(now, q.length()))
	}
	if pace := q.easedPace(v, ch, spread); pace > 0 {
		h = h.And(gate.Optional(v.lastSent.Add(limit.Seconds(ch.cost/pace)), gate.Quota))
	}
	return h
}

// pace returns the ceiling in units a second that the quota sets at now, or 0.
func (q *quota) pace(v view, now mono.Time, spread float64) float64 {
	one := charge{cost: 1}
	switch state := q.state(v); {
	case state == inSharedRefill:
		return q.shared.paceNow(v, one)
	case state == inEvenPace:
		return q.evenPace(v, one)
	case state == inRefill && q.credit(v, now) < 1+q.refill.margin(v):
		return q.refill.rate
	}
	return q.easedPace(v, one, spread)
}

// lost records that c was lost for want of time.
func (q *quota) lost(c *gate.Call, now mono.Time) {
	spent := q.view().spare(q.charge(c)) < 0
	if spent && !c.NoWait && !c.Latest.IsZero() {
		q.ration.start(now, c.Latest.Sub(c.Arrived))
	}
}
