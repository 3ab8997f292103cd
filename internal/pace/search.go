package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// headroom is how far below a measured limit the pace is set. It covers the
	// jitter of a network, and is the price of not being refused.
	headroom = 0.04

	// minRegain is the fewest admissions over which the headroom is won back, so
	// a steady limit costs about one refusal in this many calls. Beyond it the
	// pace grows with the cube, and soon finds a limit that was lifted.
	minRegain = 100

	// maxGrowth per admission bounds how far a lifted limit is overshot.
	maxGrowth = 0.005

	// climb is the growth per admission from a pace that is known to be safe
	// up to one that may be: it doubles in ten calls.
	climb = 0.07

	// unlimited is the pace, in calls a second, past which none is kept.
	unlimited = 1e6

	// slowest is the least pace. A limit below it is left to the holds.
	slowest = 1.0 / 60
)

// A search finds the limit on the rate of a server that only refuses. It counts
// in admissions rather than seconds, so its constants serve any rate.
type search struct {
	pace float64   // calls a second; 0 for none
	next mono.Time // when the next call may go

	target  float64 // the pace that the climb leads to, and growth starts from
	floor   float64 // the target before a retest, while that runs
	cut     float64 // how far the target is below the pace that failed
	regain  float64 // admissions over which to win back the headroom
	grown   float64 // admissions since the target was reached
	trimmed uint64  // calls up to this Seq were sent before the last trim
	held    bool    // there has been an episode

	binding bool      // the pace, not the demand, timed the last call
	used    mono.Time // when a call last had to wait

	stopped stoppedRun // the run before an episode, while that lasts
}

// gap returns the seconds that c takes up at the current pace.
func (s *search) gap(c *Call) float64 { return float64(c.Cost.Of(limit.Requests)) / s.pace }

func (s *search) binds(c *Call, slot mono.Time) bool { return slot.Sub(s.next).Seconds() <= s.gap(c) }

// stale reports whether the pace has slowed no call for so long as to be out of date.
func (s *search) stale(c *Call, slot mono.Time) bool {
	if s.pace == 0 || s.floor > 0 || s.used.IsZero() || c.Queued {
		return false
	}
	return !s.binds(c, slot) && c.Sent.Sub(s.used) > memory
}

func (s *search) sent(c *Call, slot mono.Time) {
	if s.pace == 0 {
		return
	}
	s.binding = s.binds(c, slot)
	if s.binding || c.Queued || s.used.IsZero() {
		s.used = c.Sent
	}
	gap := s.gap(c)
	s.next = limit.CatchUp(slot, c.Sent, gap).Add(limit.Seconds(gap))
}

func (s *search) admitted() {
	switch {
	case s.pace == 0 || !s.binding || s.floor > 0:
	case s.pace < s.target:
		s.pace = min(s.pace*(1+climb), s.target)
	default:
		s.grown++
		x := s.grown / s.regain
		s.pace *= 1 + min(3*headroom*x*x/s.regain, maxGrowth)
	}
	if s.pace >= unlimited && s.stopped.began.IsZero() {
		*s = search{}
	}
}

// set starts at the safe pace, and climbs to the target.
func (s *search) set(safe, target, cut, regain float64) {
	safe, target = max(safe, slowest), max(target, slowest)
	s.pace, s.target, s.cut, s.regain = min(safe, target), target, cut, regain
	s.grown, s.floor, s.used = 0, 0, 0
}

// trim sets the pace a little under that at which r met an isolated refusal.
func (s *search) trim(r *stoppedRun) {
	if r.pace >= unlimited {
		return
	}
	cut, regain := headroom, r.regain
	if r.paced && s.grown < 2*fairSample { // hard on the heels of the last
		cut, regain = 2*headroom, max(regain, episodeRegain)
	}
	s.set(r.pace, r.pace*(1-cut), cut, regain)
}

// probeGap returns how long after the last call the pace before the episode
// would have sent another.
func (s *search) probeGap() time.Duration {
	switch r := &s.stopped; {
	case r.paced:
		return limit.Seconds(1 / r.pace)
	case r.retested():
		return limit.Seconds(1 / r.floor)
	}
	return 0
}

// resumesPaced reports whether there was a learned pace when the episode began.
func (s *search) resumesPaced() bool {
	return s.pace > 0 && (s.stopped.began.IsZero() || s.stopped.paced || s.stopped.retested())
}
