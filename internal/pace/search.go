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

	// maxCut is the most that the headroom grows to. It doubles whenever a pace
	// fails before any of it has been won back, and so was well over the limit.
	maxCut = 0.32

	// minPatience is the fewest admissions over which the headroom is won back,
	// so a steady limit costs about one refusal in this many calls. Beyond it
	// the pace grows with the cube, and soon finds a limit that was lifted.
	minPatience = 100

	// spellPatience replaces it after a spell, which costs several refusals.
	spellPatience = 140

	// pauseWorth stretches that patience to this many times the calls that the
	// last pause cost, so that pauses take a small share of the time. It is
	// bounded by runWorth times the calls that the estimate rests on.
	pauseWorth = 30
	runWorth   = 3

	// maxGrowth per admission bounds how far a lifted limit is overshot.
	maxGrowth = 0.015

	// climb is the growth per admission from a pace that is known to be safe
	// up to one that may be: it doubles in ten calls.
	climb = 0.07

	// fairSample is how many calls it takes for a share of them to mean something.
	fairSample = 8

	// On fewer, the pace to climb to falls to no less than scantCut of what it
	// was, or scantClimb times the safe one.
	scantCut   = 0.6
	scantClimb = 8

	// A pause is long if it is more than the run before it over longPause.
	longPause = 10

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

	doubt *doubt // nil until the first refusal

	began time.Time // when the current run of calls did
	calls float64   // in it, less those refused
	ended *run      // the run before a spell of refusals, while that lasts
}

// A run is the calls from one spell of refusals to the next.
type run struct {
	began, stopped time.Time
	calls          float64
	pace           float64 // at its end
	settled        float64 // the pace that it was climbing to or growing from
	first          bool    // no spell came before it
	paced          bool    // by the search, rather than by demand or a rate
	cut, patience  float64 // for the next, before the pause is counted
}

// count adds a call to the current run.
func (s *search) count(c Call) {
	if s.began.IsZero() {
		s.began = c.Sent
	}
	s.calls++
}

func (s *search) sent(f *flight, c Call, slot time.Time) {
	if idle := c.Sent.Sub(f.heard); idle > lull && !c.Queued && f.pending.Calls() == 0 {
		if s.wary == 0 || idle > longLull {
			s.began, s.calls = c.Sent, 0
		}
		s.saved = min(s.burst, s.saved+max(0, c.Sent.Sub(s.next).Seconds())*s.pace)
	}
	s.count(c)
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

// stop describes the current run as if a refusal had stopped it.
func (s *search) stop(stopped time.Time) run {
	r := run{began: s.began, stopped: stopped, calls: s.calls, settled: s.settled, first: !s.warned, cut: headroom, patience: max(minPatience, s.patience/2)}
	r.pace = min(max(1, s.calls)/max(0, stopped.Sub(s.began).Seconds()), unlimited)
	if s.pace > 0 && (s.binding || s.pace < r.pace) {
		r.pace, r.paced = s.pace, true
	}
	if r.paced && s.grown < s.patience/3 {
		r.cut = min(2*s.cut, maxCut)
	}
	return r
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

// paused ends the run with the refusal of c.
func (s *search) paused(c Call) {
	r := s.stop(c.Sent)
	s.ended, s.warned = &r, true
}

// probed starts a new run with a probe, on the assumption that it is admitted.
//
// The last run's calls, over its time and the pause's, estimate the limit. The
// pause may have been longer than it had to be, so that is only the safe pace to
// resume at; the one to climb to counts just the part that was surely needed.
func (s *search) probed(now time.Time, sp spell) {
	s.began, s.calls = now, 0
	r := s.ended
	if r == nil || r.calls == 0 || sp.stray() && !r.paced {
		return
	}
	calls := r.calls
	scant := calls < fairSample && !r.paced
	if scant && r.first {
		return // as likely an outage as a limit, and a limit is cheap to meet again
	}
	safe := calls / now.Sub(r.began).Seconds()
	if running := r.stopped.Sub(r.began); r.paced && sp.shut.Sub(r.stopped) < running/longPause {
		// A long pause shows a window, which counted the whole run. A short one
		// faults only the latest pace, which may be well above the average.
		calls = max(calls, r.pace*running.Seconds())
		safe = calls / now.Sub(r.began).Seconds()
	}
	hoped := min(r.pace, calls/max(0, sp.shut.Sub(r.began).Seconds()))
	if sp.exposed >= fairSample && calls >= fairSample {
		// The share admitted among the calls then in flight shows the limit at
		// work, unless none was: a window admits nothing, whatever its rate.
		admitted := 1 - float64(sp.refusals)/float64(sp.exposed)
		hoped = min(hoped, max(r.pace*admitted, math.Sqrt(safe*hoped)))
	}
	settled := min(hoped*(1-headroom), max(safe*(1-r.cut/2), r.pace*(1-r.cut)))
	if r.paced && calls < fairSample {
		// A few unlucky calls must not leave one client of a crowd at a crawl.
		settled = max(settled, min(r.settled*scantCut, safe*scantClimb))
	}
	if scant && !sp.shut.After(r.stopped) {
		settled = unlimited // nothing shows where the limit is, so climb until it does
	}
	if !r.paced {
		s.burst = max(0, calls-safe*r.stopped.Sub(r.began).Seconds()) / 2
	}
	patience := max(r.patience, spellPatience, calls/2)
	if !r.first { // one pause alone may have been an outage, and is soon put to the test
		lost := settled * now.Sub(r.stopped).Seconds()
		patience = max(patience, min(pauseWorth*lost, runWorth*calls))
	}
	s.settle(safe, settled, r.cut, patience)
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

func (s *search) recovered() { s.ended = nil }

// heeds reports whether a refusal is to be learned from.
func (s *search) heeds(now time.Time, proven bool) bool {
	if s.doubt == nil {
		s.doubt = new(doubt)
	}
	d, wasTesting := s.doubt, s.doubt.testing()
	switch d.weigh(now, s.settled, proven); {
	case d.testing() && !wasTesting:
		s.settle(max(d.best, doubtFall*d.slow), unlimited, headroom, minPatience)
	case !d.testing() && wasTesting:
		// Back to what got through, for this refusal to cut from.
		s.settle(d.best, d.best, headroom, minPatience)
		s.began, s.calls = now.Add(-limit.Seconds(1/s.pace)), 1
	}
	return !d.testing()
}
