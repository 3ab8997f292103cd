package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// simJobTakes runs a job alone, and returns its score and its speed against ideal.
func simJobTakes(s *sim, calls, workers int, ideal time.Duration) (score *simScore, speed float64) {
	score = simJob(calls, workers, s.client())
	s.run()
	return score, ideal.Seconds() / score.ended.Seconds()
}

func TestJobFindsALimitThatIsNotReported(t *testing.T) {
	const calls, n, per = 3000, 60, 10 * time.Second
	limits := map[string]func() simLimit{
		"token bucket":    func() simLimit { return simBucket(n, per, n) },
		"leaky bucket":    func() simLimit { return simBucket(n, per, 1) },
		"fixed window":    func() simLimit { return simFixedWindow(n, per) },
		"sliding log":     func() simLimit { return simSlidingLog(n, per) },
		"sliding counter": func() simLimit { return simSlidingCounter(n, per) },
	}
	for name, limit := range limits {
		for voice, says := range map[string]func(simLimit) simServer{"bare": simSilent, "Retry-After": simRetryAfter} {
			t.Run(name+", "+voice, func(t *testing.T) {
				score, speed := simJobTakes(newSim(1, 0, says(limit())), calls, 16, calls/n*per)
				assert.Zero(t, score.failed)
				assert.Less(t, score.share(score.refused), 0.04)
				assert.Greater(t, speed, 0.88)
			})
		}
	}
}

// Each refusal costs a whole second, in which the window would have admitted all its calls.
func TestJobSeldomRunsIntoALimitWhoseWaitIsRoundedUp(t *testing.T) {
	const calls, n = 4000, 100
	for seed := range uint64(3) {
		s := newSim(seed, 0, simRetryAfter(simSlidingCounter(n, time.Second)))
		_, speed := simJobTakes(s, calls, 32, calls/n*time.Second)
		assert.Greater(t, speed, 0.8)
	}
}

func TestJobFollowsALimitThatMoves(t *testing.T) {
	for _, after := range []int{5, 80} {
		const calls, before, moves = 8000, 20, 100 * time.Second
		server := simAll(
			simDuring(0, moves, simSilent(simBucket(before, time.Second, before))),
			simDuring(moves, time.Hour, simSilent(simBucket(after, time.Second, after))))
		ideal := moves + time.Duration((calls-before*100)/after)*time.Second
		score, speed := simJobTakes(newSim(1, 0, server), calls, 16, ideal)
		assert.Less(t, score.share(score.refused), 0.04, "to %d", after)
		assert.Greater(t, speed, 0.88, "to %d", after)
	}
}

func TestClientsShareALimitWithoutAStorm(t *testing.T) {
	for seed := range uint64(3) {
		s := newSim(seed, 0, simSilent(simBucket(50, time.Second, 100)))
		score := simJob(6000, 8, s.client(), s.client(), s.client(), s.client())
		s.run()
		assert.Zero(t, score.failed)
		assert.Less(t, score.share(score.refused), 0.05)
		assert.Less(t, score.ended, 130*time.Second)
	}
}

func TestBare503ThatEasesWithThePaceIsALimit(t *testing.T) {
	for _, workers := range []int{1, 4, 64} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			score, speed := simJobTakes(newSim(1, 0, simNginx(simBucket(10, time.Second, 5))), 6000, workers, 600*time.Second)
			assert.Zero(t, score.failed)
			assert.Less(t, score.share(score.refused), 0.05)
			assert.Greater(t, speed, 0.9)
		})
	}
}

func TestNothingIsInferredWithoutLeave(t *testing.T) {
	for _, server := range []simServer{simSilent(simBucket(10, time.Second, 5)), simNginx(simBucket(10, time.Second, 5)), simSlots(2, simBare)} {
		s := newSim(1, time.Second, server)
		c := s.client()
		c.options.Refusals = false
		score := simJob(300, 32, c)
		s.run()
		assert.Positive(t, score.refused)
		assert.False(t, c.pacer.inferred.limits())
	}
}

func TestCloneKnowsTheSameAndSharesNothing(t *testing.T) {
	learn := func() (*sim, *simClient) {
		s := newSim(1, time.Second, simRetryAfter(simBucket(10, time.Second, 5)))
		c := s.client()
		simJob(500, 32, c)
		s.run()
		return s, c
	}
	s, c := learn()
	_, untouched := learn()

	other := s.client()
	other.pacer, other.seq = c.pacer.Clone(), c.seq
	assert.InDelta(t, 10, other.pacer.LearnedPace(), 2)
	s.server = simAll(simRandom(0.3, simBadGateway), simSlots(2, simBare))
	simJob(500, 32, other)
	s.run()
	assert.Equal(t, untouched.pacer, c.pacer)
}
