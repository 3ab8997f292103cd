package dialect

import (
	"math"
	"strings"
	"time"

	"github.com/polite/polite/internal/mono"
)

// digits reads the digits that s begins with. If there are none, or too many
// for an int64, rest is all of s.
func digits(s string) (n int64, rest string) {
	for i := range len(s) {
		d := int64(s[i] - '0')
		if d > 9 {
			return n, s[i:]
		}
		if n > (math.MaxInt64-d)/10 {
			return 0, s
		}
		n = n*10 + d
	}
	return n, ""
}

// parseDecimal reads digits with an optional fraction, returned in billionths.
// Unlike strconv it refuses signs, NaN and Inf.
func parseDecimal(s string) (whole, nanos int64, ok bool) {
	whole, rest := digits(s)
	if len(rest) == len(s) || rest != "" && rest[0] != '.' {
		return 0, 0, false
	}
	for i, place := 1, int64(1e8); i < len(rest); i, place = i+1, place/10 {
		d := int64(rest[i] - '0')
		if d > 9 {
			return 0, 0, false
		}
		nanos += d * place
	}
	return whole, nanos, true
}

// parseCount reads an amount of quota, rounded down.
func parseCount(s string) (int64, bool) {
	n, _, ok := parseDecimal(s)
	return n, ok
}

// scale returns whole.nanos ticks, if a Duration can hold that.
func scale(whole, nanos int64, tick time.Duration) (time.Duration, bool) {
	if whole >= math.MaxInt64/int64(tick) {
		return 0, false
	}
	return time.Duration(whole*int64(tick) + nanos*int64(tick)/1e9), true
}

// parseSpan reads a window in lower-case words, such as "minute", "daily" or
// "24hour"; n is a number that came before it, or 0. It returns 0 on failure.
func parseSpan(s string, n int64) time.Duration {
	const day = 24 * time.Hour
	if own, rest := digits(s); rest != s {
		n, s = own, trim(rest)
	}
	var length time.Duration
	switch s {
	case "s", "sec", "second", "seconds", "secondly":
		length = time.Second
	case "m", "min", "minute", "minutes", "minutely":
		length = time.Minute
	case "h", "hr", "hour", "hours", "hourly":
		length = time.Hour
	case "d", "day", "days", "daily":
		length = day
	case "week", "weekly":
		length = 7 * day
	case "month", "monthly":
		length = 30 * day
	case "year", "yearly":
		length = 365 * day
	default:
		return 0
	}
	d, _ := scale(max(n, 1), 0, length)
	return d
}

// parseWindow reads the length of a window. It returns 0 on failure.
func parseWindow(s string, tick time.Duration) time.Duration {
	if whole, nanos, ok := parseDecimal(s); ok {
		d, _ := scale(whole, nanos, tick)
		return d
	}
	if d := parseSpan(strings.ToLower(s), 0); d > 0 {
		return d
	}
	return parseDelay(s).after
}

// A moment is a time that a header states. The zero value is none.
type moment struct {
	after    time.Duration // from now
	grain    time.Duration
	absolute bool // after still includes the offset of the server's clock
	bare     bool // a delay in whole ticks, with no unit of its own
}

func (m moment) stated() bool { return m.grain != 0 }

// or returns the more dependable of two statements of one moment: the one that
// needs no clock, then the finer, then the later.
func (m moment) or(other moment) moment {
	var better bool
	switch {
	case !m.stated() || !other.stated():
		better = other.stated()
	case m.absolute != other.absolute:
		better = m.absolute
	case m.grain != other.grain:
		better = other.grain < m.grain
	default:
		better = other.after > m.after
	}
	if better {
		return other
	}
	return m
}

// parseMoment reads a delay in ticks or with units, a Unix time or a date.
func parseMoment(s string, tick time.Duration, t *timeline) moment {
	whole, nanos, ok := parseDecimal(s)
	if !ok {
		if strings.Contains(s, ":") {
			at, grain := parseDate(s)
			return until(at, grain, t.wall())
		}
		return parseDelay(s)
	}
	grain := time.Second
	if strings.Contains(strings.TrimSuffix(s, ".0"), ".") { // Shopify writes whole seconds as N.0
		grain = time.Millisecond
	}
	return numericMoment(whole, nanos, grain, tick, t)
}

// numericMoment takes whole.nanos for a Unix time, or else for a delay in ticks.
func numericMoment(whole, nanos int64, grain, tick time.Duration, t *timeline) moment {
	for perSecond := int64(1); perSecond <= 1e9 && whole/perSecond > year; perSecond *= 1000 {
		seconds := whole / perSecond
		if !isUnix(seconds, t.wall()) {
			continue
		}
		if perSecond > 1 {
			grain, nanos = time.Millisecond, (whole%perSecond*1e9+nanos)/perSecond
		}
		return moment{after: mono.UnixNano(seconds*1e9 + nanos).Sub(t.wall()), grain: grain, absolute: true}
	}
	if d, ok := scale(whole, nanos, tick); ok {
		return moment{after: d, grain: min(grain, tick), bare: grain == time.Second}
	}
	return moment{}
}

const year = 365 * 24 * 60 * 60 // seconds

// isUnix tells a Unix time from a delay. Size alone would not do, because
// testing/synctest starts in 2000, before Unix time reached 1e9.
func isUnix(seconds int64, now mono.Time) bool {
	present := now.UnixNano() / 1e9
	return 1e9 < seconds && seconds < 1<<32 || present-year < seconds && seconds < present+year
}

// parseDelay reads a Go duration, such as "1m30s".
func parseDelay(s string) moment {
	d, err := time.ParseDuration(s)
	switch {
	case err != nil || d < 0:
		return moment{}
	case d%time.Second != 0 || strings.Contains(s, ".") || strings.HasSuffix(s, "ms"):
		return moment{after: d, grain: time.Millisecond}
	}
	return moment{after: d, grain: time.Second}
}

// until returns no moment if at is too far off for a Duration.
func until(at time.Time, grain time.Duration, now mono.Time) moment {
	d := at.Sub(time.Unix(0, now.UnixNano()))
	if grain == 0 || d == math.MaxInt64 || d == math.MinInt64 {
		return moment{}
	}
	return moment{after: d, grain: grain, absolute: true}
}
