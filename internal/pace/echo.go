package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// echoWithin is the longest window for which a second lost to rounding is
	// worth keeping a log to save.
	echoWithin = 25 * time.Second

	// echoProofs is how many early calls must be admitted before an echo is
	// relied on for more than one call at a time. After echoDoubts have been
	// refused it is dropped: the first may only show a window guessed too short.
	echoProofs = 3
	echoDoubts = 2

	// logBeyond keeps calls past the window, by more than its length can be
	// misjudged, to see how long the oldest counts.
	logBeyond = 4 * time.Second

	// echoSlack, plus the network's jitter up to a maxSlackShare of the window,
	// is added in case the earlier call travelled slower than the later will.
	echoSlack     = 5 * time.Millisecond
	maxSlackShare = 0.03
)

// An echo times a window's reset more finely than the server states it. What a
// call spent comes back a window later, at the latest, so our own log of calls
// gives the moment. Rounding would otherwise cost up to a second of each window
// that slides or that opens with its first call.
type echo struct {
	log     limit.Log
	window  time.Duration // as stated, or else guessed in whole seconds; 0 if unknown
	longer  time.Duration // the window is longer than this
	shorter time.Duration // and, if it runs from a call of ours, no longer than this

	early  uint64 // Seq of the latest call sent before the reset on the log's word
	proofs int8
	doubts int8
}

func (e *echo) alive() bool { return e.doubts < echoDoubts && max(e.window, e.longer) <= echoWithin }

func (e *echo) sure() bool { return e.alive() && e.proofs >= echoProofs }

func (e *echo) sent(m *meter, c Call, need float64) {
	if !e.alive() || m.flow.known {
		e.log = limit.Log{}
		return
	}
	e.log.Add(c.Sent, int64(need), max(e.window, e.longer)+logBeyond)
}

// read narrows down the window's length.
func (e *echo) read(m *meter, f *flight, r *reading) {
	if r.window > 0 || r.reset.IsZero() || m.limit == 0 {
		e.window = r.window
		return
	}
	e.longer = max(e.longer, r.sure().Sub(r.heard).Truncate(time.Second))
	counted := m.limit - r.remaining + int64(m.pending(f))
	if oldest := e.log.Frees(counted-1, 0); !oldest.IsZero() && r.reset.After(oldest) {
		if span := (r.reset.Sub(oldest) - f.minRTT/2).Truncate(time.Second); e.shorter == 0 || span < e.shorter {
			e.shorter = max(span, time.Second)
		}
	}
	if e.shorter > 0 {
		e.window = max(e.shorter, e.longer+time.Second)
	}
}

// due returns when the log says that need will be there, or the meter's reset
// if the log does not account for the lack of it.
func (e *echo) due(m *meter, f *flight, need float64) time.Time {
	if !e.alive() || e.window == 0 || m.limit == 0 || m.crowd.present(f) {
		return m.reset
	}
	slack := echoSlack + min(2*(f.rtt-f.minRTT), time.Duration(maxSlackShare*float64(e.window)))
	at := e.log.Frees(m.limit-int64(need), e.window+slack)
	if at.IsZero() || m.left < need && at.Add(slack).Before(limit.Later(m.current.sent, m.current.sure())) {
		return m.reset
	}
	if e.sure() {
		return at
	}
	return limit.Sooner(at, m.reset)
}

// answered learns from the answer to a call that may have been sent early, and
// reports whether it was.
func (e *echo) answered(c Call, refused bool) (early bool) {
	switch {
	case c.Seq > e.early || e.early == 0:
		return false
	case !refused:
		if c.Seq == e.early {
			e.proofs, e.early = min(e.proofs+1, echoProofs), 0
		}
	default:
		e.proofs, e.early, e.longer = 0, 0, max(e.longer, e.window)
		e.doubts++
	}
	return true
}
