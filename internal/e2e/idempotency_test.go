package e2e

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func (r *rig) keysSent(header string) (keys []string) {
	for _, s := range r.attempts("*") {
		keys = append(keys, s.header.Get(header))
	}
	return keys
}

// send makes a call with a body, and waits for it to end.
func (r *rig) send(ctx context.Context, target, body string) {
	r.launch(r.request(ctx, target, strings.NewReader(body)))()
}

func TestWriteGetsOneKeyForAllItsAttempts(t *testing.T) {
	for _, header := range []string{"", "PayPal-Request-Id"} {
		underPolicy(t, polite.Policy{KeyHeader: header}, func(r *rig) {
			r.on("a", says(429))
			r.send(r.ctx, "POST a", "order")
			r.send(r.ctx, "PATCH a", "change")
			keys := r.keysSent(cmp.Or(header, "Idempotency-Key"))
			assert.Regexp(r, `^[0-9a-f-]{36}$`, keys[0])
			assert.Equal(r, keys[0], keys[1])
			assert.NotContains(r, []string{"", keys[0]}, keys[2])
			assert.Len(r, r.attempts("a")[0].header, 1)
		})
	}
}

func TestWhichKeyIsSent(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		chosen := polite.WithIdempotencyKey(r.ctx, "chosen")
		for _, method := range []string{"GET", "HEAD", "PUT", "DELETE"} {
			r.do(r.ctx, method+" a")
		}
		r.do(r.ctx, "POST a", "Idempotency-Key: own")
		r.do(chosen, "POST a", "Idempotency-Key: own")
		r.do(chosen, "POST a")
		r.update(polite.Policy{Keys: polite.KeysOff})
		r.do(r.ctx, "POST a")
		r.do(chosen, "POST a")
		assert.Equal(r, []string{"", "", "", "", "own", "own", "chosen", "", "chosen"}, r.keysSent("Idempotency-Key"))
	})
}

func TestWriteWithNoBodyGetsAKeyOnlyIfThatIsHarmless(t *testing.T) {
	for name, tc := range map[string]struct {
		policy polite.Policy
		keyed  bool
	}{
		"default":         {},
		"the other name":  {policy: polite.Policy{KeyHeader: "X-Idempotency-Key"}},
		"a vendor's name": {polite.Policy{KeyHeader: "Paypal-Request-Id"}, true},
		"trusted":         {polite.Policy{Keys: polite.KeysTrusted}, true},
	} {
		underPolicy(t, tc.policy, func(r *rig) {
			r.do(r.ctx, "POST a")
			assert.Equal(r, tc.keyed, len(r.attempts("a")[0].header) > 0, name)
		})
	}
}

func TestBaseFindsTheKey(t *testing.T) {
	for _, keys := range []polite.KeyMode{polite.KeysSent, polite.KeysTrusted} {
		var key string
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			key = req.Header.Get("Idempotency-Key")
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})
		underConfig(t, polite.Config{Base: base, Default: polite.Policy{Keys: keys}}, func(r *rig) {
			r.send(r.ctx, "POST a", "order")
			assert.Regexp(r, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, key)
			r.do(polite.WithIdempotencyKey(r.ctx, "chosen"), "POST a")
			assert.Equal(r, "chosen", key)
		})
	}
}

