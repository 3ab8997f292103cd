//go:build slow

package limiters

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/require"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"

	"github.com/polite/polite/internal/servertest"
)

// perSecond is what every server allows.
const perSecond = 20

// A server starts a limiter for the length of the test, and returns its URL.
type server func(*testing.T) string

func nginx(burst int) server {
	return func(t *testing.T) string {
		return servertest.Nginx(t, servertest.LimitReq{PerSecond: perSecond, Burst: burst, Status: http.StatusTooManyRequests})
	}
}

func throttledGCRA(t *testing.T) string {
	store, err := memstore.NewCtx(1)
	require.NoError(t, err)
	limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerSec(perSecond), MaxBurst: 9})
	require.NoError(t, err)
	return serve(t, (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter}).RateLimit)
}

func httprateCounter(t *testing.T) string {
	return serve(t, httprate.NewRateLimiter(2*perSecond, 2*time.Second).Handler)
}

func serve(t *testing.T, limit func(http.Handler) http.Handler) string {
	s := httptest.NewServer(limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})))
	t.Cleanup(s.Close)
	return s.URL
}

func express(headers string) server {
	return func(t *testing.T) string {
		node := servertest.LookPath(t, "node")
		if _, err := os.Stat("testdata/express/node_modules"); err != nil {
			servertest.Missing(t, "express-rate-limit (npm ci --prefix bench/limiters/testdata/express)")
		}
		cmd := exec.CommandContext(t.Context(), node, "testdata/express/server.js", headers)
		cmd.Stderr = t.Output()
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the error is that t.Context killed it
		url, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err, "express did not start")
		return strings.TrimSpace(url)
	}
}
