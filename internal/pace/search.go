package pace

import (
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// headroom is how far below a measured limit the pace settles. It covers
	// the jitter of a network, and is the price of not being refused.
	headroom = 0.04

	// minPatience is the fewest admissions over which the headroom is won back,
	// so a steady limit costs about one refusal in this many calls. Beyond it
	// the pace grows with the cube, and soon finds a limit that was lifted.
	minPatience = 100

	// pauseWorth stretches that patience to this many times the calls that the
	// last pause cost, so that pauses take a small share of the time.
	pauseWorth = 15

	// climb is the growth per admission from a pace that is known to be safe
	// up to one that may be: it doubles in ten calls.
	climb = 0.07

	// A pace that fails within shortRun admissions was well over the limit,
	// and the next is at most shortRunCut of it.
	shortRun    = 20
	shortRunCut = 0.85

	// idleGaps is how many usual gaps make a lull, which says nothing of the limit.
	idleGaps = 20

	// unlimited is the pace, in calls a second, past which none is kept.
	unlimited = 1e6
)

// A search infers the limit of a server that only refuses. It counts in
// admissions rather than seconds, so its constants serve any rate.
type search struct {
	pace float64   // calls a second; 0 for none
	next time.Time // when the next call may go

	settled  float64 // the pace that the climb leads to, and growth starts from
	patience float64 // admissions over which to win back the headroom
	grown    float64 // admissions since the pace settled
	binding  bool    // the pace, not the demand, timed the last call

	began   time.Time // when the current run of calls did
	run     float64   // calls in it that were not refused
	stopped time.Time // when a refusal ended it; zero if none that can be learned from
}

func (s *search) sent(f *flight, c Call, slot time.Time, probe bool) {
	lull := c.Sent.Sub(limit.Later(limit.Later(f.sent, f.heard), s.next)).Seconds()
	if s.began.IsZero() || !probe && f.pending.Calls() == 0 && lull > max(1, idleGaps*f.sent.Sub(s.began).Seconds()/max(1, s.run)) {
		s.began, s.run = c.Sent, 0
	}
	s.run++
	if s.pace > 0 {
		gap := float64(c.Cost.Of(limit.Requests)) / s.pace
		s.binding = slot.Sub(s.next).Seconds() <= gap
		s.next = limit.CatchUp(slot, c.Sent, gap).Add(limit.Seconds(gap))
	}
}

func (s *search) admitted() {
	switch {
	case s.pace == 0 || !s.binding:
	case s.pace < s.settled:
		s.pace = min(s.pace*(1+climb), s.settled)
	default:
		s.grown++
		s.pace = s.settled * math.Exp(headroom*math.Pow(s.grown/s.patience, 3))
	}
	if s.pace > unlimited {
		s.pace, s.next = 0, time.Time{}
	}
}

func (s *search) refused() { s.run = max(0, s.run-1) }

// tried returns the pace at which the run went until at.
func (s *search) tried(at time.Time) float64 {
	average := max(1, s.run) / at.Sub(s.began).Seconds()
	if s.pace > 0 && (s.binding || s.pace < average) {
		return s.pace
	}
	return average
}

// nearMiss trims the pace after a lone refusal.
func (s *search) nearMiss(c Call) {
	if pace := s.tried(c.Sent) * (1 - headroom); pace < unlimited {
		s.pace, s.settled, s.grown, s.patience = pace, pace, 0, minPatience
	}
}

// paused ends the run with the refusal of c.
func (s *search) paused(c Call, learn bool) {
	if s.stopped = (time.Time{}); learn {
		s.stopped = c.Sent
	}
}

// recovered sets the pace after a spell of refusals, which probe has ended.
//
// The run's calls, over its time and the pause's, estimate the limit. The pause
// may have been longer than it had to be, so that is only the safe pace to
// resume at; the one to climb to counts just the part that was surely needed.
func (s *search) recovered(sp spell, probe Call) {
	if !s.stopped.IsZero() && !sp.stray {
		running := s.stopped.Sub(s.began).Seconds()
		calls := max(1, s.run-float64(sp.probes))
		tried := s.tried(s.stopped)
		if s.pace > 0 {
			calls = max(calls, tried*running)
		}
		safe := calls / probe.Sent.Sub(s.began).Seconds()
		hoped := min(tried, calls/sp.shut.Sub(s.began).Seconds())
		if s.pace > 0 && calls < shortRun {
			hoped = min(hoped, max(safe, tried*shortRunCut))
		}
		s.settled, s.grown = min(hoped*(1-headroom), unlimited), 0
		s.pace = min(safe, s.settled)
		lost := s.settled * probe.Sent.Sub(s.stopped).Seconds()
		s.patience = max(minPatience, min(pauseWorth*lost, 3*calls))
		s.next = probe.Sent.Add(limit.Seconds(1 / s.pace))
	}
	s.began, s.run, s.stopped = probe.Sent, float64(sp.probes), time.Time{}
}
