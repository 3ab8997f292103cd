package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// A load is calls that arrive at random, each with a deadline.
type load struct {
	path    string
	perSec  float64
	timeout time.Duration

	offered, served, unsent, cutOff atomic.Int64
}

// offer sends l for a time, and returns when every call has ended.
func (l *load) offer(ctx context.Context, transport http.RoundTripper, lasting time.Duration) {
	var calls sync.WaitGroup
	defer calls.Wait()
	random := rand.New(rand.NewPCG(1, uint64(len(l.path))))
	for end := time.Now().Add(lasting); time.Now().Before(end); {
		time.Sleep(time.Duration(random.ExpFloat64() / l.perSec * float64(sec)))
		url := "https://api.test/" + l.path + "/" + strconv.FormatInt(l.offered.Add(1), 10)
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, l.timeout)
			defer cancel()
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			_, err := transport.RoundTrip(req)
			switch _, unsent := errors.AsType[*polite.WaitError](err); {
			case err == nil:
				l.served.Add(1)
			case unsent:
				l.unsent.Add(1)
			default:
				l.cutOff.Add(1)
			}
		})
	}
}

// slowServer answers 200 after a time within a third of what work gives for the path.
func slowServer(work func(path string) time.Duration) http.RoundTripper {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(2, 2))
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		factor := 1 + (2*random.Float64()-1)/3
		mu.Unlock()
		select {
		case <-time.After(time.Duration(factor * float64(work(req.URL.Path)))):
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	})
}

func TestOverloadSpendsNoQuotaOnCallsThatCannotFinish(t *testing.T) {
	for _, work := range []time.Duration{40 * msec, 800 * msec, 3 * sec} {
		for name, p := range map[string]polite.Policy{
			"rate":      paced(polite.PerSecond(20)),
			"in flight": {MaxInFlight: max(1, int(20*work.Seconds()))},
		} {
			t.Run(name+" "+work.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					transport, err := polite.New(polite.Config{Base: slowServer(func(string) time.Duration { return work }), Default: p})
					require.NoError(t, err)
					l := &load{path: "items", perSec: 32, timeout: 5 * sec}
					l.offer(t.Context(), transport, time.Minute)
					assert.GreaterOrEqual(t, l.served.Load(), int64(20*60*97/100), "the whole rate is put to use")
					assert.LessOrEqual(t, l.cutOff.Load(), l.served.Load()/50)
					assert.Positive(t, l.unsent.Load())
				})
			})
		}
	}
}

func TestSlowRouteDoesNotShortenTheWaitOfAQuickOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := slowServer(func(path string) time.Duration {
			if strings.HasPrefix(path, "/reports") {
				return 8 * sec
			}
			return 30 * msec
		})
		transport, err := polite.New(polite.Config{Base: base, Default: paced(polite.PerSecond(12))})
		require.NoError(t, err)
		slow := &load{path: "reports", perSec: 4, timeout: 30 * sec}
		quick := &load{path: "items", perSec: 5, timeout: 3 * sec}
		var loads sync.WaitGroup
		loads.Go(func() { slow.offer(t.Context(), transport, 3*time.Minute) })
		quick.offer(t.Context(), transport, 3*time.Minute)
		loads.Wait()
		assert.Equal(t, quick.offered.Load(), quick.served.Load())
		assert.Equal(t, slow.offered.Load(), slow.served.Load())
	})
}

func TestCallThatNeedNotWaitIsSentHoweverShortItsDeadline(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(200).after(10*sec))
		r.do(r.ctx, "a")
		assert.Equal(r, 200, r.do(r.deadlineIn(msec), "a").code)
	})
}

func TestConfiguredWindowStillSendsAScout(t *testing.T) {
	for _, window := range []polite.Window{polite.SlidingWindow, polite.FixedWindow} {
		underPolicy(t, paced(polite.Rate{N: 5000, Per: time.Hour, Window: window}), func(r *rig) {
			r.on("a", says(200, "RateLimit: limit=6, remaining=5, reset=60").after(100*msec))
			r.always("a", says(200).after(sec))
			r.queueMany(20, "a")
			assert.Len(r, r.attempts("a"), 1)
			r.advanceTo(200 * msec)
			assert.LessOrEqual(r, len(r.attempts("a")), 6)
		})
	}
}

func TestRetryBudget(t *testing.T) {
	for budget, retries := range map[float64]int{0: 10 + 99/10, 0.5: 10 + 99/2, -1: 100} {
		underPolicy(t, polite.Policy{RetryBudget: budget, MaxFaults: 2, OutageAfter: -1}, func(r *rig) {
			r.always("a", says(500))
			for range 100 {
				r.do(r.ctx, "a")
			}
			assert.InDelta(r, 100+retries, len(r.times("a")), 1, "RetryBudget %v", budget)
		})
	}
}
