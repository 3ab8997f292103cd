package pace

import (
	"github.com/polite/polite/internal/mono"
)

// Paces are in calls a second.
const (
	slowest   = 1.0 / 60
	unlimited = 1e5
)

const (
	// headroom is how far under a pace that failed the next one rests. A cut doubles,
	// up to deepestCut, each time that the refusal comes early.
	headroom   = 0.04
	deepestCut = 0.16

	// Under its target, each call raises the pace by climb, as if it were at least a
	// quarter of the way there. After that it does so by fastestGrowth at most.
	climb         = 0.07
	fastestGrowth = 0.005

	// The headroom is regained over leastRegain calls, or over holdWorth times the
	// calls that the last hold cost, so that holds take a small share of the time.
	leastRegain = 120
	holdWorth   = 30

	// A cycle of fewer than scant calls measures little. After one the target keeps
	// scantKeep of its height.
	scant     = 8
	scantKeep = 0.6

	// A retest also spends whatever the server had saved up, so its pace counts only
	// if it is this many times the old one.
	retestGain = 3
)

// A cycle is the calls from one refusal to the next.
type cycle struct {
	began             mono.Time
	first             uint64 // Seq
	admitted, refused float64
	fair              bool // it began after a refusal, so no saved-up burst inflates it
	shared            bool // other members' calls count in it

	// How it ended.
	pace        float64   // 0 if there was none, or in a retest
	retest      bool      // it was one
	tolerated   bool      // it ran under a tolerance, and so past many refusals
	unavailable bool      // with a 503
	stopped     mono.Time // when the first refused call was sent
	held        bool      // the way was closed after it
	closed      mono.Time // the server is known to have refused until then
}

func (cy *cycle) begun() bool { return !cy.began.IsZero() }

// goodput returns the calls admitted for each second up to end.
func (cy *cycle) goodput(end mono.Time) float64 {
	return min(max(1, cy.admitted)/max(0, end.Sub(cy.began).Seconds()), unlimited)
}

// A curve is a pace, and how it rises: quickly up to a target, and from there with
// the cube of the calls sent, as TCP's CUBIC does with time.
type curve struct {
	pace, target float64
	cut          float64 // the share that the latest took off
	grown        float64 // calls sent since the target was reached
	regain       float64 // calls that bring the pace back to where it failed
}

// grow takes in a call that the pace held back.
func (cv *curve) grow() {
	if cv.pace < cv.target {
		cv.pace = min(cv.pace+max(cv.pace*climb, cv.target*climb/4), cv.target)
		return
	}
	cv.grown++
	x := cv.grown / cv.regain
	cv.pace *= 1 + min(3*headroom*x*x/cv.regain, fastestGrowth)
}

// following returns the curve to follow from now, when cy has ended in a refusal. The
// recent cycles have had a goodput of best at most.
func (cv curve) following(cy *cycle, best float64, now mono.Time) curve {
	found := cv.measured(cy, best, now)
	switch {
	case cy.admitted == 0:
	case cy.retest && cy.admitted < scant: // too few to go by, but cheap to climb to
		cv.pace, cv.target = max(cv.pace, found.pace*cy.admitted/(2*scant)), max(cv.pace, found.pace)
	case !cy.retest || found.target >= retestGain*cv.pace:
		return found
	}
	return cv
}

// measured returns the curve that cy alone would call for.
func (cv curve) measured(cy *cycle, best float64, now mono.Time) curve {
	// The limit is no lower than safe, which counts all the time until now, and no
	// higher than hoped, which counts only the time that the server asked for.
	safe, hoped := cy.goodput(now), cy.goodput(cy.closed)
	failed, cut := cy.goodput(cy.stopped), headroom
	paced := cy.pace > 0
	if paced {
		failed = cy.pace
		if cy.closed.Sub(cy.stopped) <= cy.stopped.Sub(cy.began)/10 {
			hoped = failed // a long climb makes the goodput less than the pace reached
		}
		if cv.grown < cv.regain/3 {
			cut = min(2*cv.cut, deepestCut)
		}
	}
	target := min(min(hoped, failed)*(1-headroom), max(safe*(1-cut/2), failed*(1-cut)))
	switch {
	case cy.admitted >= scant:
	case !paced:
		target = max(target, 2*scant*safe) // so few calls set no upper bound
	case cy.held:
		target = max(target, min(cv.target*scantKeep, safe*scant, failed*(1-cut)))
	default:
		safe = min(failed*(1-cut), max(safe, best)*(1-headroom))
		target = max(target, safe)
	}
	// Under chance every cut is followed by another, and the fall must end somewhere.
	least := max(slowest, best/4)
	// A cycle of no length would aim at any height, and rest there for ever.
	target = max(min(target, 2*scant*safe), least)
	wasted := target * now.Sub(cy.closed).Seconds()
	return curve{
		pace: max(least, min(safe, target)), target: target, cut: cut,
		regain: max(leastRegain, cv.regain/2, cy.admitted/4, holdWorth*wasted),
	}
}
