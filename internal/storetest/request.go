package storetest

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func testRequests(s suite) {
	s.run("every field of a quota's name tells it from the others", func(r *Rig) {
		ids := []polite.QuotaID{
			{Host: "x"}, {Host: "y"}, {Group: "x"}, {Host: "x", Total: true},
			{Host: "x", Partition: "1"}, {Host: "x", Route: "1"}, {Host: "x", Bucket: "1"}, {Host: "x", Scope: "1"},
			{Host: "x", Partition: "11"}, {Host: "x", Partition: "1", Route: "1"}, {Host: "x", Bucket: "1", Scope: "1"},
			{Host: "x", Route: "\x00\xff"}, {Host: "x", Route: "\x00\xfe"},
		}
		for _, wait := range []time.Duration{0, time.Hour} {
			for _, id := range ids {
				m := r.Member("a", polite.PerHour(1))
				m.Quotas[0].Quota = id
				assert.Equal(r, wait, m.Ask(1).Wait, "%+v", id)
			}
		}
	})
	s.run("one that makes no sense is refused, and spoils nothing", func(r *Rig) {
		_, err := r.Lease(r.Context(), polite.LeaseRequest{})
		require.ErrorContains(r, err, "no quota")
		for _, rate := range []polite.Rate{{N: 1}, {Per: sec}, {N: 1, Per: sec, Window: 9}, {N: 1, Months: 1}, Daily(1, "Mars/Olympus")} {
			_, err = r.Lease(r.Context(), r.Member("a", rate).LeaseRequest)
			require.ErrorContains(r, err, "not a valid rate")
		}
		r.Member("a", polite.PerSecond(1)).Gets(0, sec)
	})
	s.run("many at once get one window between them", func(r *Rig) {
		var granted atomic.Int64
		var members sync.WaitGroup
		for range 100 {
			m := r.Member("a", Fixed(30, day))
			m.Calls, m.MaxWait = 1, 0
			members.Go(func() {
				lease, err := r.Lease(r.Context(), m.LeaseRequest)
				assert.NoError(r, err)
				granted.Add(int64(lease.Calls))
			})
		}
		members.Wait()
		assert.EqualValues(r, 30, granted.Load())
	})
}

func testSpan(s suite) {
	for span, want := range map[time.Duration]time.Duration{-sec: grace, ms: grace, 200 * ms: 200 * ms, time.Hour: sec} {
		s.run("a lease covers a span of "+span.String(), func(r *Rig) {
			lease := r.Member("a", polite.PerSecond(1000)).Spanning(span).Ask(5000)
			assert.Equal(r, int(want/ms), lease.Calls)
			assert.Equal(r, ms, lease.Gap)
			assert.Equal(r, want-ms+want, lease.Valid, "and may be as late")
		})
	}
	s.run("a member that must ask early needs no turn for that", func(r *Rig) {
		routed := func(span time.Duration) *Member {
			return r.Member("a", polite.PerSecond(1000)).On("/x", polite.PerSecond(100)).Spanning(span)
		}
		routed(0).Gets(0)
		routed(10 * ms).Gets(10 * ms)
		assert.Zero(r, routed(5*ms).Ask(1).Calls)
	})
	s.run("lateness costs a sliding window at most a fortieth", func(r *Rig) {
		for per, want := range map[time.Duration]time.Duration{100 * ms: grace, 4 * sec: 100 * ms, time.Minute: 200 * ms} {
			lease := r.Member("a").On(per.String(), Sliding(10, per)).Spanning(200 * ms).Ask(1)
			assert.Equal(r, want, lease.Valid, per)
		}
	})
	s.run("a distant member's turn waits longer for it", func(r *Rig) {
		slow := func(name string) *Member {
			return r.Member(name, polite.PerSecond(100)).On("/slow", polite.PerSecond(1)).Spanning(300 * ms)
		}
		slow("a").Gets(0)
		slow("b").IsPutOff(990 * ms)
		r.Pass(1300 * ms)
		assert.Zero(r, slow("c").Ask(1).Calls)
		slow("b").Gets(0)
	})
}

func testBookings(s suite) {
	for _, rate := range []polite.Rate{Fixed(10, time.Minute), Sliding(10, time.Minute)} {
		s.run("a delayed refund does not reach a later window of "+rate.String(), func(r *Rig) {
			a, b := r.Member("a", rate), r.Member("b", rate)
			old := a.Ask(4)
			require.NotZero(r, old.Booking)
			r.Pass(61 * sec)
			recent := b.Ask(3)
			require.Equal(r, 7, b.TakesAll())
			assert.Zero(r, a.Settling(polite.Settlement{N: -4, Unsent: true, Booking: old.Booking}).TakesAll())
			assert.Equal(r, 3, b.Settling(polite.Settlement{N: -3, Age: time.Hour, Unsent: true, Booking: recent.Booking}).TakesAll())
		})
	}
	s.run("nor a later entry of a sliding window", func(r *Rig) {
		a, b := r.Member("a", Sliding(10, time.Minute)), r.Member("b", Sliding(10, time.Minute))
		old := a.Ask(4)
		r.Pass(30 * sec)
		require.Equal(r, 6, b.TakesAll())
		a.Settling(polite.Settlement{N: -4, Unsent: true, Booking: old.Booking}).Ask(0)
		r.Pass(31 * sec)
		assert.Equal(r, 4, b.TakesAll())
	})
	s.run("nor a later reported window", func(r *Rig) {
		a := r.Member("a")
		old := a.Seeing(10, 10, time.Minute).Ask(2)
		r.Pass(2 * time.Minute)
		require.Equal(r, 5, a.Seeing(5, 10, time.Minute).TakesAll())
		assert.Zero(r, a.Settling(polite.Settlement{N: -2, Unsent: true, Booking: old.Booking}).TakesAll())
	})
}

