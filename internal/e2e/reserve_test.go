package e2e

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func TestReserveIsForUrgentCalls(t *testing.T) {
	for name, rate := range map[string]polite.Rate{
		"sliding": {N: 10, Per: time.Minute, Window: polite.SlidingWindow},
		"fixed":   {N: 10, Per: time.Minute, Window: polite.FixedWindow},
		"burst":   {N: 1, Per: time.Minute, Burst: 10},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Rates: []polite.Rate{rate}, Reserve: 0.2}, func(r *rig) {
				r.queueMany(9, "job")
				assert.Len(r, r.attempts("job"), 8)
				urgent := polite.WithPriority(r.deadlineIn(5*sec), 1)
				assert.Equal(r, 200, r.do(urgent, "urgent").code)
				assert.Equal(r, 200, r.do(urgent, "urgent").code)
				r.unsent(r.do(urgent, "urgent"), 0)
			})
		})
	}
}

func TestReserveNeverShutsACallOut(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerSecond(1)}, Reserve: 0.9}, func(r *rig) {
		r.queue("a", "b")
		r.expect("a@0s b@1s")
	})
	tokens := polite.Rate{N: 100, Per: time.Minute, Unit: "tokens", Window: polite.SlidingWindow}
	underPolicy(t, polite.Policy{Rates: []polite.Rate{tokens}, Reserve: 0.5}, func(r *rig) {
		r.do(polite.WithCost(r.ctx, "tokens", 1), "small")
		r.do(polite.WithCost(r.ctx, "tokens", 80), "large")
		r.expect("small@0s large@1m0s")
	})
}

// A job would spend all of the quota, beside a service that needs a tenth of it.
func TestReserveBesideAJob(t *testing.T) {
	const perWindow, windows = 300, 5
	for name, tc := range map[string]struct {
		server politetest.Config
		rates  []polite.Rate
	}{
		"reported window":   {server: politetest.Config{Dialect: politetest.XRateLimit}},
		"reported bucket":   {server: politetest.Config{Dialect: politetest.OpenAI, Algorithm: politetest.TokenBucket}},
		"configured window": {rates: []polite.Rate{{N: perWindow, Per: time.Minute, Window: polite.FixedWindow}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tc.server.Limit, tc.server.Window, tc.server.Latency = perWindow, time.Minute, 20*msec
				server := politetest.New(tc.server)
				transport, err := polite.New(polite.Config{Base: server, Default: polite.Policy{Rates: tc.rates, Reserve: 0.2}})
				require.NoError(t, err)

				ctx, stop := context.WithCancel(t.Context())
				var job sync.WaitGroup
				for range 8 {
					job.Go(func() {
						for ctx.Err() == nil {
							req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/export", nil)
							_, _ = transport.RoundTrip(req)
						}
					})
				}
				urgent := &load{path: "items", perSec: 0.5, timeout: 2 * sec}
				urgent.offer(polite.WithPriority(t.Context(), 1), transport, windows*time.Minute-5*sec)
				stop()
				job.Wait()

				assert.Equal(t, urgent.offered.Load(), urgent.served.Load())
				assert.GreaterOrEqual(t, server.Counts().Admitted-int(urgent.served.Load()), perWindow*windows*75/100, "the job's calls")
				assert.LessOrEqual(t, server.Counts().Refused, 3)
			})
		})
	}
}
