//go:build slow

package limiters

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/report"
	"github.com/polite/polite/internal/servertest"
)

// The phases of the service.
const (
	calm = iota
	overload
	eased
	outage
	recovered
	phases
)

var timeline = [phases]job.Phase{
	calm:      {PerSecond: 0.5 * perSecond, Lasts: 5 * time.Second},
	overload:  {PerSecond: 1.5 * perSecond, Lasts: 15 * time.Second},
	eased:     {PerSecond: 0.5 * perSecond, Lasts: 8 * time.Second},
	outage:    {PerSecond: 0.5 * perSecond, Lasts: 3 * time.Second},
	recovered: {PerSecond: 0.5 * perSecond, Lasts: 12 * time.Second},
}

// A tally counts calls by the phase in which they arrived.
type tally struct{ offered, served [phases]int }

func (y tally) totalServed() (n int) {
	for _, served := range y.served {
		n += served
	}
	return n
}

func (y tally) cells() (cells []string) {
	for i := range phases {
		cells = append(cells, fmt.Sprintf("%d of %d", y.served[i], y.offered[i]))
	}
	return append(cells, strconv.Itoa(y.totalServed()))
}

// TestServiceBesideAPlainClient gives each client an nginx of its own, and the
// same arrivals at the same time, so that a busy machine slows them alike.
func TestServiceBesideAPlainClient(t *testing.T) {
	statuses := []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}
	clients := [2]client{ours("polite"), plain()}

	tallies := make([][2]tally, len(statuses))
	var runs []func()
	for i, status := range statuses {
		for j, c := range clients {
			run := prepareService(t, status, c)
			runs = append(runs, func() { tallies[i][j] = run() })
		}
	}
	var running sync.WaitGroup
	for _, run := range runs {
		running.Go(run)
	}
	running.Wait()

	table := report.Table{{"nginx refuses with", "Client", "Calm", "Overload", "Calm", "Outage", "Calm", "Served"}}
	for i, status := range statuses {
		for j, c := range clients {
			table.Add(append([]string{strconv.Itoa(status), c.name}, tallies[i][j].cells()...)...)
		}
		us, them := tallies[i][0], tallies[i][1]
		assert.Less(t, them.served[overload], them.offered[overload]*9/10, "nginx is not limiting")
		assert.Less(t, them.served[outage], them.offered[outage]/2, "there was no outage")
		assert.Greater(t, them.served[recovered], them.offered[recovered]/2, "the outage did not end")
		assert.GreaterOrEqual(t, us.totalServed(), them.totalServed(), "calls served by polite, when nginx refuses with %d", status)
	}
	report.Publish(t, *update, "nginx-service", table.String())
}

// prepareService starts the servers, and returns what runs the service.
func prepareService(t *testing.T, refusalStatus int, c client) func() tally {
	var outageAfter time.Duration
	for _, phase := range timeline[:outage] {
		outageAfter += phase.Lasts
	}
	var down atomic.Bool
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(upstream.Close)
	url := servertest.Nginx(t, servertest.LimitReq{PerSecond: perSecond, Burst: 10, Status: refusalStatus, Upstream: upstream.URL})
	wire := &http.Transport{MaxIdleConnsPerHost: workers}
	t.Cleanup(wire.CloseIdleConnections)
	transport := c.build(t, wire)

	return func() (y tally) {
		time.AfterFunc(outageAfter, func() { down.Store(true) })
		time.AfterFunc(outageAfter+timeline[outage].Lasts, func() { down.Store(false) })
		service := job.Service{URL: url + "/items", Deadline: 5 * time.Second, Phases: timeline[:]}
		for _, call := range service.Run(t.Context(), transport) {
			y.offered[call.Phase]++
			if call.Served {
				y.served[call.Phase]++
			}
		}
		return y
	}
}