func TestReadsInOtherMethodsAreSentAgain(t *testing.T) {
	const query, jsonType = `{"query":"query Q {viewer{id}}"}`, "Content-Type: application/json"
	for name, tc := range map[string]struct {
		method, body string
		bodies       polite.BodyMode
		marked       bool
		attempts     int
	}{
		"QUERY":               {method: "QUERY", body: "{}", attempts: 2},
		"PROPFIND":            {method: "PROPFIND", attempts: 2},
		"REPORT":              {method: "REPORT", body: "{}", attempts: 2},
		"SEARCH":              {method: "SEARCH", body: "{}", attempts: 2},
		"LOCK":                {method: "LOCK", attempts: 1},
		"marked":              {method: "POST", body: "{}", marked: true, attempts: 2},
		"marked, no body":     {method: "POST", marked: true, attempts: 2},
		"GraphQL query":       {method: "POST", body: query, attempts: 2},
		"GraphQL mutation":    {method: "POST", body: `{"query":"mutation {pay{id}}"}`, attempts: 1},
		"a PATCH of a query":  {method: "PATCH", body: query, attempts: 1},
		"bodies ignored":      {method: "POST", body: query, bodies: polite.BodiesIgnored, attempts: 1},
		"too long to be sure": {method: "POST", body: query + strings.Repeat(" ", 1<<19) + "x", attempts: 1},
	} {
		for _, reply := range []scripted{says(502), fails(io.ErrUnexpectedEOF)} {
			for _, body := range []io.Reader{strings.NewReader(tc.body), streamOf(tc.body)} {
				underPolicy(t, polite.Policy{Bodies: tc.bodies}, func(r *rig) {
					ctx := r.ctx
					if tc.marked {
						ctx = polite.WithSafeRetry(ctx)
					}
					r.on("graphql", reply)
					r.launch(r.request(ctx, tc.method+" graphql", body, jsonType))()
					require.Len(r, r.attempts("graphql"), tc.attempts, "%s, %T", name, body)
					assert.True(r, tc.body == r.attempts("graphql")[tc.attempts-1].body, name)
				})
			}
		}
	}
}

func TestWhenAWriteIsSentAgain(t *testing.T) {
	refusals := []scripted{says(429), says(403, "Retry-After: 1"), says(420)}
	doubts := []scripted{
		says(500), says(503), says(503, "Retry-After: 1"), says(503, "RateLimit: limit=5, remaining=0, reset=1"),
		says(500, "Stripe-Should-Retry: true"), says(400, "X-Should-Retry: true"),
		fails(io.ErrUnexpectedEOF), says(200).after(time.Hour),
		fails(&net.OpError{Op: "dial", Err: io.EOF}), // it may come from net/http's own resend
	}
	for name, tc := range map[string]struct {
		method  string
		keys    polite.KeyMode
		headers []string
		chosen  bool
		safe    bool
	}{
		"POST":                       {method: "POST"},
		"PATCH":                      {method: "PATCH"},
		"unknown method":             {method: "MERGE", keys: polite.KeysTrusted},
		"KeysOff":                    {method: "POST", keys: polite.KeysOff},
		"blank key":                  {method: "POST", headers: []string{"Idempotency-Key: "}},
		"KeysTrusted":                {method: "POST", keys: polite.KeysTrusted, safe: true},
		"caller's key":               {method: "PATCH", headers: []string{"Idempotency-Key: k"}, safe: true},
		"caller's key under KeysOff": {method: "POST", keys: polite.KeysOff, headers: []string{"Idempotency-Key: k"}, safe: true},
		"WithIdempotencyKey":         {method: "POST", chosen: true, safe: true},
		"PUT":                        {method: "PUT", safe: true},
		"DELETE":                     {method: "DELETE", safe: true},
	} {
		t.Run(name, func(t *testing.T) {
			for i, reply := range append(refusals, doubts...) {
				underPolicy(t, polite.Policy{Keys: tc.keys, RefusalStatuses: []int{420}, AttemptTimeout: time.Minute}, func(r *rig) {
					ctx := r.ctx
					if tc.chosen {
						ctx = polite.WithIdempotencyKey(ctx, "k")
					}
					r.on("a", reply)
					r.do(ctx, tc.method+" a", tc.headers...)
					assert.Equal(r, i < len(refusals) || tc.safe, len(r.attempts("a")) > 1, "%+v", reply)
				})
			}
		})
	}
}

func TestWriteThatNeverConnectedIsSentAgain(t *testing.T) {
	dials := 0
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		dials++
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}}
	underConfig(t, polite.Config{Base: base}, func(r *rig) {
		traced := 0
		ctx := httptrace.WithClientTrace(r.ctx, &httptrace.ClientTrace{GetConn: func(string) { traced++ }})
		assert.ErrorContains(r, r.launch(r.request(ctx, "POST a", streamOf("order")))().err, "connection refused")
		assert.Equal(r, 3, dials)
		assert.Equal(r, 3, traced, "the caller's own trace still works")
	})
}

