//go:build slow

package fleet

import (
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/bench/internal/report"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/politeredis"
	"github.com/polite/polite/politetest"
)

var update = flag.Bool("update", false, "write the results into docs/")

func publish(t *testing.T, section string, table report.Table) {
	t.Helper()
	report.Publish(t, *update, "fleet-"+section, table.String())
}

// runTime is long for the published figures, and otherwise only shows that they can be made.
func runTime() time.Duration {
	if *update {
		return 20 * time.Second
	}
	return 2 * time.Second
}

type contender struct {
	about string
	name  string
	rates []polite.Rate
}

func withBurst(n, burst int) []polite.Rate {
	return []polite.Rate{{N: n, Per: time.Second, Burst: burst}}
}

func run(t *testing.T, c contender, job fleettest.Job) (fleettest.Result, fleettest.Load) {
	server := fleettest.StartRedis(t)
	defer server.Kill()
	job.Client = fleettest.Client{Name: c.name, Redis: fleettest.Addrs(server), Rates: c.rates}
	r := fleettest.Start(t, job).Finish(runTime())
	if c.name == ours {
		assert.Zero(t, r.Total().Lost, r.Total().FirstLoss)
	}
	return r, server.Load()
}

func TestBesideRedisRate(t *testing.T) {
	const limit = 200
	told := []contender{
		{"politeredis", ours, withBurst(limit, 0)},
		{"redis_rate, burst 1", theirs, withBurst(limit, 1)},
		{"redis_rate, burst 10", theirs, withBurst(limit, 10)},
		{"redis_rate.PerSecond (burst 200)", theirs, withBurst(limit, limit)},
	}
	margin := contender{"politeredis, given 194 a second", ours, withBurst(194, 0)}
	untold := []contender{{"politeredis, given no rate", ours, nil}}
	table := report.Table{{"Server", "Client", "Lost", "Refusals", "Use of the limit", "Furthest from an equal share", "Round trips a call", "Commands a call"}}
	for _, s := range []struct {
		about      string
		config     politetest.Config
		contenders []contender
	}{
		{"token bucket of 20", politetest.Config{Algorithm: politetest.TokenBucket, Burst: 20, Dialect: politetest.RetryAfter}, told},
		{"fixed window", politetest.Config{Dialect: politetest.RetryAfter}, append([]contender{margin}, told...)},
		{"fixed window, reported in headers", politetest.Config{Dialect: politetest.Discord}, untold},
		{"token bucket of 200, reported in headers", politetest.Config{Algorithm: politetest.TokenBucket, Dialect: politetest.OpenAI, StartSpent: true}, untold},
	} {
		s.config.Limit = limit
		for _, c := range s.contenders {
			r, load := run(t, c, fleettest.Job{Server: &s.config})
			calls := float64(r.Total().Completed)
			table.Add(s.about, c.about, strconv.Itoa(r.Total().Lost), report.Percent(r.Refusals(), 2),
				report.Percent(r.Rate(0, runTime())/limit, 1), report.Percent(r.Unfairness(), 0),
				fmt.Sprintf("%.2f", float64(load.Scripts)/calls), fmt.Sprintf("%.2f", float64(load.Commands)/calls))
		}
	}
	publish(t, "peers", table)
}

func TestTenThousandASecond(t *testing.T) {
	const rate = 10_000
	table := report.Table{{"Client", "Calls a second", "Round trips a second", "Commands a second"}}
	for _, c := range []struct {
		contender
		demand int
	}{
		{contender{"politeredis, held to 10,000 a second", ours, withBurst(rate, 0)}, 0},
		{contender{"politeredis, no rate, 10,000 a second offered", ours, nil}, rate},
		{contender{"redis_rate, held to 10,000 a second, burst 250", theirs, withBurst(rate, 250)}, 0},
	} {
		r, load := run(t, c.contender, fleettest.Job{Demand: c.demand})
		each := func(n int) string { return fmt.Sprintf("%.0f", float64(n)/r.Ended.Seconds()) }
		table.Add(c.about, each(r.Total().Completed), each(load.Scripts), each(load.Commands))
	}
	publish(t, "high", table)
}

func TestScriptCost(t *testing.T) {
	const leases = 2000
	table := report.Table{{"Processes on the quota", "Redis's time for a request", "Size of the key's value"}}
	for _, members := range []int{8, 100, 1000} {
		server := fleettest.StartRedis(t)
		client := redis.NewClient(&redis.Options{Addr: server.Addr})
		store, err := politeredis.New(client, politeredis.Config{})
		require.NoError(t, err)
		for i := range members + leases {
			if i == members {
				server.Do("CONFIG", "RESETSTAT")
			}
			_, err := store.Lease(t.Context(), polite.LeaseRequest{
				Member: fmt.Sprintf("%026d", i%members), Calls: 1, Cost: map[string]int{"": 1}, MaxWait: time.Hour,
				Quotas: []polite.SharedQuota{{Quota: polite.QuotaID{Host: "api.test"}, Rates: withBurst(200, 0)}},
			})
			require.NoError(t, err)
		}
		size, err := client.StrLen(t.Context(), "polite:v1:{host=api.test}:main").Result()
		require.NoError(t, err)
		require.NoError(t, client.Close())
		table.Add(strconv.Itoa(members), fmt.Sprintf("%d µs", (server.Load().InScript/leases).Microseconds()), fmt.Sprintf("%d B", size))
	}
	publish(t, "script", table)
}
