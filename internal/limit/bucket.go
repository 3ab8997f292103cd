package limit

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// absorbed is the share of a gap by which a late call delays the next one.
// Making up all lateness sends a short gap, which a strict server refuses;
// making up none loses most of a high rate to the timer's resolution.
const absorbed = 0.02

// CatchUp returns the time from which to count the gap, in seconds, after a
// call that was due at slot and went at now.
func CatchUp(slot, now time.Time, gap float64) time.Time {
	if slot.Equal(now) {
		return now
	}
	return Sooner(now, slot.Add(Seconds(gap*absorbed)))
}

// bucket is a leaky bucket, or with a burst a token bucket. It holds no
// reservation for the future: the queue decides who waits.
type bucket struct {
	tokens *rate.Limiter
	last   time.Time // a Limiter mints tokens if its time ever runs backwards
}

func newBucket(r Rule) *bucket {
	return &bucket{tokens: rate.NewLimiter(rate.Limit(r.PerSecond()), int(r.capacity()))}
}

func (b *bucket) at(t time.Time) time.Time {
	b.last = Later(b.last, t)
	return b.last
}

func (b *bucket) retune(r Rule, now time.Time) {
	b.tokens.SetLimitAt(b.at(now), rate.Limit(r.PerSecond()))
	b.tokens.SetBurstAt(b.last, int(r.capacity()))
}

func (b *bucket) due(r Rule, now time.Time, ahead, n int64) time.Time {
	need := float64(ahead + min(n, r.capacity()))
	from := b.last
	if ahead > 0 {
		from = Later(from, now)
	}
	missing := need - b.tokens.TokensAt(from)
	if missing <= 0 {
		return from
	}
	return from.Add(Seconds(missing / r.PerSecond()))
}

func (b *bucket) spend(r Rule, slot, now time.Time, n int64) {
	at := b.at(CatchUp(slot, now, float64(n)/r.PerSecond()))
	if n > r.capacity() {
		// A Limiter turns down more than its burst, but it can run into debt.
		b.tokens.SetBurstAt(at, int(n))
		defer b.tokens.SetBurstAt(at, int(r.capacity()))
	}
	b.tokens.ReserveN(at, int(n))
}

func (b *bucket) refund(_ Rule, _, now time.Time, n int64) {
	b.tokens.ReserveN(b.at(now), -int(n))
}

// stillHolds returns how much of n, spent at then, cannot have drained away and
// been spent again.
func (b *bucket) stillHolds(r Rule, then time.Time, n int64) int64 {
	drained := max(0, b.last.Sub(then).Seconds()) * r.PerSecond()
	return int64(max(0, float64(n)-drained))
}

func (b *bucket) used(r Rule, now time.Time) int64 {
	return int64(math.Ceil(float64(r.capacity()) - b.tokens.TokensAt(Later(b.last, now)) - roundingError))
}
