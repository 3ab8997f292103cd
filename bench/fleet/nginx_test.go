//go:build slow

package fleet

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/bench/internal/report"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/internal/servertest"
)

// TestOnePaceAgainstNginx gives each fleet an nginx with no burst, and no rate. They run
// side by side, so that a busy machine slows them alike.
func TestOnePaceAgainstNginx(t *testing.T) {
	const perSecond, callers, lasts = 20, 24, 2 * time.Minute
	fleets := []struct {
		about  string
		size   int
		client fleettest.Client
	}{
		{"One process", 1, fleettest.Client{}},
		{"Six, sharing a file", 6, fleettest.Client{File: filepath.Join(t.TempDir(), "quotas")}},
		{"Six, sharing Redis", 6, fleettest.Client{Redis: fleettest.Addrs(fleettest.StartRedis(t))}},
	}
	var runs []*fleettest.Run
	for _, f := range fleets {
		url := servertest.Nginx(t, servertest.LimitReq{PerSecond: perSecond, Status: http.StatusTooManyRequests})
		runs = append(runs, fleettest.Start(t, fleettest.Job{Client: f.client, URL: url, Size: f.size, Callers: callers / f.size}))
	}

	table := report.Table{{"Processes", "Calls a second", "Refusals"}}
	var aloneRate, aloneRefused float64
	for i, f := range fleets {
		r := runs[i].Finish(lasts - runs[i].Now())
		total := r.Total()
		rate, refused := float64(total.Completed)/r.Ended.Seconds(), float64(total.Refused)/float64(total.Completed)
		if i == 0 {
			aloneRate, aloneRefused = rate, refused
		}
		table.Add(f.about, fmt.Sprintf("%.1f", rate), report.Percent(refused, 1))
		// One run is noisy, so these are wider than the aims of 1.2 and 2, which the
		// conformance suite measures. A search for each process misses them by far.
		assert.Zero(t, total.Lost, total.FirstLoss)
		assert.Greater(t, rate, aloneRate/1.5, f.about)
		assert.Less(t, refused, 3*aloneRefused, f.about)
	}
	publish(t, "nginx", table)
}
