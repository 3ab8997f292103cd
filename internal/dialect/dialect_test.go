package dialect

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/mono"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func read(h http.Header) Signals { return Read(h, mono.Of(today()), mono.Of(today()), new(Clock)) }

// describe writes a reading as "name remaining/limit unit in reset±grain per
// window refills", leaving out what is zero.
func describe(readings []Reading) []string {
	var all []string
	for _, r := range readings {
		s := fmt.Sprintf("%s %d/%d", r.Name, r.Remaining, r.Limit)
		if r.Unit != "" {
			s += " " + r.Unit
		}
		if !r.Reset.IsZero() {
			s += fmt.Sprintf(" in %v±%v", r.Reset.Sub(mono.Of(today())), r.Grain)
		}
		if r.Window != 0 {
			s += fmt.Sprintf(" per %v", r.Window)
		}
		if r.Refills {
			s += " refills"
		}
		all = append(all, s)
	}
	return all
}

var waitTests = []struct {
	headers     string
	wait, grain time.Duration // no grain: nothing was asked
}{
	{"Retry-After: 17", 17 * sec, sec},
	{"Retry-After: 0", 0, sec},
	{"Retry-After: 4.0", 4 * sec, sec},
	{"Retry-After: 0.625", 625 * ms, ms},
	{"Retry-After: 1m30s", 90 * sec, sec},
	{"Retry-After: 20000000", 20_000_000 * sec, sec},
	{"Retry-After: 999999999", 999_999_999 * sec, sec},
	{"Retry-After: 1773489635", 35 * sec, sec},
	{"Retry-After: 1773489635250", 35250 * ms, ms},
	{"Retry-After: Sat, 14 Mar 2026 12:00:45 GMT", 45 * sec, sec},
	{"Retry-After: Saturday, 14-Mar-26 12:00:45 GMT", 45 * sec, sec},
	{"Retry-After: Sat Mar 14 12:00:45 2026", 45 * sec, sec},
	{"Retry-After: Sat, 14 Mar 2026 12:00:45 UTC", 45 * sec, sec},
	{"Retry-After: Sat, 14 Mar 2026 13:00:45 +0100", 45 * sec, sec},
	{"Retry-After: 2026-03-14T12:00:45Z", 45 * sec, sec},
	{"Retry-After: Sat, 14 Mar 2026 11:00:00 GMT", 0, sec},
	{"Retry-After: Sat, 14 Mar 2026 12:05:25 GMT\nDate: Sat, 14 Mar 2026 12:05:00 GMT", 25 * sec, sec},
	{"Retry-After: Sat, 14 Mar 2026 12:00:25 GMT\nDate: Sat, 14 Mar 2026 11:00:00 GMT\nAge: 3600", 25 * sec, sec},
	{"Retry-After: 4\nRetry-After: 11", 11 * sec, sec},
	{"Retry-After: 11, 4", 11 * sec, sec},
	{"Retry-After: Sat, 14 Mar 2026 12:00:45 GMT, 50", 50 * sec, sec},
	{"Retry-After: 5, Sat, 14 Mar 2026 12:00:45 GMT, soon", 45 * sec, sec},

	{"Retry-After-Ms: 2350.5", 2350500 * time.Microsecond, ms},
	{"Retry-After-Ms: 0", 0, ms},
	{"X-Ms-Retry-After-Ms: 80", 80 * ms, ms},
	{"X-Amz-Retry-After: 2500", 2500 * ms, ms},
	{"X-Ms-Retry-After: 3", 3 * sec, sec},
	{"X-RateLimit-Retry-After-Seconds: 3", 3 * sec, sec},
	{"X-Sentry-Rate-Limits: 60:transaction:key, 2700:default;error:organization", 2700 * sec, sec},
	{`X-Business-Use-Case-Usage: {"1":[{"call_count":100,"estimated_time_to_regain_access":4},{"estimated_time_to_regain_access":1}]}`, 240 * sec, sec},
	{`X-Business-Use-Case-Usage: {"1":[{"call_count":28,"estimated_time_to_regain_access":0}],"2":7}`, 0, 0},
	{"Retry-After: 1\nX-Retry-In: 44.5ms", 44500 * time.Microsecond, ms},
	{"Retry-After: 3\nRetry-After-Ms: 2350", 2350 * ms, ms},
	{"Retry-After: 0\nRetry-After-Ms: 300", 300 * ms, ms},
	{"Retry-After: 1\nRetry-After-Ms: 0", sec, sec},
	{"Retry-After: 60\nRetry-After-Ms: 100", 60 * sec, sec},
	{"Retry-After: later\nRetry-After-Ms: 100", 100 * ms, ms},
	{"Retry-After: 2026-03-14T12:01Z\nRetry-After-Ms: 100", time.Minute, time.Minute},

	{"Retry-After:", 0, 0},
	{"Retry-After: -3", 0, 0},
	{"Retry-After: -3s", 0, 0},
	{"Retry-After: NaN\nRetry-After-Ms: Inf", 0, 0},
	{"Retry-After: 0x10", 0, 0},
	{"Retry-After: 1.2.3", 0, 0},
	{"Retry-After: 9999999999", 0, 0},
	{"Retry-After: 9223372036854775807", 0, 0},
	{"Retry-After: 99999999999999999999999", 0, 0},
	{"Retry-After: 9999999h", 0, 0},
	{"Retry-After: Fri, 31 Dec 9999 23:59:59 GMT", 0, 0},
	{"Retry-After: Sat, 14 Mar 2026 12:00:45 PST", 0, 0},
	{"Retry-After: 2026-03-14T12:00:45", 0, 0},
	{"Beta-Retry-After: 5\nX-Retry-Count: 2\nX-Retry-Time: 9\nX-Envoy-Retry-On: 5xx", 0, 0},
}

