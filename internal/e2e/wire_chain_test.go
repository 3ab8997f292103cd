package e2e

// These tests put other things on a call's way: proxies, middlewares and a
// second Transport.

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func overBothProtocols(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *httptest.Server)) {
	for _, name := range []string{"HTTP1", "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(handler)
			server.EnableHTTP2 = name == "HTTP2"
			server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
			server.StartTLS()
			defer server.Close()
			defer server.CloseClientConnections()
			test(t, server)
		})
	}
}

func politeOver(t *testing.T, base http.RoundTripper, p polite.Policy) *http.Client {
	client, err := polite.Wrap(&http.Client{Transport: base}, polite.Config{Default: p})
	require.NoError(t, err)
	return client
}

func statusOf(resp *http.Response, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, err
}

// dyingOrigin executes each POST, and drops the connection before it answers.
func dyingOrigin(t *testing.T) (*httptest.Server, *atomic.Int32) {
	executed := new(atomic.Int32)
	origin := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if _, err := io.Copy(io.Discard, req.Body); err == nil && req.Method == http.MethodPost {
			executed.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(origin.Close)
	return origin, executed
}

func proxyOver(t *testing.T, origin *httptest.Server, transport http.RoundTripper) *httputil.ReverseProxy {
	target, err := url.Parse(origin.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = transport, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	return proxy
}

// postOnUsedConnection leaves a connection to reuse, as only those are resent on.
func postOnUsedConnection(t *testing.T, client *http.Client, url, body string) {
	_, err := statusOf(client.Get(url))
	require.NoError(t, err)
	status, _ := statusOf(client.Post(url, "text/plain", strings.NewReader(body)))
	assert.NotEqual(t, http.StatusOK, status)
}

func TestKeyDoesNotMakeAProxyResend(t *testing.T) {
	origin, executed := dyingOrigin(t)
	for name, transport := range map[string]http.RoundTripper{
		"plain proxy":  origin.Client().Transport,
		"polite proxy": politeOver(t, origin.Client().Transport, polite.Policy{}).Transport,
	} {
		overBothProtocols(t, proxyOver(t, origin, transport).ServeHTTP, func(t *testing.T, proxy *httptest.Server) {
			for _, header := range []string{"", "X-Idempotency-Key"} {
				for _, body := range []string{"", "order"} {
					client := politeOver(t, proxy.Client().Transport, polite.Policy{KeyHeader: header})
					postOnUsedConnection(t, client, proxy.URL, body)
					assert.EqualValues(t, 1, executed.Swap(0), "%s, header %q, body %q", name, header, body)
				}
			}
		})
	}
}

// A blank key promises nothing, yet net/http goes by the header's name alone.
func TestBlankKeyDoesNotMakeNetHTTPResend(t *testing.T) {
	origin, executed := dyingOrigin(t)
	client := politeOver(t, origin.Client().Transport, polite.Policy{})
	for _, blank := range [][]string{nil, {""}} {
		_, err := statusOf(client.Get(origin.URL))
		require.NoError(t, err)
		req, err := http.NewRequest(http.MethodPost, origin.URL, nil)
		require.NoError(t, err)
		req.Header["Idempotency-Key"] = blank
		_, err = statusOf(client.Do(req))
		require.Error(t, err)
		assert.EqualValues(t, 1, executed.Swap(0), "key %q", blank)
	}
}

// Loggers and signers read the body, and some leave a GetBody behind.
func TestKeyDoesNotMakeNetHTTPResendBehindABufferingMiddleware(t *testing.T) {
	origin, executed := dyingOrigin(t)
	buffering := baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			body, err := io.ReadAll(req.Body)
			require.NoError(t, err)
			req.Body.Close()
			header := req.Header
			req, err = http.NewRequestWithContext(req.Context(), req.Method, req.URL.String(), bytes.NewReader(body))
			require.NoError(t, err)
			req.Header = header
		}
		return origin.Client().Transport.RoundTrip(req)
	})
	for range 20 {
		postOnUsedConnection(t, politeOver(t, buffering, polite.Policy{}), origin.URL, "order")
	}
	origin.Close() // which waits for any resend
	assert.EqualValues(t, 20, executed.Load())
}

