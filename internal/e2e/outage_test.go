package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func (r *rig) storeEvents() (kinds []polite.EventKind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == polite.EventStoreDown {
			assert.ErrorIs(r, e.Err, polite.ErrStoreDown)
		}
		if e.Kind == polite.EventStoreDown || e.Kind == polite.EventStoreUp {
			kinds = append(kinds, e.Kind)
		}
	}
	return kinds
}

func TestOutageNeitherStopsNorLiftsTheLimit(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"refuses": func(context.Context) error { return errStoreBroken },
		"hangs":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 4, fleetAt(polite.PerSecond(200)), func(store *memoryStore, rigs []*rig) {
				sent := keepBusy(rigs, 4, 13*sec, func() {
					rigs[0].advanceTo(2 * sec)
					store.set(func() { store.fault = fault })
					rigs[0].advanceTo(6*sec + 620*msec) // between the members' probes
					store.mend()
				})
				for from := time.Duration(0); from < 12*sec; from += 50 * msec {
					n := sentBetween(sent, from, from+sec)
					require.True(rigs[0], 140 <= n && n <= 210, "%d calls in the second from %v", n, from)
				}
				assert.InDelta(t, 600, sentBetween(sent, 3*sec, 6*sec), 4)
				assert.InDelta(t, 200, sentBetween(sent, 12*sec, 13*sec), 1)
				for _, r := range rigs {
					assert.Equal(t, []polite.EventKind{polite.EventStoreDown, polite.EventStoreUp}, r.storeEvents())
				}
			})
		})
	}
}

func TestOutageFromTheStartUsesFleetSize(t *testing.T) {
	cfg := fleetAt(polite.Rate{N: 10, Per: sec, Burst: 100})
	cfg.FleetSize = 5
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		store.fail()
		rigs[0].queue("a", "b", "c")
		rigs[0].expect("a@500ms b@1s c@1.5s")
	})
}

func TestOutageJudgesACostByTheWholeWindow(t *testing.T) {
	cfg := fleetAt(
		polite.Rate{N: 100, Per: 10 * sec, Window: polite.SlidingWindow},
		polite.Rate{N: 1000, Per: sec, Window: polite.FixedWindow, Unit: "tokens"},
	)
	cfg.FleetSize = 5
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.fail()
		r.do(r.ctx, "a")

		// More than this member's 20, so it is paid off at 2 a second.
		batch := polite.WithCost(r.ctx, "", 50)
		first, second := r.do(batch, "b"), r.do(batch, "c")
		require.NoError(t, first.err)
		require.NoError(t, second.err)
		assert.Equal(t, 25*sec, second.at-first.at)

		assert.ErrorIs(t, r.do(polite.WithCost(r.ctx, "", 101), "d").err, polite.ErrCostTooHigh)
		assert.ErrorIs(t, r.do(polite.WithCost(r.ctx, "tokens", 1001), "e").err, polite.ErrCostTooHigh)
	})
}

func TestOutageCallsAreChargedAfterwards(t *testing.T) {
	inFleet(t, 1, polite.Config{}, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.fail()
		r.queue("a", "b", "c")
		store.mend()
		r.advanceTo(sec)
		r.do(r.ctx, "d")
		assert.Equal(t, []polite.Settlement{{N: 3, Age: sec}}, store.lastRequest().Settled)
	})
}

func TestOutagePauseIsToldAfterwards(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{Routes: map[string][]polite.Rate{"/x": nil}}}
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		r.on("x", says(429, "Retry-After: 60").after(sec))
		done := r.start(r.ctx, "x")
		store.fail()
		r.advanceTo(2 * sec)
		store.mend()
		r.advanceTo(5 * sec)
		assert.True(t, slices.ContainsFunc(store.requests()[2:], func(req polite.LeaseRequest) bool { return req.Quotas[0].Pause > 50*sec }))
		assert.NoError(t, done().err)
	})
}

func TestOutageEndsForACallThatWaitsLong(t *testing.T) {
	cfg := fleetAt(polite.PerMinute(1))
	cfg.FleetSize = 10
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.fail()
		done := r.start(r.ctx, "a")
		r.advanceTo(10 * sec)
		store.mend()
		r.between(10*sec, 14*sec, done().at)
	})
}

func TestOutageIsNotProbedWhileIdle(t *testing.T) {
	inFleet(t, 1, polite.Config{}, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.fail()
		r.do(r.ctx, "a")
		r.advanceTo(time.Minute)
		assert.LessOrEqual(t, len(store.requests()), 2)
	})
}

func TestOutageOfAStoreThatIgnoresItsContext(t *testing.T) {
	cfg := fleetAt(polite.PerSecond(1))
	cfg.StoreTimeout = 100 * msec
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r, stuck := rigs[0], make(chan struct{})
		store.fault = func(context.Context) error { <-stuck; return errStoreBroken }
		sent := keepBusy(rigs, 1, 100*sec, nil)
		assert.Equal(t, 1100*msec, sent[0])
		assert.Len(t, store.requests(), 16, "goroutines left in the store")

		store.mend()
		close(stuck)
		keepBusy(rigs, 1, 105*sec, nil)
		assert.Contains(t, r.storeEvents(), polite.EventStoreUp)
	})
}

func TestFailClosed(t *testing.T) {
	cfg := fleetAt(polite.PerMinute(1))
	cfg.FailClosed = true
	inFleet(t, 1, cfg, func(store *memoryStore, rigs []*rig) {
		r := rigs[0]
		store.fault = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		first, second := r.start(r.ctx, "a"), r.start(r.ctx, "b")
		for _, end := range []ended{first(), second(), r.do(r.ctx, "c")} {
			require.ErrorIs(t, end.err, polite.ErrStoreDown)
			assert.NotErrorIs(t, end.err, context.DeadlineExceeded)
			assert.Equal(t, 250*msec, end.at)
		}
		assert.Equal(t, "store store store", r.reasons(polite.EventGiveUp))

		r.advanceTo(time.Minute)
		store.mend()
		r.do(polite.WithoutWait(r.ctx), "d") // nobody has looked since, yet it must not fail
		r.expect("d@1m0s")
	})
}

func TestBadStoreSettings(t *testing.T) {
	_, err := polite.New(polite.Config{StoreTimeout: -1})
	require.ErrorContains(t, err, "StoreTimeout")
	_, err = polite.New(polite.Config{FleetSize: -1})
	require.ErrorContains(t, err, "FleetSize")
}
