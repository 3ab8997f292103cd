package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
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

// refuseFirst answers the first request with a 429, and the rest with next.
func refuseFirst(next http.HandlerFunc) http.Handler {
	var refused atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if refused.Swap(true) {
			next(w, req)
			return
		}
		w.Header().Set("Retry-After-Ms", "1")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	})
}

func TestZeroTransportWorks(t *testing.T) {
	server := httptest.NewServer(refuseFirst(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	resp, err := (&http.Client{Transport: new(polite.Transport)}).Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 200, resp.StatusCode)
	assert.Equal(t, 2, polite.StatsOf(resp).Attempts)
}

func TestWrapRetriesOverTheClientsOwnConnection(t *testing.T) {
	for proto, http2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2.0": true} {
		t.Run(proto, func(t *testing.T) {
			server := httptest.NewUnstartedServer(refuseFirst(func(w http.ResponseWriter, req *http.Request) {
				body, _ := io.ReadAll(req.Body)
				_, _ = fmt.Fprintf(w, "%s %s", req.Proto, body)
			}))
			var conns atomic.Int32
			server.EnableHTTP2 = http2
			server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context { conns.Add(1); return ctx }
			server.StartTLS()
			defer server.Close()
			client, err := polite.Wrap(server.Client(), polite.Config{}) // only its transport trusts the certificate
			require.NoError(t, err)

			resp, err := client.Post(server.URL, "text/plain", streamOf("order"))
			require.NoError(t, err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, proto+" order", string(body))
			assert.EqualValues(t, 1, conns.Load())
		})
	}
}

func TestWrapReturnsACopy(t *testing.T) {
	base := new(http.Transport)
	original := &http.Client{Transport: base, Timeout: time.Minute}
	client, err := polite.Wrap(original, polite.Config{})
	require.NoError(t, err)
	assert.Same(t, base, original.Transport)
	assert.IsType(t, new(polite.Transport), client.Transport)
	assert.Equal(t, time.Minute, client.Timeout)

	_, err = polite.Wrap(client, polite.Config{})
	assert.ErrorContains(t, err, "twice")
	_, err = polite.Wrap(original, polite.Config{Base: base})
	assert.ErrorContains(t, err, "Base")
	_, err = polite.Wrap(nil, polite.Config{})
	assert.NoError(t, err)
	assert.Nil(t, http.DefaultClient.Transport)
}

func TestRequestIsNotChanged(t *testing.T) {
	underPolicy(t, polite.Policy{AttemptTimeout: time.Minute}, func(r *rig) {
		r.on("a", says(429))
		body := streamOf("order")
		req := r.request(r.ctx, "POST a", body, "Accept: text/plain")
		before := req.Clone(r.ctx)
		assert.Equal(r, 200, r.launch(req)().code)
		assert.Equal(r, before, req)
		assert.Same(r, body, req.Body)
	})
}

func TestRequestBodyIsClosedOnEveryPath(t *testing.T) {
	policy := polite.Policy{MaxQueue: 1, Rates: []polite.Rate{polite.PerMinute(1), {N: 5, Per: sec, Unit: "tokens", Window: polite.FixedWindow}}}
	for name, arrange := range map[string]func(*rig) context.Context{
		"answered":      func(r *rig) context.Context { return r.ctx },
		"retried":       func(r *rig) context.Context { r.on("a", says(429), says(429)); return r.ctx },
		"failed":        func(r *rig) context.Context { r.on("a", fails(io.EOF)); return r.ctx },
		"queue full":    func(r *rig) context.Context { r.queue("b", "c"); return r.ctx },
		"past deadline": func(r *rig) context.Context { r.queue("b"); return r.deadlineIn(sec) },
		"no wait":       func(r *rig) context.Context { r.queue("b"); return polite.WithoutWait(r.ctx) },
		"too costly":    func(r *rig) context.Context { return polite.WithCost(r.ctx, "tokens", 6) },
		"bad option":    func(r *rig) context.Context { return polite.WithCost(r.ctx, "tokens", -1) },
		"cancelled": func(r *rig) context.Context {
			r.queue("b")
			ctx, cancel := context.WithCancel(r.ctx)
			time.AfterFunc(sec, cancel)
			return ctx
		},
	} {
		underPolicy(t, policy, func(r *rig) {
			body := streamOf("order")
			r.launch(r.request(arrange(r), "POST a", body))()
			assert.Equal(r, 1, body.closed(), name)
		})
	}
}

func TestRedirectsAreLeftToTheClient(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.always("old", says(302, "Location: /new"))
		assert.Equal(r, 302, r.do(r.ctx, "old").code)
		resp, err := (&http.Client{Transport: r.Transport}).Get("https://api.test/old")
		require.NoError(r, err)
		resp.Body.Close()
		r.expect("old@0s old@1s new@2s")
	})
}

// watchfulClient has every setting that makes the Transport look at a body.
func watchfulClient(t *testing.T, handler http.HandlerFunc) (client *http.Client, url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := polite.Wrap(server.Client(), polite.Config{Default: polite.Policy{
		MaxInFlight: 1, AttemptTimeout: time.Minute,
		Refused: func(*http.Response) (bool, time.Duration) { return false, 0 },
	}})
	require.NoError(t, err)
	return client, server.URL
}

func TestUpgradedConnectionIsUntouched(t *testing.T) {
	client, url := watchfulClient(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, rw)
		}
	})
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	req.Header = headerOf("Connection: Upgrade", "Upgrade: echo")
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()

	require.Implements(t, (*io.Writer)(nil), resp.Body)
	_, err = io.WriteString(resp.Body.(io.Writer), "ping\n")
	require.NoError(t, err)
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "ping\n", line)
}

func TestStreamedResponseArrivesAsItIsWritten(t *testing.T) {
	lines := make(chan string)
	client, url := watchfulClient(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		for line := range lines {
			_, _ = io.WriteString(w, line)
			_ = http.NewResponseController(w).Flush()
		}
	})
	defer close(lines)
	resp, err := client.Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	stream := bufio.NewReader(resp.Body)
	for line := range strings.Lines("one\ntwo\n") {
		lines <- line
		got, err := stream.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, line, got)
	}
}

type idleCloser struct {
	http.RoundTripper
	closes int
}

func (c *idleCloser) CloseIdleConnections() { c.closes++ }

func TestCloseIdleConnectionsIsForwarded(t *testing.T) {
	base := new(idleCloser)
	client, err := polite.Wrap(&http.Client{Transport: base}, polite.Config{})
	require.NoError(t, err)
	client.CloseIdleConnections()
	assert.Equal(t, 1, base.closes)
}
