package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// In a window of up to shortWindow, a second lost to rounding is worth the risk
	// of a refusal. One of up to maxLoggedWindow must first be seen to slide.
	shortWindow     = 25 * time.Second
	maxLoggedWindow = 65 * time.Second

	// expiryProofs is how many early calls must be admitted before the log is
	// relied on for more than one call at a time. After expiryFailures have been
	// refused it is dropped: the first may only show a window guessed too short,
	// and is forgotten after expiryPardon more are admitted.
	expiryProofs   = 3
	expiryFailures = 2
	expiryPardon   = 20

	// logBeyond keeps calls past the window, by more than its length can be
	// misjudged, to see how long the oldest counts.
	logBeyond = 4 * time.Second

	// expirySlack, plus the network's jitter up to a maxSlackShare of the window,
	// is added in case the earlier call traveled slower than the later will.
	expirySlack   = 5 * time.Millisecond
	maxSlackShare = 0.03
)

// An expiry times a window's reset more finely than the server states it. What a
// call spent comes back a window later, at the latest, so our own log of calls
// gives the moment. Rounding would otherwise cost up to a second of each window
// that slides or that opens with its first call.
type expiry struct {
	log    limit.Log
	window time.Duration // as stated, or else guessed in whole seconds; 0 if unknown
	above  time.Duration // the window is longer than this
	atMost time.Duration // and, if it runs from a call of ours, no longer than this

	earlySeq uint64 // of the latest call sent before the reset on the log's word
	proofs   int8
	failures int8
}

func (e *expiry) usable() bool {
	return e.failures < expiryFailures && max(e.window, e.above) <= maxLoggedWindow
}

func (e *expiry) proven() bool { return e.proofs >= expiryProofs && e.usable() }

func (m *meter) logCall(at mono.Time, cost float64) {
	e := &m.expiry
	if !e.usable() || m.refill.known {
		e.log = limit.Log{}
		return
	}
	e.log.Add(at, int64(cost), max(e.window, e.above)+logBeyond)
}

// measureWindow narrows down the window's length.
func (m *meter) measureWindow(f *flight, r *reading) {
	e := &m.expiry
	if r.window > 0 || r.reset.IsZero() || m.limit == 0 {
		e.window = r.window
		return
	}
	if !e.usable() {
		return
	}
	e.above = max(e.above, r.earliestReset().Sub(r.heard).Truncate(time.Second))
	counted := m.limit - r.remaining
	counted = max(counted, min(counted+int64(m.pending(f)), e.log.Total()))
	if oldest := e.log.Frees(counted-1, 0); !oldest.IsZero() && r.reset.After(oldest) {
		span := max(time.Second, (r.reset.Sub(oldest) - f.minRTT/2).Truncate(time.Second))
		if e.atMost == 0 || span < e.atMost {
			e.atMost = span
		}
	}
	if e.atMost > 0 {
		e.window = max(e.atMost, e.above+time.Second)
	}
}

// expiryDue returns when the log says that there will be enough for ch, or the
// meter's reset if the log does not account for the lack of it.
func (m *meter) expiryDue(f *flight, ch charge) mono.Time {
	e := &m.expiry
	worthwhile := e.window <= shortWindow || m.wholeness < 0 || e.proofs > 0
	if !worthwhile || !e.usable() || e.window == 0 || m.limit == 0 || m.sharing.active(f) {
		return m.reset
	}
	slack := expirySlack + min(2*(f.rtt-f.minRTT), time.Duration(maxSlackShare*float64(e.window)))
	due := e.log.Frees(m.limit-int64(ch.total()), e.window+slack)
	contradicted := m.left < ch.total() && due.Add(slack).Before(max(m.current.sent, m.current.earliestReset()))
	switch {
	case due.IsZero(), contradicted:
		return m.reset
	case e.proven():
		return due
	}
	return min(due, m.reset)
}

// answered learns from the answer to a call that may have been sent early, and
// reports whether it was.
func (e *expiry) answered(seq uint64, tooSoon bool) (early bool) {
	switch {
	case seq > e.earlySeq || e.earlySeq == 0:
		return false
	case tooSoon:
		e.proofs, e.earlySeq, e.above = 0, 0, max(e.above, e.window)
		e.failures = min(e.failures+1, expiryFailures)
	case seq == e.earlySeq:
		e.proofs, e.earlySeq = min(e.proofs+1, expiryPardon), 0
		if e.proofs == expiryPardon {
			e.failures = 0
		}
	}
	return true
}