func TestWait(t *testing.T) {
	for _, tt := range waitTests {
		want := Signals{Wait: tt.wait, WaitGrain: tt.grain, Asked: tt.grain != 0}
		assert.Equal(t, want, read(headers(tt.headers)), tt.headers)
	}
}

func TestLabels(t *testing.T) {
	for text, want := range map[string]Signals{
		"X-Should-Retry: true":                             {Advice: Retry},
		"Stripe-Should-Retry: False":                       {Advice: DontRetry},
		"X-Should-Retry: false\nStripe-Should-Retry: true": {Advice: DontRetry},
		"X-Should-Retry: maybe":                            {},

		"X-RateLimit-Resource: search":                       {Bucket: "search"},
		"X-RateLimit-Bucket: 9f31c0":                         {Bucket: "9f31c0"},
		"X-RateLimit-Name: logs_query":                       {Bucket: "logs_query"},
		"RateLimit-Name: throttle_api":                       {},
		"X-RateLimit-Bucket: " + strings.Repeat("b", 129):    {},
		"X-RateLimit-Scope: user":                            {Scope: ScopeBucket},
		"X-RateLimit-Scope: shared":                          {Scope: ScopeBucket},
		"X-RateLimit-Scope: global":                          {Scope: ScopeGlobal},
		"X-RateLimit-Global: true\nX-RateLimit-Scope: user":  {Scope: ScopeGlobal},
		"X-RateLimit-Global: false\nX-RateLimit-Scope: team": {},
	} {
		assert.Equal(t, want, read(headers(text)), text)
	}
}

func TestKeysNeedNotBeCanonical(t *testing.T) {
	s := read(http.Header{
		"x-ratelimit-limit":     {" 10 "},
		"X-RATELIMIT-REMAINING": {"3"},
		"x_ratelimit_reset":     {"1773489930"},
		"retry-after":           {"2"},
		"date":                  {"Sat, 14 Mar 2026 12:05:00 GMT"},
		"Age":                   nil,
	})
	assert.Equal(t, []string{"X-RATELIMIT-REMAINING 3/10 in 30s±1s"}, describe(s.Readings))
	assert.Equal(t, 2*sec, s.Wait)
}

func TestUnixTimeInTheYear2000(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		for _, value := range []int64{30, now.Unix() + 30, now.UnixMilli() + 30_000} {
			h := headers(fmt.Sprint("Retry-After: ", value))
			assert.Equal(t, 30*sec, Read(h, mono.Of(now), mono.Of(now), new(Clock)).Wait, value)
		}
	})
}

func TestTightestQuotasAreKept(t *testing.T) {
	h := http.Header{}
	for left := 19; left >= 0; left-- {
		h.Add("RateLimit", fmt.Sprintf(`"p%d";r=%d`, left, left))
	}
	assert.Equal(t, []string{"p0 0/0", "p1 1/0", "p2 2/0", "p3 3/0", "p4 4/0", "p5 5/0", "p6 6/0", "p7 7/0"},
		describe(read(h).Readings))
}

func TestAMegabyteOfHeaders(t *testing.T) {
	t.Run("names", func(t *testing.T) {
		h := flood()
		h.Set("Retry-After", "7")
		h.Set("X-RateLimit-Remaining", "0")
		s := read(h)
		assert.Equal(t, 7*sec, s.Wait)
		require.Len(t, s.Readings, MaxReadings)
		assert.Zero(t, s.Readings[0].Remaining)
		assert.Equal(t, s, read(h), "map order must not show")
	})
	t.Run("values", func(t *testing.T) {
		h := headers("Retry-After: 7\nX-RateLimit-Remaining: 0")
		h.Set("RateLimit", strings.Repeat(`"a";r=1,`, 1<<17))
		h.Set("Date", strings.Repeat(" ", 1<<20))
		h.Set("X-RateLimit-Remaining"+strings.Repeat("-a", 1<<19), "1")
		for range 1 << 17 {
			h.Add("Retry-After", "1")
		}
		h.Add("Retry-After", "99")
		s := read(h)
		assert.Equal(t, 7*sec, s.Wait)
		assert.Equal(t, []string{"X-Ratelimit-Remaining 0/0"}, describe(s.Readings))
	})
}
