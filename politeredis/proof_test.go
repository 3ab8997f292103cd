//go:build slow

package politeredis_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/politetest"
)

// The proofs run 8 processes at 200 calls a second through Redis's faults. Each run
// must lose no call, draw at most 0.5% refusals, stay within 50 calls of an even pace
// and 20% of equal shares, and end at 95% of the limit.

const (
	warmUp = 2 * time.Second
	outage = 3 * time.Second

	// recovery covers finding Redis again, the spell at one's own share that
	// follows, and some seconds to measure.
	recovery = 9 * time.Second
	measured = 4 * time.Second
)

// assertFull checks the use of the limit at the end of a run.
func assertFull(t *testing.T, r fleettest.Result) {
	t.Helper()
	rate := r.UsualRate(r.Stopped-measured, r.Stopped)
	t.Logf("%.1f a second at the end", rate)
	assert.GreaterOrEqual(t, rate, 0.95*limit, "calls a second")
}

// assertRodeOut checks a run in which Redis was away from one time until another.
func assertRodeOut(t *testing.T, r fleettest.Result, from, to time.Duration) {
	t.Helper()
	assertPolite(t, r)
	assertFull(t, r)
	t.Logf("%.1f a second during the outage", r.Rate(from, to))
	assert.Greater(t, r.Rate(from, to), 0.7*limit, "calls a second during the outage")
	for _, tally := range r.Tallies {
		assert.Positive(t, tally.Downs, "store-down events")
		assert.Equal(t, tally.Downs, tally.Ups, "store-up events")
	}
}

func TestProofSteady(t *testing.T) {
	r := fleettest.Start(t, usualJob(fleettest.StartRedis(t))).Finish(10 * time.Second)
	assertPolite(t, r)
	assert.GreaterOrEqual(t, r.UsualRate(0, r.Stopped), 0.95*limit)
}

func TestProofLostState(t *testing.T) {
	for name, command := range map[string][]string{"scripts": {"SCRIPT", "FLUSH"}, "keys": {"FLUSHALL"}} {
		t.Run(name, func(t *testing.T) {
			server := fleettest.StartRedis(t)
			job := usualJob(server)
			job.Client.Rates[0].Burst = limit / 5 // which a fresh record would hand out again
			run := fleettest.Start(t, job)
			for range 3 {
				time.Sleep(time.Second)
				server.Do(command...)
			}
			r := run.Finish(measured + time.Second)
			r.Attempts = r.Between(time.Second/2, r.Ended) // leaving out the one burst that is allowed
			assertPolite(t, r)
			assertFull(t, r)
		})
	}
}

func TestProofOutage(t *testing.T) {
	restart := func(r *fleettest.Redis) {
		r.Kill()
		time.Sleep(outage)
		r.Start()
	}
	for name, fail := range map[string]func(*fleettest.Redis){
		"hang": func(r *fleettest.Redis) {
			r.Do("CLIENT", "PAUSE", "3000", "ALL")
			time.Sleep(outage)
		},
		"restart":                 restart,
		"restart from a snapshot": restart,
		"out of memory": func(r *fleettest.Redis) {
			r.Do("CONFIG", "SET", "maxmemory", "1")
			time.Sleep(outage)
			r.Do("CONFIG", "SET", "maxmemory", "0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := fleettest.StartRedis(t)
			run := fleettest.Start(t, usualJob(server))
			time.Sleep(warmUp / 4)
			if name == "restart from a snapshot" {
				server.Do("SAVE")
			}
			time.Sleep(warmUp)
			from := run.Now()
			fail(server)
			to := run.Now()
			assertRodeOut(t, run.Finish(recovery), from, to)
		})
	}
}

func TestProofSIGKILL(t *testing.T) {
	run := fleettest.Start(t, usualJob(fleettest.StartRedis(t)))
	time.Sleep(warmUp)
	for process := range fleettest.Processes / 2 {
		run.Kill(process)
	}
	r := run.Finish(measured)
	assertPolite(t, r)
	assertFull(t, r) // from the moment of the kill
}

func TestProofCluster(t *testing.T) {
	r := fleettest.Start(t, usualJob(fleettest.StartCluster(t)...)).Finish(warmUp + measured)
	assertPolite(t, r)
	assertFull(t, r)
}

func TestProofSentinelFailover(t *testing.T) {
	master, replica, sentinel := fleettest.StartSentinel(t)
	job := usualJob(sentinel)
	job.Client.MasterName = fleettest.MasterName
	run := fleettest.Start(t, job)
	time.Sleep(warmUp)
	from := run.Now()
	master.Kill()
	replica.Await("role:master", "INFO", "replication")
	replica.Await("cmdstat_eval", "INFO", "commandstats")
	to := max(run.Now(), from+outage)
	assertRodeOut(t, run.Finish(recovery), from, to)
}

