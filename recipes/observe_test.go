package recipes

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestLogs(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse())
	var out strings.Builder
	logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	client, err := polite.Wrap(nil, polite.Config{Logger: logger, Default: polite.Policy{MaxAttempts: 2}})
	require.NoError(t, err)

	_, err = get(t.Context(), client, server.url+"/secret?key=secret")
	require.NoError(t, err)
	for _, line := range []string{
		`level=INFO msg="polite: refusal" host=\S+ method=GET attempt=1 status=429 duration=\S+`,
		`level=INFO msg="polite: retry" .* reason=refusal`,
		`level=DEBUG msg="polite: wait" .* reason=pause`,
		`level=WARN msg="polite: give-up" .* reason=attempts attempt=2 status=429`,
	} {
		assert.Regexp(t, line, out.String())
	}
	assert.NotContains(t, out.String(), "secret")
}

// refusingOnce returns a server that refuses its first request.
func refusingOnce() *httptest.Server {
	var once sync.Once
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		once.Do(func() { reply(http.StatusTooManyRequests, "{}")(w, req) })
	}))
}

// printRetries goes in Config.OnEvent.
func printRetries(_ context.Context, e polite.Event) {
	if e.Kind == polite.EventRetry {
		fmt.Printf("attempt %d got %d: %s\n", e.Attempt, e.Status, e.Reason)
	}
}

func Example_events() {
	server := refusingOnce()
	defer server.Close()

	client, err := polite.Wrap(nil, polite.Config{OnEvent: printRetries})
	if err != nil {
		log.Panic(err)
	}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()

	stats := polite.StatsOf(resp)
	fmt.Println("attempts:", stats.Attempts, "waited:", stats.Waited > 0)
	// Output:
	// attempt 1 got 429: refusal
	// attempts: 2 waited: true
}

func statusPage(transport *polite.Transport) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(transport.Snapshot()); err != nil {
			slog.Warn("status page", "error", err)
		}
	}
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, "{}", "RateLimit", "limit=100, remaining=42, reset=3600"))
	transport := new(polite.Transport)
	_, err := get(t.Context(), &http.Client{Transport: transport}, server.url)
	require.NoError(t, err)

	page := httptest.NewRecorder()
	statusPage(transport)(page, nil)
	var states []polite.QuotaState
	require.NoError(t, json.NewDecoder(page.Body).Decode(&states))
	require.Len(t, states, 1)
	assert.Equal(t, server.url, "http://"+states[0].Quota.Host)
	assert.EqualValues(t, 42, states[0].Remaining)
	assert.WithinDuration(t, time.Now().Add(time.Hour), states[0].Reset, time.Minute)
}
