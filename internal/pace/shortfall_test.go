package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestServiceIsServedMoreThanAPlainClientWhenMostCallsAreRefusedAtAnyPace(t *testing.T) {
	for name, answer := range map[string]Answer{"429": simBare, "503": simUnavailable} {
		for _, share := range []float64{0.5, 0.6, 0.7} {
			for _, perSecond := range []float64{2, 20} {
				t.Run(fmt.Sprint(name, " ", share, " ", perSecond), func(t *testing.T) {
					for seed := range uint64(3) {
						s := newSim(seed, 0, simRandom(share, answer))
						score := s.client().service(simRoute(1), perSecond, 0, 5*time.Minute)
						s.run()
						assert.Less(t, score.share(score.failed), share, "seed %d", seed)
					}
				})
			}
		}
	}
}

// A plain client would have 95% of its calls refused.
func TestLimitThatIsFarExceededIsSeldomTakenForNoise(t *testing.T) {
	for name, limit := range map[string]func() simLimit{
		"bucket": func() simLimit { return simBucket(30, time.Minute, 1) },
		"window": func() simLimit { return simFixedWindow(5, 10*time.Second) },
	} {
		s := newSim(1, 0, simSilent(limit()))
		score := s.client().service(simRoute(1), 10, 0, 30*time.Minute)
		s.run()
		assert.Less(t, score.share(score.refused), 0.06, name)
		assert.Less(t, score.share(score.failed), 0.96, name)
	}
}

// Even with retries, this limit refuses no greater a share than the noise did.
func TestLimitIsFoundAfterHeavyNoise(t *testing.T) {
	const noisy, found = time.Minute, time.Minute + suspensionLasts
	s := newSim(1, 0, simAll(
		simDuring(0, noisy, simRandom(0.7, simBare)),
		simDuring(noisy, time.Hour, simSilent(simBucket(13, time.Second, 10)))))
	c := s.client()
	c.service(simRoute(1), 15, 0, found)
	score := c.service(simRoute(1), 15, found, 3*time.Minute)
	s.run()
	assert.Less(t, score.share(score.refused), 0.05)
	assert.Less(t, score.share(score.failed), 0.15)
}

func TestLimitThatHasLongPassedDoesNotDelayASuspension(t *testing.T) {
	const limited, noisy, share = 20 * time.Minute, 30 * time.Minute, 0.7
	for seed := range uint64(3) {
		s := newSim(seed, 0, simAll(
			simDuring(0, limited, simSilent(simBucket(30, time.Minute, 1))),
			simDuring(noisy, time.Hour, simRandom(share, simBare))))
		c := s.client()
		c.service(simRoute(1), 10, 0, noisy)
		score := c.service(simRoute(1), 10, noisy, 5*time.Minute)
		s.run()
		assert.Less(t, score.share(score.failed), share, "seed %d", seed)
	}
}
