package e2e

// This file is services and jobs that meet trouble, with little or nothing configured.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/polite/polite"
)

// A trouble returns the reply that turns a request away, or the zero one.
type trouble func(api *troubledAPI, req *http.Request) scripted

func turnsAway(share float64, reply scripted) trouble {
	return func(api *troubledAPI, _ *http.Request) scripted {
		if api.dice.Float64() < share {
			return reply
		}
		return scripted{}
	}
}

func throttles(perSecond rate.Limit, burst int, reply scripted) trouble {
	bucket := rate.NewLimiter(perSecond, burst)
	return func(*troubledAPI, *http.Request) scripted {
		if bucket.Allow() {
			return scripted{}
		}
		return reply
	}
}

func hasSlots(n int) trouble {
	return func(api *troubledAPI, _ *http.Request) scripted {
		if api.busy < n {
			return scripted{}
		}
		return says(429)
	}
}

func (tr trouble) during(from, lasts time.Duration) trouble {
	return func(api *troubledAPI, req *http.Request) scripted {
		if at := time.Since(api.began); at < from || at >= from+lasts {
			return scripted{}
		}
		return tr(api, req)
	}
}

func (tr trouble) on(path string) trouble {
	return func(api *troubledAPI, req *http.Request) scripted {
		if !strings.HasPrefix(req.URL.Path, path) {
			return scripted{}
		}
		return tr(api, req)
	}
}

// A troubledAPI is 40 ms away, and takes about work over what it does not turn away.
type troubledAPI struct {
	client  http.Client
	trouble trouble
	work    time.Duration
	began   time.Time

	mu               sync.Mutex
	dice             *rand.Rand
	busy, turnedAway int
}

func withTrouble(t *testing.T, p polite.Policy, work time.Duration, tr trouble, test func(*testing.T, *troubledAPI)) {
	synctest.Test(t, func(t *testing.T) {
		api := &troubledAPI{trouble: tr, work: work, began: time.Now(), dice: rand.New(rand.NewPCG(1, 2))}
		transport, err := polite.New(polite.Config{Base: baseFunc(api.serve), Default: p})
		require.NoError(t, err)
		api.client.Transport = transport
		test(t, api)
	})
}

func (api *troubledAPI) serve(req *http.Request) (*http.Response, error) {
	time.Sleep(20 * msec)
	defer time.Sleep(20 * msec)
	api.mu.Lock()
	defer api.mu.Unlock()
	if reply := api.trouble(api, req); reply.code != 0 {
		api.turnedAway++
		return &http.Response{StatusCode: reply.code, Header: headerOf(reply.headers...), Body: http.NoBody}, nil
	}
	work := time.Duration((0.5 + api.dice.Float64()) * float64(api.work))
	api.busy++
	api.mu.Unlock()
	time.Sleep(work)
	api.mu.Lock()
	api.busy--
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

type fared struct{ calls, failed, late atomic.Int64 }

func (api *troubledAPI) get(path string, timeout time.Duration, f *fared) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("https://api.test", path, "/", f.calls.Add(1)), nil)
	start := time.Now()
	resp, err := api.client.Do(req)
	if err == nil {
		resp.Body.Close()
	}
	switch {
	case err != nil || resp.StatusCode != http.StatusOK:
		f.failed.Add(1)
	case time.Since(start) > api.work*3/2+500*msec:
		f.late.Add(1)
	}
}

// service starts calls at random for a time, each with 5 s to live. The function
// that it returns waits for them.
func (api *troubledAPI) service(path string, perSecond float64, lasts time.Duration) func() *fared {
	var f fared
	var calls sync.WaitGroup
	arrivals := rand.New(rand.NewPCG(5, uint64(lasts)))
	for end := time.Now().Add(lasts); time.Now().Before(end); {
		calls.Go(func() { api.get(path, 5*sec, &f) })
		time.Sleep(time.Duration(arrivals.ExpFloat64() / perSecond * float64(sec)))
	}
	return func() *fared { calls.Wait(); return &f }
}

func (api *troubledAPI) job(calls, workers int) (f *fared, took time.Duration) {
	f = new(fared)
	var all sync.WaitGroup
	var started atomic.Int64
	for range workers {
		all.Go(func() {
			for started.Add(1) <= int64(calls) {
				api.get("/items", time.Hour, f)
			}
		})
	}
	all.Wait()
	return f, time.Since(api.began)
}

