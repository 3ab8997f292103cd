package e2e

// This file is who goes next, and who is turned away, when there is no room for all.

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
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

func TestTenantsTakeTurnsUnderTotalRates(t *testing.T) {
	underPolicy(t, perUser(polite.Policy{TotalRates: []polite.Rate{polite.PerSecond(10)}}), func(r *rig) {
		r.as("busy", slices.Repeat([]string{"busy"}, 1000)...)
		r.advanceTo(sec)
		r.as("quiet", "quiet", "quiet")
		assert.Equal(r, []time.Duration{1200 * msec, 1400 * msec}, r.times("quiet"))
	})
}

// serveAtRandom starts a service's calls for a time, and returns how long each served one took.
func (r *rig) serveAtRandom(perSecond float64, timeout, lasts time.Duration) (took []time.Duration) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	arrivals := rand.New(rand.NewPCG(3, 4))
	for r.now() < lasts {
		req, began := r.request(r.deadlineIn(timeout), "service", nil), r.now()
		calls.Go(func() {
			resp, err := r.RoundTrip(req)
			if err != nil {
				return
			}
			resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				mu.Lock()
				defer mu.Unlock()
				took = append(took, r.now()-began)
			}
		})
		time.Sleep(time.Duration(arrivals.ExpFloat64() / perSecond * float64(sec)))
	}
	calls.Wait()
	slices.Sort(took)
	return took
}

func TestOverloadedServiceIsServedPromptly(t *testing.T) {
	for name, cfg := range map[string]func() polite.Config{
		"a rate":          func() polite.Config { return polite.Config{Default: paced(polite.PerSecond(10))} },
		"calls in flight": func() polite.Config { return polite.Config{Default: polite.Policy{MaxInFlight: 1}} },
		"a silent limit": func() polite.Config {
			return polite.Config{Base: politetest.New(politetest.Config{Limit: 10, Algorithm: politetest.TokenBucket, Latency: 100 * msec})}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, cfg())
				r.always("*", says(200).after(100*msec))
				took := r.serveAtRandom(20, 5*sec, 2*time.Minute)
				assert.Greater(r, len(took), 1100)
				assert.Less(r, took[len(took)/2], 400*msec)
			})
		})
	}
}

func TestJobBesideAnOverloadedServiceKeepsItsOrderAndItsShare(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(10)), func(r *rig) {
		r.calls.Go(func() { r.serveAtRandom(30, 2*sec, time.Minute) })
		time.Sleep(20 * sec)
		var ends []func() ended
		for range 50 {
			ends = append(ends, r.start(r.ctx, "job"))
		}
		assert.True(r, slices.IsSortedFunc(ends, func(a, b func() ended) int { return int(a().at - b().at) }))
		assert.Less(r, ends[49]().at, 31*sec)
	})
}

func TestJobWithATimeoutOutlastsASpentWindow(t *testing.T) {
	const workers, calls, timeout = 8, 1000, 20 * sec
	for name, c := range map[string]struct {
		dialect politetest.Dialect
		rates   []polite.Rate
	}{
		"reported":    {dialect: politetest.XRateLimit},
		"Retry-After": {dialect: politetest.RetryAfter},
		"configured":  {rates: []polite.Rate{{N: 150, Per: time.Minute, Window: polite.FixedWindow}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := politetest.New(politetest.Config{Limit: 150, Window: time.Minute, Dialect: c.dialect, Latency: 40 * msec})
				client, err := polite.Wrap(&http.Client{Transport: api, Timeout: timeout}, polite.Config{Default: paced(c.rates...)})
				require.NoError(t, err)
				var started atomic.Int64
				var job sync.WaitGroup
				for range workers {
					job.Go(func() {
						for started.Add(1) <= calls {
							if resp, err := client.Get("https://api.test/items"); err == nil {
								resp.Body.Close()
							}
						}
					})
				}
				job.Wait()
				// At worst each worker loses a call for each timeout: 16 in a window of 150.
				assert.Greater(t, api.Counts().Admitted, calls*89/100)
			})
		})
	}
}

