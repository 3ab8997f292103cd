package e2e

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

const pacingLatency = 40 * msec

// bulk makes calls through clients that share nothing, and returns how long they took.
func bulk(t *testing.T, cfg polite.Config, clients, workers, calls int) time.Duration {
	began := time.Now()
	var started atomic.Int64
	var all sync.WaitGroup
	for range clients {
		transport, err := polite.New(cfg)
		require.NoError(t, err)
		client := &http.Client{Transport: transport}
		for range workers {
			all.Go(func() {
				for started.Add(1) <= int64(calls) {
					resp, err := client.Get("https://api.test/items")
					if !assert.NoError(t, err) {
						return
					}
					resp.Body.Close()
					assert.Equal(t, http.StatusOK, resp.StatusCode)
				}
			})
		}
	}
	all.Wait()
	return time.Since(began)
}

func TestPaceIsLearnedUnaided(t *testing.T) {
	type server = politetest.Config
	const (
		log     = politetest.SlidingLog
		counter = politetest.SlidingCounter
		token   = politetest.TokenBucket
	)
	for name, job := range map[string]struct {
		server           server
		clients, workers int
		refused, speed   float64
	}{
		"fixed window, reported":    {server{Limit: 50, Window: 5 * sec, Dialect: politetest.IETFDraft8}, 1, 32, .005, .95},
		"sliding log, rounded":      {server{Limit: 50, Window: 5 * sec, Algorithm: log, Dialect: politetest.XRateLimit, Skew: -40400 * msec}, 1, 32, .005, .95},
		"sliding counter, reported": {server{Limit: 60, Window: time.Minute, Algorithm: counter, Dialect: politetest.GitHub}, 1, 16, .005, .94},
		"small bucket, reported":    {server{Limit: 30, Burst: 12, Algorithm: token, Dialect: politetest.IETFDraft6}, 1, 32, .005, .95},
		"slow answers, reported":    {server{Limit: 120, Window: time.Minute, Algorithm: token, Dialect: politetest.OpenAI, ServiceTime: 3 * sec}, 1, 32, .005, .95},
		"bucket, silent":            {server{Limit: 20, Algorithm: token}, 1, 32, .04, .90},
		"leaky bucket, silent":      {server{Limit: 5, Algorithm: politetest.LeakyBucket}, 1, 16, .04, .88},
		"window, Retry-After":       {server{Limit: 80, Window: 10 * sec, Dialect: politetest.RetryAfter}, 1, 32, .04, .90},
		"ten a minute, one worker":  {server{Limit: 10, Window: time.Minute, Algorithm: token, Dialect: politetest.RetryAfter}, 1, 1, .04, .90},
		"crowd in a window":         {server{Limit: 150, Window: 10 * sec, Dialect: politetest.IETFDraft7}, 5, 6, .05, .90},
		"crowd in a bucket":         {server{Limit: 100, Window: time.Minute, Algorithm: token, Dialect: politetest.XRateLimit}, 5, 6, .05, .90},
		"crowd, remaining only":     {server{Limit: 4500, Window: time.Hour, Algorithm: token, StartSpent: true, Dialect: politetest.Heroku}, 10, 1, .015, .95},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const calls = 3000
				cfg := job.server
				cfg.Latency, cfg.Jitter = pacingLatency, 6*msec
				api := politetest.New(cfg)
				took := bulk(t, polite.Config{Base: api}, job.clients, job.workers, calls)

				paced := calls - cmp.Or(cfg.Burst, cfg.Limit)
				if cfg.StartSpent {
					paced = calls
				}
				ideal := cmp.Or(cfg.Window, sec).Seconds() * float64(paced) / float64(cfg.Limit)
				assert.LessOrEqual(t, float64(api.Counts().Refused)/calls, job.refused, "refusals per call")
				assert.GreaterOrEqual(t, ideal/took.Seconds(), job.speed, "speed against the ideal")
			})
		})
	}
}

// shedding refuses one call in so many whatever the pace, and takes work for the rest.
func shedding(every int, work time.Duration, header http.Header) http.RoundTripper {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 1))
	return baseFunc(func(*http.Request) (*http.Response, error) {
		mu.Lock()
		shed := dice.IntN(every) == 0
		mu.Unlock()
		if shed {
			time.Sleep(pacingLatency)
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header.Clone(), Body: http.NoBody}, nil
		}
		time.Sleep(work)
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
}

