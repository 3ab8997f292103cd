package meter

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A window is a quota that gives nothing until its reset. Then one call, the
// scout, goes first to read what has come back.
type window struct {
	scout mono.Time // when it was sent, while it is out
}

// hold returns the wait for the reset, or until due if that is sooner.
func (w *window) hold(v view, ch charge, due mono.Time) gate.Hold {
	due = due.Add(recovery(v, ch))
	switch {
	case !w.scout.IsZero():
		return gate.Likely(w.scout.Add(scoutWait(v)), gate.Scout)
	case v.left < ch.total() && !v.latest.reset.IsZero():
		return gate.Told(due, gate.Quota)
	case v.spare(ch) >= 0:
		return gate.Optional(due, gate.Quota) // it is left for other clients
	}
	return gate.Likely(due, gate.Quota) // a guess, or the calls in flight may yet cost less
}

// scoutWait returns how long calls wait for the scout's answer. If a reset is known
// to bring everything back, that is only as long as a refusal would take.
func scoutWait(v view) time.Duration {
	if v.left >= v.size() || v.resets == inPart {
		return max(refusalWithin, 2*v.rtt)
	}
	return max(refusalWithin, 2*v.minRTT)
}

// recovery returns how long after its reset a window that comes back bit by bit has
// enough for ch. Without that wait the call that follows each reset would be refused, if
// the window opens empty, or else take whatever came back of a reserve.
func recovery(v view, ch charge) time.Duration {
	var needed float64
	switch {
	case v.opensEmpty:
		needed = ch.total()
	case v.resets == inPart:
		needed = ch.reserve
	}
	return limit.Seconds(max(0, needed-v.left) / v.evenRate())
}

// sent records a call, and reports whether the quota is now to be taken for whole,
// since the scout has turned out to be slow rather than refused.
func (w *window) sent(v view, short bool, at mono.Time) (whole bool) {
	afterReset := !at.Before(v.reset)
	if firstAfter := afterReset && w.scout.IsZero(); !short && !firstAfter {
		return false
	}
	whole = !w.scout.IsZero() && afterReset && v.resets == inFull && v.rtt > v.longest/20
	w.scout = at
	return whole
}

// isScout reports whether r shows what the scout was sent to find.
func (w *window) isScout(r *reading, follows bool) bool {
	return !w.scout.IsZero() && (follows || !r.sent.Before(w.scout))
}

// answered takes in the end of a call that was sent at the given time.
func (w *window) answered(sent mono.Time) {
	if !sent.Before(w.scout) {
		w.scout = 0
	}
}
