package pace

// This file is how a search reads a limit off a run of calls and the pause that ended it.

import (
	"math"
	"time"
)

const (
	// maxCut is the most that the headroom grows to. It doubles whenever a pace
	// fails before any of it has been won back, and so was well over the limit.
	maxCut = 0.32

	// pauseWorth stretches a search's patience to this many times the calls that the
	// last pause cost, so that pauses take a small share of the time. It is
	// bounded by runWorth times the calls that the estimate rests on.
	pauseWorth = 30
	runWorth   = 3

	// fairSample is how many calls it takes for a share of them to mean something.
	fairSample = 8

	// On fewer, the pace to climb to falls to no less than scantCut of what it
	// was, or scantClimb times the safe one.
	scantCut   = 0.6
	scantClimb = 8

	// A pause is long if it is more than the run before it over longPause.
	longPause = 10
)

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
func (s *search) probed(now time.Time, sp *spell) {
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
