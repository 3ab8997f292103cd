package pace

import (
	"math"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// Chance is not likely in a run that it would have broken more than fewBreaks times.
	fewBreaks = 4

	// fading is the weight that the earlier cycles keep as each one ends.
	fading = 0.9

	// The cuts in a row that show chance. A wrong verdict brings a storm of refusals,
	// so a job is slow to reach one, and its pace must have fallen patientFall times: further
	// than its share of a crowd's limit swings. Calls that are being lost cannot wait for that,
	// but even then the cuts have tested nothing until the pace is under the best goodput.
	patientCuts = 16
	patientFall = 8
	hurriedCuts = 4
	hurriedFall = 1.1
	mostDoubt   = 7

	// A hazard under leastHazard does no harm, and one over mostHazard is a closed way.
	leastHazard = 0.005
	mostHazard  = 0.7

	// What is tolerated has toleratedOdds times the odds that were measured.
	toleratedOdds = 3
	mostTolerated = 0.85
)

// A chanceTest asks whether refusals come by chance. A limit gives a clean run once the
// pace is under it, and chance never does.
type chanceTest struct {
	seen  sample  // attempts, and the refusals among them that began a row
	best  float64 // the highest goodput of a fair cycle
	cuts  float64
	doubt float64 // grows with each verdict that proves wrong
	found bool    // chance has been found before, with no clean run since
}

// hazard returns the chance that an attempt is refused after one that was not.
func (t *chanceTest) hazard() float64 { return min(t.seen.bad/(t.seen.all+1), mostHazard) }

// clean reports whether cy was too long for chance. It allows for how few refusals the
// hazard may rest on, or one lucky run would lead to the next.
func (t *chanceTest) clean(cy *cycle) bool {
	return t.seen.bad*math.Log1p(max(0, cy.admitted-cy.refused)/(t.seen.all+1)) >= unlikely
}

// likely reports whether chance is worth a storm of refusals to look for: it has not
// proved wrong, and cy is short enough to have escaped it.
func (t *chanceTest) likely(cy *cycle) bool {
	return t.doubt == 0 && (cy.admitted-cy.refused)*t.hazard() <= fewBreaks
}

// restart starts again after a clean run, which says nothing of chance that sets in later.
func (t *chanceTest) restart(cy *cycle, now mono.Time) {
	*t = chanceTest{doubt: t.doubt, best: cy.goodput(now)}
}

// weigh takes in a cycle that has ended in a cut.
func (t *chanceTest) weigh(cy *cycle, now mono.Time) {
	if t.clean(cy) {
		t.restart(cy, now)
		return
	}
	if cy.fair && cy.admitted > 1 { // a limit had room for the first from the wait before it
		t.best = max(t.best, run{cy.admitted - 1, now.Sub(cy.began).Seconds()}.goodput(0))
	}
	if cy.refused > 1 && longRow(int(cy.refused), max(2*t.hazard(), background)) {
		// Only a limit refuses so many together, and it may have fallen during the cycle.
		t.cuts, t.best, t.found = 0, 0, false
	}
	bad := 1 + cy.scattered
	if !cy.held && cy.pace > 0 {
		bad = cy.refused
	}
	t.seen = sample{fading*t.seen.all + cy.admitted + bad - 1, fading*t.seen.bad + bad}
	t.cuts++
}

// futile reports whether the cuts, which have led to this pace, are doing no good.
func (t *chanceTest) futile(pace float64, losing bool) bool {
	if losing || t.found {
		fallen := t.found || pace <= max(t.best/hurriedFall, mostTries) // lost calls keep it that high
		return fallen && t.cuts >= hurriedCuts+t.doubt && t.hazard() > leastHazard
	}
	return t.cuts >= patientCuts*(1+t.doubt) && pace <= max(t.best/patientFall, slowest)
}

// conclude gives the verdict of chance.
func (t *chanceTest) conclude(tol *tolerance, now mono.Time) {
	tol.renew(t.hazard(), now)
	*t = chanceTest{seen: t.seen, doubt: t.doubt, found: true}
}

// review ends any tolerance as cy stops. If more was refused than it allowed, the
// verdict was wrong.
func (t *chanceTest) review(tol *tolerance, cy *cycle, now mono.Time) {
	switch {
	case tol.at(now) > 0 && cy.refused > tol.share*(cy.admitted+cy.refused):
		t.doubt, t.found = min(2*t.doubt+1, mostDoubt), false
	case tol.share > 0 && tol.at(now) == 0:
		t.doubt = 0
	}
	*tol = tolerance{}
}

// A tolerance is a share of refusals that neither holds nor slows other calls. It
// lapses, so that a wrong verdict is tested again.
type tolerance struct {
	share float64
	until mono.Time
}

func (t *tolerance) at(now mono.Time) float64 {
	if now.Before(t.until) {
		return t.share
	}
	return 0
}

func (t *tolerance) renew(hazard float64, now mono.Time) {
	t.share = min(toleratedOdds*hazard/(1+(toleratedOdds-1)*hazard), mostTolerated)
	// Clients that overrun one limit each take the others' doing for chance. They find
	// out only if they slow down together, so every tolerance ends on the minute.
	t.until = now.Add(time.Minute * 3 / 2)
	t.until = t.until.Add(-time.Duration(t.until.UnixNano()) % time.Minute)
}
