package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var simNoises = map[string]Answer{"429": simBare, "Retry-After": simAsks(time.Second), "503": simUnavailable}

// With no tolerance, these jobs run at a few percent of their speed.
func TestRefusalsThatComeAtAnyPaceDoNotSlowAJob(t *testing.T) {
	const calls, workers, work = 10000, 8, 400 * time.Millisecond
	for name, answer := range simNoises {
		for _, share := range []float64{0.01, 0.03, 0.06} {
			t.Run(fmt.Sprint(name, " ", share), func(t *testing.T) {
				score, speed := simJobTakes(newSim(1, work, simRandom(share, answer)), calls, workers, calls/workers*(work+2*simLeg))
				assert.Less(t, score.share(score.failed), 0.001)
				assert.Greater(t, speed, 0.6)
			})
		}
	}
}

// Many refusals together are then chance. Taken for a limit, they stretch this job to days.
func TestManyRefusalsAtAnyPaceDoNotBringAJobToAStandstill(t *testing.T) {
	for name, answer := range simNoises {
		for _, share := range []float64{0.1, 0.2, 0.3} {
			for _, workers := range []int{16, 64} {
				for seed := range uint64(5) {
					s := newSim(seed, 60*time.Millisecond, simRandom(share, answer))
					score := simJob(3000, workers, s.client())
					s.run()
					assert.Less(t, score.ended, time.Hour, "%s %v, %d workers, seed %d", name, share, workers, seed)
				}
			}
		}
	}
}

func TestRefusalsThatComeAtAnyPaceCostAServiceFewerCallsThanAPlainClient(t *testing.T) {
	for name, answer := range simNoises {
		for share, mostFailed := range map[float64]float64{0.01: 0, 0.03: 0.002, 0.1: 0.06, 0.25: 0.2} {
			t.Run(fmt.Sprint(name, " ", share), func(t *testing.T) {
				s := newSim(1, 0, simRandom(share, answer))
				score := s.client().service(simRoute(1), 20, 0, 5*time.Minute)
				s.run()
				assert.LessOrEqual(t, score.share(score.failed), mostFailed)
				assert.Less(t, score.share(score.late), 0.05+share)
			})
		}
	}
}

func TestLimitIsFoundAfterNoise(t *testing.T) {
	const noisy = 2 * time.Minute
	s := newSim(1, 0, simAll(
		simDuring(0, noisy, simRandom(0.05, simBare)),
		simDuring(noisy, time.Hour, simSilent(simBucket(20, time.Second, 20)))))
	c := s.client()
	c.service(simRoute(1), 40, 0, noisy)
	score := c.service(simRoute(1), 40, noisy, 3*time.Minute)
	s.run()
	assert.Less(t, score.share(score.refused), 0.04)
	assert.Less(t, score.share(score.failed), 0.52)
}

func TestShedCallsTeachNothingAndHoldNoOther(t *testing.T) {
	const calls, workers, work = 3000, 32, 3 * time.Second
	s := newSim(1, work, simRandom(0.1, simShed))
	c := s.client()
	score := simJob(calls, workers, c)
	s.run()
	assert.Zero(t, score.failed)
	assert.Less(t, score.ended, calls/workers*work*11/10)
	assert.False(t, c.pacer.inferred.limits())
}
