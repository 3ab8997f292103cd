package scope

// This file is how two limits are told apart where the server states no wait.
//
// Calls that share a pace go no faster than the tighter limit allows, and only
// its calls are refused. So after a run of refusals of one class, the others are
// given a pace of their own. If more then gets through, there were two limits.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// firstRun spells of refusals in one class begin a trial. That doubles with
	// each that fails, up to runDoublings times.
	firstRun     = 3
	runDoublings = 3

	// A trial must get trialGain times as much through as the pace before it. It
	// is judged from the time that pace would have taken for trialCalls.
	trialGain  = 1.2
	trialCalls = 16
)

// A run is the latest refusals that were all of one class.
type run struct {
	class    pattern
	spells   int
	began    mono.Time
	admitted int // by the group, before it began
}

// A trial follows the kinds that a group covered before it released some.
type trial struct {
	pattern  pattern
	focus    focus
	pace     float64 // at which calls got through before it
	learned  float64 // the pace that they were held to
	began    mono.Time
	admitted int
}

// concerns reports whether k is one of t's kinds. t may be nil.
func (t *trial) concerns(k *Kind) bool {
	return t != nil && t.pattern.covers(k) && t.focus.covers(k)
}

func (t *trial) failed(now mono.Time) bool {
	before := t.pace * now.Sub(t.began).Seconds()
	return before >= trialCalls && float64(t.admitted) < trialGain*before
}

func (gs *Groups) extendRuns(g *Group, k *Kind, newSpell bool) {
	for i, view := range views {
		r := &g.runs[i]
		switch {
		case r.spells == 0 || !r.class.covers(k):
			*r = run{gs.classOf(g, k, view), 1, g.lastRefused, g.admitted}
		case newSpell:
			r.spells++
		}
	}
}

// beginTrial narrows g to the class of a long run, if it has lately had calls of
// other kinds, and reports whether it did.
func (gs *Groups) beginTrial(g *Group, r *Refusal) bool {
	for _, run := range g.runs {
		spared := func(k Kind) bool { return g.covers(&k) && !run.class.covers(&k) }
		if run.spells < firstRun<<min(g.failures, runDoublings) || !slices.ContainsFunc(gs.admitted, spared) {
			continue
		}
		// A pace that is still being cut is more than got through.
		through := float64(g.admitted-run.admitted) / max(r.Heard.Sub(run.began), time.Millisecond).Seconds()
		g.trial = &trial{pattern: g.pattern, focus: g.focus, pace: min(r.Pace, through), learned: r.Pace, began: r.Heard}
		g.refused = slices.DeleteFunc(g.refused, func(k Kind) bool { return !run.class.covers(&k) })
		if len(g.refused) == 0 {
			g.refused.add(&r.Kind, keptRefusals)
		}
		g.setPattern(run.class)
		g.inSpell, g.row = 0, row{}
		return true
	}
	return false
}

// ReviewTrials takes in a call that was admitted. The kinds that a trial released
// may have slowed so much that no more refusals come to judge it by.
func (gs *Groups) ReviewTrials(k *Kind, now mono.Time) Change {
	if g := gs.Find(k); g == nil || g.trial != nil {
		return Change{}
	}
	return gs.judgeTrials(k, now)
}

// judgeTrials undoes a trial that concerns k if it has gained nothing, and the
// kinds that it released have been refused as well.
func (gs *Groups) judgeTrials(k *Kind, now mono.Time) Change {
	for _, g := range gs.all {
		t := g.trial
		if !t.concerns(k) {
			continue
		}
		var formed []*Group
		for _, other := range gs.all {
			if other != g && !other.began.Before(t.began) && t.concerns(&other.refused[0]) {
				formed = append(formed, other)
			}
		}
		if !t.failed(now) || len(formed) == 0 && g.covers(k) {
			continue
		}
		for _, other := range formed {
			gs.Drop(other)
		}
		g.pattern, g.focus = t.pattern, t.focus
		g.trial, g.runs, g.witnesses = nil, [len(views)]run{}, nil
		g.failures++
		return Change{Group: g, Undone: true, Dropped: formed, Pace: t.learned}
	}
	return Change{}
}
