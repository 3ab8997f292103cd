package e2e

import (
	"context"
	"errors"
	"fmt"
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
	"golang.org/x/time/rate"

	"github.com/polite/polite"
)

func TestWaitingCallsFollowAnUpdate(t *testing.T) {
	for name, tc := range map[string]struct {
		to       polite.Policy
		timeline string
	}{
		"same":    {paced(polite.PerMinute(6)), "a@0s b@10s c@20s d@30s"},
		"faster":  {paced(polite.PerSecond(1)), "a@0s b@5.5s c@6.5s d@7.5s"},
		"slower":  {paced(polite.PerMinute(1)), "a@0s b@35s c@1m35s d@2m35s"},
		"no rate": {polite.Policy{}, "a@0s b@5s c@5s d@5s"},
		"a window": {
			paced(polite.Rate{N: 3, Per: time.Minute, Window: polite.FixedWindow}), "a@0s b@5s c@5s d@1m0s",
		},
		"a route": {
			polite.Policy{Routes: map[string][]polite.Rate{"/c": nil}, Rates: []polite.Rate{polite.PerMinute(6)}}, "a@0s b@10s c@20s d@30s",
		},
		"a smaller queue": {polite.Policy{Rates: []polite.Rate{polite.PerMinute(6)}, MaxQueue: 1}, "a@0s b@10s c@20s d@30s"},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, paced(polite.PerMinute(6)), func(r *rig) {
				r.queue("a", "b", "c", "d")
				r.advanceTo(5 * sec) // half of the gap after a has passed
				r.update(tc.to)
				r.expect(tc.timeline)
			})
		})
	}
}

func TestUpdateKeepsTheOrderOfManyCalls(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		var names []string
		for i := range 50 {
			names = append(names, fmt.Sprint(i))
		}
		r.queue(names...)
		for n := 2; n < 10; n++ {
			r.advanceTo(r.now() + 700*msec)
			r.update(paced(polite.PerSecond(n)))
		}
		r.expectOrder(strings.Join(names, " "))
	})
}

func TestUpdateKeepsTheOrderWhileABucketIsLearned(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("known", says(200, "X-RateLimit-Bucket: x", "X-RateLimit-Remaining: 50", "X-RateLimit-Reset-After: 60"))
		r.do(r.ctx, "known")
		r.on("new", says(200).after(100*msec))
		r.queue("new")
		bulk := r.start(r.ctx, "new", "Slow: 200ms")
		urgent := r.start(polite.WithPriority(r.ctx, 1), "new", "Slow: 300ms")

		// The scout is answered before either has caught up with the Update.
		r.update(slowToFollow(r))
		assert.Equal(r, 300*msec, urgent().at)
		assert.Equal(r, 1300*msec, bulk().at)
	})
}

func TestUpdateKeepsTheOrderAcrossBuckets(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.on("named", says(200, "X-RateLimit-Bucket: x", "X-RateLimit-Remaining: 50", "X-RateLimit-Reset-After: 60").after(100*msec))
		r.queue("named")
		bulk := r.start(r.ctx, "other", "Slow: 0s")
		urgent := r.start(polite.WithPriority(r.ctx, 1), "named", "Slow: 1500ms")

		// The urgent call moves to its bucket before it has caught up with the Update.
		r.update(slowToFollow(r))
		assert.Equal(r, 1500*msec, urgent().at)
		assert.Equal(r, 2500*msec, bulk().at)
	})
}

// slowToFollow returns a policy that a call takes as long to look up as its Slow header says.
func slowToFollow(r *rig) polite.Policy {
	p := paced(polite.PerSecond(1))
	p.Partition = func(req *http.Request) string {
		delay, err := time.ParseDuration(req.Header.Get("Slow"))
		assert.NoError(r, err)
		time.Sleep(delay)
		return ""
	}
	return p
}

func TestUpdateLosesNoCallThatChangesQuota(t *testing.T) {
	rates := []polite.Rate{polite.PerSecond(1)}
	for name, to := range map[string]polite.Policy{
		"group":     {Rates: rates, MaxQueue: 2, Group: "all"},
		"partition": {Rates: rates, MaxQueue: 2, Partition: func(*http.Request) string { return "tenant" }},
	} {
		underPolicy(t, paced(polite.PerHour(1)), func(r *rig) {
			r.queueMany(10, "a")
			r.update(to)
			times := r.times("a")
			require.Len(r, times, 10, name)
			r.between(8*sec, 10*sec, times[9])
		})
	}
}

