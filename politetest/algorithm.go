package politetest

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// An Algorithm decides which requests are within the limit. A refused request
// uses no quota under any of them.
type Algorithm int

const (
	// FixedWindow admits Limit requests in each of a series of back-to-back
	// windows. Its reset is the end of the current one.
	FixedWindow Algorithm = iota

	// SlidingLog admits Limit requests in any span of Window. Its reset is when
	// the oldest of them stops counting.
	SlidingLog

	// SlidingCounter estimates a sliding window from two fixed ones, weighting
	// the previous by how much of it is still covered. Its reset is the end of
	// the current one, when quota only begins to trickle back.
	SlidingCounter

	// TokenBucket admits up to Burst requests at once and refills steadily.
	// Its reset is when the bucket will be full.
	TokenBucket

	// LeakyBucket serves requests evenly spaced. It holds up to Burst of them,
	// counting the latest served, and delays each until its turn, as nginx's
	// limit_req does. Its reset is when the bucket will have drained.
	LeakyBucket
)

// A limiter is given a time that never goes back.
type limiter interface {
	take(now time.Time) verdict
}

// A verdict is the fate of one request, and the quota just after it.
type verdict struct {
	admitted  bool
	hold      time.Duration // if admitted: until its turn
	retry     time.Duration // if refused: until a request would be admitted
	capacity  int
	remaining int
	reset     time.Duration // as the Algorithm defines it
	full      time.Duration // until remaining is back at capacity
}

func newLimiter(c Config, now time.Time) limiter {
	spent := 0
	if c.StartSpent {
		spent = c.Limit
	}
	switch c.Algorithm {
	case FixedWindow:
		return &fixedWindow{limit: c.Limit, window: c.Window, start: now, used: spent}
	case SlidingLog:
		return &slidingLog{limit: c.Limit, window: c.Window, expiries: slices.Repeat([]time.Time{now.Add(c.Window)}, spent)}
	case SlidingCounter:
		return &slidingCounter{fixedWindow{limit: c.Limit, window: c.Window, start: now, used: spent}}
	}
	b := &bucket{size: cmp.Or(c.Burst, c.Limit), gap: max(c.Window/time.Duration(c.Limit), 1), rested: now}
	if c.Algorithm == LeakyBucket {
		b.size, b.delays = cmp.Or(c.Burst, 1), true
	}
	if c.StartSpent {
		b.rested = now.Add(time.Duration(b.size) * b.gap)
	}
	return b
}

type fixedWindow struct {
	limit    int
	window   time.Duration
	start    time.Time
	used     int
	previous int // used in the window that ended at start
}

// advance moves to the window that holds now, and returns what is left of it.
func (f *fixedWindow) advance(now time.Time) time.Duration {
	if passed := now.Sub(f.start).Truncate(f.window); passed > 0 {
		f.start = f.start.Add(passed)
		f.previous, f.used = f.used, 0
		if passed > f.window {
			f.previous = 0
		}
	}
	return f.window - now.Sub(f.start)
}

func (f *fixedWindow) take(now time.Time) verdict {
	left := f.advance(now)
	admitted := f.used < f.limit
	if admitted {
		f.used++
	}
	return verdict{admitted: admitted, retry: left, capacity: f.limit, remaining: f.limit - f.used, reset: left, full: left}
}

type slidingLog struct {
	limit    int
	window   time.Duration
	expiries []time.Time // of the requests that still count, oldest first
}

func (l *slidingLog) take(now time.Time) verdict {
	for len(l.expiries) > 0 && !l.expiries[0].After(now) {
		l.expiries = l.expiries[1:]
	}
	admitted := len(l.expiries) < l.limit
	if admitted {
		l.expiries = append(l.expiries, now.Add(l.window))
	}
	first, last := l.expiries[0].Sub(now), l.expiries[len(l.expiries)-1].Sub(now)
	return verdict{admitted: admitted, retry: first, capacity: l.limit, remaining: l.limit - len(l.expiries), reset: first, full: last}
}

type slidingCounter struct{ fixedWindow }

func (c *slidingCounter) take(now time.Time) verdict {
	left := c.advance(now)
	carried := int(math.Ceil(float64(c.previous) * float64(left) / float64(c.window)))
	v := verdict{admitted: carried+c.used < c.limit, capacity: c.limit, reset: left, full: left}
	switch {
	case v.admitted:
		c.used++
		v.remaining = c.limit - carried - c.used
	case c.used < c.limit:
		v.retry = left - c.overlap(c.limit-c.used-1, c.previous)
	default:
		// There is no room until this window has itself begun to fade.
		v.retry = left + c.window - c.overlap(c.limit-1, c.used)
	}
	if c.used > 0 {
		v.full += c.window
	}
	return v
}

// overlap is how much of a window of total requests weighs as n of them.
func (c *slidingCounter) overlap(n, total int) time.Duration {
	return time.Duration(float64(c.window) * float64(n) / float64(total))
}

// bucket is the generic cell rate algorithm. Token and leaky buckets admit the
// same requests, and differ in whether an early one is made to wait.
type bucket struct {
	size   int
	gap    time.Duration // what one request costs
	delays bool
	rested time.Time // when everything admitted will have been paid for
}

func (b *bucket) take(now time.Time) verdict {
	debt := max(b.rested.Sub(now), 0)
	allowed := time.Duration(b.size) * b.gap
	v := verdict{capacity: b.size, retry: debt + b.gap - allowed}
	if v.admitted = v.retry <= 0; v.admitted {
		if b.delays {
			v.hold = debt
		}
		debt += b.gap
		b.rested = now.Add(debt)
	}
	v.remaining = int((allowed - debt) / b.gap)
	v.reset, v.full = debt, debt
	return v
}
