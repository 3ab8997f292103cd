package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// A headerCase is a response in the manner of a real API, and how long it must
// hold the next request. The waits in testdata/headers.json are model-labelled.
type headerCase struct {
	Name      string
	Status    int
	Headers   [][2]string // a value may hold times such as {{epoch+30}}
	Body      string
	Throttled bool     // it is a refusal
	Wait      *float64 `json:"wait_s"`     // null: it has no usable hint
	WaitMax   float64  `json:"wait_max_s"` // where there are two fair readings
}

func (c headerCase) reply(t *testing.T) scripted {
	placeholder := regexp.MustCompile(`{{(\w+)([^}]+)}}`)
	reply := says(c.Status).with(c.Body)
	for _, h := range c.Headers {
		for _, m := range placeholder.FindAllStringSubmatch(h[1], -1) {
			offset, err := time.ParseDuration(m[2] + "s")
			require.NoError(t, err)
			h[1] = strings.Replace(h[1], m[0], spellTime(m[1], time.Now().Add(offset).UTC()), 1)
		}
		reply.headers = append(reply.headers, h[0]+": "+h[1])
	}
	return reply
}

func spellTime(form string, at time.Time) string {
	switch form {
	case "epoch":
		return fmt.Sprint(at.Unix())
	case "epochf":
		return fmt.Sprintf("%d.%03d", at.Unix(), at.UnixMilli()%1000)
	case "rfc850":
		return at.Format("Monday, 02-Jan-06 15:04:05") + " GMT"
	case "rfc3339":
		return at.Format(time.RFC3339)
	}
	return at.Format(http.TimeFormat)
}

func TestResponsesOfRealAPIs(t *testing.T) {
	data, err := os.ReadFile("testdata/headers.json")
	require.NoError(t, err)
	var cases []headerCase
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	seconds := func(s float64) time.Duration { return time.Duration(s * 1e9).Round(msec) }

	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			underPolicy(t, polite.Policy{MaxPause: -1}, func(r *rig) {
				time.Sleep(time.Until(time.Date(2026, time.June, 1, 12, 7, 31, 0, time.UTC)))
				r.on("a", c.reply(r.T))
				// A write is sent again after a refusal, unless that is a 503.
				r.do(r.ctx, "POST a")
				require.Equal(r, c.Throttled && c.Status != 503, len(r.attempts("a")) > 1, "sent again")
				r.queue("POST a")

				times := r.times("a")
				held := (times[1] - times[0]).Round(msec)
				switch {
				case c.Wait == nil && c.Throttled:
					r.between(250*msec, 65*sec, held)
				case c.Wait == nil:
					r.between(msec, 65*sec, held)
				case *c.Wait == 0 && c.WaitMax == 0 && c.Status != 429:
					assert.Zero(r, held)
				default:
					// Resets are rounded either way, and a zero wait means backoff.
					r.between(seconds(*c.Wait), seconds(cmp.Or(c.WaitMax, *c.Wait)*1.1)+2*sec, held)
				}
			})
		})
	}
}

func TestHoldAfterAResponse(t *testing.T) {
	const spent = "RateLimit: limit=10, remaining=0, reset="
	for name, tc := range map[string]struct {
		reply scripted
		hold  time.Duration
	}{
		"Retry-After beats a later reset":   {says(429, "Retry-After: 20", spent+"200"), 20 * sec},
		"Retry-After beats a sooner reset":  {says(429, "Retry-After: 200", spent+"20"), 200 * sec},
		"Retry-After on a 2xx":              {says(202, "Retry-After: 20"), 0},
		"Retry-After on a 403":              {says(403, "Retry-After: 20"), 20 * sec},
		"Retry-After on a 503":              {says(503, "Retry-After: 20"), 20 * sec},
		"exhausted on a 403":                {says(403, spent+"20"), 20 * sec},
		"exhausted on a 503":                {says(503, spent+"20"), 20 * sec},
		"a refusal that is not retried":     {says(429, "Retry-After: 20", "X-Should-Retry: false"), 0},
		"GitHub's secondary limit":          {says(403).with(`{"message": "You have exceeded a secondary rate limit."}`), time.Minute},
		"a lack of permission":              {says(403).with(`{"message": "Must have admin rights."}`), 0},
		"a vendor never seen":               {says(200, "X-Acme-Rate-Limit-Remaining: 0", "X-Acme-Rate-Limit-Reset: 20"), 20 * sec},
		"a malformed field among good ones": {says(429, "Retry-After: soon", "X-RateLimit-Limit: ten", spent+"20"), 20 * sec},
		"the slower of two windows":         {says(200, `RateLimit: "minute";r=0;t=20, "hour";r=0;t=200, "day";r=900;t=9000`), 200 * sec},
		"a server whose clock is wrong": {
			says(429, "Date: Mon, 01 Jun 2026 12:00:00 GMT", "Retry-After: Mon, 01 Jun 2026 12:00:20 GMT"), 20 * sec,
		},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.alike()
				r.on("a", tc.reply)
				assert.Equal(r, tc.reply.body, r.do(polite.WithoutRetry(r.ctx), "a").body)
				r.afterWait(tc.hold, r.do(r.ctx, "b").at)
			})
		})
	}
}

func TestNoHeaderCausesAHotLoop(t *testing.T) {
	values := []string{"", "0", "-1", "NaN", "1e-300", "0.0000001", "1e300", "9223372036854775807", `"`, ";;,,==", strings.Repeat("1,", 5000)}
	for _, name := range []string{"Retry-After", "Retry-After-Ms", "X-RateLimit-Reset", "X-RateLimit-Limit", "RateLimit", "RateLimit-Policy", "Date"} {
		for _, value := range values {
			underPolicy(t, polite.Policy{MaxAttempts: 100}, func(r *rig) {
				r.always("a", says(429, "X-RateLimit-Remaining: 0", name+": "+value))
				assert.Equal(r, 429, r.do(r.deadlineIn(sec), "a").code)
				assert.Less(r, len(r.times("a")), 100, "attempts in a second with %s: %.20s", name, value)
			})
		}
	}
}

func TestDeclaredStatusIsARefusal(t *testing.T) {
	underPolicy(t, polite.Policy{Scope: polite.ScopeHost, RefusalStatuses: []int{503}}, func(r *rig) {
		r.on("a", says(503), says(503), says(503), says(503))
		write := r.start(r.ctx, "POST a")
		assert.GreaterOrEqual(r, r.do(r.ctx, "b").at, 250*msec, "it holds the queue")
		assert.Equal(r, 200, write().code)
	})
}

func TestClassifierSeesTheStartOfTheBodyAndTheCallerAllOfIt(t *testing.T) {
	var longest int
	throttled := func(resp *http.Response) (bool, time.Duration) {
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		longest = max(longest, len(body))
		return strings.Contains(string(body), "THROTTLED"), 20 * sec
	}
	underPolicy(t, polite.Policy{Refused: throttled}, func(r *rig) {
		data := strings.Repeat("data", 100<<10)
		r.on("a", says(200).with(`{"errors": [{"code": "THROTTLED"}]}`), says(200).with(data))
		e := r.do(r.ctx, "POST a")
		r.afterWait(20*sec, e.at)
		assert.True(r, e.body == data, "got %d bytes", len(e.body))
		assert.Equal(r, 64<<10, longest)

		r.on("b", says(429))
		assert.Equal(r, 200, r.do(r.ctx, "b").code, "it adds to the built-in refusals")
	})
}
