package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func fleetAt(rates ...polite.Rate) polite.Config { return polite.Config{Default: paced(rates...)} }

func TestFleetTakesTurnsAtOneRoundTripACall(t *testing.T) {
	inFleet(t, 2, fleetAt(polite.PerSecond(1)), func(store *memoryStore, rigs []*rig) {
		rigs[0].queue("a", "b", "c")
		rigs[1].queue("x", "y")
		rigs[0].expect("a@0s b@1s c@3s")
		rigs[1].expect("x@2s y@4s")
		rigs[0].advanceTo(time.Hour)
		assert.Len(t, store.requests(), 5)
	})
}

func TestFleetLeasesAtHighRates(t *testing.T) {
	inFleet(t, 4, fleetAt(polite.PerSecond(4000)), func(store *memoryStore, rigs []*rig) {
		store.latency = msec
		sent := keepBusy(rigs, 4, 2*sec, nil)
		assert.InEpsilon(t, 8000, sentBetween(sent, 0, 2*sec), 0.02)
		assert.Less(t, len(store.requests()), len(sent)/50)
		for _, r := range rigs {
			assert.InEpsilon(t, 2000, len(r.attempts("busy")), 0.1)
		}
	})
}

func TestFleetSlowMemberLeasesOnlyWhatItUses(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerSecond(1000)}, MaxInFlight: 1}}
	inFleet(t, 2, cfg, func(_ *memoryStore, rigs []*rig) {
		rigs[0].always("*", says(200).after(50*msec))
		assert.Greater(t, sentBetween(keepBusy(rigs, 100, 2*sec, nil), sec, 2*sec), 980)
	})
}

func TestFleetDearCallTakesSeveralSlots(t *testing.T) {
	inFleet(t, 1, fleetAt(polite.Rate{N: 10_000, Per: sec, Unit: "tokens"}), func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		for range 5 {
			r.do(polite.WithCost(r.ctx, "tokens", 10), "cheap")
		}
		asked := len(store.requests())
		dear := r.do(polite.WithCost(r.ctx, "tokens", 25), "dear")
		next := r.do(polite.WithCost(r.ctx, "tokens", 10), "cheap")
		assert.Equal(t, 3*msec, next.at-dear.at)
		assert.Len(t, store.requests(), asked)

		r.advanceTo(sec)
		r.do(r.ctx, "later")
		var returned []string
		for _, s := range store.lastRequest().Settled {
			returned = append(returned, fmt.Sprint(s.N, s.Unit, s.Unsent))
		}
		assert.ElementsMatch(t, []string{"-5tokensfalse", "-2false", "-20tokenstrue", "-2true"}, returned)
	})
}

func TestFleetSettlesCosts(t *testing.T) {
	inFleet(t, 1, fleetAt(polite.Rate{N: 1000, Per: sec, Unit: "tokens"}), func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		ctx := polite.WithCost(r.ctx, "tokens", 100)
		less, more := r.do(ctx, "a"), r.do(ctx, "b")
		r.advanceTo(sec)
		polite.SettleCost(less.resp, "tokens", 40)
		polite.SettleCost(more.resp, "tokens", 130)
		r.advanceTo(time.Minute)
		require.Len(t, store.requests(), 3)
		assert.Zero(t, store.lastRequest().Calls)
		assert.Equal(t, []polite.Settlement{{Unit: "tokens", N: -60, Age: 1100 * msec}, {Unit: "tokens", N: 30}}, store.lastRequest().Settled)
	})
}

func TestFleetRequestNamesThePathAndNoSecret(t *testing.T) {
	window := polite.Rate{N: 9, Per: time.Hour, Window: polite.SlidingWindow}
	cfg := polite.Config{Default: polite.Policy{
		Rates: []polite.Rate{window}, TotalRates: []polite.Rate{polite.PerSecond(5)},
		Routes: map[string][]polite.Rate{"/users/{id}": nil}, Partition: polite.PartitionByHeader("Authorization"),
	}}
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		for range 2 {
			r.do(r.ctx, "users/secret", "Authorization: secret")
		}
		req := store.lastRequest()
		assert.NotContains(t, fmt.Sprintf("%+v", req), "secret")
		require.Len(t, req.Quotas, 3)
		assert.Equal(t, "/users/{id}", req.Quotas[0].Quota.Route)
		assert.True(t, req.Quotas[2].Quota.Total)
		partition := polite.QuotaID{Host: "api.test", Partition: req.Quotas[0].Quota.Partition}
		assert.Equal(t, polite.SharedQuota{
			Quota: partition, Rates: []polite.Rate{window}, Stamp: r.began.UnixNano(), Members: 1, Spent: []int{1},
		}, req.Quotas[1])
	})
}

func TestFleetRouteLeaseHoldsNoOtherCall(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{Routes: map[string][]polite.Rate{"/slow": {polite.PerMinute(1)}}}}
	inFleet(t, 1, cfg, func(_ *memoryStore, rigs []*rig) {
		rigs[0].queue("slow", "slow", "other")
		rigs[0].expect("other@0s slow@0s slow@1m0s")
	})
}

