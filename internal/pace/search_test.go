package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/gate"
)

// Were such refusals put down to the retest, which teaches nothing, the pace would never fall.
func TestRefusalsLongAfterAFleetsRetestEndACycleOfTheirOwn(t *testing.T) {
	s := search{
		ended:   cycle{began: epoch, stopped: epoch, retest: true},
		current: cycle{began: epoch.Add(sec), first: 10, admitted: 3, fair: true, shared: true},
	}
	c := &gate.Call{Seq: 14, Sent: epoch.Add(sec + 50*msec)}
	assert.False(t, s.counted(c, c.Seq))

	s.ended.retest = false
	assert.True(t, s.counted(c, c.Seq), "a cut has yet to reach the other members")
}

func TestRetestThatIsRefusedAtOnceLeavesThePaceFreeToRise(t *testing.T) {
	s := search{stopped: true, ended: cycle{began: epoch, stopped: epoch, closed: epoch, refused: 1, retest: true, held: true}}
	s.before.curve = curve{pace: 0.2, target: 0.2, regain: leastRegain}
	s.resume(epoch.Add(sec), epoch.Add(sec), false)
	assert.InDelta(t, 0.2, s.pace, 0)
	assert.InDelta(t, leastRegain, s.regain, 0)
}

func TestCycleThatAdmittedNothingSetsNoPace(t *testing.T) {
	end := epoch.Add(30 * sec)
	s := search{stopped: true, ended: cycle{began: epoch, stopped: end, closed: end, refused: 1, fair: true, held: true}}
	s.resume(end.Add(sec), end.Add(sec), false)
	assert.Zero(t, s.pace)
}

func TestRetestOfAFewCallsLiftsAPaceThatIsFarTooLow(t *testing.T) {
	stopped := epoch.Add(2 * sec)
	retest := &cycle{began: epoch, stopped: stopped, closed: stopped, admitted: 5, refused: 1, retest: true, held: true}
	got := curve{pace: 0.7, target: 0.7, regain: leastRegain}.following(retest, stopped.Add(sec))
	assert.Greater(t, got.target, 1.5)
}

func TestPaceDoesNotDelayAProbeWhileCallsAreLost(t *testing.T) {
	p := New(defaults())
	p.history.heard, p.pause = epoch, pause{cause: refused, began: epoch, until: epoch.Add(sec)}
	p.search.pace, p.search.used, p.search.due = slowest, epoch, epoch.Add(minute)
	now := epoch.Add(2 * sec)
	assert.True(t, p.Hold(new(gate.Call), now).Blocks(now))

	p.Missed(new(gate.Call), now)
	assert.False(t, p.Hold(new(gate.Call), now).Blocks(now))
}

func TestBanThatMeetsARetestDoesNotPutOffTheNextForLong(t *testing.T) {
	s := search{ended: cycle{stopped: epoch, admitted: 2 * scant, retest: true}}
	s.since = epoch
	assert.LessOrEqual(t, s.rest(epoch.Add(4*minute)), 2*minute+memory)
}

func TestCycleOfNoLengthLeavesThePaceFreeToRise(t *testing.T) {
	burst := &cycle{began: epoch, stopped: epoch, closed: epoch, admitted: 1, refused: 10, held: true}
	got := curve{}.following(burst, epoch.Add(sec))
	assert.Less(t, got.target, 100.0)
	assert.Less(t, got.regain, 1000.0)
}

func TestShortCycleIsMeasuredWithThoseBeforeIt(t *testing.T) {
	unlucky := &cycle{began: epoch, stopped: epoch, closed: epoch, admitted: 1, refused: 1, pace: 10, fair: true, held: true}
	was := curve{pace: 10, target: 10, cut: headroom, regain: leastRegain, basis: run{100, 10}}
	assert.InDelta(t, 16/(1.5+2), was.following(unlucky, epoch.Add(2*sec)).pace, 0.01)
}

func TestRetestCountsWithTheRestBeforeIt(t *testing.T) {
	stopped, reset := epoch.Add(8*sec), epoch.Add(44*sec)
	retest := &cycle{began: epoch, stopped: stopped, closed: reset, admitted: 67, refused: 5, retest: true, held: true}
	got := curve{pace: 0.7, target: 0.7, regain: leastRegain, basis: run{11, 16}}.following(retest, reset)
	assert.InDelta(t, 78.0/60, got.pace, 0.01)
}

func TestRetestWithNoRestBeforeItRaisesNoPace(t *testing.T) {
	retest := &cycle{began: epoch, stopped: epoch.Add(100 * msec), closed: epoch.Add(100 * msec), admitted: 12, refused: 5, retest: true}
	got := curve{pace: 50, target: 50, regain: leastRegain, basis: run{14, 0.05}}.following(retest, epoch.Add(100*msec))
	assert.InDelta(t, 50, got.pace, 0)
}

func TestRetryCountsOnceInACycle(t *testing.T) {
	cy := &cycle{began: epoch.Add(sec), first: 1}
	for arrived, counts := range map[time.Duration]bool{0: true, 2 * sec: false} {
		var h history
		c := &gate.Call{Seq: 1, Refusals: 1, Arrived: epoch.Add(arrived), Sent: epoch.Add(3 * sec)}
		h.add(c)
		assert.Equal(t, counts, h.exceeds(0, cy, h.settle(c, refused, c.Sent)))
	}
}

func TestCycleFullOfRefusalsIsNoCleanRun(t *testing.T) {
	tr := chanceTest{seen: sample{all: 9, bad: 7}}
	assert.True(t, tr.clean(&cycle{admitted: 24, refused: 1}))
	assert.False(t, tr.clean(&cycle{admitted: 24, refused: 25}))
}

