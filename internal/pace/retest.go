package pace

// This file is the retest, which raises the pace quickly until the server refuses
// or there is no pace left. The search alone wins pace back by admissions, which
// take the longer to come the more it has lost.

import (
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// retestEvery is the least time from one retest to the next. With the retest
	// itself and the backlog, a service is back within half a minute.
	retestEvery = 15 * time.Second

	// retestDoubling is how often a retest doubles the pace, starting from at
	// least one call in that time. Any quicker, and many more calls would be in
	// flight when it meets the limit.
	retestDoubling = 500 * time.Millisecond

	// A job's pace is retested if it is under one part in retestFall of the
	// throughput that was sustained before, which no steady limit causes. It
	// rests for as long as retestWorth calls took then.
	retestFall  = 3
	retestWorth = 6 * minRegain
)

// retestDue returns when to begin a retest, if at all.
func (in *inference) retestDue(t *traffic, now mono.Time) (at mono.Time, ok bool) {
	s := &in.search
	switch {
	case s.retesting() || !in.limits():
		return at, false
	case t.isService(now):
		return in.retested.Add(retestEvery), now.Sub(t.backlogged) < retestEvery
	case s.pace == 0 || retestFall*s.target > t.sustained():
		return at, false
	}
	// The longer the trouble has lasted and the less there is to gain, the
	// longer the rest.
	lasted := max(0, in.retested.Sub(t.peakEnded)).Seconds()
	rest := max(lasted/8, lasted*2*s.target/t.sustained(), retestWorth/t.sustained())
	return in.retested.Add(max(retestEvery, limit.Seconds(rest))), true
}

// retest begins one, from at least this pace.
func (in *inference) retest(t *traffic, least float64, now mono.Time) {
	in.retested = now
	in.slots.retest()
	if s := &in.search; s.pace > 0 {
		s.floor = s.pace
		s.pace = max(s.pace, least, 1/retestDoubling.Seconds())
		t.run = run{}
	}
}

func (s *search) retesting() bool { return s.floor > 0 && !s.stopped.overRate }

// raise sets a retest's pace for a call that is sent this long after the last.
func (s *search) raise(gap time.Duration) {
	s.pace = min(s.pace*math.Exp2(min(1, gap.Seconds()/retestDoubling.Seconds())), unlimited)
}