func TestAddedKeyDoesNotMakeNetHTTPResend(t *testing.T) {
	var executed atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPost {
			executed.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	client, err := polite.Wrap(server.Client(), polite.Config{})
	require.NoError(t, err)
	for _, body := range []string{"order", ""} {
		resp, err := client.Get(server.URL) // only a reused connection is resent on
		require.NoError(t, err)
		resp.Body.Close()

		_, err = client.Post(server.URL, "text/plain", strings.NewReader(body))
		assert.Error(t, err)
		assert.EqualValues(t, 1, executed.Swap(0), "with body %q", body)
	}
}

func TestKeyFollowsARedirectThatRepeatsTheWrite(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(307, "Location: /b"))
		r.on("b", says(429), says(308, "Location: https://API.test:443/c"))
		r.on("c", says(307, "Location: https://other.test/d"))
		r.on("d", says(303, "Location: /e"))
		resp, err := (&http.Client{Transport: r.Transport}).Post("https://api.test/a", "text/plain", strings.NewReader("order"))
		require.NoError(r, err)
		resp.Body.Close()

		r.expectOrder("a b b c d e")
		keys := r.keysSent("Idempotency-Key")
		assert.Equal(r, []string{keys[0], keys[0], keys[0], keys[0], keys[4], ""}, keys)
		assert.NotContains(r, []string{"", keys[4]}, keys[0])
	})
}

func TestKeyInUseIsWaitedOut(t *testing.T) {
	for name, tc := range map[string]struct{ keyHeader, callers string }{
		"default header": {"Idempotency-Key", "Accept: */*"},
		"own header":     {"PayPal-Request-Id", "Accept: */*"},
		"own header beside a key that is ignored": {"PayPal-Request-Id", "Idempotency-Key: from-an-sdk"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := politetest.New(politetest.Config{
					KeyHeader: tc.keyHeader,
					Handler:   http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(10 * sec) }),
				})
				defer time.Sleep(10 * sec) // for abandoned handlers
				r := newRig(t, polite.Config{Base: server, Default: polite.Policy{
					Keys: polite.KeysTrusted, KeyHeader: tc.keyHeader, AttemptTimeout: sec,
				}})
				assert.Equal(t, 200, r.do(r.ctx, "POST a", tc.callers).code)
				assert.Equal(t, 1, server.Counts().Executed)
				assert.Contains(t, r.reasons(polite.EventRetry), "fault key-in-use key-in-use key-in-use")
			})
		})
	}
}

func TestAnyOtherConflictIsTheApplications(t *testing.T) {
	for _, replies := range [][]scripted{
		{says(409)},
		{says(429), says(409)},
		{says(500), says(409, "Idempotent-Replayed: true")},
	} {
		underPolicy(t, polite.Policy{Keys: polite.KeysTrusted}, func(r *rig) {
			r.on("a", replies...)
			assert.Equal(r, 409, r.do(r.ctx, "POST a").code, "%+v", replies)
		})
	}
}

func TestBodyIsReplayedWholeOrNotAtAll(t *testing.T) {
	const mib = 1 << 20
	for name, tc := range map[string]struct {
		size, attempts int
		open           func(string) io.Reader
	}{
		"GetBody":       {2 * mib, 3, func(s string) io.Reader { return strings.NewReader(s) }},
		"1 MiB stream":  {mib, 3, func(s string) io.Reader { return streamOf(s) }},
		"longer stream": {mib + 1, 1, func(s string) io.Reader { return streamOf(s) }},
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			text := strings.Repeat("0123456", tc.size)[:tc.size]
			r.on("a", says(429), says(429))
			require.NoError(r, r.launch(r.request(r.ctx, "POST a", tc.open(text)))().err)
			assert.Len(r, r.attempts("a"), tc.attempts, name)
			for _, s := range r.attempts("a") {
				assert.True(r, s.body == text, "%s: got %d bytes", name, len(s.body))
			}
		})
	}
}

func TestUnsentRedirectDoesNotSayThatItsWriteWasUnsent(t *testing.T) {
	underPolicy(t, paced(polite.PerMinute(1)), func(r *rig) {
		r.on("order", says(303, "Location: /receipt"))
		_, err := (&http.Client{Transport: r.Transport}).Do(r.request(r.deadlineIn(sec), "POST order", nil))
		require.ErrorIs(r, err, context.DeadlineExceeded)
		assert.NotErrorAs(r, err, new(*polite.WaitError))
	})
}
