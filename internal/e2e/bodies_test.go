package e2e

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// The bodies here are in the manner of real APIs. What is right is model-labelled.
const (
	googleRateBody   = `{"error":{"errors":[{"domain":"usageLimits","reason":"userRateLimitExceeded"}],"code":403}}`
	googleDailyBody  = `{"error":{"errors":[{"domain":"usageLimits","reason":"dailyLimitExceeded"}],"code":403}}`
	awsThrottleBody  = `<ErrorResponse><Error><Code>Throttling</Code><Message>Rate exceeded</Message></Error></ErrorResponse>`
	graphQLLimitBody = `{"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded"}]}`
	outOfCreditBody  = `{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}`
	evictionBody     = `{"kind":"Status","status":"Failure","reason":"TooManyRequests","details":{"causes":[{"reason":"DisruptionBudget"}]},"code":429}`
	mutationBody     = `{"query":"mutation{pay(id:1){id} notify(id:1){id}}"}`
	typeJSON         = "Content-Type: application/json"
)

func (r *rig) postMutation(name string) ended {
	return r.launch(r.request(r.ctx, "POST "+name, strings.NewReader(mutationBody), typeJSON))()
}

func TestRefusalInAnyVoiceRepeatsAWrite(t *testing.T) {
	const backoff = 250 * msec
	for name, tc := range map[string]struct {
		path  string
		reply scripted
		wait  time.Duration
	}{
		"Google":             {"files", says(403).with(googleRateBody), backoff},
		"AWS":                {"zones", says(400).with(awsThrottleBody), backoff},
		"AWS, in a header":   {"items", says(400, "X-Amzn-ErrorType: ThrottlingException:http://example.com/"), backoff},
		"S3":                 {"logs", says(503).with(`<Error><Code>SlowDown</Code></Error>`), backoff},
		"GraphQL":            {"graphql", says(200, "RateLimit: limit=50, remaining=0, reset=30").with(graphQLLimitBody), 30 * sec},
		"GraphQL, elsewhere": {"v2", says(200).with(graphQLLimitBody), backoff},
		"Slack":              {"api/chat.postMessage", says(200, typeJSON, "Retry-After: 9").with(`{"ok":false,"error":"ratelimited"}`), 9 * sec},
		"Slack, in a header": {"hook", says(200, "X-Slack-Failure: ratelimited"), backoff},
		"Lambda":             {"invocations", says(502, "X-Amzn-ErrorType: EC2ThrottledException").with(`{"Type":"Service","Message":"Throttled"}`), backoff},
		"DynamoDB":           {"tables", says(400).with(`{"__type":"a#LimitExceededException","message":"Only 500 operations may run simultaneously"}`), backoff},
		"Alibaba":            {"chat", says(429).with(`{"error":{"message":"See https://example.com/error-code#token-limit","code":"insufficient_quota"}}`), backoff},
		"too large for now":  {"upload", says(413, "Retry-After: 2").with(`{}`), 2 * sec},
		"overload":           {"messages", says(529), backoff},
		"a ban":              {"order", says(418, "Retry-After: 120"), 120 * sec},
		"too early":          {"order", says(425), backoff},
		"Telegram":           {"send", says(429).with(`{"ok":false,"parameters":{"retry_after":35}}`), 35 * sec},
		"a header's wait":    {"send", says(429, "Retry-After: 4").with(`{"retry_after":4000}`), 4 * sec},
		"a reset alone":      {"chat", says(429, "X-RateLimit-Reset-Tokens: 12s"), 12 * sec},
		"a daily quota":      {"files", says(403, "Retry-After: 40").with(googleDailyBody), 40 * sec},
		"GitHub's shape":     {"issues", says(429, "X-GitHub-Request-Id: 1"), time.Minute},
		"any resource":       {"orders", says(429, "X-RateLimit-Resource: orders"), backoff},
		"Gemini": {"generate", says(429, "Content-Type: text/event-stream").with(
			`[{"error":{"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"48s"}]}}]`), 48 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on(tc.path, tc.reply, says(200).with("done"))
				e := r.postMutation(tc.path)
				assert.Equal(r, "done", e.body)
				r.between(tc.wait, tc.wait+time.Second, e.at)
			})
		})
	}
}

