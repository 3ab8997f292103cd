package e2e

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/servertest"
)

// Each case takes ten seconds of real time, so they run side by side.
func TestNginxLosesNoCall(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		limit  servertest.LimitReq
		policy polite.Policy
	}{
		"told the rate": {
			servertest.LimitReq{PerSecond: 20},
			polite.Policy{Rates: []polite.Rate{polite.PerSecond(20)}, RefusalStatuses: []int{http.StatusServiceUnavailable}},
		},
		"told nothing": {servertest.LimitReq{PerSecond: 20, Status: http.StatusTooManyRequests}, polite.Policy{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := servertest.Nginx(t, tc.limit)
			var left, served, refused atomic.Int32
			client, err := polite.Wrap(&http.Client{Transport: new(http.Transport), Timeout: time.Minute}, polite.Config{
				Default: tc.policy,
				OnEvent: func(_ context.Context, e polite.Event) {
					if e.Kind == polite.EventRefusal {
						refused.Add(1)
					}
				},
			})
			require.NoError(t, err)
			defer client.CloseIdleConnections()

			began := time.Now()
			left.Store(200)
			var workers sync.WaitGroup
			for range 16 {
				workers.Go(func() {
					for left.Add(-1) >= 0 {
						resp, err := client.Get(url)
						if !assert.NoError(t, err) {
							return
						}
						if body, _ := io.ReadAll(resp.Body); string(body) == "ok\n" {
							served.Add(1)
						}
						resp.Body.Close()
					}
				})
			}
			workers.Wait()
			assert.EqualValues(t, 200, served.Load())
			t.Logf("%v and %d refusals", time.Since(began).Round(msec), refused.Load())
		})
	}
}
