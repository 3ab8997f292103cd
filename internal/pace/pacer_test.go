package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/gate"
)

// Jitter is not seeded, so each group is judged by its counts and not draw by draw.
func TestRandomDraws(t *testing.T) {
	const draws = 20
	for group, want := range map[string]struct{ leastGood, mostBad int }{
		"told": {13, 2}, "blind": {13, 2}, "crowd": {9, 4}, "shift": {14, 2}, "trouble": {17, 0}, "noise": {5, 6},
		"room": {13, 2}, "overload": {13, 2}, "replicas": {8, 2}, "timeouts": {16, 1}, "chance": {14, 3}, "strain": {16, 1},
	} {
		t.Run(group, func(t *testing.T) {
			t.Parallel()
			good, bad := 0, 0
			for seed := range draws {
				d := drawOf(group, seed+1)
				switch s, ideal := d.play(polite), d.idealTime(); {
				case !d.least.reached(s, ideal):
					bad++
					t.Logf("bad: %s: %+v", d.name, s)
				case d.good.reached(s, ideal):
					good++
				}
			}
			t.Logf("%d good, %d bad", good, bad)
			assert.GreaterOrEqual(t, good, want.leastGood)
			assert.LessOrEqual(t, bad, want.mostBad)
		})
	}
}

func TestWaitFromAServerWithSlotsHoldsOnlyTheRefusedCalls(t *testing.T) {
	s := world{server: hasSlots(3, retryAfter(minute)), work: 50 * msec, calls: 400, workers: 16}.play(polite)
	assert.InDelta(t, 1, s.served, 0)
	assert.Less(t, s.took, 4*minute)
}

func TestBanDrawsAHandfulOfCalls(t *testing.T) {
	s := world{server: during(10*sec, 2*minute, turnsAway(1, tooMany), healthy), work: 100 * msec, calls: 2000, workers: 8}.play(polite)
	assert.InDelta(t, 1, s.served, 0)
	assert.Less(t, s.refused*2000, 25.0)
}

func TestTroubleThatIsNotOurDoingSetsNoPaceOrCap(t *testing.T) {
	for name, a := range map[string]gate.Answer{"faults": badGateway, "overload": overloaded} {
		w := world{server: turnsAway(0.05, a), work: 200 * msec, calls: 5000, workers: 32}
		assert.Greater(t, speed(w.play(polite), w.idealTime()), 0.8, name)
	}
}

func TestCallsThatDoNotWaitAreServedAsAPlainClientsAre(t *testing.T) {
	w := world{server: limits(tokenBucket, 20, sec, retryAfter), perSecond: 25, lasts: 3 * minute, noWait: true}
	assert.Greater(t, w.play(polite).served, 0.9*w.play(plain).served)
}

func TestPaceEndsSoonAfterItsThrottle(t *testing.T) {
	const lasts = 2 * minute
	w := world{
		server:    during(10*sec, lasts, limits(leakyBucket, 1, 5*sec, silent), healthy),
		perSecond: 10, deadline: 5 * sec, lasts: 4 * minute, from: lasts + 45*sec,
	}
	s := w.play(polite)
	assert.InDelta(t, 1, s.served, 0)
	assert.Zero(t, s.late)
}

func TestCrawlEndsUnderALimitTooSmallForAFullRetest(t *testing.T) {
	server := during(0, 10*minute, limits(leakyBucket, 1, 40*sec, retryAfter), limits(tokenBucket, 2, sec, retryAfter))
	assert.Less(t, world{server: server, calls: 1200, workers: 2}.play(polite).took, 40*minute)
}

func TestNoPaceIsLearnedWhenThatIsTurnedOff(t *testing.T) {
	w := world{server: limits(tokenBucket, 10, sec, silent), calls: 1000, workers: 8}
	learned := w.play(polite)
	w.options = func(o *gate.Options) { o.Refusals, o.MinBackoff = false, 100*time.Millisecond }
	assert.Greater(t, w.play(polite).refused, 3*learned.refused)
}

func TestJobSoonOutrunsALongThrottleThatHasPassed(t *testing.T) {
	server := during(minute, 10*minute, limits(leakyBucket, 1, 5*sec, silent), limits(tokenBucket, 20, sec, silent))
	w := world{server: server, calls: 4000, workers: 4}
	ideal := w.idealTime()
	for range 10 {
		assert.Less(t, w.play(polite).took, ideal+200*sec)
	}
}

func TestJobOutlastsChanceRefusalsThatNameALongWait(t *testing.T) {
	w := world{server: turnsAway(0.3, retryAfter(10*sec)), work: 100 * msec, calls: 1000, workers: 8}
	assert.Less(t, w.play(polite).took, 5*time.Hour)
}

func TestCapStaysAtTheNumberOfSlots(t *testing.T) {
	w := world{server: hasSlots(10, tooMany), work: 6 * sec, calls: 3000, workers: 40}
	assert.Greater(t, speed(w.play(polite), w.idealTime()), 0.95)
}

func TestSmallBucketIsNotTakenForACap(t *testing.T) {
	for n := 4; n <= 6; n++ {
		w := world{server: limits(smallBucket, n, sec, retryAfter), work: 400 * msec, perSecond: 2 * float64(n), deadline: 2 * sec, lasts: 3 * minute}
		for range 20 {
			assert.Greater(t, w.play(polite).served, 0.8*w.play(plain).served, "%d a second", n)
		}
	}
}

func TestLastingOverloadOfASilentBucketIsSeldomRefused(t *testing.T) {
	w := world{server: limits(tokenBucket, 50, sec, silent), perSecond: 75, deadline: 5 * sec, lasts: 2 * minute}
	for range 10 {
		assert.Less(t, w.play(polite).refused, 0.05)
	}
}
