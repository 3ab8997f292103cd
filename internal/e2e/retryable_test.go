package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// retryable returns a go-retryablehttp client of the rig's server.
func (r *rig) retryable() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger = &http.Client{Transport: baseFunc(r.serve)}, nil
	return client
}

// wrapped is retryable, with two retries, behind WrapRetryable.
func (r *rig) wrapped(cfg polite.Config, set ...func(*retryablehttp.Client)) *retryablehttp.Client {
	client := r.retryable()
	client.RetryMax = 2
	for _, f := range set {
		f(client)
	}
	cfg.OnEvent = r.record
	client, err := polite.WrapRetryable(client, cfg)
	require.NoError(r, err)
	return client
}

func TestWrapRetryableKeepsTheMeaningOfEachSetting(t *testing.T) {
	type client = retryablehttp.Client
	errOwn := errors.New("own")
	bad, good := says(502).with("bad"), says(200).with("good")
	for name, tc := range map[string]struct {
		set     func(*client)
		replies []scripted // the last one stands
		handler retryablehttp.ResponseHandlerFunc
	}{
		"running out":        {replies: []scripted{bad}},
		"running out of 429": {replies: []scripted{says(429)}},
		"network errors":     {replies: []scripted{fails(io.EOF)}},
		"Retry-After":        {replies: []scripted{says(503, "Retry-After: 900"), good}},
		"no retries":         {set: func(c *client) { c.RetryMax = 0 }, replies: []scripted{bad}},
		"many retries":       {set: func(c *client) { c.RetryMax = 14 }, replies: []scripted{bad}},
		"waits":              {set: func(c *client) { c.RetryWaitMin, c.RetryWaitMax = 7*sec, 9*sec }, replies: []scripted{bad}},
		"Backoff": {set: func(c *client) {
			c.Backoff = func(_, _ time.Duration, n int, _ *http.Response) time.Duration {
				return time.Duration(n+1) * time.Minute
			}
		}, replies: []scripted{bad}},
		"ErrorHandler": {set: func(c *client) { c.ErrorHandler = retryablehttp.PassthroughErrorHandler }, replies: []scripted{bad}},
		"CheckRetry's error": {set: func(c *client) {
			c.CheckRetry = func(context.Context, *http.Response, error) (bool, error) { return false, errOwn }
		}, replies: []scripted{good}},
		"CheckRetry declines": {set: func(c *client) {
			c.CheckRetry = func(context.Context, *http.Response, error) (bool, error) { return false, nil }
		}, replies: []scripted{says(429)}},
		"PrepareRetry": {set: func(c *client) {
			c.PrepareRetry = func(req *http.Request) error { req.Header.Add("Authorization", "fresh"); return nil }
		}, replies: []scripted{bad, good}},
		"PrepareRetry fails": {set: func(c *client) { c.PrepareRetry = func(*http.Request) error { return errOwn } }, replies: []scripted{bad}},
		"response handler":   {replies: []scripted{good}, handler: func(*http.Response) error { return errOwn }},
		"Timeout":            {set: func(c *client) { c.HTTPClient.Timeout = 3 * sec }, replies: []scripted{good.after(time.Hour), bad.after(2 * sec), good.after(2 * sec)}},
		"Timeout spans redirects": {set: func(c *client) { c.HTTPClient.Timeout = 3 * sec }, replies: []scripted{
			says(302, "Location: /a").after(2 * sec), good.after(2 * sec),
		}},
	} {
		run := func(wrap bool) (story []string) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				note := func(a ...any) { story = append(story, fmt.Sprintln(a...)) }
				r.on("a", tc.replies...)
				r.always("a", tc.replies[len(tc.replies)-1])
				c := r.retryable()
				c.RetryMax = 2
				c.RequestLogHook = func(_ retryablehttp.Logger, _ *http.Request, n int) { note("try", n) }
				c.ResponseLogHook = func(_ retryablehttp.Logger, resp *http.Response) { note("got", resp.StatusCode) }
				if tc.set != nil {
					tc.set(c)
				}
				if wrap {
					var err error
					c, err = polite.WrapRetryable(c, polite.Config{})
					require.NoError(r, err)
				}
				req, err := retryablehttp.NewRequest("PUT", "https://api.test/a", []byte("item"))
				require.NoError(r, err)
				req.SetResponseHandler(tc.handler)
				resp, err := c.Do(req)
				if note(err); resp != nil {
					defer resp.Body.Close()
					body, err := io.ReadAll(resp.Body)
					note(resp.StatusCode, string(body), err)
				}
				for _, s := range r.attempts("a") {
					note(s.at.Truncate(sec), s.header.Get("Authorization"), s.body)
				}
			})
			return story
		}
		assert.Equal(t, run(false), run(true), name)
	}
}

