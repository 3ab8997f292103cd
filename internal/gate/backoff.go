package gate

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/polite/polite/internal/limit"
)

// maxJitter bounds what is added to a server's wait. It is enough to set
// processes apart, and any more is quota gone unused.
const maxJitter = 50 * time.Millisecond

// WithJitter lengthens a server's wait by up to [MostJitter].
func WithJitter(wait time.Duration) time.Duration {
	wait = min(wait, limit.Forever)
	return wait + rand.N(MostJitter(wait)+1)
}

// MostJitter returns the most that is added to a server's wait.
func MostJitter(wait time.Duration) time.Duration { return min(wait/10, maxJitter) }

// A Backoff gives waits that double. The zero value starts from the first, and a
// copy goes on by itself.
type Backoff struct{ waits uint8 } // given so far; the library's own state is large, and every quota has several

// Next returns the next wait, from first up to most. Jitter only adds, up to a
// quarter, and never takes it past most.
func (b *Backoff) Next(first, most time.Duration) (wait time.Duration) {
	const doublingsOfADuration = 63
	// The library's jitter goes both ways, so aim an eighth above each wait.
	aim := func(d time.Duration) time.Duration { return min(d, math.MaxInt64/16) * 9 / 8 }
	schedule := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(aim(first)),
		backoff.WithMaxInterval(aim(most)),
		backoff.WithRandomizationFactor(1.0/9),
		backoff.WithMultiplier(2),
		backoff.WithMaxElapsedTime(0),
	)
	b.waits = min(b.waits+1, doublingsOfADuration)
	for range b.waits {
		wait = schedule.NextBackOff()
	}
	return min(max(wait, first), most)
}