func (f *fared) assertUntouched(t *testing.T) {
	t.Helper()
	assert.Zero(t, f.failed.Load(), "failed")
	assert.Zero(t, f.late.Load(), "late")
}

func TestTroubleThatHasPassedIsOver(t *testing.T) {
	for name, c := range map[string]struct {
		trouble     func() trouble
		lasts, back time.Duration
	}{
		"a deploy":   {func() trouble { return turnsAway(1, says(503, "Retry-After: 30")) }, 2 * sec, 40 * sec},
		"a brownout": {func() trouble { return turnsAway(0.5, says(503, "Retry-After: 1")) }, 20 * sec, 50 * sec},
		"a throttle": {func() trouble { return throttles(0.2, 1, says(429)) }, 100 * sec, 130 * sec},
		"an outage":  {func() trouble { return turnsAway(1, says(502)) }, time.Minute, 65 * sec},
	} {
		for configured, p := range map[string]polite.Policy{"nothing configured": {}, "with a rate": paced(polite.PerSecond(50))} {
			t.Run(name+", "+configured, func(t *testing.T) {
				const from = 20 * sec
				withTrouble(t, p, 0, c.trouble().during(from, c.lasts), func(t *testing.T, api *troubledAPI) {
					before := api.service("/items", 10, from+c.back)
					api.service("/items", 10, 20*sec)().assertUntouched(t)
					assert.Positive(t, before().failed.Load())
				})
			})
		}
	}
}

func TestRandomSheddingLosesAServiceNoCall(t *testing.T) {
	for _, p := range []polite.Policy{{}, paced(polite.PerSecond(50))} {
		withTrouble(t, p, 0, turnsAway(0.01, says(503, "Retry-After: 1")), func(t *testing.T, api *troubledAPI) {
			f := api.service("/items", 20, 3*time.Minute)()
			assert.Zero(t, f.failed.Load())
			assert.Less(t, f.late.Load(), f.calls.Load()/6)
		})
	}
}

// An early refusal comes before the caller can be told from a job.
func TestEarlySheddingLosesAServiceNoCall(t *testing.T) {
	for seed := range uint64(12) {
		withTrouble(t, polite.Policy{}, 0, turnsAway(0.01, says(503, "Retry-After: 1")), func(t *testing.T, api *troubledAPI) {
			api.dice = rand.New(rand.NewPCG(seed, 2))
			assert.Zero(t, api.service("/items", 20, time.Minute)().failed.Load(), "seed %d", seed)
		})
	}
}

func TestHeavySheddingFailsFewerCallsThanItRefusesAndNoHealthyOne(t *testing.T) {
	const share = 0.7
	withTrouble(t, polite.Policy{}, 0, turnsAway(share, says(429)), func(t *testing.T, api *troubledAPI) {
		f := api.service("/items", 5, 12*time.Minute)()
		assert.Less(t, float64(f.failed.Load()), share*float64(f.calls.Load()))
	})
	withTrouble(t, polite.Policy{}, 0, turnsAway(share, says(429)).on("/reports"), func(t *testing.T, api *troubledAPI) {
		var reports sync.WaitGroup
		reports.Go(func() {
			f := api.service("/reports", 5, 12*time.Minute)()
			assert.Less(t, float64(f.failed.Load()), share*float64(f.calls.Load()))
		})
		assert.Zero(t, api.service("/items", 2, 12*time.Minute+sec)().failed.Load())
		reports.Wait()
	})
}

// Each call is refused many times while others are admitted, as if for itself.
func TestRetriesDoNotHideALimitThatFollowsShedding(t *testing.T) {
	shedding, limit := turnsAway(0.3, says(429)), throttles(1, 5, says(429))
	first := func(api *troubledAPI, req *http.Request) scripted {
		if time.Since(api.began) < time.Minute {
			return shedding(api, req)
		}
		return limit(api, req)
	}
	withTrouble(t, polite.Policy{}, 0, first, func(t *testing.T, api *troubledAPI) {
		f := api.service("/items", 2, 10*time.Minute)()
		assert.Less(t, api.turnedAway, int(f.calls.Load()/2))
	})
}