func TestWriteThatMayHaveRunIsHandedBack(t *testing.T) {
	for name, reply := range map[string]scripted{
		"half a mutation":       says(200).with(`{"data":{"pay":{"id":1},"notify":null},"errors":[{"path":["notify"],"extensions":{"code":"THROTTLED"}}]}`),
		"half, as a 429":        says(429).with(`{"data":{"pay":{"id":1},"notify":null},"errors":[{"extensions":{"code":"THROTTLED"}}]}`),
		"results erased":        says(200).with(`{"data":null,"errors":[{"path":["notify"],"extensions":{"code":"THROTTLED"}}]}`),
		"a stored document":     says(200).with(`{"data":{"note":{"errors":[{"type":"RATE_LIMITED"}],"retry_after":9}}}`),
		"the input echoed":      says(400).with(`{"error":{"code":"invalid_name","message":"\"Throttling\" is reserved"}}`),
		"too many of a thing":   says(400).with(`{"__type":"LimitExceededException","message":"Cannot exceed quota for PoliciesPerRole: 10"}`),
		"a limit met upstream":  says(502).with(`{"__type":"ThrottlingException"}`),
		"a bare 503":            says(503),
		"a timeout":             says(408),
		"a long body":           says(400).with(`{"__type":"ThrottlingException","message":"` + strings.Repeat("a", 1<<20) + `"}`),
		"a malformed body":      says(400).with(`{"__type":"ThrottlingException"`),
		"an unreadable body":    says(400, "Content-Encoding: br").with(awsThrottleBody),
		"a teapot with no wait": says(418),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.always("graphql", reply)
				assert.True(r, r.postMutation("graphql").body == reply.body, "the caller gets every byte")
				r.expect("graphql@0s")
			})
		})
	}
}

func TestStoredErrorIsNoRefusal(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("*", says(200, typeJSON).with(graphQLLimitBody))
		r.queue("fixtures/graphql.json", "POST echo")
		r.expect("echo@0s fixtures/graphql.json@0s")
	})
}

func TestEarlyDataIsLeftToItsSender(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(425))
		assert.Equal(r, 425, r.do(r.ctx, "a", "Early-Data: 1").code)
	})
}

func TestWhatNoWaitCuresComesBackAtOnceAndHoldsNothing(t *testing.T) {
	never := func(_ context.Context, resp *http.Response, _ error) (bool, error) { return resp == nil, nil }
	const spent = "RateLimit: limit=5, remaining=0, reset=60"
	for name, tc := range map[string]struct {
		reply  scripted
		policy polite.Policy
	}{
		"out of credit":          {reply: says(429).with(outOfCreditBody)},
		"too large":              {reply: says(429, spent).with(`{"error":{"message":"Request too large for m: Limit 5, Requested 9."}}`)},
		"a day's quota":          {reply: says(403).with(googleDailyBody)},
		"Vercel's challenge":     {reply: says(429, "X-Vercel-Mitigated: challenge").with("<html>Checking your browser</html>")},
		"Cloudflare's challenge": {reply: says(503, "Cf-Mitigated: challenge", "Retry-After: 8")},
		"a blocked eviction":     {reply: says(429, "Retry-After: 10").with(evictionBody)},
		"a day's, by header":     {reply: says(429, "X-RateLimit-Limit-Day: 100", "X-RateLimit-Remaining-Day: 0")},
		"told not to":            {reply: says(429, "X-Should-Retry: false", "Retry-After: 20")},
		"the user's verdict":     {reply: says(429, "Retry-After: 20", spent), policy: polite.Policy{CheckRetry: never}},
		"Jira's 403":             {reply: says(403, "Retry-After: 0", "X-RateLimit-Remaining: 400")},
		"Linode's 403":           {reply: says(403, "Retry-After: 8", "RateLimit: limit=400, remaining=387, reset=9").with(`{"errors":[{"reason":"No"}]}`)},
		"Discord's 403":          {reply: says(403, spent).with(`{"message":"Missing Permissions","code":50013}`)},
	} {
		t.Run(name, func(t *testing.T) {
			tc.policy.Scope = polite.ScopeHost // so that any hold would show
			underPolicy(t, tc.policy, func(r *rig) {
				r.always("a", tc.reply)
				for range 20 {
					assert.Equal(r, tc.reply.body, r.do(r.ctx, "POST a").body)
				}
				r.queueMany(50, "b")
				assert.Len(r, r.times("a"), 20)
				assert.Zero(r, r.now())
			})
		})
	}
}

func TestDoubtfulRefusalIsTriedOnceMoreAndHoldsNothing(t *testing.T) {
	for name, reply := range map[string]scripted{
		"a 403 with a wait":       says(403, "Retry-After: 20").with(`{"message":"Zugriff verweigert"}`),
		"a 403 with none to come": says(403, "RateLimit: limit=5, remaining=0, reset=20").with("Forbidden"),
		"a day's quota": says(429).with(`{"error":{"details":[{"@type":"google.rpc.RetryInfo","retryDelay":"20s"},` +
			`{"@type":"google.rpc.QuotaFailure","violations":[{"quotaId":"RequestsPerDay"}]}]}}`),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Scope: polite.ScopeHost}, func(r *rig) {
				r.always("a", reply)
				assert.Zero(r, r.do(r.ctx, "POST a").at, "a write is handed back")
				call := r.start(r.ctx, "PUT a")
				assert.Zero(r, r.do(r.ctx, "b").at)
				r.afterWait(20*sec, call().at)
				assert.Len(r, r.times("a"), 1+2)
			})
		})
	}
}

