package pace

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

const (
	// echoGrains is the longest window, in grains of its reset, for which
	// rounding wastes enough to be worth an echo.
	echoGrains = 100

	// echoProofs is how many early calls must be admitted before an echo is
	// relied on for more than one call at a time.
	echoProofs = 3

	// echoSlack, plus the network's jitter up to a maxSlackShare of the window,
	// is added in case the earlier call travelled slower than the later will.
	echoSlack     = 3 * time.Millisecond
	maxSlackShare = 0.02
)

// An echo times a window's reset more finely than the server states it. What a
// call spent comes back a window later, at the latest, so our own log of calls
// gives the moment. Rounding would otherwise cost up to a second of each window
// that slides or that opens with its first call.
type echo struct {
	log    limit.Log
	window time.Duration // as stated, or else as guessed; 0 if unknown
	first  time.Duration // the reset that a call into a full quota last got
	floor  time.Duration // a guess must be more than this

	relied bool // the last call went early on the echo's word
	proofs int8
	doubts int8
}

func (e *echo) sure() bool { return e.proofs >= echoProofs && e.usable() }

func (e *echo) usable() bool { return e.window > 0 && e.doubts < 2 }

func (e *echo) sent(m *meter, c Call, need float64, short bool) {
	if !e.usable() || m.flow.known || e.window > echoGrains*max(m.current.grain, time.Second/10) && !m.current.reset.IsZero() {
		e.log = limit.Log{}
		return
	}
	if e.log.Count(c.Sent, 2*e.window) == 0 && m.answered == 0 {
		return
	}
	e.relied = short && c.Sent.Before(m.reset) || e.relied && !short
	e.log.Add(c.Sent, int64(need), e.window+e.slackMax())
}

func (e *echo) slackMax() time.Duration {
	return echoSlack + time.Duration(maxSlackShare*float64(e.window))
}

func (e *echo) read(m *meter, now time.Time, r *dialect.Reading, need float64) {
	if m.limit > 0 && float64(r.Remaining)+need >= float64(m.limit) && !r.Reset.IsZero() {
		e.first = r.Reset.Sub(now).Truncate(time.Second)
	}
	if !r.Reset.IsZero() {
		e.floor = max(e.floor, (r.Reset.Sub(now) - 2*r.Grain).Truncate(time.Second))
	}
	e.window = r.Window
	if e.window == 0 && e.first > 0 {
		e.window = max(e.first, e.floor+time.Second)
	}
}

// due returns when need will be there by the log, if that is before the reset,
// and whether that can be relied on without a scout.
func (e *echo) due(m *meter, f *flight, need float64) (at time.Time, sure bool) {
	if !e.usable() || m.limit == 0 || m.crowd.present(f) {
		return m.reset, false
	}
	slack := min(echoSlack+2*(f.rtt-f.minRTT), e.slackMax())
	at = e.log.Frees(m.limit-int64(need), e.window+slack)
	if at.IsZero() && !e.sure() {
		return m.reset, false // the log does not account for the exhaustion
	}
	if m.left < need {
		at = limit.Later(at, m.current.sure)
	}
	if e.sure() && at.After(m.current.sent) {
		return at, true
	}
	if !at.After(m.current.sent) && !at.IsZero() {
		return m.reset, false
	}
	if at.IsZero() {
		return at, true
	}
	return limit.Sooner(at, m.reset), false
}

// expects reports whether the log accounts for c being admitted.
func (e *echo) expects(m *meter, f *flight, c Call, need float64) bool {
	return false
}

func (e *echo) refused() {
	e.relied, e.proofs = false, 0
	e.doubts++
	e.floor = max(e.floor, e.window)
}
