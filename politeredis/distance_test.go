package politeredis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

func rated(rates ...polite.Rate) polite.Policy { return polite.Policy{Rates: rates} }

func TestDistanceCostsNoThroughput(t *testing.T) { testThroughput(t, 50*ms) }

func testThroughput(t *testing.T, distances ...time.Duration) {
	const warmUp, measured = 3 * sec, 5 * sec
	r := newRig(t)
	even := rated(polite.PerSecond(70))
	routed := polite.Policy{Rates: []polite.Rate{polite.PerSecond(1000)}, Routes: map[string][]polite.Rate{"/x": even.Rates}}
	for name, c := range map[string]struct {
		policy             polite.Policy
		perSecond          int
		processes, callers int
		latency            time.Duration
	}{
		"many callers":          {even, 70, 1, 300, 0},
		"one caller":            {even, 70, 1, 1, 10 * ms},
		"one slow caller":       {rated(polite.PerSecond(15)), 15, 1, 1, 60 * ms},
		"a gap of a round trip": {rated(polite.PerSecond(21)), 21, 1, 20, 10 * ms},
		"two processes":         {even, 70, 2, 8, 10 * ms},
		"eight processes":       {rated(polite.PerSecond(200)), 200, 8, 8, 10 * ms},
		"a high rate":           {rated(polite.PerSecond(2000)), 2000, 1, 50, 10 * ms},
		"a daily quota too":     {rated(polite.PerSecond(70), storetest.Fixed(1e6, 24*time.Hour)), 70, 1, 4, 10 * ms},
		"no rate, one caller":   {rated(), 100, 1, 1, 10 * ms},
		"no rate, many callers": {rated(), 400, 1, 16, 40 * ms},
		"a route":               {routed, 70, 1, 20, 10 * ms},
		"a sliding window":      {rated(storetest.Sliding(100, sec)), 100, 1, 200, 10 * ms},
		"a fixed window":        {rated(storetest.Fixed(300, sec)), 300, 2, 20, 10 * ms},
	} {
		for _, roundTrip := range distances {
			r.inWorld(fmt.Sprint(name, " at ", roundTrip), func(w *world) {
				w.latency = c.latency
				var processes []*process
				for range c.processes {
					processes = append(processes, w.start(roundTrip, c.policy))
				}
				for _, p := range processes {
					p.keepBusy(c.callers, warmUp+measured+sec)
				}
				sent, ideal := w.sentBetween(warmUp, warmUp+measured), c.perSecond*int(measured/sec)
				w.mu.Lock()
				w.Logf("%.1f%% of the rate, %.2f round trips a call", 100*float64(sent)/float64(ideal), float64(w.trips)/float64(len(w.sent)))
				w.mu.Unlock()
				assert.InEpsilon(w, ideal, sent, 0.05)
				for _, p := range processes {
					assert.InEpsilon(w, len(w.sent)/c.processes, p.count, 0.2, "a process's share")
				}
			})
		}
	}
}

func TestUnspentWindowGoesInAFewRoundTrips(t *testing.T) {
	newRig(t).inWorld("", func(w *world) {
		p := w.start(50*ms, rated(storetest.Sliding(1000, time.Minute)))
		p.keepBusy(300, 10*sec)
		assert.GreaterOrEqual(w, w.sentBetween(0, sec), 950)
		assert.Len(w, w.sent, 1000)
	})
}

// Leases that are fetched ahead and not used must not crowd out other processes' calls.
func TestRandomArrivalsAtADistance(t *testing.T) {
	r := newRig(t)
	for _, processes := range []int{1, 3, 8, 16} {
		r.inWorld(fmt.Sprint(processes), func(w *world) {
			const rate, offered = 70, 55
			w.latency = 30 * ms
			var fleet []*process
			for range processes {
				fleet = append(fleet, w.start(50*ms, rated(polite.PerSecond(rate))))
			}
			random := rand.New(rand.NewPCG(1, 2))
			for w.now() < 10*sec {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(sec) / offered))
				p := fleet[random.IntN(processes)]
				w.calls.Go(func() { assert.True(w, p.succeeds(w.Context(), sec)) })
			}
			w.calls.Wait()
			assert.LessOrEqual(w, w.mostWithin(sec), rate+rate/5)
		})
	}
}

