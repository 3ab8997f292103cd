package pace

// This file is how a search reads a limit off a run of calls and the episode that ended it.

import (
	"math"

	"github.com/polite/polite/internal/mono"
)

const (
	// episodeRegain replaces minRegain after an episode, which costs several refusals.
	episodeRegain = 140

	// maxCut is the most that the headroom grows to. It doubles whenever a pace
	// fails before any of it has been won back, and so was well over the limit.
	maxCut = 0.16

	// holdWorth lengthens the regain to this many times the calls that the last
	// hold may have wasted, so that holds take a small share of the time. It is bounded by
	// runWorth times the calls that the estimate rests on.
	holdWorth = 30
	runWorth  = 4

	// fairSample is how many calls it takes for a share of them to mean something.
	fairSample = 8

	// On fewer, the target falls to no less than scantCut of what it was, or
	// fairSample times the safe pace.
	scantCut = 0.6

	// A hold is long if it is more than the run before it over longHold.
	longHold = 10
)

// A stoppedRun is a run that a refusal has ended.
type stoppedRun struct {
	run
	ended           mono.Time
	pace            float64 // at its end
	learned, target float64 // the search's pace and target, at its end
	floor           float64 // if it was a retest, the target before that
	cut, regain     float64 // for the next, before the hold is counted
	first           bool    // no episode came before it
	paced           bool    // by the search, rather than by demand, a rate or a retest
	overRate        bool    // the episode is put down to its pace
}

func (r *stoppedRun) retested() bool { return r.floor > 0 }

// describe returns the current run as if a refusal had ended it.
func (s *search) describe(current *run, ended mono.Time) stoppedRun {
	r := stoppedRun{run: *current, ended: ended, learned: s.pace, target: s.target, floor: s.floor, first: !s.held}
	r.cut, r.regain = headroom, max(minRegain, s.regain/2)
	r.pace = min(max(1, r.calls)/max(0, ended.Sub(r.began).Seconds()), unlimited)
	r.paced = s.pace > 0 && !r.retested() && (s.binding || s.pace < r.pace)
	if r.paced {
		r.pace = s.pace
	}
	if r.paced && s.grown < s.regain/3 {
		r.cut = min(2*s.cut, maxCut)
	}
	return r
}

// stop ends the current run with the first refusal of an episode.
func (s *search) stop(current *run, ended mono.Time) { s.stopped = s.describe(current, ended) }

// markOverRate puts the episode down to the pace.
func (s *search) markOverRate() {
	if !s.stopped.began.IsZero() {
		s.stopped.overRate, s.held = true, true
	}
}

// clearOverRate undoes that for the first episode.
func (s *search) clearOverRate() { s.stopped.overRate, s.held = false, false }

// estimate sets the pace as a probe is sent, on the assumption that it is admitted.
//
// The stopped run's calls, over its time and the hold's, estimate the limit. The
// hold may have been longer than it had to be, so that is only the safe pace to
// resume at; the target counts just the part that was surely needed.
func (s *search) estimate(e *episode, losingCalls bool, now mono.Time) {
	r := &s.stopped
	calls, running := r.calls, r.ended.Sub(r.began)
	scant := calls < fairSample && !r.paced
	switch {
	case !r.overRate:
		return
	case losingCalls && !r.paced && e.asked && e.mostlyAdmitted():
		s.floor = 0 // it may be noise, which only more calls in flight can show
		return
	case r.retested() && scant:
		s.pace, s.floor = r.floor, 0
		return
	case calls == 0, scant && r.first, e.sparse() && !r.paced && !r.retested():
		return // as likely passing trouble as a limit, and a limit is cheap to meet again
	}
	if r.paced && e.closed.Sub(r.ended) < running/longHold {
		// A long hold shows a window, which counted the whole run. A short one
		// faults only the latest pace, which may be well above the average.
		calls = max(calls, r.pace*running.Seconds())
	}
	safe := calls / now.Sub(r.began).Seconds()
	hoped := min(r.pace, calls/max(0, e.closed.Sub(r.began).Seconds()))
	if e.exposed >= fairSample && calls >= fairSample {
		// The share admitted among the calls then in flight shows the limit at
		// work, unless none was: a window admits nothing, whatever its rate.
		admitted := 1 - float64(e.refusals)/float64(e.exposed)
		hoped = min(hoped, max(r.pace*admitted, math.Sqrt(safe*hoped)))
	}
	target := min(hoped*(1-headroom), max(safe*(1-r.cut/2), r.pace*(1-r.cut)))
	switch {
	case r.retested() && target < retestFall*r.floor:
		target = safe // so small a gain may be no more than a burst
	case r.paced && calls < fairSample:
		// A few unlucky calls must not leave one client of a crowd at a crawl.
		target = max(target, min(r.target*scantCut, safe*fairSample))
	case scant && !e.closed.After(r.ended):
		target = unlimited // nothing shows where the limit is, so climb until it does
	}
	if target <= r.floor {
		s.pace, s.floor = r.floor, 0 // and it grows on as before
		return
	}
	regain := max(r.regain, episodeRegain, r.calls/4)
	switch wasted := target * now.Sub(e.closed).Seconds(); {
	case losingCalls && !scant: // retests will find a higher limit
		regain = max(regain, holdWorth*wasted)
	case !r.first: // one hold alone may have been passing trouble
		regain = max(regain, min(holdWorth*wasted, runWorth*r.calls))
	}
	s.set(max(safe, r.floor), target, r.cut, regain)
}