func TestJobOutlastsAnOutage(t *testing.T) {
	outage := turnsAway(1, says(502)).during(5*sec, 30*sec)
	withTrouble(t, polite.Policy{}, 200*msec, outage, func(t *testing.T, api *troubledAPI) {
		f, took := api.job(2000, 32)
		assert.Zero(t, f.failed.Load())
		assert.Less(t, took, (30+15+3)*sec)
		assert.Less(t, api.turnedAway, 32+30, "each worker's call, and the probes")
	})
	for name, p := range map[string]polite.Policy{"switched off": {OutageAfter: -1}, "past MaxPause": {MaxPause: 5 * sec}} {
		withTrouble(t, p, 200*msec, outage, func(t *testing.T, api *troubledAPI) {
			f, took := api.job(2000, 32)
			assert.Greater(t, f.failed.Load(), int64(1000), name)
			assert.Less(t, took, 20*sec, name)
		})
	}
}

func TestHostThatHasNeverAnsweredFailsFast(t *testing.T) {
	withTrouble(t, polite.Policy{}, 0, turnsAway(1, says(502)), func(t *testing.T, api *troubledAPI) {
		f, took := api.job(500, 16)
		assert.EqualValues(t, 500, f.failed.Load())
		assert.Less(t, took, 5*sec)
	})
}

func TestEndpointThatBreaksHoldsNoOther(t *testing.T) {
	for _, code := range []int{500, 503} {
		broken := turnsAway(1, says(code)).on("/reports").during(20*sec, time.Hour)
		withTrouble(t, polite.Policy{}, 0, broken, func(t *testing.T, api *troubledAPI) {
			var reports sync.WaitGroup
			reports.Go(func() { assert.Positive(t, api.service("/reports", 20, time.Minute)().failed.Load()) })
			api.service("/items", 0.5, time.Minute)().assertUntouched(t)
			reports.Wait()
		})
	}
}

func TestLimitOnConcurrencyIsLearned(t *testing.T) {
	withTrouble(t, polite.Policy{}, 6*sec, hasSlots(10), func(t *testing.T, api *troubledAPI) {
		f, took := api.job(2000, 30)
		assert.Zero(t, f.failed.Load())
		assert.Less(t, took, 2000*6/10*sec*11/10)
		assert.Less(t, api.turnedAway, 2000/20)
	})
	withTrouble(t, polite.Policy{}, 500*msec, hasSlots(5), func(t *testing.T, api *troubledAPI) {
		f := api.service("/items", 5, 5*time.Minute)()
		assert.Zero(t, f.failed.Load())
		assert.Less(t, f.late.Load(), f.calls.Load()/20)
	})
}

func TestBare503IsPacedWhenItEasesWithThePace(t *testing.T) {
	withTrouble(t, polite.Policy{}, 0, throttles(20, 10, says(503)), func(t *testing.T, api *troubledAPI) {
		f, took := api.job(2000, 16)
		assert.Zero(t, f.failed.Load())
		assert.Less(t, took, 110*sec)
		assert.Less(t, api.turnedAway, 2000/20)
	})
}

func TestBare503ThatSetsThePaceIsNoFault(t *testing.T) {
	withTrouble(t, polite.Policy{MaxFaults: 1}, 0, throttles(20, 10, says(503)), func(t *testing.T, api *troubledAPI) {
		api.job(200, 16)
		whileLearning := api.turnedAway
		f, _ := api.job(2000, 16)
		assert.Greater(t, api.turnedAway, whileLearning)
		assert.Zero(t, f.failed.Load())
	})
}

func TestBare503EarnsNoRetryForOtherFaults(t *testing.T) {
	underPolicy(t, polite.Policy{MaxFaults: 2}, func(r *rig) {
		const rounds = 100
		r.always("broken", says(500))
		for range rounds {
			r.on("flaky", says(200), says(503))
			r.do(r.ctx, "flaky")
			r.do(polite.WithoutRetry(r.ctx), "flaky")
			r.do(r.ctx, "broken")
		}
		const budget = 10 + 3*rounds/10
		assert.LessOrEqual(r, len(r.times("broken")), rounds+budget)
	})
}

func TestRecordThatIsAlwaysTurnedAwayFailsNoOther(t *testing.T) {
	for _, code := range []int{429, 503} {
		everyHundredth := func(_ *troubledAPI, req *http.Request) scripted {
			if strings.HasSuffix(req.URL.Path, "00") {
				return says(code)
			}
			return scripted{}
		}
		withTrouble(t, polite.Policy{}, 0, everyHundredth, func(t *testing.T, api *troubledAPI) {
			f := api.service("/items", 20, 2*time.Minute)()
			bad := f.calls.Load() / 100
			assert.Equal(t, bad, f.failed.Load(), "status %d", code)
		})
	}
}
