package e2e

// These tests are of a store that is slow, but answers.

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

type storeFunc func(context.Context, polite.LeaseRequest) (polite.Lease, error)

func (f storeFunc) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	return f(ctx, req)
}

func grantAfter(delay time.Duration, req polite.LeaseRequest) (polite.Lease, error) {
	time.Sleep(delay)
	return polite.Lease{Calls: min(1, req.Calls), Valid: 25 * msec}, nil
}

func hang(ctx context.Context) (polite.Lease, error) {
	<-ctx.Done()
	return polite.Lease{}, ctx.Err()
}

// underStore is underConfig that lets the last round trips end.
func underStore(t *testing.T, store storeFunc, p polite.Policy, test func(*rig)) {
	t.Helper()
	underConfig(t, polite.Config{Store: store, Default: p}, func(r *rig) {
		defer time.Sleep(time.Minute)
		test(r)
	})
}

// burst makes n calls at once, and returns when the last has ended.
func (r *rig) burst(n int, vary func(req *http.Request, id string)) {
	var all sync.WaitGroup
	for i := range n {
		req := r.request(r.ctx, "x", nil)
		vary(req, strconv.Itoa(i))
		all.Go(func() {
			if resp, err := r.RoundTrip(req); assert.NoError(r, err) {
				resp.Body.Close()
			}
		})
	}
	all.Wait()
}

func byTenant(req *http.Request, id string) { req.Header.Set("Tenant", id) }

func byHost(req *http.Request, id string) { req.URL.Host = id + ".test" }

var perTenant = polite.Policy{Partition: polite.PartitionByHeader("Tenant")}

func TestStoreThatQueuesABurstIsNotDown(t *testing.T) {
	for name, vary := range map[string]func(*http.Request, string){"tenants": byTenant, "hosts": byHost} {
		t.Run(name, func(t *testing.T) {
			var connections chan struct{}
			var inStore atomic.Int32
			pooled := func(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
				assert.LessOrEqual(t, inStore.Add(1), int32(256))
				defer inStore.Add(-1)
				connections <- struct{}{}
				defer func() { <-connections }()
				return grantAfter(20*msec, req)
			}
			underStore(t, pooled, perTenant, func(r *rig) {
				connections = make(chan struct{}, 5)
				r.burst(1000, vary)
				assert.Equal(t, 4*sec, r.now())
				assert.Empty(t, r.storeEvents())
			})
		})
	}
}

func TestStoreThatHangsHoldsABurstForOneTimeout(t *testing.T) {
	hangs := func(ctx context.Context, _ polite.LeaseRequest) (polite.Lease, error) { return hang(ctx) }
	underStore(t, hangs, perTenant, func(r *rig) {
		r.burst(1000, byTenant)
		assert.Equal(t, 250*msec, r.now())
	})
}

func TestDistantStoreHasTimeToReconnect(t *testing.T) {
	const roundTrip = 50 * msec
	for timeout, want := range map[time.Duration]int{0: 0, 250 * msec: 1} {
		var trips atomic.Int64
		distant := storeFunc(func(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
			return grantAfter(time.Duration(trips.Load())*roundTrip, req)
		})
		underConfig(t, polite.Config{Store: distant, StoreTimeout: timeout}, func(r *rig) {
			defer time.Sleep(time.Minute)
			for _, n := range []int64{1, 7} {
				trips.Store(n)
				r.do(r.ctx, "a")
			}
			assert.Len(t, r.storeEvents(), want, "with a StoreTimeout of %v", timeout)
		})
	}
}

func TestStoreThatLosesOneRequestIsAskedAgain(t *testing.T) {
	var lost atomic.Bool
	losesFirst := func(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
		if !lost.Swap(true) {
			return hang(ctx)
		}
		return grantAfter(msec, req)
	}
	underStore(t, losesFirst, perTenant, func(r *rig) {
		unlucky := r.start(r.ctx, "unlucky", "Tenant: a")
		for r.now() < 2*sec {
			r.advanceTo(r.now() + 20*msec)
			require.NoError(t, r.do(r.ctx, "other", "Tenant: b").err)
		}
		r.between(250*msec, 750*msec, unlucky().at)
		assert.Empty(t, r.storeEvents())
	})
}

func TestStoreCanBeDownForOneHost(t *testing.T) {
	halfDead := func(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
		if req.Quotas[0].Quota.Host == "api.test" {
			return hang(ctx)
		}
		return grantAfter(msec, req)
	}
	underStore(t, halfDead, polite.Policy{}, func(r *rig) {
		cutOff := r.start(r.ctx, "a")
		for r.now() < 2*sec {
			r.burst(1, byHost)
		}
		end := cutOff()
		require.NoError(t, end.err)
		r.between(250*msec, 750*msec, end.at)
		assert.Equal(t, []polite.EventKind{polite.EventStoreDown}, r.storeEvents())
	})
}

func TestWithoutWaitGivesAStoreLittleTime(t *testing.T) {
	slow := func(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
		return grantAfter(50*msec, req)
	}
	t.Run("behind a call in flight", func(t *testing.T) {
		underStore(t, slow, polite.Policy{MaxInFlight: 1}, func(r *rig) {
			r.always("*", says(200).after(20*sec))
			r.start(polite.WithoutWait(r.ctx), "a")
			r.unsent(r.do(polite.WithoutWait(r.ctx), "b"), 50*msec)
		})
	})
	t.Run("behind many that each need a round trip", func(t *testing.T) {
		underStore(t, slow, polite.Policy{Learning: polite.LearnOff}, func(r *rig) {
			r.queueMany(500, "a")
			r.unsent(r.do(polite.WithoutWait(r.ctx), "b"), 500*msec)
			r.attempts("a")
		})
	})
}

func TestReportLeavesACallItsTime(t *testing.T) {
	deaf := func(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
		if req.Calls == 0 {
			return hang(ctx)
		}
		return grantAfter(0, req)
	}
	spent := says(200, "RateLimit-Limit: 10", "RateLimit-Remaining: 0", "RateLimit-Reset: 30")
	for name, c := range map[string]struct {
		ctx  func(*rig) context.Context
		ends time.Duration
	}{
		"no deadline": {func(r *rig) context.Context { return r.ctx }, 250 * msec},
		"a deadline":  {func(r *rig) context.Context { return r.deadlineIn(40 * msec) }, 10 * msec},
		"canceled": {func(r *rig) context.Context {
			ctx, cancel := context.WithCancel(r.ctx)
			time.AfterFunc(5*msec, cancel)
			return ctx
		}, 5 * msec},
	} {
		t.Run(name, func(t *testing.T) {
			underStore(t, deaf, polite.Policy{}, func(r *rig) {
				r.on("a", spent)
				end := r.do(c.ctx(r), "a")
				require.NoError(t, end.err)
				assert.Equal(t, c.ends, end.at)
			})
		})
	}
}
