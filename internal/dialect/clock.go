package dialect

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/mono"
)

// dateLag is how stale a Date may be without discrediting the estimate.
// Servers format it once a second, from a timer that can fire late.
const dateLag = 50 * time.Millisecond

// A Clock estimates how far one server's clock is ahead of ours.
//
// Date is rounded down and takes time to arrive, so each one gives a lower
// bound on the offset. The greatest bound is the best, and with any of them a
// server's time is read late rather than early: at first by up to a second plus
// the response's travel time. When a Date shows that either clock has been set,
// the estimate starts over. Without a usable Date the last estimate applies, or none.
//
// The zero value is ready, and a Clock is safe for concurrent use.
type Clock struct {
	state atomic.Int64 // offset<<1 | 1, or 0 before the first sample
}

func (c *Clock) offset() time.Duration { return time.Duration(c.state.Load() >> 1) }

// observe takes in a Date written in the round trip that ended now, and returns
// an offset that agrees with it even while other responses disagree.
func (c *Clock) observe(date time.Time, now mono.Time, roundTrip time.Duration) time.Duration {
	least := date.Sub(time.Unix(0, now.UnixNano()))
	if least.Abs() >= 1<<62 {
		return c.offset()
	}
	most := least + roundTrip + time.Second + dateLag
	for {
		old := c.state.Load()
		if offset := time.Duration(old >> 1); old != 0 && least <= offset && offset <= most {
			return offset
		}
		// Either a better bound, or one of the clocks has been set.
		if c.state.CompareAndSwap(old, int64(least)<<1|1) {
			return least
		}
	}
}

// A timeline moves the times in one response onto our clock.
type timeline struct {
	clock     *Clock
	sent, now mono.Time
	wallNow   mono.Time // zero until it is needed
	date      string    // the Date header, left unparsed until it is needed
	offset    time.Duration
	synced    bool
}

// wall returns now by the wall clock.
func (t *timeline) wall() mono.Time {
	if t.wallNow.IsZero() {
		t.wallNow = t.now.Add(mono.Lead())
	}
	return t.wallNow
}

// local returns m as a delay by our clock, or no moment if that overflows.
func (t *timeline) local(m moment) moment {
	if !m.absolute {
		return m
	}
	if !t.synced {
		t.synced = true
		if date, grain := parseDate(t.date); grain != 0 && grain <= time.Second {
			t.offset = t.clock.observe(date, t.wall(), t.now.Sub(t.sent))
		} else {
			t.offset = t.clock.offset()
		}
	}
	after := m.after - t.offset
	if (after < m.after) != (t.offset > 0) {
		return moment{}
	}
	return moment{after: after, grain: m.grain}
}

// parseDate reads an HTTP or ISO 8601 date and its resolution, 0 on failure.
// A date without a known zone is ambiguous by hours, so it fails, except in
// the asctime form, which HTTP defines as UTC.
func parseDate(s string) (time.Time, time.Duration) {
	const isoMinutes = "2006-01-02T15:04Z07:00"
	if len(s) < len("2006-01-02T15:04Z") || len(s) > 40 {
		return time.Time{}, 0
	}
	layouts := []string{
		"Mon, 2 Jan 2006 15:04:05 GMT", "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC,
		"Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700",
	}
	if s[4] == '-' {
		layouts = []string{
			time.RFC3339, isoMinutes, "2006-01-02T15:04:05Z0700",
			"2006-01-02 15:04:05 UTC", "2006-01-02 15:04:05 -0700",
		}
	}
	for _, layout := range layouts {
		at, err := time.Parse(layout, s)
		switch {
		case err != nil:
		case layout == isoMinutes:
			return at, time.Minute
		case strings.Contains(s, "."):
			return at, time.Millisecond
		default:
			return at, time.Second
		}
	}
	return time.Time{}, 0
}
