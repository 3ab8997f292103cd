package limit

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/polite/polite/internal/mono"
)

// absorbed is the share of a gap by which a late call delays the next one.
// Making up all lateness sends a short gap, which a strict server refuses;
// making up none loses most of a high rate to the timer's resolution.
const absorbed = 0.02

// maxDebt fits an int, and is exact as a float64.
const maxDebt = min(math.MaxInt, 1<<53)

// CatchUp returns the time from which to count the gap, in seconds, after a
// call that was due at slot and went at now.
func CatchUp(slot, now mono.Time, gap float64) mono.Time {
	return min(now, slot.Add(Seconds(gap*absorbed)))
}

// bucket is a leaky bucket, or with a burst a token bucket. It holds no
// reservation for the future: the queue decides who waits.
type bucket struct {
	tokens *rate.Limiter
	last   mono.Time // a Limiter mints tokens if its time ever runs backwards
}

func newBucket(r Rule) *bucket {
	return &bucket{tokens: rate.NewLimiter(rate.Limit(r.PerSecond()), int(r.capacity()))}
}

// advance moves the bucket's time on to t, and returns it.
func (b *bucket) advance(t mono.Time) time.Time {
	b.last = max(b.last, t)
	return b.last.Std()
}

// tokensAt returns the tokens at t, or at b.last if that is later.
func (b *bucket) tokensAt(t mono.Time) float64 { return b.tokens.TokensAt(max(t, b.last).Std()) }

// add changes the tokens by n, up to the burst and down into any debt. A Limiter
// has no call for either, so a new one is brought to the whole number below, as
// long ago as the fraction takes to refill.
func (b *bucket) add(r Rule, now mono.Time, n int64) {
	at := b.advance(now)
	tokens := max(-maxDebt, min(b.tokens.TokensAt(at)+float64(n), float64(r.capacity())))
	whole, fraction := math.Floor(tokens), tokens-math.Floor(tokens)
	since := at.Add(-Seconds(fraction / r.PerSecond()))

	b.tokens = rate.NewLimiter(rate.Limit(r.PerSecond()), int(r.capacity()))
	b.tokens.ReserveN(since, int(float64(r.capacity())-max(0, whole)))
	if whole < 0 {
		debt := int(-whole)
		b.tokens.SetBurstAt(since, debt) // the most that it will reserve at once
		b.tokens.ReserveN(since, debt)
		b.tokens.SetBurstAt(since, int(r.capacity()))
	}
}

func (b *bucket) retune(r Rule, now mono.Time) {
	at := b.advance(now)
	b.tokens.SetLimitAt(at, rate.Limit(r.PerSecond()))
	b.tokens.SetBurstAt(at, int(r.capacity()))
}

func (b *bucket) due(r Rule, now mono.Time, ahead, n int64) mono.Time {
	need := float64(ahead + min(n, r.capacity()))
	from := b.last
	if ahead > 0 {
		from = max(from, now)
	}
	missing := need - b.tokensAt(from)
	if missing <= 0 {
		return from
	}
	return from.Add(Seconds(missing / r.PerSecond()))
}

func (b *bucket) spend(r Rule, slot, now mono.Time, n int64) {
	now = CatchUp(slot, now, float64(n)/r.PerSecond())
	if n > r.capacity() { // which a Limiter would turn down
		b.add(r, now, -n)
		return
	}
	b.tokens.ReserveN(b.advance(now), int(n))
}

func (b *bucket) refund(r Rule, _, now mono.Time, n int64) { b.add(r, now, n) }

// stillHolds returns how much of n, spent at then, cannot have drained away and
// been spent again.
func (b *bucket) stillHolds(r Rule, then mono.Time, n int64) int64 {
	drained := max(0, b.last.Sub(then).Seconds()) * r.PerSecond()
	return int64(max(0, float64(n)-drained))
}

func (b *bucket) used(r Rule, now mono.Time) int64 {
	return int64(math.Ceil(float64(r.capacity()) - b.tokensAt(now) - roundingError))
}
