// Package mono is the monotonic clock's time as one integer. A quota keeps dozens
// of times and every call compares as many, which with [time.Time] takes three
// times the memory and a function call each.
package mono

import (
	"math"
	"time"
)

// A Time counts nanoseconds, as the wall clock did when the process began. As
// with time.Time, the zero value is centuries past and stands for none.
type Time uint64

const unixEpoch Time = 1 << 63

var (
	start  = readBoth()
	origin = UnixNano(start.UnixNano())
)

// Now returns the current time.
func Now() Time { return origin.Add(time.Since(start)) }

// Of converts a time that was derived from time.Now.
func Of(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return origin.Add(t.Sub(start))
}

// Std is the inverse of Of. For a time that is to be shown, use Wall.
func (t Time) Std() time.Time {
	if t.IsZero() {
		return time.Time{}
	}
	return start.Add(t.Sub(origin))
}

// UnixNano returns the time n nanoseconds after the Unix epoch.
func UnixNano(n int64) Time { return unixEpoch.Add(time.Duration(n)) }

// UnixNano returns the nanoseconds from the Unix epoch to t.
func (t Time) UnixNano() int64 { return int64(t.Sub(unixEpoch)) }

// IsZero reports whether t stands for none.
func (t Time) IsZero() bool { return t == 0 }

// After reports whether t is later than u.
func (t Time) After(u Time) bool { return t > u }

// Before reports whether t is earlier than u.
func (t Time) Before(u Time) bool { return t < u }

// Add returns t+d, or the nearest Time to it.
func (t Time) Add(d time.Duration) Time {
	switch sum := t + Time(d); {
	case (sum < t) == (d < 0):
		return sum
	case d < 0:
		return 0
	}
	return math.MaxUint64
}

// Sub returns t-u, or the nearest Duration to it.
func (t Time) Sub(u Time) time.Duration {
	switch d := time.Duration(t - u); {
	case (d < 0) == (t < u):
		return d
	case t < u:
		return math.MinInt64
	}
	return math.MaxInt64
}
