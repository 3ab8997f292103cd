package dialect

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	ordinary = `Content-Type: application/json
		Content-Length: 512
		Cache-Control: no-cache
		Server: nginx
		Vary: Accept-Encoding
		Etag: "5d41402a"
		X-Request-Id: 7f3c
		Strict-Transport-Security: max-age=31536000
		Access-Control-Allow-Origin: *
		`
	dated = "Date: Sat, 14 Mar 2026 12:00:00 GMT\n"
	delay = `X-RateLimit-Limit: 5000
		X-RateLimit-Remaining: 4999
		X-RateLimit-Reset: 30`
	epoch = `X-RateLimit-Limit: 5000
		X-RateLimit-Remaining: 4999
		X-RateLimit-Reset: 1773489630`
)

func usual() []struct{ name, headers string } {
	return []struct{ name, headers string }{
		{"empty", ""},
		{"unrelated", ordinary + dated},
		{"delay", dated + delay},
		{"epoch", dated + epoch},
		{"epoch+unrelated", ordinary + dated + epoch},
		{"ietf", dated + `RateLimit: "default";r=49;t=30
			RateLimit-Policy: "default";q=50;w=60`},
		{"openai", dated + `x-ratelimit-limit-requests: 600
			x-ratelimit-remaining-requests: 599
			x-ratelimit-reset-requests: 100ms
			x-ratelimit-limit-tokens: 900000
			x-ratelimit-remaining-tokens: 899990
			x-ratelimit-reset-tokens: 0s`},
		{"anthropic", dated + `anthropic-ratelimit-input-tokens-limit: 40000
			anthropic-ratelimit-input-tokens-remaining: 39000
			anthropic-ratelimit-input-tokens-reset: 2026-03-14T12:00:02Z`},
		{"retry-after", dated + "Retry-After: 3"},
	}
}

// today is Unix time 1773489600.
func today() time.Time { return time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC) }

// headers parses lines of "Name: value" as net/http would.
func headers(text string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			h.Add(strings.TrimSpace(key), strings.TrimSpace(value))
		}
	}
	return h
}

// flood returns over a megabyte of rate-limit headers.
func flood() http.Header {
	h := http.Header{}
	for i := range 30_000 {
		h.Set("X-RateLimit-Remaining-N"+strconv.Itoa(i), "1000000, 2000000")
	}
	return h
}

func BenchmarkRead(b *testing.B) {
	run := func(name string, h http.Header) {
		b.Run(name, func(b *testing.B) {
			now, clock := mono.Of(today()), new(Clock)
			b.ReportAllocs()
			for b.Loop() {
				Read(h, now, now, clock)
			}
		})
	}
	for _, tt := range usual() {
		run(tt.name, headers(tt.headers))
	}
	run("megabyte", flood())
}
