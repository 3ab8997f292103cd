package pace

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// slotProofs is how many refusals in a row must come at the same number in
	// flight, the greatest yet, to show a limit on it. Under a limit on the rate,
	// that number is whatever the latest answers have left.
	slotProofs = 3

	// slotRegain is how many calls are admitted at a full window before one more
	// slot is tried. Each that is there halves that.
	slotRegain = minRegain / 2

	// maxRecent bounds the calls that are remembered for the time a refusal takes.
	maxRecent = 512
)

// slots finds a limit on the calls that a server works on at once, and keeps the
// calls in flight within it.
//
// A call in flight for longer than a refusal takes was admitted, and counts as
// being worked on. That says something only if the work takes longer than the trip.
type slots struct {
	window     int // calls allowed in flight; 0 for any
	regain     int // admissions for the next slot
	grown      int
	filled     bool // the last call filled the window
	lastFilled mono.Time

	refusalRTT time.Duration
	recent     []mono.Time // when the calls younger than that were sent
	peak       int         // the most worked on at once since the last refusal
	level      int         // the number worked on at that refusal
	proofs     int
}

func (s *slots) full(f *flight) bool { return s.window > 0 && f.pending.Calls() >= s.window }

func (s *slots) next(w *Wait, f *flight, now mono.Time) {
	// Calls that hang must not hold the rest for good.
	overdue := f.sent.Add(max(retestEvery, 4*f.rtt))
	if s.full(f) && now.Before(overdue) {
		w.Full = true
		w.ease(overdue, Learned)
	}
}

func (s *slots) sent(f *flight, c *Call) {
	s.filled = f.pending.Calls()+1 >= s.window
	if s.filled {
		s.lastFilled = c.Sent
	}
	if f.rtt <= 2*s.refusalRTT {
		return
	}
	old := len(s.recent) - min(s.sentAfter(c.Sent.Add(-2*s.refusalRTT)), maxRecent-1)
	s.recent = append(slices.Delete(s.recent, 0, old), c.Sent)
}

func (s *slots) sentAfter(t mono.Time) int {
	i, _ := slices.BinarySearchFunc(s.recent, t.Add(1), cmp.Compare)
	return len(s.recent) - i
}

// jitter is by how much one trip may be taken to differ from another.
func (s *slots) jitter() time.Duration { return s.refusalRTT / 8 }

func (s *slots) admitted(f *flight, now mono.Time) {
	s.peak = max(s.peak, f.pending.Calls()+1-s.sentAfter(now.Add(-s.refusalRTT-s.jitter())))
	if s.window > 0 && now.Sub(s.lastFilled) > max(memory, 4*f.rtt) {
		s.window, s.proofs = 0, slotProofs-1 // out of date, but one refusal brings it back
	}
	if s.window == 0 || !s.filled {
		return
	}
	s.grown++
	if s.grown >= s.regain {
		s.window, s.regain, s.grown = s.window+1, s.regain/2, 0
	}
}

// suspect lets one more refusal at the same level show a limit.
func (s *slots) suspect() { s.proofs = slotProofs - 1 }

func (s *slots) retest() { s.regain = 0 }

// refused takes in a refusal, and reports whether the number in flight explains
// it. Only a fresh one, sent after the last hold began, is evidence.
func (s *slots) refused(f *flight, c *Call, now mono.Time, wait time.Duration, fresh bool) bool {
	s.refusalRTT = now.Sub(c.Sent)
	busy := f.pending.Calls() - s.sentAfter(c.Sent.Add(s.jitter()))
	slack := int(float64(busy)*s.jitter().Seconds()/max(f.rtt, time.Millisecond).Seconds() + 0.5)
	atPeak := busy > 0 && busy >= max(s.peak, s.level)-slack && f.rtt > 2*s.refusalRTT
	if fresh {
		s.weigh(busy, atPeak, slack)
	}
	if s.window == 0 || !atPeak {
		return false
	}
	// Calls on their way there and back take no slot, so the best window may be
	// well above the level.
	s.window = max(s.level, min(s.window, f.pending.Calls()+1)-1-s.window/25)
	lost := float64(s.window) * min(wait, memory).Seconds() / f.rtt.Seconds()
	s.regain, s.grown = max(slotRegain, int(holdWorth*lost)), 0
	return true
}

// weigh counts a refusal for or against a limit on the calls in flight.
func (s *slots) weigh(busy int, atPeak bool, slack int) {
	switch {
	case s.window > 0 && atPeak:
		s.proofs = slotProofs
		s.level = min(busy, max(s.level, s.peak))
	case s.window > 0:
		s.proofs--
	case !atPeak || busy > s.level+slack:
		s.proofs, s.level = 0, busy
	case s.peak > 0:
		s.proofs++
	}
	s.peak = 0
	switch {
	case s.proofs == 0:
		s.window = 0
	case s.proofs == slotProofs && s.window == 0:
		s.window = s.level
	}
}