func TestSpentDayStillEndsAJobAtOnce(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("a", says(429, "Retry-After: 3000"))
		for range 100 {
			r.do(r.deadlineIn(30*sec), "a")
		}
		assert.Zero(r, r.now())
	})
}

func TestMaxWaitLimitsTheTurnAndNotTheAnswer(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerSecond(5)}, MaxWait: 300 * msec}, func(r *rig) {
		r.always("*", says(200).after(4*sec))
		r.queue("a")
		b := r.start(r.deadlineIn(5*sec), "b")
		wait := r.waitError(r.do(r.deadlineIn(5*sec), "c"), 0)
		assert.ErrorContains(r, wait, "MaxWait")
		assert.NotErrorIs(r, wait, context.DeadlineExceeded)
		assert.WithinDuration(r, r.began.Add(400*msec), wait.RetryAt, 0)
		assert.Equal(r, 200, b().code)
		assert.Equal(r, "max-wait", r.reasons(polite.EventGiveUp))
	})
	underPolicy(t, polite.Policy{MaxInFlight: 1, MaxWait: 200 * msec}, func(r *rig) {
		r.on("a", says(200).after(sec))
		r.queue("a")
		r.unsent(r.do(r.ctx, "b"), 200*msec)
	})
}

func TestMaxWaitHandsBackARefusalWhoseHoldIsLonger(t *testing.T) {
	underPolicy(t, polite.Policy{MaxWait: 200 * msec}, func(r *rig) {
		r.on("a", says(429, "Retry-After: 2").with("later"))
		e := r.do(r.ctx, "a")
		assert.Equal(r, ended{resp: e.resp, code: 429, body: "later"}, e)
	})
}

func TestMaxWaitHandsBackALoneRefusalWhoseWaitIsLonger(t *testing.T) {
	underPolicy(t, polite.Policy{MaxWait: 200 * msec}, func(r *rig) {
		r.queueMany(30, "a")
		r.on("a", says(429, "Retry-After: 60"))
		assert.Equal(r, 429, r.do(r.ctx, "a").code)
		assert.Zero(r, r.now())
		assert.Empty(r, r.reasons(polite.EventRetry))
	})
}

func TestMaxWaitFollowsAnUpdate(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.on("a", says(200).after(time.Minute))
		r.queue("a")
		b := r.start(r.ctx, "b")
		r.advanceTo(sec)
		r.update(polite.Policy{MaxInFlight: 1, MaxWait: 3 * sec})
		r.unsent(b(), 3*sec)
	})
}

func TestJobThatMostlyWaitsSaysSoNowAndThen(t *testing.T) {
	job := func(p polite.Policy) (lines []string) {
		var log strings.Builder
		underConfig(t, polite.Config{Default: p, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(r *rig) {
			r.always("a", says(200).after(50*msec))
			for range 8 {
				req := r.request(r.ctx, "a", nil)
				r.calls.Go(func() {
					for r.now() < 3*time.Minute {
						if resp, err := r.RoundTrip(req); assert.NoError(r, err) {
							resp.Body.Close()
						}
					}
				})
			}
			r.calls.Wait()
		})
		return slices.Collect(strings.Lines(log.String()))
	}
	lines := job(paced(polite.PerSecond(20)))
	require.Len(t, lines, 5, "after 5, 15, 35, 75 and 135 s")
	assert.Regexp(t, `level=INFO msg="polite: slow" host=api.test reason=rate duration=3\S+ms pace=20 waiting=6\n`, lines[4])

	lines = job(polite.Policy{MaxInFlight: 2})
	require.NotEmpty(t, lines)
	assert.Contains(t, lines[0], "reason=in-flight")
	assert.Contains(t, lines[0], "cap=2")

	assert.Empty(t, job(polite.Policy{MaxInFlight: 6}), "a quarter of the time is not most")
}
