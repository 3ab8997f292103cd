package politetest

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// A Dialect is a way of reporting a quota in response headers. Unless noted,
// a refusal also carries Retry-After, reset means what the [Algorithm] says,
// and times are rounded up to whole seconds.
type Dialect int

const (
	// Silent sends nothing, not even Retry-After, as nginx does.
	Silent Dialect = iota

	// RetryAfter sends only Retry-After.
	RetryAfter

	// IETFDraft6 sends RateLimit-Limit, -Remaining, -Reset (a delay) and -Policy.
	IETFDraft6

	// IETFDraft7 sends "RateLimit: limit=20, remaining=3, reset=9" and RateLimit-Policy.
	IETFDraft7

	// IETFDraft8 sends `RateLimit: "default";r=3;t=9` and RateLimit-Policy.
	IETFDraft8

	// XRateLimit sends X-RateLimit-Limit, -Remaining and -Reset (Unix time).
	XRateLimit

	// GitHub adds X-RateLimit-Used and -Resource to XRateLimit, and refuses
	// with 403 and no Retry-After.
	GitHub

	// OpenAI sends X-RateLimit-Limit-Requests, -Remaining-Requests and
	// -Reset-Requests, the time until the whole quota is back, such as "1m3.5s".
	// A refusal adds Retry-After-Ms.
	OpenAI

	// Anthropic sends Anthropic-RateLimit-Requests-Limit, -Remaining and -Reset,
	// when the whole quota is back, in RFC 3339 and rounded down.
	Anthropic

	// Discord sends X-RateLimit-Limit, -Remaining, -Bucket, -Reset (Unix time)
	// and -Reset-After (a delay), the last two to the millisecond.
	Discord

	// Heroku sends RateLimit-Remaining alone, and no Retry-After.
	Heroku
)

func (d Dialect) refusalStatus() int {
	if d == GitHub {
		return http.StatusForbidden
	}
	return http.StatusTooManyRequests
}

// report writes v in c's dialect. The server's clock reads now.
func (c *Config) report(h http.Header, v verdict, now time.Time) {
	set := func(name string, n int64) { h.Set(name, strconv.FormatInt(n, 10)) }
	limit, remaining := int64(v.capacity), int64(v.remaining)
	reset, window := ceil(v.reset, time.Second), ceil(c.Window, time.Second)
	resetAt := now.Add(v.reset).Sub(time.Unix(0, 0))
	// A policy's window is in whole seconds, so its quota is scaled to match.
	quota := int64(float64(c.Limit) * (float64(window) * float64(time.Second) / float64(c.Window)))

	switch c.Dialect {
	case IETFDraft6:
		set("RateLimit-Limit", limit)
		set("RateLimit-Remaining", remaining)
		set("RateLimit-Reset", reset)
		h.Set("RateLimit-Policy", fmt.Sprintf("%d;w=%d", quota, window))
	case IETFDraft7:
		h.Set("RateLimit", fmt.Sprintf("limit=%d, remaining=%d, reset=%d", limit, remaining, reset))
		h.Set("RateLimit-Policy", fmt.Sprintf("%d;w=%d", quota, window))
	case IETFDraft8:
		h.Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=%d`, remaining, reset))
		h.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=%d`, quota, window))
	case GitHub:
		set("X-RateLimit-Used", limit-remaining)
		h.Set("X-RateLimit-Resource", "core")
		fallthrough
	case XRateLimit:
		set("X-RateLimit-Limit", limit)
		set("X-RateLimit-Remaining", remaining)
		set("X-RateLimit-Reset", ceil(resetAt, time.Second))
	case OpenAI:
		set("X-RateLimit-Limit-Requests", limit)
		set("X-RateLimit-Remaining-Requests", remaining)
		h.Set("X-RateLimit-Reset-Requests", (v.full + time.Millisecond - 1).Truncate(time.Millisecond).String())
		if !v.admitted {
			set("Retry-After-Ms", ceil(v.retry, time.Millisecond))
		}
	case Anthropic:
		set("Anthropic-RateLimit-Requests-Limit", limit)
		set("Anthropic-RateLimit-Requests-Remaining", remaining)
		h.Set("Anthropic-RateLimit-Requests-Reset", now.Add(v.full).UTC().Format(time.RFC3339))
	case Discord:
		set("X-RateLimit-Limit", limit)
		set("X-RateLimit-Remaining", remaining)
		h.Set("X-RateLimit-Reset", decimalSeconds(resetAt))
		h.Set("X-RateLimit-Reset-After", decimalSeconds(v.reset))
		h.Set("X-RateLimit-Bucket", "default")
	case Heroku:
		set("RateLimit-Remaining", remaining)
	}
	if !v.admitted && c.Dialect != Silent && c.Dialect != GitHub && c.Dialect != Heroku {
		set("Retry-After", ceil(v.retry, time.Second))
	}
}

// ceil returns d in whole units, rounded up.
func ceil(d, unit time.Duration) int64 {
	return int64((d + unit - 1) / unit)
}

func decimalSeconds(d time.Duration) string {
	ms := ceil(d, time.Millisecond)
	return fmt.Sprintf("%d.%03d", ms/1000, ms%1000)
}