func TestShortRunsStrandLittle(t *testing.T) {
	const quota = 5000
	r := newRig(t)
	for _, rate := range []polite.Rate{storetest.Sliding(quota, 24*time.Hour), storetest.Fixed(quota, 24*time.Hour), storetest.Bucket(1, time.Hour, quota)} {
		for _, roundTrip := range []time.Duration{0, 50 * ms} {
			r.inWorld(fmt.Sprint(rate, " at ", roundTrip), func(w *world) {
				for _, calls := range []int{1, 9, 33, 50, 50, 129} {
					before := len(w.sent)
					p := w.start(roundTrip, rated(rate))
					for range calls {
						require.True(w, p.succeeds(w.Context(), sec))
					}
					time.Sleep(roundTrip)
					p.end()
					require.Len(w, w.sent, before+calls)
				}
				short := len(w.sent)
				w.start(0, rated(rate)).keepBusy(1, w.now()+sec)
				lost := quota - w.sentBetween(0, time.Hour)
				assert.True(w, 0 <= lost && lost <= short/10, "%d calls stranded %d", short, lost)
			})
		}
	}
}

func TestIdleProcessGivesItsLeaseBack(t *testing.T) {
	newRig(t).inWorld("", func(w *world) {
		policy := rated(storetest.Fixed(1000, 24*time.Hour))
		idle := w.start(50*ms, policy)
		for range 300 {
			require.True(w, idle.succeeds(w.Context(), sec))
		}
		time.Sleep(sec)
		w.start(0, policy).keepBusy(1, w.now()+sec)
		assert.Equal(w, 1000, w.sentBetween(0, time.Hour))
	})
}

func TestLateRefundIsNotCreditedToALaterCall(t *testing.T) {
	r := newRig(t)
	for _, rate := range []polite.Rate{storetest.Sliding(1000, 2*sec), storetest.Fixed(1000, sec)} {
		r.inWorld(rate.String(), func(w *world) {
			p := w.start(0, rated(storetest.Tokens(rate)))
			p.roundTrip = func(req polite.LeaseRequest) time.Duration { return time.Duration(min(1, len(req.Settled))) * 200 * ms }
			costing := func(n int) context.Context { return polite.WithCost(w.Context(), "tokens", n) }

			time.Sleep(950 * ms)
			first, err := p.get(costing(500), time.Minute)
			require.NoError(w, err)
			defer first.Body.Close()
			time.Sleep(550 * ms)
			require.True(w, p.succeeds(costing(500), time.Minute))
			polite.SettleCost(first, "tokens", 0)
			time.Sleep(400 * ms)
			require.True(w, p.succeeds(costing(1000), time.Minute))
			if rate.Window == polite.SlidingWindow {
				assert.GreaterOrEqual(w, w.sent[2]-w.sent[1], rate.Per)
			} else {
				assert.Equal(w, 2*sec, w.sent[2])
			}
		})
	}
}

func TestReserveAcrossAFleet(t *testing.T) {
	r := newRig(t)
	for _, rate := range []polite.Rate{storetest.Sliding(100, 10*sec), storetest.Fixed(100, 10*sec), storetest.Bucket(100, 10*sec, 100)} {
		r.inWorld(rate.String(), func(w *world) {
			const roundTrip, urgent = 20 * ms, 45
			policy := polite.Policy{Rates: []polite.Rate{rate}, Reserve: 0.2}
			fleet := []*process{w.start(roundTrip, policy), w.start(roundTrip, policy), w.start(roundTrip, policy)}
			fleet[0].keepBusy(10, 30*sec)
			fleet[1].keepBusy(10, 30*sec)
			for i := range urgent {
				time.Sleep(650 * ms)
				assert.True(w, fleet[i%3].succeeds(polite.WithPriority(w.Context(), 1), 5*roundTrip), "at %v", w.now())
			}
			w.calls.Wait()
			assert.InEpsilon(w, fleet[0].count, fleet[1].count, 0.2, "the job's shares")
			assert.GreaterOrEqual(w, len(w.sent), 3*80, "the job has the rest")
		})
	}
}

