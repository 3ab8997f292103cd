package pace

import (
	"time"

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
	headroom   = 0.03
	deepestCut = 0.16

	// Under its target, each call raises the pace by climb, as if it were at least a
	// quarter of the way there. After that it does so by fastestGrowth at most.
	climb         = 0.07
	fastestGrowth = 0.005

	// The headroom is regained over holdWorth times the calls that the last hold cost, so that holds
	// take a small share of the time. But a pace that was measured over few calls is tried
	// again after trust times as many, or after leastRegain.
	holdWorth   = 60
	trust       = 8
	leastRegain = 120

	// A cycle of fewer than scant calls measures little. Goodput is taken over at least
	// measuredOver, the rest of them from the cycles before.
	scant        = 8
	measuredOver = 16

	// A target is at most farthest times the goodput.
	farthest = 16

	// A retest also spends whatever the server had saved up, so its pace counts only
	// if it is this many times the old one.
	retestGain = 3
)

// A cycle is the calls from one refusal to the next.
type cycle struct {
	began             mono.Time
	first             uint64 // Seq
	admitted, refused float64
	lost              float64 // in this member's queue
	fair              bool    // it began after a refusal, so no saved-up burst inflates it
	shared            bool    // other members' calls count in it

	// How it ended.
	pace        float64   // 0 if there was none, or in a retest
	scattered   float64   // the refusals before the row that stopped it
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
	return run{cy.admitted, end.Sub(cy.began).Seconds()}.goodput(0)
}

// A run is some calls that were admitted, and the seconds that they took.
type run struct{ calls, seconds float64 }

// after returns r, made up to measuredOver calls with a part of an earlier run.
func (r run) after(earlier run) run {
	part := max(0, min((measuredOver-r.calls)/max(1, earlier.calls), 1))
	return run{r.calls + part*earlier.calls, r.seconds + part*earlier.seconds}
}

// goodput returns the calls for each second, leaving out some of the time.
func (r run) goodput(less time.Duration) float64 {
	return min(max(1, r.calls)/max(0, r.seconds-less.Seconds()), unlimited)
}

// A curve is a pace, and how it rises: quickly up to a target, and from there with
// the cube of the calls sent, as TCP's CUBIC does with time.
type curve struct {
	pace, target float64
	cut          float64 // the share that the latest took off
	grown        float64 // calls sent since the target was reached
	regain       float64 // calls that bring the pace back to where it failed
	basis        run     // of the pace, unless a retest, which spends what was saved up, set that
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

// following returns the curve to follow from now, when cy has ended in a refusal.
func (cv curve) following(cy *cycle, now mono.Time) curve {
	found := cv.measured(cy, now)
	switch {
	case cy.admitted == 0, cy.retest && cy.admitted <= 2: // any limit may have room for a call or two
	case cy.retest && cy.admitted < scant: // too few to go by, but cheap to climb to
		cv.pace, cv.target = max(cv.pace, found.pace*cy.admitted/(2*scant)), max(cv.pace, found.pace)
	case !cy.retest || found.target >= retestGain*cv.pace:
		return found
	}
	// Together with the rest before it, if it had one, a retest is a fair cycle.
	if cy.retest && cv.basis.seconds >= leastRest.Seconds()/2 {
		both := run{cv.basis.calls + cy.admitted, cv.basis.seconds + now.Sub(cy.began).Seconds()}
		cv.pace, cv.target = max(cv.pace, both.goodput(0)), max(cv.target, both.goodput(0))
	}
	return cv
}

// measured returns the curve that cy calls for.
func (cv curve) measured(cy *cycle, now mono.Time) curve {
	paced, basis := cy.pace > 0, run{cy.admitted, now.Sub(cy.began).Seconds()}
	if paced {
		basis = basis.after(cv.basis)
	}
	// The limit is no lower than safe, which counts all the time until now, and no
	// higher than hoped, which counts only the time that the server asked for.
	wasted := now.Sub(cy.closed)
	safe, hoped := basis.goodput(0), basis.goodput(wasted)
	failed, cut := cy.goodput(cy.stopped), headroom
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
	case !paced && cy.admitted < scant: // so few calls set no upper bound
		target = farthest * safe
	case paced && cv.grown > 0 && cy.admitted >= measuredOver: // the climb was over, so it is not to blame
		target = min(target, 2*safe)
	}
	target = max(min(target, farthest*safe), slowest) // a cycle of no length would aim at any height
	if cy.retest {
		basis = run{}
	}
	return curve{
		pace: max(slowest, min(safe, target)), target: target, cut: cut, basis: basis,
		regain: max(leastRegain, cy.admitted/4, min(holdWorth*target*wasted.Seconds(), trust*cy.admitted)),
	}
}
