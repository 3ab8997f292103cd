package pace

import (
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

	// spellPatience replaces it after a spell, which costs several refusals.
	spellPatience = 140

	// maxGrowth per admission bounds how far a lifted limit is overshot.
	maxGrowth = 0.015

	// climb is the growth per admission from a pace that is known to be safe
	// up to one that may be: it doubles in ten calls.
	climb = 0.07

	// A call that follows a lull starts a new run: how fast calls came was the
	// caller's choice, so one refusal then says nothing of the limit. For
	// waryCalls after a refusal it takes a longLull, since a second one would.
	lull      = 100 * time.Millisecond
	longLull  = 30 * time.Second
	waryCalls = 100

	// lapse is how many calls in a row a pace may fail to slow before it is dropped.
	lapse = 200

	// unlimited is the pace, in calls a second, past which none is kept.
	unlimited = 1e6

	// slowest is the least pace. A limit below it is left to the holds.
	slowest = 1.0 / 60
)

// A search infers the limit of a server that only refuses. It counts in
// admissions rather than seconds, so its constants serve any rate.
type search struct {
	pace float64   // calls a second; 0 for none
	next time.Time // when the next call may go

	settled  float64 // the pace that the climb leads to, and growth starts from
	cut      float64 // how far that is below the pace that failed
	patience float64 // admissions over which to win back the headroom
	grown    float64 // admissions since the pace settled
	trimmed  uint64  // calls up to this Seq were sent before the last trim
	warned   bool    // there has been a spell of refusals
	binding  bool    // the pace, not the demand, timed the last call

	wary  int32  // admissions left of waryCalls
	slack uint32 // admissions since the pace last timed a call

	burst float64 // half of what the server has been seen to take at once
	saved float64 // of those, earned by idling

	stretch
	ended *run // the run before a spell of refusals, while that lasts
	doubt doubt
}

// A stretch is the current run of calls. It is kept before there is a search,
// which the first refusal starts.
type stretch struct {
	began time.Time
	calls float64 // less those refused
}

// count adds a call, which with anew is the first of another run.
func (s *stretch) count(c Call, anew bool) {
	if anew || s.began.IsZero() {
		s.began, s.calls = c.Sent, 0
	}
	s.calls++
}

// idleBefore returns for how long the caller had nothing to send before c.
func (f *flight) idleBefore(c Call) time.Duration {
	if c.Queued || f.pending.Calls() > 0 {
		return 0
	}
	return c.Sent.Sub(f.heard)
}

func (s *search) sent(f *flight, c Call, slot time.Time) {
	idle := f.idleBefore(c)
	s.count(c, idle > longLull || idle > lull && s.wary == 0)
	if idle > lull {
		s.saved = min(s.burst, s.saved+max(0, c.Sent.Sub(s.next).Seconds())*s.pace)
	}
	s.doubt.countSent()
	if s.pace == 0 {
		return
	}
	cost := float64(c.Cost.Of(limit.Requests))
	if cost <= s.saved {
		s.saved, s.next, s.binding = s.saved-cost, c.Sent, false
		return
	}
	gap := cost / s.pace
	s.binding = slot.Sub(s.next).Seconds() <= gap
	s.next = limit.CatchUp(slot, c.Sent, gap).Add(limit.Seconds(gap))
}

func (s *search) admitted() {
	s.wary = max(0, s.wary-1)
	if s.slack++; s.binding {
		s.slack = 0
	}
	switch {
	case s.pace == 0 || !s.binding:
	case s.pace < s.settled:
		s.pace = min(s.pace*(1+climb), s.settled)
	default:
		s.grown++
		x := s.grown / s.patience
		s.pace *= 1 + min(3*headroom*x*x/s.patience, maxGrowth)
	}
	if s.pace > unlimited || s.slack > lapse {
		s.pace, s.next, s.slack = 0, time.Time{}, 0
	}
}

func (s *search) refused(probe bool) {
	s.wary, s.slack = waryCalls, 0
	if s.saved > 0 {
		s.burst, s.saved = s.burst/2, 0
	}
	s.doubt.countRefused()
	s.calls = max(0, s.calls-1)
	if s.ended != nil && !probe {
		s.ended.calls = max(0, s.ended.calls-1)
	}
}

// nearMiss trims the pace after a lone refusal, once for all calls in flight.
func (s *search) nearMiss(f *flight, c Call) {
	r := s.stop(c.Sent)
	if c.Seq <= s.trimmed || r.pace >= unlimited {
		return
	}
	cut := headroom
	if r.paced && s.grown < fairSample*2 { // hard on the heels of the last
		cut, r.patience = 2*headroom, max(r.patience, spellPatience)
	}
	s.settle(r.pace, r.pace*(1-cut), cut, r.patience)
	s.trimmed = f.last
}

func (s *search) settle(safe, settled, cut, patience float64) {
	safe, settled = max(safe, slowest), max(settled, slowest)
	s.pace, s.settled, s.cut, s.patience, s.grown = min(safe, settled), settled, cut, patience, 0
}

// firstProbe returns when the pace before the spell would have sent a call.
// Later probes wait for the hold alone, lest other clients starve a slow one.
func (s *search) firstProbe(f *flight) time.Time {
	if s.ended == nil || !s.ended.paced {
		return time.Time{}
	}
	return f.sent.Add(limit.Seconds(1 / s.ended.pace))
}

// pacedBefore reports whether there was a learned pace when the spell began.
func (s *search) pacedBefore() bool { return s.pace > 0 && (s.ended == nil || s.ended.paced) }

// heeds reports whether a refusal is to be learned from.
func (s *search) heeds(now time.Time) bool {
	s.weigh(now, false)
	return !s.doubt.testing()
}

// weigh tells the doubt of a refusal, and sets the pace if a test begins or ends.
func (s *search) weigh(now time.Time, proven bool) {
	d, wasTesting := &s.doubt, s.doubt.testing()
	switch d.weigh(now, s.settled, proven); {
	case d.testing() && !wasTesting:
		s.settle(max(d.best, doubtFall*d.slow), unlimited, headroom, minPatience)
	case !d.testing() && wasTesting:
		// Back to what got through, for this refusal to cut from.
		s.settle(d.best, d.best, headroom, minPatience)
		s.began, s.calls = now.Add(-limit.Seconds(1/s.pace)), 1
	}
}