func TestReportedWindowAtADistance(t *testing.T) {
	r := newRig(t)
	for _, processes := range []int{1, 4} {
		r.inWorld(fmt.Sprint(processes), func(w *world) {
			const limit, window, windows = 500, 5 * sec, 4
			api := politetest.New(politetest.Config{Limit: limit, Window: window, Dialect: politetest.IETFDraft6})
			w.api, w.latency = api, 10*ms
			for range processes {
				w.start(50*ms, rated()).keepBusy(8, windows*window-sec/2)
			}
			w.calls.Wait()
			assert.InEpsilon(w, windows*limit, api.Counts().Admitted, 0.05)
			assert.LessOrEqual(w, api.Counts().Refused, windows*limit/100)
		})
	}
}

func TestVaryingCostsAtADistance(t *testing.T) {
	r := newRig(t)
	for _, rate := range []polite.Rate{storetest.Bucket(10_000, sec, 10_000), storetest.Sliding(50_000, 5*sec)} {
		r.inWorld(rate.String(), func(w *world) {
			const warmUp, measured = 5 * sec, 15 * sec
			p := w.start(50*ms, rated(storetest.Tokens(rate)))
			var tokens atomic.Int64
			for caller := range uint64(50) {
				random := rand.New(rand.NewPCG(caller, 1))
				w.calls.Go(func() {
					for w.now() < warmUp+measured {
						cost := 50 + random.IntN(200)
						assert.True(w, p.succeeds(polite.WithCost(w.Context(), "tokens", cost), time.Minute))
						if now := w.now(); warmUp <= now && now < warmUp+measured {
							tokens.Add(int64(cost))
						}
					}
				})
			}
			w.calls.Wait()
			assert.InEpsilon(w, 150_000, tokens.Load(), 0.05)
		})
	}
}

func TestReserveOfAReportedWindowAcrossAFleet(t *testing.T) {
	newRig(t).inWorld("", func(w *world) {
		api := politetest.New(politetest.Config{Limit: 100, Window: time.Minute, Dialect: politetest.IETFDraft6})
		w.api, w.latency = api, 10*ms
		policy := polite.Policy{Reserve: 0.2}
		fleet := []*process{w.start(20*ms, policy), w.start(20*ms, policy), w.start(20*ms, policy)}
		fleet[0].keepBusy(4, 70*sec)
		fleet[1].keepBusy(4, 70*sec)
		time.Sleep(10 * sec)
		assert.InDelta(w, 80, api.Counts().Admitted, 2)
		for i := range 18 {
			assert.True(w, fleet[i%3].succeeds(polite.WithPriority(w.Context(), 1), sec), "call %d", i)
		}
		assert.Zero(w, api.Counts().Refused)
	})
}

// A newcomer's first long wait is not booked, and must not leave it behind for good.
func TestSlowRateIsSharedEvenly(t *testing.T) {
	newRig(t).inWorld("", func(w *world) {
		const each = 10
		var fleet []*process
		for i := range 4 {
			p := w.start(time.Duration(i)*10*ms, rated(polite.PerMinute(1)))
			fleet = append(fleet, p)
			w.calls.Go(func() {
				req, _ := http.NewRequestWithContext(w.Context(), http.MethodGet, "https://api.test/x", nil)
				for w.now() < 4*each*time.Minute {
					_, err := p.transport.RoundTrip(req)
					assert.NoError(w, err)
				}
			})
			time.Sleep(25 * sec)
		}
		assert.Equal(w, 4*each, w.sentBetween(0, 4*each*time.Minute))
		for _, p := range fleet {
			assert.InDelta(w, each+1, p.count, 2)
		}
	})
}