func TestWrapRetryableRepeatsAWriteOnlyWhenThatIsSafe(t *testing.T) {
	for name, tc := range map[string]struct {
		target   string
		headers  []string
		keys     polite.KeyMode
		replies  []scripted
		attempts int
		ends     string
	}{
		"refused":          {target: "POST a", replies: []scripted{says(429)}, attempts: 2},
		"passed on":        {target: "POST a", replies: []scripted{says(307, "Location: /b"), says(429)}, attempts: 3},
		"own key":          {target: "POST a", headers: []string{"Idempotency-Key: k"}, replies: []scripted{says(500)}, attempts: 2},
		"trusted key":      {target: "POST a", keys: polite.KeysTrusted, replies: []scripted{says(500), fails(io.EOF)}, attempts: 3},
		"may have run":     {target: "POST a", replies: []scripted{says(429), says(500)}, attempts: 2, ends: "giving up after 2 attempt(s)"},
		"lost":             {target: "POST a", replies: []scripted{fails(io.ErrUnexpectedEOF)}, attempts: 1, ends: "unexpected EOF"},
		"ran, then a GET":  {target: "POST a", replies: []scripted{says(303, "Location: /b"), says(429)}, attempts: 2, ends: "unsafe"},
		"has precondition": {target: "PUT a", headers: []string{`If-Match: "1"`}, replies: []scripted{says(502)}, attempts: 1, ends: "unsafe"},
		"has a nonce":      {target: "GET a", headers: []string{"DPoP: proof"}, replies: []scripted{says(429)}, attempts: 1, ends: "unsafe"},
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			if tc.replies[0].code/100 == 3 {
				r.on("a", tc.replies[0])
				r.on("b", tc.replies[1:]...)
			} else {
				r.on("a", tc.replies...)
			}
			client := r.wrapped(polite.Config{Default: polite.Policy{Keys: tc.keys}}).StandardClient()
			_, err := statusOf(client.Do(r.request(r.ctx, tc.target, strings.NewReader("order"), tc.headers...)))
			assert.Len(r, r.attempts("*"), tc.attempts, name)
			if tc.ends != "" {
				assert.ErrorContains(r, err, tc.ends, name)
				return
			}
			assert.NoError(r, err, name)
			assert.Len(r, slices.Compact(r.keysSent("Idempotency-Key")), 1, name)
			assert.Equal(r, "order", r.attempts("*")[tc.attempts-1].body, name)
		})
	}
}

func TestWrapRetryableStopsAsIfRetriesHadRunOut(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("a", says(500).with("oops"))
		client := r.wrapped(polite.Config{}, func(c *retryablehttp.Client) { c.ErrorHandler = retryablehttp.PassthroughErrorHandler })
		resp, err := client.Post("https://api.test/a", "text/plain", []byte("order"))
		require.NoError(r, err)
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		assert.Equal(r, "oops", string(body))
		assert.Equal(r, "unsafe", r.reasons(polite.EventGiveUp))
	})
}

func TestWrapRetryableKeepsTheResponseWhenItsBackoffIgnoresALongWait(t *testing.T) {
	for name, tc := range map[string]struct {
		backoff retryablehttp.Backoff
		want    int
	}{"sits it out": {retryablehttp.DefaultBackoff, 200}, "ignores it": {retryablehttp.LinearJitterBackoff, 429}} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(429, "Retry-After: 600"))
			client := r.wrapped(polite.Config{}, func(c *retryablehttp.Client) {
				c.Backoff, c.ErrorHandler = tc.backoff, retryablehttp.PassthroughErrorHandler
			})
			status, err := statusOf(client.Get("https://api.test/a"))
			require.NoError(r, err, name)
			assert.Equal(r, tc.want, status, name)
		})
	}
}