func testReserve(s suite) {
	for _, rate := range []polite.Rate{Fixed(10, time.Hour), Sliding(10, time.Hour), Bucket(10, time.Hour, 10)} {
		s.run("only urgent calls get the last of "+rate.String(), func(r *Rig) {
			bulk := r.Member("bulk", rate).Leaving(0.3)
			assert.Equal(r, 7, bulk.TakesAll())
			waiting := bulk.Ask(1)
			assert.Zero(r, waiting.Calls, "a booking would keep urgent calls waiting")
			assert.False(r, waiting.Paused)
			assert.Equal(r, 3, r.Member("urgent", rate).TakesAll())
		})
	}
	s.run("an even pace has nothing to keep", func(r *Rig) {
		r.Member("a", polite.PerSecond(1)).Leaving(0.9).Gets(0, sec, 2*sec)
	})
	s.run("a call too dear for the rest goes when nothing is spent", func(r *Rig) {
		assert.Equal(r, 1, r.Member("a", Fixed(10, time.Hour)).Leaving(0.5).Costing("", 8).TakesAll())
	})
	s.run("a lease is sized by what is not kept", func(r *Rig) {
		assert.Equal(r, 30, r.Member("a", Fixed(100, time.Hour)).Leaving(0.4).Ask(1000).Calls)
	})
	s.run("members that wait for it take turns", func(r *Rig) {
		bulk := func(name string) *Member { return r.Member(name, Bucket(1, sec, 4)).Leaving(0.5) }
		bulk("a").Gets(0, 0)
		bulk("b").IsPutOff(sec - grace)
		r.Pass(ms)
		bulk("a").IsPutOff(2*sec - grace - ms)
		r.Pass(sec - grace - ms)
		assert.Zero(r, bulk("a").Ask(1).Calls)
		bulk("b").Gets(grace)
	})
	s.run("one that cannot wait is told the whole wait", func(r *Rig) {
		a := r.Member("a", Fixed(2, time.Hour)).Leaving(0.5)
		a.Gets(0)
		a.MaxWait = time.Minute
		a.IsPutOff(time.Hour)
	})
	s.run("only urgent calls get the last of a reported window", func(r *Rig) {
		bulk := r.Member("bulk").Leaving(0.1)
		assert.Equal(r, 5, bulk.Seeing(15, 100, time.Minute).TakesAll())
		bulk.IsPutOff(time.Minute)
		assert.EqualValues(r, "quota", bulk.Ask(1).Reason)
		assert.Equal(r, 10, r.Member("urgent").TakesAll())
		bulk.IsPaused(time.Minute)
	})
	s.run("unless its limit is unknown", func(r *Rig) {
		assert.Equal(r, 15, r.Member("bulk").Leaving(0.5).Seeing(15, 0, time.Minute).TakesAll())
	})
}

func testSpent(s suite) {
	s.run("it is the fleet's, for each rate in the member's order", func(r *Rig) {
		rates := []polite.Rate{Sliding(10, time.Minute), Bucket(10, sec, 10), Fixed(20, day)}
		r.Member("a", rates...).Gets(0, 0, 0)
		assert.Equal(r, [][]int{{4, 0, 4}}, r.Member("b", rates...).Ask(1).Spent)
		r.Pass(time.Minute + sec)
		assert.Equal(r, [][]int{nil, {4, 0}}, r.Member("c", rates[2], rates[0]).On("/x").Ask(0).Spent)
	})
	for _, rate := range []polite.Rate{Fixed(2, time.Hour), Sliding(2, time.Hour)} {
		s.run("all of "+rate.String()+" is while calls are booked beyond it", func(r *Rig) {
			a := r.Member("a", rate)
			a.Gets(0, 0)
			lease := a.Ask(1)
			assert.Equal(r, []any{1, [][]int{{2}}}, []any{lease.Calls, lease.Spent})
		})
	}
}

func testWithdrawal(s suite) {
	s.run("it lifts a window until that has passed, whatever is reported of it", func(r *Rig) {
		a, b := r.Member("a"), r.Member("b")
		a.Seeing(0, 100, time.Hour).IsPaused(time.Hour)
		a.Quotas[0].Withdrawn = []string{"core", "unknown"}
		a.Gets(0)
		b.Seeing(0, 100, time.Hour).Leaving(0.5).Gets(0)
		r.Pass(time.Hour + time.Minute)
		b.Seeing(0, 100, time.Hour).IsPaused(time.Hour)
	})
}
