package e2e

import (
	"context"
	"fmt"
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

// Each case takes five seconds of real time, so they run side by side.
func TestNginxJobOnOneZoneLeavesTheOthersAlone(t *testing.T) {
	t.Parallel()
	type target struct{ path, key string }
	targets := []target{{"/search", "ann"}, {"/export", "ann"}, {"/items/7", "ann"}, {"/items/7", "bob"}}
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for _, busy := range []target{targets[0], targets[2]} {
			t.Run(fmt.Sprint(status, " on ", busy.path), func(t *testing.T) {
				t.Parallel()
				url := servertest.NginxZones(t, servertest.LimitReq{PerSecond: 10, Burst: 5, Status: status})
				var held atomic.Int32
				type bystander struct{}
				client, err := polite.Wrap(&http.Client{Transport: new(http.Transport)}, polite.Config{
					// By reason rather than by time, since a scout's trip is as long as the machine is busy.
					OnEvent: func(ctx context.Context, e polite.Event) {
						if e.Kind == polite.EventWait && e.Reason != "scout" && ctx.Value(bystander{}) != nil {
							held.Add(1)
						}
					},
				})
				require.NoError(t, err)
				defer client.CloseIdleConnections()
				get := func(ctx context.Context, to target) (served bool) {
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url+to.path, nil) // the URL is sound
					req.Header.Set("X-Api-Key", to.key)
					resp, err := client.Do(req)
					return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
				}

				job, stop := context.WithCancel(t.Context())
				var workers sync.WaitGroup
				var served atomic.Int32
				for range 16 {
					workers.Go(func() {
						for job.Err() == nil {
							if get(job, busy) {
								served.Add(1)
							}
						}
					})
				}
				for range 20 {
					time.Sleep(250 * msec)
					for _, to := range targets {
						if to != busy {
							assert.True(t, get(context.WithValue(t.Context(), bystander{}, true), to), to)
						}
					}
				}
				stop()
				workers.Wait()
				assert.Zero(t, held.Load())
				assert.Greater(t, served.Load(), int32(10))
			})
		}
	}
}