func TestWrongVerdictOfChanceDoesNotHastenTheNext(t *testing.T) {
	tr := chanceTest{seen: sample{all: 9, bad: 2}, best: 10}
	var tol tolerance
	tr.conclude(&tol, epoch)
	tr.review(&tol, &cycle{admitted: 1, refused: 20}, epoch.Add(sec))
	tr.cuts, tr.best = patientCuts, 10
	assert.False(t, tr.futile(1, false))
}

func TestRetestThatNoCallKeepsUpWithLetsThePaceLapse(t *testing.T) {
	s := search{boost: unlimited, used: epoch}
	s.pace = 0.5
	now := epoch
	for ; now.Sub(epoch) < 2*memory; now = now.Add(10 * sec) {
		for range 2 {
			s.sent(&gate.Call{Sent: now, Slot: now}, false)
		}
	}
	assert.Zero(t, s.paceAt(now))
}

func TestSlowPaceDoesNotTimeEveryProbeOfALongPause(t *testing.T) {
	p := New(defaults())
	p.history.heard, p.pause = epoch, pause{cause: refused, began: epoch, until: epoch.Add(sec), waits: pacedProbes + 1}
	p.search.pace, p.search.used, p.search.due = slowest, epoch, epoch.Add(minute)
	now := epoch.Add(2 * sec)
	assert.False(t, p.Hold(new(gate.Call), now).Blocks(now))
}

func TestConfiguredPaceThatFailsIsCutByLittleAndNotRetested(t *testing.T) {
	s := search{current: cycle{began: epoch, admitted: 100, refused: 1, fair: true}}
	c := &gate.Call{Rate: 90, Queued: true, Sent: epoch.Add(2 * sec)}
	s.stop(c, &gate.Answer{At: c.Sent, Outcome: gate.Refused}, 1)
	s.resume(epoch.Add(3*sec), epoch.Add(3*sec), false)
	assert.InDelta(t, 90*(1-headroom), s.target, 0.01)

	s.pace = s.target
	for range 2 {
		s.sent(&gate.Call{Rate: 90, Sent: s.retestAt, Slot: s.retestAt}, false)
	}
	assert.Zero(t, s.boost)
}

func TestLostCallsKeepThePaceFromACrawlUntilChanceIsRuledOut(t *testing.T) {
	for _, tc := range []struct{ lost, doubt, pace float64 }{{0, 0, 0.1}, {375, 0, 0.5}, {1e6, 0, 1}, {1e6, 1, 0.1}} {
		s := search{stopped: true, ended: cycle{began: epoch, stopped: epoch, closed: epoch, admitted: 3, refused: 9, lost: tc.lost, fair: true}}
		s.before.chance.doubt = tc.doubt
		s.resume(epoch.Add(30*sec), epoch.Add(30*sec), true)
		assert.InDelta(t, tc.pace, s.pace, 0.001)
	}
}

func TestRefusalsBeforeAnyPaceCountTowardsTheHazard(t *testing.T) {
	s := search{current: cycle{began: epoch, admitted: 100, refused: 103}}
	c := &gate.Call{Sent: epoch.Add(10 * sec)}
	s.stop(c, &gate.Answer{At: c.Sent, Outcome: gate.Refused}, 3)
	s.closedUntil(c.Sent)
	s.resume(c.Sent, c.Sent, true)
	assert.InDelta(t, 0.5, s.chance.hazard(), 0.01)
}

func TestBurstDoesNotExplainRefusalsThatGoOn(t *testing.T) {
	stopped, now := epoch.Add(400*msec), epoch.Add(5*sec)
	s := search{stopped: true, early: stopped, last: now}
	s.ended = cycle{began: epoch, stopped: stopped, closed: now, admitted: 62, refused: 73, pace: 100, fair: true, held: true}
	s.before.curve = curve{pace: 100, target: 100, cut: headroom, regain: leastRegain}
	s.resume(now, now, false)
	assert.Less(t, s.pace, 20.0)
}

func TestLuckyRunAfterFewRefusalsIsNoCleanRun(t *testing.T) {
	run := &cycle{admitted: 40, refused: 1}
	assert.False(t, (&chanceTest{seen: sample{all: 4, bad: 2}}).clean(run))
	assert.True(t, (&chanceTest{seen: sample{all: 20, bad: 10}}).clean(run))
}

// A bucket of 20 a second can admit one call in a cycle of 30 ms, again and again.
func TestCyclesOfOneCallShowNoGoodputForThePaceToFallUnder(t *testing.T) {
	var tr chanceTest
	for range 2 * hurriedCuts {
		tr.weigh(&cycle{began: epoch, admitted: 1, refused: 1, pace: 40, fair: true}, epoch.Add(30*msec))
	}
	assert.False(t, tr.futile(24, true))
}

func TestRetestLooksForChanceOnlyWhereThatIsLikely(t *testing.T) {
	short, long := &cycle{admitted: 5}, &cycle{admitted: 30}
	tr := chanceTest{seen: sample{all: 4, bad: 2}}
	assert.True(t, tr.likely(short))
	assert.False(t, tr.likely(long))
	tr.doubt = 1
	assert.False(t, tr.likely(short))
}

func TestNarrowedPacerToleratesNoRefusals(t *testing.T) {
	p := New(defaults())
	p.search.tolerance.renew(0.3, epoch)
	p.Narrow()
	assert.Zero(t, p.search.tolerance.at(epoch))
}