func TestWrapRetryablePassesOnTheErrorOfAHandlerThatSawTheLastResponse(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("a", says(500))
		req, err := retryablehttp.NewRequest(http.MethodPost, "https://api.test/a", []byte("order"))
		require.NoError(r, err)
		req.SetResponseHandler(func(*http.Response) error { return io.ErrShortBuffer })
		_, err = statusOf(r.wrapped(polite.Config{}).Do(req))
		assert.ErrorIs(r, err, io.ErrShortBuffer)
	})
}

func TestPrepareRetryCanGiveANewNonce(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(429))
		client := r.wrapped(polite.Config{}, func(c *retryablehttp.Client) {
			c.PrepareRetry = func(req *http.Request) error { req.Header.Set("X-Nonce", "2"); return nil }
		})
		assert.Equal(r, 200, r.post(client.StandardClient(), "a", "X-Nonce: 1"))
	})
}

func TestWrapRetryableGuardsWritesWhenItsHooksAreReplaced(t *testing.T) {
	for _, replace := range []func(*retryablehttp.Client){
		func(c *retryablehttp.Client) { c.CheckRetry = retryablehttp.DefaultRetryPolicy },
		func(c *retryablehttp.Client) { c.RequestLogHook = nil },
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.always("a", says(500))
			client := r.wrapped(polite.Config{})
			replace(client)
			_, err := statusOf(client.Post("https://api.test/a", "text/plain", []byte("order")))
			assert.Error(r, err)
			assert.Len(r, r.attempts("a"), 1)
		})
	}
}

func TestConfigOutranksTheRetryableClient(t *testing.T) {
	never := func(context.Context, *http.Response, error) (bool, error) { return false, nil }
	for name, tc := range map[string]struct {
		policy   polite.Policy
		reply    scripted
		timeline string
	}{
		"fewer attempts":  {polite.Policy{MaxAttempts: 2}, says(500), "a@0s a@1s"},
		"more attempts":   {polite.Policy{MaxAttempts: 4}, says(500), "a@0s a@1s a@3s a@7s"},
		"MaxFaults":       {polite.Policy{MaxFaults: 1}, says(500), "a@0s"},
		"MaxPause":        {polite.Policy{MaxPause: time.Minute}, says(503, "Retry-After: 61"), "a@0s"},
		"MinBackoff":      {polite.Policy{MinBackoff: 5 * sec}, fails(io.EOF), "a@0s a@5s a@15s"},
		"MaxBackoff":      {polite.Policy{MaxBackoff: 10 * msec}, fails(io.EOF), "a@0s a@10ms a@20ms"},
		"CheckRetry":      {polite.Policy{CheckRetry: never}, says(500), "a@0s"},
		"RefusalStatuses": {polite.Policy{RefusalStatuses: []int{423}, Learning: polite.LearnOff}, says(423), "a@0s a@1s a@3s"},
		"AttemptTimeout":  {polite.Policy{AttemptTimeout: time.Minute}, says(200).after(30 * sec), "a@0s"},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.always("a", tc.reply)
				client := r.wrapped(polite.Config{Hosts: map[string]polite.Policy{"api.test": tc.policy}},
					func(c *retryablehttp.Client) { c.HTTPClient.Timeout = 10 * sec })
				_, _ = statusOf(client.Get("https://api.test/a"))
				r.expect(tc.timeline)

				r.always("b", says(500))
				began := r.now()
				_, err := statusOf(client.Get("https://other.test/b"))
				assert.ErrorContains(r, err, "giving up after 3", "another host keeps the client's settings")
				assert.Equal(r, 3*sec, r.now()-began)
			})
		})
	}
}

func TestWrapRetryableTimeoutLeavesOutTheQueue(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		original := r.retryable()
		original.HTTPClient.Timeout = 10 * sec
		client, err := polite.WrapRetryable(original, polite.Config{Default: paced(polite.PerMinute(1))})
		require.NoError(r, err)
		assert.Equal(r, 10*sec, original.HTTPClient.Timeout)
		assert.IsType(r, baseFunc(nil), original.HTTPClient.Transport)

		r.on("a", says(500), says(200).after(9*sec))
		resp, err := client.Get("https://api.test/a")
		require.NoError(r, err)
		resp.Body.Close()
		assert.Equal(r, polite.Stats{Attempts: 2, Waited: 59 * sec}, polite.StatsOf(resp))

		_, err = polite.WrapRetryable(client, polite.Config{})
		assert.ErrorContains(r, err, "twice")
	})
}