func TestFleetObeysOneMembersPause(t *testing.T) {
	inFleet(t, 2, polite.Config{Default: polite.Policy{Scope: polite.ScopeHost}}, func(store *memoryStore, rigs []*rig) {
		a, b := rigs[0], rigs[1]
		store.latency = 2 * msec
		a.on("refused", says(429, "Retry-After: 10"))
		a.do(polite.WithoutRetry(a.ctx), "refused")
		b.unsent(b.do(b.deadlineIn(sec), "hurried"), 6*msec)
		assert.NotZero(t, b.Snapshot()[0].HeldUntil)
		b.between(10*sec, 11*sec+10*msec, b.do(b.ctx, "patient").at)

		var pauses int
		for _, req := range store.requests() {
			if req.Quotas[0].Pause > 0 {
				pauses++
			}
		}
		assert.Equal(t, 1, pauses, "a pause is told once, by the member that got it")
		assert.Len(t, store.requests(), 4)
	})
}

func TestFleetPauseBeyondMaxPauseEndsCalls(t *testing.T) {
	inFleet(t, 2, polite.Config{Default: polite.Policy{Scope: polite.ScopeHost}}, func(_ *memoryStore, rigs []*rig) {
		a, b := rigs[0], rigs[1]
		a.on("refused", says(429, "Retry-After: 1800"))
		a.do(a.ctx, "refused")
		end := b.do(b.ctx, "x")
		b.unsent(end, 0)
		assert.ErrorContains(t, end.err, "MaxPause")
	})
}

func TestFleetHearsOfReportedWindows(t *testing.T) {
	inFleet(t, 1, polite.Config{}, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		quota := func(left string) scripted {
			return says(200, "RateLimit-Limit: 5000", "RateLimit-Remaining: "+left, "RateLimit-Reset: 600")
		}
		r.on("x", quota("4000"), quota("0"))
		r.do(r.ctx, "x")
		r.do(r.ctx, "x")
		asked := store.requests()
		require.Len(t, asked, 3, "the first count rides on a lease, but the last cannot wait for one")
		for i, left := range []int{4000, 0} {
			require.Len(t, asked[i+1].Quotas[0].Reported, 1)
			got := asked[i+1].Quotas[0].Reported[0]
			assert.Equal(t, polite.ReportedQuota{Name: got.Name, Limit: 5000, Remaining: left, Reset: 10 * time.Minute}, got)
		}
	})
}

func TestFleetReservesNothingPastADeadline(t *testing.T) {
	inFleet(t, 2, fleetAt(polite.PerMinute(1)), func(store *memoryStore, rigs []*rig) {
		a, b := rigs[0], rigs[1]
		a.do(a.ctx, "a")
		for range 3 {
			var wait *polite.WaitError
			require.ErrorAs(t, b.do(b.deadlineIn(sec), "hurried").err, &wait)
			assert.Equal(t, time.Minute, time.Until(wait.RetryAt))
		}
		assert.Len(t, store.requests(), 2, "the answer is remembered")
		b.queue("patient")
		a.queue("later")
		b.expect("patient@1m0s")
	})
}

func TestFleetDenialOfADearCallSparesACheapOne(t *testing.T) {
	inFleet(t, 1, polite.Config{}, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.edit = func(l *polite.Lease) { l.Calls, l.Wait = 0, time.Hour }
		r.unsent(r.do(polite.WithCost(r.deadlineIn(sec), "tokens", 1000), "dear"), 0)
		store.set(func() { store.edit = nil })
		assert.NoError(t, r.do(polite.WithCost(r.deadlineIn(sec), "tokens", 1), "cheap").err)
	})
}

func TestFleetWithoutWaitWaitsOnlyForTheStore(t *testing.T) {
	inFleet(t, 1, fleetAt(), func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.latency = 2 * msec
		first, second := r.start(polite.WithoutWait(r.ctx), "a"), r.start(polite.WithoutWait(r.ctx), "b")
		assert.NoError(t, first().err)
		assert.NoError(t, second().err)
	})
	inFleet(t, 1, fleetAt(polite.PerMinute(1)), func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.latency = 2 * msec
		store.free[polite.QuotaID{Host: "api.test"}] = r.began.Add(time.Minute)
		r.queue("patient")
		end := r.do(polite.WithoutWait(r.ctx), "impatient")
		require.ErrorAs(t, end.err, new(*polite.WaitError))
		assert.LessOrEqual(t, end.at, 2*msec)
	})
}

func TestFleetUpdateVoidsALeaseOnlyIfRatesChange(t *testing.T) {
	inFleet(t, 1, fleetAt(polite.PerHour(1)), func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		r.queue("a", "b")
		r.update(paced(polite.PerHour(1)))
		assert.Len(t, store.requests(), 2)
		r.advanceTo(sec)
		r.update(paced())
		r.expect("a@0s b@1s")
	})
}

func TestFleetDoesNotSpinOnAnEmptyAnswer(t *testing.T) {
	inFleet(t, 1, polite.Config{}, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.edit = func(l *polite.Lease) { *l = polite.Lease{} }
		require.Error(t, r.do(r.deadlineIn(100*msec), "a").err)
		assert.LessOrEqual(t, len(store.requests()), 100)
	})
}

func TestFleetOneRefusalDoesNotCostAMemberItsShare(t *testing.T) {
	inFleet(t, 8, fleetAt(polite.PerSecond(200)), func(_ *memoryStore, rigs []*rig) {
		for _, r := range rigs {
			r.always("*", says(200).after(msec))
		}
		sent := keepBusy(rigs, 8, 20*sec, func() {
			rigs[0].advanceTo(2 * sec)
			rigs[0].on("busy", says(429, "Retry-After: 1"))
		})
		for _, r := range rigs {
			assert.InEpsilon(t, len(sent)/len(rigs), len(r.attempts("busy")), 0.2)
		}
	})
}
