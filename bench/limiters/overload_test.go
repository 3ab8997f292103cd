//go:build slow

package limiters

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/report"
)

// TestLastingOverload offers twice nginx's limit, to each client at the same time.
func TestLastingOverload(t *testing.T) {
	const deadline = 5 * time.Second
	clients := []client{ours("polite"), plain()}
	calls, refused := make([][]job.Call, len(clients)), make([]int, len(clients))
	var running sync.WaitGroup
	for i, c := range clients {
		wire := &http.Transport{MaxIdleConnsPerHost: workers}
		t.Cleanup(wire.CloseIdleConnections)
		var mu sync.Mutex
		transport := c.build(t, job.Func(func(req *http.Request) (*http.Response, error) {
			resp, err := wire.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusTooManyRequests {
				mu.Lock()
				defer mu.Unlock()
				refused[i]++
			}
			return resp, err
		}))
		service := job.Service{URL: nginx(10)(t), Deadline: deadline, Phases: []job.Phase{{PerSecond: 2 * perSecond, Lasts: time.Minute}}}
		running.Go(func() { calls[i] = service.Run(t.Context(), transport) })
	}
	running.Wait()

	table := report.Table{{"Client", "Served", "Refusals", "Median", "99th percentile"}}
	for i, c := range clients {
		times := job.ServedTimes(calls[i])
		ms := func(p int) string { return fmt.Sprintf("%.1f ms", job.Percentile(times, p).Seconds()*1000) }
		table.Add(c.name, fmt.Sprintf("%d of %d", len(times), len(calls[i])), strconv.Itoa(refused[i]), ms(50), ms(99))
	}
	us, them := job.ServedTimes(calls[0]), job.ServedTimes(calls[1])
	assert.Less(t, len(them), len(calls[1])*2/3, "nginx is not limiting")
	assert.Greater(t, len(us), len(them)*85/100, "calls served")
	assert.Less(t, job.Percentile(us, 50), deadline/5, "served calls wait out their deadline")
	report.Publish(t, *update, "nginx-overload", table.String())
}
