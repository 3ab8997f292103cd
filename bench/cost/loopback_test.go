package cost

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkLoopback reports calls a second over real sockets, with and without
// polite. The two take turns in short rounds, so that noise hits both alike.
func BenchmarkLoopback(b *testing.B) {
	const workers, round = 16, 2000
	var remaining atomic.Int64
	remaining.Store(plenty)
	reset := strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-RateLimit-Limit", strconv.Itoa(plenty))
		w.Header().Set("X-RateLimit-Remaining", strconv.FormatInt(remaining.Add(-1), 10))
		w.Header().Set("X-RateLimit-Reset", reset)
		_, _ = io.WriteString(w, `{"id":1}`)
	}))
	defer server.Close()
	base := &http.Transport{MaxIdleConnsPerHost: workers}
	defer base.CloseIdleConnections()

	timed := func(transport http.RoundTripper) time.Duration {
		client, began := &http.Client{Transport: transport}, time.Now()
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for range round / workers {
					if err := fetch(client, server.URL+"/items"); err != nil {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
		return time.Since(began)
	}
	polite := ours(b, base, needs{})
	timed(polite) // opens the connections
	var with, without time.Duration
	for b.Loop() {
		with += timed(polite)
		without += timed(base) + timed(base)
		with += timed(polite)
	}
	require.False(b, b.Failed())
	calls := float64(2 * round * b.N)
	b.ReportMetric(calls/with.Seconds(), "polite-calls/s")
	b.ReportMetric(calls/without.Seconds(), "bare-calls/s")
}

func fetch(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