func TestHooksOutrankTheBody(t *testing.T) {
	for name, p := range map[string]polite.Policy{
		"Refused": {Refused: func(resp *http.Response) (bool, time.Duration) {
			return resp.StatusCode == http.StatusTooManyRequests, 0
		}},
		"CheckRetry": {CheckRetry: func(_ context.Context, resp *http.Response, _ error) (bool, error) {
			return resp.StatusCode == http.StatusTooManyRequests, nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, p, func(r *rig) {
				r.on("a", says(429, "Retry-After: 5").with(outOfCreditBody))
				e := r.do(r.ctx, "POST a")
				assert.Equal(r, 200, e.code)
				r.afterWait(5*sec, e.at)
			})
		})
	}
}

func TestBodiesIgnored(t *testing.T) {
	underPolicy(t, polite.Policy{Bodies: polite.BodiesIgnored}, func(r *rig) {
		r.on("a", says(403).with(googleRateBody))
		assert.Equal(r, 403, r.do(r.ctx, "a").code)
		r.on("b", says(400, "X-Amzn-ErrorType: ThrottlingException"))
		assert.Equal(r, 200, r.do(r.ctx, "b").code)
	})
}

func TestSlowBodyDelaysOnlyWhatMayBeARefusal(t *testing.T) {
	for name, tc := range map[string]struct {
		target, contentType, start string
		status                     int
		delay                      time.Duration
	}{
		"a success":            {"POST items", "application/json", "", 200, 0},
		"a GraphQL stream":     {"POST graphql", "multipart/mixed", "", 200, 0},
		"an error stream":      {"POST items", "text/event-stream", "", 400, 0},
		"a 404":                {"GET items", "application/json", "", 404, 0},
		"a whole document":     {"POST graphql", "application/json", `{"data":{"a":1}}`, 200, 0},
		"text":                 {"POST items", "text/plain", "Bad", 400, 0},
		"an unfinished error":  {"POST items", "application/json", `{"__type":`, 400, 500 * msec},
		"an unfinished answer": {"POST graphql", "application/json", "", 200, 500 * msec},
	} {
		t.Run(name, func(t *testing.T) {
			base := baseFunc(func(*http.Request) (*http.Response, error) {
				rest, w := io.Pipe()
				time.AfterFunc(time.Minute, func() {
					_, err := io.WriteString(w, "rest")
					w.CloseWithError(err)
				})
				return &http.Response{
					StatusCode: tc.status, Header: headerOf("Content-Type: " + tc.contentType), ContentLength: -1,
					Body: io.NopCloser(io.MultiReader(strings.NewReader(tc.start), rest)),
				}, nil
			})
			underConfig(t, polite.Config{Base: base}, func(r *rig) {
				e := r.do(r.ctx, tc.target)
				assert.Equal(r, tc.delay, e.at)
				assert.Equal(r, tc.start+"rest", e.body)
			})
		})
	}
}

func TestGzipThatTheCallerAskedFor(t *testing.T) {
	var attempts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		body := googleDailyBody
		if attempts.Add(1) == 1 {
			body = googleRateBody
		}
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusForbidden)
		packer := gzip.NewWriter(w)
		_, err := io.WriteString(packer, body)
		assert.NoError(t, err)
		assert.NoError(t, packer.Close())
	}))
	defer server.Close()
	client, err := polite.Wrap(server.Client(), polite.Config{})
	require.NoError(t, err)
	req, err := http.NewRequest(http.MethodPost, server.URL, nil)
	require.NoError(t, err)
	req.Header.Set("Accept-Encoding", "gzip")

	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	unpacker, err := gzip.NewReader(resp.Body)
	require.NoError(t, err)
	body, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	assert.Equal(t, googleDailyBody, string(body))
}

func TestCallsThatNoWaitCuresDoNotQueueBehindEachOther(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("a", says(429).with(outOfCreditBody).after(100*msec))
		r.queueMany(100, "POST a")
		assert.Len(r, r.times("a"), 100)
		assert.Less(r, r.now(), sec)
	})
}

func TestDeclaredCostBeyondTheWholeLimit(t *testing.T) {
	// With some of the quota spent, the refusal may be for that, and so holds others.
	for remaining, hold := range map[string]time.Duration{"1000": 0, "400": 20 * sec} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(429, "Retry-After: 20", "X-RateLimit-Limit-Tokens: 1000", "X-RateLimit-Remaining-Tokens: "+remaining))
			assert.Equal(r, 429, r.do(polite.WithCost(r.ctx, "tokens", 1500), "POST a").code)
			r.afterWait(hold, r.do(polite.WithCost(r.ctx, "tokens", 10), "POST a").at)
		})
	}
}