func TestWrapRetryableTimeoutCoversTheBody(t *testing.T) {
	overBothProtocols(t, func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
		time.Sleep(200 * msec) // or the body's end could reach the client as it hangs up
	}, func(t *testing.T, server *httptest.Server) {
		old := retryablehttp.NewClient()
		old.HTTPClient, old.Logger = &http.Client{Transport: server.Client().Transport, Timeout: 300 * msec}, nil
		client, err := polite.WrapRetryable(old, polite.Config{})
		require.NoError(t, err)
		_, err = statusOf(client.Get(server.URL))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestWrapRetryableSaysUnsentOnlyOfACallNeverSent(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(500))
		client := r.wrapped(polite.Config{Default: paced(polite.PerMinute(1))}).StandardClient()
		_, err := statusOf(client.Do(r.request(r.deadlineIn(10*sec), "a", nil)))
		assert.ErrorIs(r, err, context.DeadlineExceeded)
		assert.NotErrorAs(r, err, new(*polite.WaitError))

		_, err = statusOf(client.Do(r.request(r.deadlineIn(10*sec), "b", nil)))
		r.unsent(ended{err: err, at: r.now()}, sec)
	})
}

func TestRetryableRequestCanBeUsedAgain(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		client := r.wrapped(polite.Config{Default: polite.Policy{Keys: polite.KeysTrusted}}, func(c *retryablehttp.Client) {
			c.PrepareRetry = func(req *http.Request) error { *req = *req.WithContext(r.ctx); return nil }
		})
		req, err := retryablehttp.NewRequest("POST", "https://api.test/a", []byte("order"))
		require.NoError(r, err)
		for range 2 {
			r.on("a", says(500))
			_, err = statusOf(client.Do(req))
			require.NoError(r, err)
		}
		keys := r.keysSent("Idempotency-Key")
		assert.Equal(r, []string{keys[0], keys[0], keys[2], keys[2]}, keys)
		assert.NotEqual(r, keys[0], keys[2])
	})
}

func TestCheckRetryDecidesWithinTheRules(t *testing.T) {
	notReady := func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		body, _ := io.ReadAll(resp.Body)
		return string(body) == "not ready", io.EOF // the error is not used
	}
	for name, tc := range map[string]struct {
		target   string
		reply    scripted
		attempts int
	}{
		"it wants a 404 retried":     {"GET a", says(404).with("not ready"), 3},
		"it wants a 200 retried":     {"GET a", says(200).with("not ready"), 3},
		"it wants a 429 retried":     {"POST a", says(429).with("not ready"), 10},
		"it wants an unsafe write":   {"POST a", says(500).with("not ready"), 1},
		"it wants a 500 handed back": {"GET a", says(500).with("broken"), 1},
		"it wants a 429 handed back": {"GET a", says(429).with("no credit"), 1},
	} {
		underPolicy(t, polite.Policy{CheckRetry: notReady}, func(r *rig) {
			r.always("a", tc.reply)
			e := r.do(r.ctx, tc.target)
			assert.Equal(r, tc.reply, says(e.code).with(e.body), name)
			assert.Len(r, r.attempts("a"), tc.attempts, name)
		})
	}
}

func TestRetryablehttpPolicyWorksAsCheckRetry(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{CheckRetry: retryablehttp.DefaultRetryPolicy}, Hosts: map[string]polite.Policy{"api.test": {}}}
	for attempts, replies := range map[int][]scripted{
		1: {says(404), fails(&tls.CertificateVerificationError{Err: io.EOF})},
		3: {says(505), fails(io.EOF)},
	} {
		for _, reply := range replies {
			underConfig(t, cfg, func(r *rig) {
				r.always("a", reply)
				assert.Equal(r, reply.err, r.do(r.deadlineIn(time.Minute), "a").err)
				assert.Len(r, r.attempts("a"), attempts, "%+v", reply)
			})
		}
	}
}