func TestUpdateRaisesMaxInFlight(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.always("*", says(200).after(time.Minute))
		r.queue("a", "b", "c")
		r.advanceTo(sec)
		r.update(polite.Policy{MaxInFlight: 2})
		r.expect("a@0s b@1s c@1m0s")
	})
}

func TestUpdateKeepsWhatWasSpentAndLearned(t *testing.T) {
	underPolicy(t, paced(polite.Rate{N: 1, Per: sec, Burst: 2}), func(r *rig) {
		r.queue("a", "b")
		r.update(paced(polite.Rate{N: 2, Per: sec, Burst: 2}))
		r.queue("c")
		r.expect("a@0s b@0s c@500ms")
	})
	for _, reply := range []scripted{says(429, "Retry-After: 60"), says(200, "RateLimit: limit=9, remaining=0, reset=60")} {
		underPolicy(t, polite.Policy{MaxAttempts: 1}, func(r *rig) {
			r.alike()
			r.on("a", reply)
			r.do(r.ctx, "a")
			r.update(paced(polite.PerSecond(100)))
			r.afterWait(time.Minute, r.do(r.ctx, "b").at)
		})
	}
}

func TestUpdateEndsTheWaitsThatNoLongerFit(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.alike()
		r.on("a", says(429, "Retry-After: 60"))
		sent, waiting := r.start(r.ctx, "a"), r.start(r.ctx, "b")
		r.update(polite.Policy{MaxPause: 10 * sec})
		r.unsent(waiting(), 0)
		assert.Equal(r, 429, sent().code)
	})
}

func TestFailedUpdateChangesNothing(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.queue("a", "b")
		require.Error(r, r.Update(polite.Config{Hosts: map[string]polite.Policy{"api.test": {}, "bad.test": {Keys: 9}}}))
		r.queue("c")
		r.expect("a@0s b@1s c@2s")
	})
}

func TestUpdateNeverChangesBaseOrStore(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		require.NoError(r, r.Update(polite.Config{
			Default: paced(polite.PerSecond(1)),
			Base:    baseFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("wrong base") }),
			Store:   struct{ polite.Store }{}, // panics if it is used
		}))
		r.queue("a", "b")
		r.expect("a@0s b@1s")
	})
}

func TestRetryAfterAnUpdateLeavesEventsToTheNewHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := rate.NewLimiter(5, 10)
		var faulted atomic.Bool
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(10 * time.Millisecond)
			resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
			switch {
			case req.URL.Path == "/retried" && !faulted.Swap(true):
				resp.StatusCode = http.StatusInternalServerError
				resp.Header.Set("Retry-After", "30")
			case req.URL.Path == "/job" && !limiter.Allow():
				resp.StatusCode = http.StatusTooManyRequests
			}
			return resp, nil
		})
		var toOld, toNew atomic.Int32
		transport, err := polite.New(polite.Config{Base: base, OnEvent: func(_ context.Context, e polite.Event) {
			if e.Kind == polite.EventLearn {
				toOld.Add(1)
			}
		}})
		require.NoError(t, err)
		get := func(path string) { assert.NoError(t, boundsTarget{host: "api.test", path: path}.get(transport)) }

		var calls sync.WaitGroup
		calls.Go(func() { get("/retried") })
		time.Sleep(time.Second)
		var stalled atomic.Bool
		require.NoError(t, transport.Update(polite.Config{OnEvent: func(_ context.Context, e polite.Event) {
			learned := slices.ContainsFunc(transport.Snapshot(), func(s polite.QuotaState) bool { return s.Pace > 0 })
			if e.Kind == polite.EventLearn {
				toNew.Add(1)
			} else if learned && !stalled.Swap(true) {
				time.Sleep(time.Minute) // so that the retry is the first to find the event
			}
		}}))
		for range 60 {
			get("/job")
		}
		calls.Wait()
		assert.Zero(t, toOld.Load())
		assert.NotZero(t, toNew.Load())
	})
}