func TestProofHeadersOnly(t *testing.T) {
	job := usualJob(fleettest.StartRedis(t))
	job.Client.Rates = nil
	job.Server = &politetest.Config{Limit: 2 * limit, Window: 2 * time.Second, Dialect: politetest.Discord}
	r := fleettest.Start(t, job).Finish(12 * time.Second)
	t.Logf("%.1f a second, %.2f%% refused, shares within %.1f%%", r.Rate(0, 12*time.Second), 100*r.Refusals(), 100*r.Unfairness())
	assert.Zero(t, r.Total().Lost, r.Total().FirstLoss)
	assert.LessOrEqual(t, r.Refusals(), 0.005)
	assert.GreaterOrEqual(t, r.Rate(0, 12*time.Second), 0.95*limit)
}

func TestProofTenThousandASecond(t *testing.T) {
	const rate = 10_000
	server := fleettest.StartRedis(t)
	client := fleettest.Client{Redis: fleettest.Addrs(server), Rates: []polite.Rate{polite.PerSecond(rate)}}
	r := fleettest.Start(t, fleettest.Job{Client: client}).Finish(8 * time.Second)
	calls, load := float64(r.Total().Completed), server.Load()
	t.Logf("%.0f a second, %+v, shares within %.1f%%", calls/r.Ended.Seconds(), load, 100*r.Unfairness())
	assert.Zero(t, r.Total().Lost, r.Total().FirstLoss)
	assert.LessOrEqual(t, calls, 1.01*rate*r.Ended.Seconds())
	assert.Greater(t, calls, 0.5*rate*r.Ended.Seconds(), "how much more depends on the machine")
	assert.LessOrEqual(t, float64(load.Commands), calls/10, "commands, with those inside scripts")
	assert.LessOrEqual(t, r.Unfairness(), 0.2)
}

func TestProofSlidingWindow(t *testing.T) {
	job := usualJob(fleettest.StartRedis(t))
	job.Client.Rates[0].Window, job.Server = polite.SlidingWindow, &politetest.Config{}
	r := fleettest.Start(t, job).Finish(6 * time.Second)
	t.Logf("%.1f a second, shares within %.1f%%", r.Rate(0, 6*time.Second), 100*r.Unfairness())
	assert.Zero(t, r.Total().Lost, r.Total().FirstLoss)
	assert.Greater(t, r.Rate(0, 6*time.Second), 0.8*limit)
	// A process can be stalled between its turn and its stamp.
	const slack = 100 * time.Millisecond
	for i, a := range r.Attempts[limit:] {
		require.Greater(t, a.Sent-r.Attempts[i].Sent, time.Second-slack)
	}
}

// Transports in one process will do here, since they share nothing but Redis.
func TestProofSlowRouteUnderABusyHost(t *testing.T) {
	const members, routeLimit, seconds = 4, 20, 6
	server := fleettest.StartRedis(t)
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(seconds*time.Second, cancel)
	var slow [members]int
	var fast atomic.Int64
	var callers sync.WaitGroup
	for i := range members {
		transport, err := polite.New(polite.Config{
			Base: politetest.New(politetest.Config{}), Store: storeOn(t, server, ""), StoreTimeout: 10 * time.Second,
			Default: polite.Policy{
				Rates:  []polite.Rate{polite.PerSecond(limit)},
				Routes: map[string][]polite.Rate{"/slow": {polite.PerSecond(routeLimit)}},
			},
		})
		require.NoError(t, err)
		for path, count := range map[string]func(){"/slow": func() { slow[i]++ }, "/fast": func() { fast.Add(1) }} {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+path, nil)
			require.NoError(t, err)
			callers.Go(func() {
				for resp, err := transport.RoundTrip(req); err == nil; resp, err = transport.RoundTrip(req) {
					resp.Body.Close()
					count()
				}
			})
		}
	}
	callers.Wait()
	total := 0
	for _, n := range slow {
		total += n
	}
	t.Logf("%v slow calls, %d fast, %+v", slow, fast.Load(), server.Load())
	assert.LessOrEqual(t, total, routeLimit*seconds+2)
	assert.InDelta(t, 0.9*limit*seconds, total+int(fast.Load()), 0.11*limit*seconds, "all calls")
	for _, n := range slow {
		assert.InEpsilon(t, routeLimit*seconds/members, n, 0.3)
	}
}

func TestProofTenThousandTenants(t *testing.T) {
	callEveryTenant(t, fleettest.StartRedis(t).Addr, 10_000, 0)
}