func TestTwoTransportsDoNotMultiplyAttempts(t *testing.T) {
	middlewares := map[string]func(*http.Request) *http.Request{
		"as it is": func(req *http.Request) *http.Request { return req },
		"prefixed": func(req *http.Request) *http.Request {
			req = req.Clone(req.Context())
			req.URL.Path = "/v2" + req.URL.Path
			return req
		},
		"new context": func(req *http.Request) *http.Request { return req.Clone(context.Background()) },
	}
	for name, change := range middlewares {
		for _, tc := range []struct {
			target   string
			headers  []string
			reply    scripted
			attempts int
		}{
			{"POST a", nil, says(500), 1},
			{"POST a", nil, fails(io.ErrUnexpectedEOF), 1},
			{"POST a", nil, says(429), 10},
			{"POST a", []string{"Idempotency-Key: own"}, says(500), 3},
			{"GET a", nil, says(500), 3},
			{"GET a", nil, says(429), 10},
			{"GET a", nil, fails(io.ErrUnexpectedEOF), 3},
		} {
			if name == "new context" && tc.reply.err != nil && tc.attempts > 1 {
				continue // neither Transport can learn of the other
			}
			underPolicy(t, polite.Policy{}, func(r *rig) {
				outer := politeOver(r.T, baseFunc(func(req *http.Request) (*http.Response, error) {
					return r.RoundTrip(change(req))
				}), polite.Policy{})
				_, err := statusOf(outer.Get("https://api.test/healthy"))
				require.NoError(r, err)

				var body io.Reader
				if strings.HasPrefix(tc.target, "POST") {
					body = strings.NewReader("order")
				}
				r.always("*", tc.reply)
				_, _ = statusOf(outer.Do(r.request(r.ctx, tc.target, body, tc.headers...)))
				assert.Len(r, r.attempts("*"), 1+tc.attempts, "%s: %+v", name, tc)
			})
		}
	}
}

func TestTwoTransportsOnTheWire(t *testing.T) {
	var arrived atomic.Int32
	overBothProtocols(t, func(w http.ResponseWriter, _ *http.Request) {
		arrived.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	}, func(t *testing.T, server *httptest.Server) {
		inner := politeOver(t, server.Client().Transport, polite.Policy{})
		outer := politeOver(t, baseFunc(inner.Transport.RoundTrip), polite.Policy{MaxFaults: 2})
		_, err := statusOf(outer.Post(server.URL, "text/plain", strings.NewReader("order")))
		require.NoError(t, err)
		assert.EqualValues(t, 1, arrived.Swap(0))
		_, err = statusOf(outer.Get(server.URL))
		require.NoError(t, err)
		assert.EqualValues(t, 2, arrived.Swap(0))
	})
}

func TestTokenRequestIsACallOfItsOwn(t *testing.T) {
	for _, mark := range []func(context.Context) context.Context{
		polite.WithSafeRetry,
		func(ctx context.Context) context.Context { return polite.WithIdempotencyKey(ctx, "order-7") },
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			outer := politeOver(r.T, baseFunc(func(req *http.Request) (*http.Response, error) {
				_, err := statusOf(r.RoundTrip(r.request(req.Context(), "POST token", strings.NewReader("grant"))))
				require.NoError(r, err)
				return r.RoundTrip(req)
			}), polite.Policy{})
			r.on("token", says(429), says(500))
			_, err := statusOf(outer.Do(r.request(mark(r.ctx), "POST order", strings.NewReader("order"))))
			require.NoError(r, err)

			r.expectOrder("token token order") // retried when refused, and not after a fault
			assert.NotEqual(r, "order-7", r.keysSent("Idempotency-Key")[0])
		})
	}
}

