package pace

import "github.com/polite/polite/internal/mono"

const (
	// recentCalls is about how many calls a shortfall's shares follow.
	recentCalls = 4 * smoothing

	// A suspension lapses after suspensionLasts, since a limit that comes to
	// replace the noise may refuse the same share.
	suspensionLasts = 2 * memory

	// One that ends within provenAfter admissions has met a real limit.
	provenAfter = 2 * recentCalls
)

// A shortfall notices that guesses fail more of a service's calls than the server
// would. When most calls are refused at any pace, every episode looks like a limit
// to a tolerance, and the pace falls until next to nothing is sent.
//
// A small limit that is far exceeded looks the same until calls are sent
// regardless. So guesses are suspended, for as long as that serves more calls.
type shortfall struct {
	calls     sample // admitted, or else missed in the queue
	answers   sample
	shortRuns int // in a row, that ended in a cut
	disproved int // suspensions in a row; each makes the next take four times the runs

	suspended mono.Time // zero if guesses are not
	admitted  int       // since then
}

// follow adds a call to s, in which older ones count for ever less.
func (s *sample) follow(refused bool) {
	s.calls += 1 - s.calls/recentCalls
	s.refused -= s.refused / recentCalls
	if refused {
		s.refused++
	}
}

func (s *shortfall) missed() { s.calls.follow(true) }

func (s *shortfall) refused() { s.answers.follow(true) }

func (s *shortfall) admit() {
	s.calls.follow(false)
	s.answers.follow(false)
	s.admitted = min(s.admitted+1, provenAfter)
}

// cut takes in a cut after r, which ends any suspension.
func (s *shortfall) cut(r *stoppedRun) {
	switch {
	case s.suspended.IsZero():
	case s.admitted < provenAfter:
		*s = shortfall{disproved: min(s.disproved+1, maxLimitSigns)}
	default:
		s.end()
	}
	s.shortRuns++
	if r.calls >= fairSample {
		s.shortRuns = 0
	}
}

// severe reports whether cut follows cut, and under half as many calls are
// served as would be if all were sent and fared as those that are.
func (s *shortfall) severe() bool {
	frequent := s.shortRuns >= futileCuts<<(2*s.disproved)
	heavy := chanceMargin*s.answers.share() > heavyNoise
	return frequent && heavy && s.calls.share() > s.breakEven()
}

// breakEven returns the share that fails if half as many are admitted as lately.
func (s *shortfall) breakEven() float64 { return (1 + s.answers.share()) / 2 }

// suspend begins a suspension, and returns the share of refusals to put up with.
func (s *shortfall) suspend(now mono.Time) float64 {
	s.suspended, s.admitted = now, 0
	return s.breakEven()
}

// end ends a suspension that has served its purpose.
func (s *shortfall) end() { s.suspended, s.disproved = 0, 0 }

func (s *shortfall) lapsed(now mono.Time) bool {
	return !s.suspended.IsZero() && now.Sub(s.suspended) > suspensionLasts
}
