//go:build slow

package limiters

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
	"github.com/polite/polite/bench/internal/report"
)

var update = flag.Bool("update", false, "write the results into docs/ and the README")

const (
	calls, workers = 400, 16
	targetTime     = 25 * time.Second
	patience       = 75 * time.Second // calls unfinished by then are lost
)

type client struct {
	name  string
	build func(t *testing.T, base http.RoundTripper) http.RoundTripper
}

func ours(name string, rates ...polite.Rate) client {
	return client{name, func(t *testing.T, base http.RoundTripper) http.RoundTripper {
		transport, err := polite.New(polite.Config{Base: base, Default: polite.Policy{Rates: rates}})
		require.NoError(t, err)
		return transport
	}}
}

func plain() client {
	return client{"plain client", func(_ *testing.T, base http.RoundTripper) http.RoundTripper { return base }}
}

type trial struct {
	limiter    string
	start      server
	client     client
	maxRefused float64 // the target, per call
}

// TestRealLimiters fails only if a call is lost. Refusals and time depend on
// how busy the machine is, so they are reported.
func TestRealLimiters(t *testing.T) {
	given, blind := ours("polite, given 20/s", polite.PerSecond(perSecond)), ours("polite")
	paced := client{"go-retryablehttp + x/time/rate, given 20/s", func(_ *testing.T, base http.RoundTripper) http.RoundTripper {
		return peer.Retryable(peer.Paced(base, time.Second/perSecond))
	}}
	trials := []trial{
		{"nginx, no burst", nginx(0), paced, 0.03},
		{"nginx, no burst", nginx(0), given, 0.03},
		{"nginx, no burst", nginx(0), blind, 0.10},
		{"nginx, burst 10", nginx(10), blind, 0.10},
		{"throttled", throttledGCRA, blind, 0.01},
		{"httprate", httprateCounter, blind, 0.01},
		{"express-rate-limit, legacy", express("legacy"), blind, 0.01},
		{"express-rate-limit, draft 6", express("draft-6"), blind, 0.01},
		{"express-rate-limit, draft 7", express("draft-7"), blind, 0.01},
		{"express-rate-limit, draft 8", express("draft-8"), blind, 0.01},
	}

	// Trials mostly wait, so all run at once; t.Parallel would allow one per core.
	rows := make([][]string, len(trials))
	var starting, running sync.WaitGroup
	starting.Add(len(trials))
	for i, trial := range trials {
		running.Go(func() {
			started := sync.OnceFunc(starting.Done)
			defer started() // also if skipped
			t.Run(trial.limiter+" "+trial.client.name, func(t *testing.T) {
				url := trial.start(t)
				started()
				starting.Wait() // so that no server's start-up disturbs another's timing
				rows[i] = trial.run(t, url)
			})
		})
	}
	running.Wait()

	measured := slices.DeleteFunc(rows, func(row []string) bool { return row == nil })
	if *update {
		assert.Equal(t, len(trials), len(measured), "the page needs every trial")
	}
	table := append(report.Table{{"Limiter", "Client", "Lost", "Refusals", "Time", "Target", "Met"}}, measured...)
	report.Publish(t, *update, "limiters", table.String())
	if len(measured) == len(trials) {
		const refusals = 3 // the column
		report.Headline(t, *update, "nginx", fmt.Sprintf("%s of calls are refused, against %s", rows[1][refusals], rows[0][refusals]))
	}
}

func (tr trial) run(t *testing.T, url string) (row []string) {
	wire := &http.Transport{MaxIdleConnsPerHost: workers}
	defer wire.CloseIdleConnections()
	var refusals, successes atomic.Int64
	transport := tr.client.build(t, job.Func(func(req *http.Request) (*http.Response, error) {
		resp, err := wire.RoundTrip(req)
		if peer.Refused(resp) {
			refusals.Add(1)
		} else if err == nil && resp.StatusCode == http.StatusOK {
			successes.Add(1)
		}
		return resp, err
	}))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	start := time.Now()
	failed := job.Job{URL: url, Calls: calls, Workers: workers}.Run(ctx, transport)
	took := time.Since(start)

	lost := max(failed, calls-int(successes.Load()))
	assert.Zero(t, lost, "calls lost, or unfinished after %v", patience)
	assert.Greater(t, took, calls/perSecond*time.Second*3/4, "the server is not limiting")
	refused := float64(refusals.Load()) / calls
	return []string{
		tr.limiter, tr.client.name, strconv.Itoa(lost), report.Percent(refused, 2), fmt.Sprintf("%.1f s", took.Seconds()),
		fmt.Sprintf("%s, %.0f s", report.Percent(tr.maxRefused, 0), targetTime.Seconds()),
		report.Met(lost == 0 && refused <= tr.maxRefused && took < targetTime),
	}
}