// Were the second request taken for a resend, the 409 would mean a key in use.
func TestTokenRequestIsNotAResend(t *testing.T) {
	var orders atomic.Int32
	overBothProtocols(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/order" {
			orders.Add(1)
			w.WriteHeader(http.StatusConflict)
		}
	}, func(t *testing.T, server *httptest.Server) {
		client := politeOver(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			token, err := http.NewRequestWithContext(req.Context(), http.MethodPost, server.URL+"/token", nil)
			require.NoError(t, err)
			_, err = statusOf(server.Client().Do(token))
			require.NoError(t, err)
			return server.Client().Transport.RoundTrip(req)
		}), polite.Policy{Keys: polite.KeysTrusted})
		_, err := statusOf(client.Post(server.URL+"/order", "text/plain", strings.NewReader("order")))
		require.NoError(t, err)
		assert.EqualValues(t, 1, orders.Swap(0))
	})
}

func TestDeclinedRequestAfterAWriteDoesNotRepeatIt(t *testing.T) {
	var orders atomic.Int32
	overBothProtocols(t, func(http.ResponseWriter, *http.Request) { orders.Add(1) }, func(t *testing.T, server *httptest.Server) {
		for _, keys := range []polite.KeyMode{polite.KeysSent, polite.KeysOff} {
			audit, _ := wireResponder(t, wireGoAwayUnseen)
			client := politeOver(t, baseFunc(func(req *http.Request) (*http.Response, error) {
				_, err := statusOf(server.Client().Transport.RoundTrip(req))
				require.NoError(t, err)
				note, err := http.NewRequestWithContext(req.Context(), http.MethodPost, audit.URL+"/audit", streamOf("done"))
				require.NoError(t, err)
				return audit.Client().Transport.RoundTrip(note)
			}), polite.Policy{Keys: keys})
			_, err := statusOf(client.Post(server.URL+"/order", "text/plain", strings.NewReader("order")))
			assert.ErrorContains(t, err, "GOAWAY")
			assert.EqualValues(t, 1, orders.Swap(0))
		}
	})
}

func TestResponseHasTheCallersContext(t *testing.T) {
	type spanKey struct{}
	overBothProtocols(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "done")
	}, func(t *testing.T, server *httptest.Server) {
		tracing := baseFunc(func(req *http.Request) (*http.Response, error) {
			return server.Client().Transport.RoundTrip(req.WithContext(context.WithValue(req.Context(), spanKey{}, "span")))
		})
		for base, span := range map[*http.Client]bool{server.Client(): false, {Transport: tracing}: true} {
			for _, method := range []string{http.MethodPost, http.MethodGet} {
				ctx, cancel := context.WithCancelCause(t.Context())
				req, err := http.NewRequestWithContext(ctx, method, server.URL, strings.NewReader("order"))
				require.NoError(t, err)
				resp, err := politeOver(t, base.Transport, polite.Policy{AttemptTimeout: 60 * sec}).Do(req)
				_, err = statusOf(resp, err)
				require.NoError(t, err)

				after := resp.Request.Context()
				assert.NoError(t, context.Cause(after))
				assert.Equal(t, span, after.Value(spanKey{}) != nil)
				assert.NotNil(t, resp.Request.GetBody)
				cancel(assert.AnError)
				assert.Equal(t, assert.AnError, context.Cause(after))
			}
		}
	})
}

func TestEndedContextFreesItsSlot(t *testing.T) {
	overBothProtocols(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "done")
	}, func(t *testing.T, server *httptest.Server) {
		client := politeOver(t, server.Client().Transport, polite.Policy{MaxInFlight: 1})
		var bodies []io.Closer
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodGet} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
			req, err := http.NewRequestWithContext(ctx, method, server.URL, nil)
			require.NoError(t, err)
			resp, err := client.Do(req) //nolint:bodyclose // that is the point
			cancel()
			require.NoError(t, err)
			bodies = append(bodies, resp.Body)
		}
		for _, body := range bodies {
			body.Close() // which must not free it again
		}
		inFlight := func() int { return client.Transport.(*polite.Transport).Snapshot()[0].InFlight }
		assert.Eventually(t, func() bool { return inFlight() == 0 }, 10*sec, msec)
	})
}
