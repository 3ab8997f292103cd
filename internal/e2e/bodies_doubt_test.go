package e2e

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

// The bodies here are in the manner of real APIs. What is right is model-labelled.

func TestSignOfWorkOutranksASignOfRefusal(t *testing.T) {
	always := func(context.Context, *http.Response, error) (bool, error) { return true, nil }
	for name, reply := range map[string]scripted{
		"a field's own words":    says(429).with(`{"data":null,"errors":[{"path":["notify"],"message":"Slow down"}]}`),
		"a field's daily quota":  says(429, "Retry-After: 5").with(`{"errors":[{"path":["notify"],"message":"Daily limit reached"}]}`),
		"a field out of credit":  says(500).with(`{"data":null,"errors":[{"path":["notify"],"extensions":{"code":"INSUFFICIENT_BALANCE"}}]}`),
		"a field's 403":          says(403, "Retry-After: 5").with(`{"data":null,"errors":[{"path":["notify"],"message":"Rate limit hit"}]}`),
		"a field's overload":     says(529).with(`{"data":null,"errors":[{"path":["notify"],"message":"Overloaded"}]}`),
		"out of credit upstream": says(502).with(outOfCreditBody),
		"half a batch":           says(429).with(`[{"data":{"pay":1}},{"errors":[{"message":"Slow down"}]}]`),
		"a batch's two limits": says(200, "Retry-After: 5").with(
			`[{"data":null,"errors":[{"type":"THROTTLED"}]},{"errors":[{"type":"DAILY_LIMIT_EXCEEDED"}]}]`),
		"a header from upstream": says(502, "X-Amzn-ErrorType: ThrottlingException"),
		"somebody's limit":       says(400).with(`{"error":{"code":"UPSTREAM_RATE_LIMITED"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			for _, p := range []polite.Policy{{}, {CheckRetry: always}} {
				underPolicy(t, p, func(r *rig) {
					r.always("graphql", reply)
					assert.Equal(r, reply.body, r.postMutation("graphql").body)
					r.expect("graphql@0s")
				})
			}
		})
	}
}

func TestWorkThatIsToldOfLateIsNotRepeated(t *testing.T) {
	for _, contentType := range []string{"text/plain", "text/html"} {
		t.Run(contentType, func(t *testing.T) { testWorkToldOfLate(t, contentType) })
	}
}

func testWorkToldOfLate(t *testing.T, contentType string) {
	const preamble, work = "Too many requests. ", "300 of 500 rows were saved."
	padding := strings.Repeat("Please read the terms of use. ", 300)
	text := func(parts ...string) (r io.Reader) {
		r = http.NoBody
		for _, part := range parts {
			r = io.MultiReader(r, strings.NewReader(part))
		}
		return r
	}
	for name, tc := range map[string]struct {
		body     io.Reader
		attempts int
	}{
		"in a later packet":      {text(preamble, work), 1},
		"after long prose":       {text(preamble + padding + work), 1},
		"in a long message":      {text(`{"message":"` + padding + work + `"}`), 1},
		"in a part that is lost": {io.MultiReader(text(preamble), iotest.ErrReader(io.ErrUnexpectedEOF)), 1},
		"in a body that is lost": {iotest.ErrReader(io.ErrUnexpectedEOF), 1},
		"past what is read":      {text(strings.Repeat(padding, 10), work), 1},
		"nowhere":                {text(preamble, padding), 2},
	} {
		attempts := 0
		underConfig(t, polite.Config{Base: baseFunc(func(*http.Request) (*http.Response, error) {
			if attempts++; attempts > 1 {
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			}
			header := http.Header{"Content-Type": {contentType}}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Body: io.NopCloser(tc.body), ContentLength: -1}, nil
		})}, func(r *rig) {
			r.do(r.ctx, "POST a")
			assert.Equal(r, tc.attempts, attempts, name)
		})
	}
}

func TestUsersWordOutranksWorkInAText(t *testing.T) {
	underPolicy(t, polite.Policy{RefusalStatuses: []int{429}}, func(r *rig) {
		r.on("a", says(429).with("Too many requests. 300 of 500 rows were saved."))
		assert.Equal(r, 200, r.do(r.ctx, "POST a").code)
	})
}

func TestRecordThatLooksLikeGraphQLIsStoredOnce(t *testing.T) {
	const report, stored = `{"errors":[{"type":"RATE_LIMITED"}]}`, `{"id":7,"errors":[{"type":"RATE_LIMITED"}]}`
	for path, tc := range map[string]struct {
		body  string
		reply scripted
	}{
		"api/reports.create":         {report, says(200, typeJSON).with(stored)},
		"projects/graphql/incidents": {report, says(200, typeJSON).with(stored)},
		"v1/saved-queries":           {`{"query":"query Q {viewer{id}}"}`, says(502)},
		"graphql/saved-queries":      {`{"query":"{ a }"}`, says(502)},
		"jobs":                       {`{"operationName":"import","file":"a.csv"}`, says(200, typeJSON).with(report)},
		"imports":                    {`[1,2]`, says(400).with(`{"created":[1],"errors":[{"type":"rate_limited"}]}`)},
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.always(path, tc.reply)
			r.launch(r.request(r.ctx, "POST "+path, strings.NewReader(tc.body), typeJSON))
			r.expect(path + "@0s")
		})
	}
}

func TestDataBesideErrorsEndsOnlyAGraphQLCall(t *testing.T) {
	for _, status := range []int{429, 503} {
		for _, body := range []string{
			`{"success":false,"data":{"limit":60},"errors":["Too many attempts."]}`,
			`[{"errorCode":"REQUEST_LIMIT_EXCEEDED"},{"errorCode":"SEE_THE_DOCS"}]`,
		} {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("items", says(status, "Retry-After: 5").with(body))
				e := r.do(r.ctx, "items")
				assert.Equal(r, 200, e.code, body)
				r.afterWait(5*sec, e.at)

				r.always("orders", says(status, "Retry-After: 5").with(body))
				r.do(r.ctx, "POST orders")
				assert.Len(r, r.times("orders"), 1, "it may have run in part")
			})
		}
	}
}

func TestErrorThatOnlySoundsLikeALimitHoldsNothing(t *testing.T) {
	const spent = "RateLimit: limit=5, remaining=0, reset=20"
	for name, reply := range map[string]scripted{
		"a ban from a group": says(403, spent).with(`{"message":"The user is banned from this guild","code":40007}`),
		"a feature":          says(403, spent).with(`{"message":"This feature has been temporarily disabled"}`),
		"a size":             says(403, spent).with(`{"message":"File exceeds the maximum size"}`),
		"a count":            says(403, spent).with(`{"message":"Too many members"}`),
		"an echoed name":     says(403, spent).with(`{"message":"You can't post in 'rate-limit-alerts'"}`),
		"an echoed path":     says(403, spent).with(`Cannot POST /admin/throttles`),
		"Linode's 503":       says(503, "Retry-After: 20", "RateLimit: limit=400, remaining=387, reset=20"),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Scope: polite.ScopeHost}, func(r *rig) {
				r.always("a", reply)
				r.start(r.ctx, "POST a")
				assert.Zero(r, r.do(r.ctx, "b").at)
				assert.LessOrEqual(r, len(r.times("a")), 2)
			})
		})
	}
}

func TestPassingRefusalIsNotTakenForALastingOne(t *testing.T) {
	for name, reply := range map[string]scripted{
		"an offer":       says(429).with(`{"message":"Too many requests. Upgrade for $9 per month."}`),
		"an echoed path": says(429).with(`{"message":"Too many requests to /reports/per-day"}`),
		"an echoed name": says(429).with(`{"message":"Too many requests for sheet \"Daily sales quota\""}`),
		"a time":         says(429).with(`{"retry_after":1798302000}`),
		"milliseconds":   says(429).with(`{"retryAfter":1500}`),
		"a near reset":   says(429, "X-RateLimit-Reset: 1").with(`{"message":"Daily limit reached"}`),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("a", reply)
				e := r.do(r.ctx, "PUT a")
				assert.Equal(r, 200, e.code)
				assert.Less(r, e.at, 2*sec)
			})
		})
	}
}

func TestWaitInTheBodyOfA503HoldsOthers(t *testing.T) {
	underPolicy(t, polite.Policy{Scope: polite.ScopeHost}, func(r *rig) {
		r.on("a", says(503).with(`{"retry_after":20}`))
		assert.Equal(r, 503, r.do(r.ctx, "POST a").code)
		r.afterWait(20*sec, r.do(r.ctx, "b").at)
	})
}
