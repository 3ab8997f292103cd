//go:build slow

package e2e

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// Virtual timers are never late, so only the real clock can show this. It needs
// a core to itself, and no race detector.
func TestRealClockDeliversTheConfiguredRate(t *testing.T) {
	const span = 3 * sec
	for _, perSecond := range []int{1, 10, 100, 1000, 10_000, 20_000} {
		rate := polite.PerSecond(perSecond)
		t.Run(rate.String(), func(t *testing.T) {
			began := time.Now()
			sent := sendFor(t, rate, span+span/10)
			for i, at := range sent {
				// A slot may be used late, but never early.
				if ceiling := at.Sub(began).Seconds() * float64(perSecond); float64(i) > ceiling {
					require.Failf(t, "over the rate", "call %d went after %v", i, at.Sub(began))
				}
			}
			delivered := float64(len(sent)-1) / max(span, sent[len(sent)-1].Sub(sent[0])).Seconds()
			assert.GreaterOrEqual(t, delivered, 0.95*float64(perSecond))
			t.Logf("%.1f%% of the rate", 100*delivered/float64(perSecond))
		})
	}
}

// sendFor keeps a queue busy for d, and returns when the calls reached the base.
func sendFor(t *testing.T, rate polite.Rate, d time.Duration) (sent []time.Time) {
	var mu sync.Mutex
	transport, err := polite.New(polite.Config{Default: paced(rate), Base: baseFunc(func(*http.Request) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, time.Now())
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(d, cancel).Stop()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil)
	require.NoError(t, err)

	var workers sync.WaitGroup
	for range 256 {
		workers.Go(func() {
			for ctx.Err() == nil {
				_, _ = transport.RoundTrip(req) // it fails only at the end, and has no body to close
			}
		})
	}
	workers.Wait()
	require.NotEmpty(t, sent)
	return sent
}
