package meter

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// In a window of up to shortWindow, a second lost to rounding is worth the risk
	// of a refusal. One of up to maxLogged must first be seen to come back in part.
	shortWindow = 25 * time.Second
	maxLogged   = 65 * time.Second

	// logProofs calls must be admitted on the log's word before it is relied on for
	// more than a scout. After logFailures have been refused it is dropped. The first
	// may only show a length guessed too short, and is forgotten after logPardon proofs.
	logProofs   = 3
	logFailures = 2
	logPardon   = 20

	// logBeyond keeps calls past the window, by more than its length can be
	// misjudged, to see for how long the oldest counts.
	logBeyond = 4 * time.Second

	// leastSlack, plus the network's jitter up to maxSlack of the window, is added
	// in case the earlier call traveled slower than the later will.
	leastSlack = 5 * time.Millisecond
	maxSlack   = 0.03
)

// A callLog times a window more finely than the server states it. What a call
// spent comes back a window later, at the latest, so our own calls give the moment.
// Rounding would otherwise cost up to a second of each window that slides, or that
// opens with its first call.
type callLog struct {
	calls  limit.Log
	length time.Duration // of the window, as stated or in whole seconds; 0 if unknown
	above  time.Duration // it is longer than this
	atMost time.Duration // and, if it runs from a call of ours, no longer than this

	earlySeq uint64 // of the latest call sent on the log's word
	trialSeq uint64 // of the one whose answer will be the next proof
	proofs   int
	failures int
}

func (l *callLog) usable() bool {
	return l.failures < logFailures && max(l.length, l.above) <= maxLogged
}

func (l *callLog) proven() bool { return l.proofs >= logProofs && l.usable() }

func (l *callLog) slack(v view) time.Duration {
	return leastSlack + min(2*(v.rtt-v.minRTT), time.Duration(maxSlack*float64(l.length)))
}

// due returns when enough of our calls will have left the window for ch to go. It
// is not ok if they do not account for the lack of credit.
func (l *callLog) due(v view, ch charge) (at mono.Time, ok bool) {
	worthwhile := l.length <= shortWindow || v.resets == inPart || l.proofs > 0
	if !worthwhile || !l.usable() || l.length == 0 || v.limit == 0 || v.shared {
		return 0, false
	}
	at = l.calls.Frees(toInt(v.limit-ch.total()), l.length+l.slack(v))
	contradicted := v.left < ch.total() && at.Add(l.slack(v)).Before(max(v.latest.sent, v.latest.earliestReset()))
	return at, !at.IsZero() && !contradicted
}

func (l *callLog) add(at mono.Time, cost float64) {
	if !l.usable() {
		l.calls = limit.Log{}
		return
	}
	l.calls.Add(at, toInt(cost), max(l.length, l.above)+logBeyond)
}

// read takes in a step, and reports whether its call was sent on the log's word.
func (l *callLog) read(v view, s *step) (vouched bool) {
	r := s.to
	// A call that took from the reserve would have been refused without one.
	tookReserve := r.remaining < r.reserve && s.from.remaining-r.remaining >= s.spent()
	vouched = l.answered(r.seq, r.refused || tookReserve)
	if r.refused {
		l.calls.Remove(r.sent, toInt(r.cost))
	}
	if s.independent() {
		l.measure(v, r)
	}
	return vouched
}

// measure narrows down the window's length. It is more than any wait to the reset,
// and no more than the time from the oldest call that still counts to the reset.
func (l *callLog) measure(v view, r *reading) {
	if r.window > 0 || r.reset.IsZero() || v.limit == 0 {
		l.length = r.window
		return
	}
	l.above = max(l.above, r.earliestReset().Sub(r.heard).Truncate(time.Second))
	counted := toInt(v.limit - r.remaining)
	counted = max(counted, min(counted+toInt(v.pending), l.calls.Total()))
	if oldest := l.calls.Frees(counted-1, 0); !oldest.IsZero() && r.reset.After(oldest) {
		span := max(time.Second, (r.reset.Sub(oldest) - v.minRTT/2).Truncate(time.Second))
		if l.atMost == 0 || span < l.atMost {
			l.atMost = span
		}
	}
	if l.atMost > 0 {
		l.length = max(l.atMost, l.above+time.Second)
	}
}

// vouch records that a call is being sent on the log's word alone.
func (l *callLog) vouch(seq uint64) {
	l.earlySeq, l.trialSeq = seq, min(seq, cmp.Or(l.trialSeq, seq))
}

// answered learns from the answer to a call that the log may have vouched for, and
// reports whether it had.
func (l *callLog) answered(seq uint64, tooSoon bool) (vouched bool) {
	switch {
	case seq > l.earlySeq:
		return false
	case tooSoon:
		l.proofs, l.earlySeq, l.trialSeq = 0, 0, 0
		l.failures++
	case l.trialSeq != 0 && seq >= l.trialSeq:
		l.proofs, l.trialSeq = min(l.proofs+1, logPardon), 0
		if l.proofs == logPardon {
			l.failures = 0
		}
	}
	return true
}