func TestRefusalsThatNoPaceAvoidsDoNotStallAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, calls, work = 4, 6000, 200 * msec
		assert.Less(t, bulk(t, polite.Config{Base: shedding(20, work, nil)}, 1, workers, calls), 10*calls/workers*work)
	})
}

func TestSheddingThatNamesAWaitIsNotTakenForALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		takes := func(learning polite.LearnMode) time.Duration {
			base := shedding(50, 200*msec, http.Header{"Retry-After": {"2"}})
			return bulk(t, polite.Config{Base: base, Default: polite.Policy{Learning: learning}}, 1, 8, 4000)
		}
		assert.Less(t, takes(polite.LearnAll), 10*takes(polite.LearnHeaders))
	})
}

// burstTakes returns how long n calls at once take.
func burstTakes(r *rig, n int) time.Duration {
	began := r.now()
	for range n {
		r.start(r.ctx, "burst")
	}
	r.calls.Wait()
	return r.now() - began
}

func TestLightTrafficIsNotTakenForTheLimit(t *testing.T) {
	for _, gap := range []time.Duration{sec, 10 * sec} {
		for _, stray := range []scripted{says(429), says(429, "Retry-After: 30")} {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.always("*", says(200).after(50*msec))
				r.on("stray", stray)
				for range 30 {
					r.do(r.ctx, "poll")
					time.Sleep(gap)
				}
				require.Equal(r, 200, r.do(r.ctx, "stray").code)
				time.Sleep(gap)
				assert.Less(r, burstTakes(r, 20), sec, "after calls %v apart", gap)
			})
		}
	}
}

func TestIdleTimeEarnsABurstUnderALearnedPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := politetest.New(politetest.Config{Limit: 40, Window: time.Minute, Dialect: politetest.RetryAfter, Latency: pacingLatency})
		r := newRig(t, polite.Config{Base: api})
		burstTakes(r, 70) // too many refusals to pass for noise, in whatever order they come
		require.EqualValues(t, "learned", r.onlyQuota().Reason)
		time.Sleep(90 * sec)
		assert.Less(t, burstTakes(r, 10), sec)
	})
}

func TestAnEarlierHoldIsNotTakenForTheLimit(t *testing.T) {
	const calls, hold = 1000, time.Minute
	unreported := func() http.RoundTripper {
		return politetest.New(politetest.Config{Limit: 50, Dialect: politetest.RetryAfter, Latency: pacingLatency})
	}
	t.Run("for a reported reset", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			api, reset := unreported(), time.Now().Add(hold)
			reporting := baseFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := api.RoundTrip(req)
				resp.Header.Set("RateLimit", "limit=5000, remaining=4000, reset=3600")
				if time.Now().Before(reset) {
					resp.Header.Set("RateLimit", "limit=5000, remaining=0, reset=60")
				}
				return resp, err
			})
			assert.Less(t, bulk(t, polite.Config{Base: reporting}, 1, 4, calls), hold+40*sec)
		})
	})
	t.Run("for another member of the fleet", func(t *testing.T) {
		inFleet(t, 0, polite.Config{}, func(store *memoryStore, _ []*rig) {
			resume := time.Now().Add(hold)
			store.edit = func(l *polite.Lease) {
				if wait := time.Until(resume); 0 < wait && wait < hold {
					*l = polite.Lease{Paused: true, Wait: wait}
				}
			}
			assert.Less(t, bulk(t, polite.Config{Base: unreported(), Store: store}, 1, 4, calls), hold+40*sec)
		})
	})
}

func TestRetryAfterDoesNotLendItsForceToALaterReset(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		empty := []string{"X-RateLimit-Bucket: x", "X-RateLimit-Limit: 50", "X-RateLimit-Remaining: 0"}
		r.on("a", says(429, append(empty, "X-RateLimit-Reset-After: 3", "Retry-After: 3")...).after(10*msec))
		// A reset that recedes shows a bucket, which need not be full for one call.
		r.on("b", says(200, append(empty, "X-RateLimit-Reset-After: 20")...))
		a := r.start(r.ctx, "POST a")
		r.queue("PUT b")
		r.afterWait(3*sec+10*msec, a().at)
	})
}
