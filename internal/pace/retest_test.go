package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func assertUntouched(t *testing.T, score *simScore) {
	t.Helper()
	assert.Positive(t, score.calls)
	assert.Zero(t, score.failed, "failed")
	assert.Zero(t, score.late, "late")
}

func TestServiceIsBackWithinHalfAMinute(t *testing.T) {
	const from = time.Minute
	for name, trouble := range map[string]struct {
		server      func() simServer
		lasts, wait time.Duration
	}{
		"a deploy":           {func() simServer { return simRandom(1, simAsks(30*time.Second)) }, 2 * time.Second, 30 * time.Second},
		"a brownout":         {func() simServer { return simRandom(0.5, simAsks(time.Second)) }, 20 * time.Second, time.Second},
		"nothing but 429":    {func() simServer { return simRandom(1, simBare) }, 2 * time.Minute, 0},
		"a throttle":         {func() simServer { return simSilent(simBucket(1, 5*time.Second, 1)) }, 5 * time.Minute, 0},
		"a throttle by 503s": {func() simServer { return simNginx(simBucket(1, time.Second, 1)) }, 2 * time.Minute, 0},
		"a single slot":      {func() simServer { return simSlots(1, simBare) }, 2 * time.Minute, 0},
	} {
		for _, perSecond := range []float64{2, 30} {
			t.Run(fmt.Sprintf("%s at %v a second", name, perSecond), func(t *testing.T) {
				s := newSim(1, 300*time.Millisecond, simDuring(from, trouble.lasts, trouble.server()))
				c, back := s.client(), from+trouble.lasts+trouble.wait+30*time.Second
				before := c.service(simRoute(1), perSecond, 0, back)
				after := c.service(simRoute(1), perSecond, back, time.Minute)
				s.run()
				assert.Positive(t, before.refused)
				assertUntouched(t, after)
			})
		}
	}
}

func TestOverloadedServiceGetsAllThatTheLimitAllows(t *testing.T) {
	s := newSim(1, 0, simSilent(simBucket(50, time.Second, 50)))
	score := s.client().service(simRoute(1), 75, 0, 2*time.Minute)
	s.run()
	assert.Less(t, score.share(score.failed), 0.35)
	assert.Less(t, score.share(score.refused), 0.04)
}

func TestPaceThatDoesNoHarmIsKept(t *testing.T) {
	s := newSim(1, 0, simSilent(simBucket(10, time.Second, 1)))
	c := s.client()
	c.service(simRoute(1), 3, 0, 5*time.Minute)
	score := c.service(simRoute(1), 3, 5*time.Minute, 10*time.Minute)
	s.run()
	assert.Zero(t, score.failed)
	assert.Less(t, score.share(score.refused), 0.05, "a quarter would be, with no pace")
}

func TestJobRegainsItsSpeedAfterAThrottle(t *testing.T) {
	server := simAll(
		simDuring(time.Minute, 10*time.Minute, simSilent(simBucket(1, 5*time.Second, 1))),
		simSilent(simBucket(20, time.Second, 20)))
	score, speed := simJobTakes(newSim(1, 0, server), 13000, 4, 1243*time.Second)
	assert.Zero(t, score.failed)
	assert.Less(t, score.share(score.refused), 0.03)
	assert.Greater(t, speed, 0.9)
}

func TestOneLongWaitIsNotTakenForAWindow(t *testing.T) {
	for _, from := range []time.Duration{time.Second, 30 * time.Second} {
		const ban = 2 * time.Minute
		server := simDuring(from, ban, simRandom(1, simAsks(ban)))
		_, speed := simJobTakes(newSim(1, 0, server), 5000, 4, ban+55*time.Second)
		assert.Greater(t, speed, 0.95, "from %v", from)
	}
}

func TestUnusedPaceLapses(t *testing.T) {
	s := newSim(1, 0, simDuring(0, time.Minute, simSilent(simBucket(5, time.Second, 5))))
	c := s.client()
	simJob(200, 8, c)
	s.run()
	assert.InDelta(t, 5, c.pacer.LearnedPace(), 1)

	s.now += 5 * time.Minute
	began, score := s.now, simJob(200, 8, c)
	s.run()
	assert.Less(t, score.ended-began, 2*time.Second)
	assert.Zero(t, c.pacer.LearnedPace())
}
