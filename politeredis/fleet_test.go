package politeredis_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/politeredis"
	"github.com/polite/polite/politetest"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints each failed dial
	fleettest.Main(m, func(c fleettest.Client, cfg polite.Config) (http.RoundTripper, error) {
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: c.Redis, MasterName: c.MasterName})
		store, err := politeredis.New(client, politeredis.Config{})
		if err != nil {
			return nil, err
		}
		cfg.Store, cfg.FleetSize = store, fleettest.Processes
		return polite.New(cfg)
	})
}

// limit is the server's, in calls a second.
const limit = 200

// usualJob is 8 processes that are told the server's limit.
func usualJob(servers ...*fleettest.Redis) fleettest.Job {
	return fleettest.Job{
		Client: fleettest.Client{Redis: fleettest.Addrs(servers...), Rates: []polite.Rate{polite.PerSecond(limit)}},
		Server: &politetest.Config{Limit: limit, Algorithm: politetest.TokenBucket, Dialect: politetest.RetryAfter},
	}
}

// assertPolite checks what holds however busy the machine is.
func assertPolite(t *testing.T, r fleettest.Result) {
	t.Helper()
	total := r.Total()
	t.Logf("%d calls, %.2f%% refused, at most %d ahead of the pace, shares within %.1f%%, %d store-down events",
		total.Completed, 100*r.Refusals(), r.Excess(limit), 100*r.Unfairness(), total.Downs)
	assert.Zero(t, total.Lost, total.FirstLoss)
	assert.LessOrEqual(t, r.Refusals(), 0.005, "refusals")
	assert.LessOrEqual(t, r.Unfairness(), 0.2, "distance from an equal share")
	// The server would forgive a whole second's calls at once. A stalled machine
	// can bunch no more than the calls that were leased.
	assert.LessOrEqual(t, r.Excess(limit), limit/4, "calls ahead of the pace")
}

func TestEightProcesses(t *testing.T) {
	server := fleettest.StartRedis(t)
	r := fleettest.Start(t, usualJob(server)).Finish(4 * time.Second)
	assertPolite(t, r)
	// The slow tests hold this to 95%; here other packages' tests compete for the CPU.
	assert.Greater(t, r.UsualRate(0, r.Stopped), 0.6*limit)
	assert.Less(t, server.Load().Scripts, r.Total().Completed, "round trips")
}
