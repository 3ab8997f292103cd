package politetest

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

// drain takes everything that l admits at now, and returns the refusal too.
func drain(l limiter, now time.Time) (admitted int, refusal verdict) {
	for ; ; admitted++ {
		if v := l.take(now); !v.admitted {
			return admitted, v
		}
	}
}

func TestAlgorithms(t *testing.T) {
	type step struct {
		at       time.Duration
		admitted int
		retry    time.Duration
	}
	for name, tc := range map[string]struct {
		config Config
		steps  []step
	}{
		"fixed window":    {Config{}, []step{{900 * ms, 10, 100 * ms}, {1000 * ms, 10, 1000 * ms}, {5300 * ms, 10, 700 * ms}}},
		"sliding log":     {Config{Algorithm: SlidingLog}, []step{{900 * ms, 10, 1000 * ms}, {1899 * ms, 0, ms}, {1900 * ms, 10, 1000 * ms}}},
		"sliding counter": {Config{Algorithm: SlidingCounter}, []step{{900 * ms, 10, 200 * ms}, {1000 * ms, 0, 100 * ms}, {1550 * ms, 5, 50 * ms}, {3000 * ms, 10, 1100 * ms}}},
		"token bucket":    {Config{Algorithm: TokenBucket}, []step{{0, 10, 100 * ms}, {350 * ms, 3, 50 * ms}, {time.Hour, 10, 100 * ms}}},
		"small bucket":    {Config{Algorithm: TokenBucket, Burst: 3}, []step{{0, 3, 100 * ms}, {time.Hour, 3, 100 * ms}}},
		"empty bucket":    {Config{Algorithm: TokenBucket, StartSpent: true}, []step{{0, 0, 100 * ms}, {200 * ms, 2, 100 * ms}}},
		"spent window":    {Config{StartSpent: true}, []step{{0, 0, 1000 * ms}, {1000 * ms, 10, 1000 * ms}}},
		"spent log":       {Config{Algorithm: SlidingLog, StartSpent: true}, []step{{0, 0, 1000 * ms}, {1000 * ms, 10, 1000 * ms}}},
		"spent counter":   {Config{Algorithm: SlidingCounter, StartSpent: true}, []step{{0, 0, 1100 * ms}}},
		"leaky bucket":    {Config{Algorithm: LeakyBucket}, []step{{0, 1, 100 * ms}, {99 * ms, 0, ms}, {time.Hour, 1, 100 * ms}}},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Unix(1e9, 0)
			tc.config.Limit, tc.config.Window = 10, time.Second
			l := newLimiter(tc.config, start)
			for _, want := range tc.steps {
				admitted, refusal := drain(l, start.Add(want.at))
				assert.Equal(t, want, step{want.at, admitted, refusal.retry})
			}
		})
	}
}

// A client that believes a verdict must never be let down by it.
func TestVerdictsAreTrue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		c := Config{
			Algorithm: Algorithm(random.IntN(int(LeakyBucket) + 1)),
			Limit:     1 + random.IntN(30),
			Window:    time.Duration(1+random.IntN(90_000)) * ms,
		}
		now := time.Unix(1e9, 0)
		l := newLimiter(c, now)
		for range 20 {
			now = now.Add(time.Duration(random.Int64N(int64(c.Window))))
			v := l.take(now)
			admitted, refusal := drain(l, now)
			require.Equal(t, v.remaining, admitted, "remaining, %+v", c)

			require.False(t, l.take(now.Add(refusal.retry-time.Microsecond)).admitted, "before retry, %+v", c)
			now = now.Add(refusal.retry)
			v = l.take(now)
			require.True(t, v.admitted, "at retry, %+v", c)

			if random.IntN(4) == 0 {
				now = now.Add(v.full)
				admitted, _ = drain(l, now)
				require.Equal(t, v.capacity, admitted, "when full, %+v", c)
			}
		}
	}
}
