package storetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func testRates(s suite) {
	s.run("members take even slots in the order they ask", func(r *Rig) {
		a, b := r.Member("a", polite.PerSecond(10)), r.Member("b", polite.PerSecond(10))
		a.Gets(0)
		b.Gets(100 * ms)
		a.Gets(200 * ms)
		r.Pass(time.Minute)
		b.Gets(0, 100*ms)
	})
	s.run("a burst is the fleet's", func(r *Rig) {
		r.Member("a", Bucket(1, sec, 3)).Gets(0, 0)
		r.Member("b", Bucket(1, sec, 3)).Gets(0, sec, 2*sec)
	})
	s.run("a cost above the burst is paid off afterwards", func(r *Rig) {
		r.Member("a", Tokens(Bucket(100, sec, 50))).Costing("tokens", 500).Gets(0, 5*sec)
		r.Member("b", Tokens(Bucket(100, sec, 50))).Gets(0)
	})
	s.run("and what it overstated comes back, however far above", func(r *Rig) {
		a := r.Member("a", Tokens(Bucket(100, sec, 50))).Costing("tokens", 500)
		a.Gets(0)
		a.Settling(polite.Settlement{Unit: "tokens", N: -400}).Gets(sec)
	})
	s.run("a cheap call does not pass a dear one that waits for a window", func(r *Rig) {
		for route, rate := range map[string]polite.Rate{"/fixed": Fixed(10, time.Minute), "/sliding": Sliding(10, time.Minute)} {
			r.Member("a").On(route, rate).Costing("", 8).Gets(0)
			assert.GreaterOrEqual(r, r.Member("a").On(route, rate).Costing("", 5).Ask(1).Wait, time.Minute)
			assert.Zero(r, r.Member("b").On(route, rate).TakesAll(), route)
		}
	})
	s.run("a fixed window follows the clock and cuts a lease short", func(r *Rig) {
		r.Pass(time.Minute - 10*ms)
		a := r.Member("a", Fixed(2, time.Minute))
		assert.Equal(r, 10*ms, a.Ask(1).Valid)
		a.Gets(0, 10*ms, 10*ms, time.Minute+10*ms)
	})
	s.run("a sliding window counts a call from the end of its lease", func(r *Rig) {
		a := r.Member("a", Sliding(2, time.Minute))
		a.Gets(0)
		r.Pass(10 * sec)
		a.Gets(0, 50*sec+grace, time.Minute+grace)
	})
	s.run("several hold at once", func(r *Rig) {
		r.Member("a", polite.PerSecond(10), Fixed(3, time.Minute)).Gets(0, 100*ms, 200*ms, time.Minute, time.Minute+100*ms)
	})
	s.run("partitions are apart, under a total", func(r *Rig) {
		for i, partition := range []string{"x", "y", "z"} {
			m := r.Member("a", polite.PerSecond(10)).On("", polite.PerMinute(1))
			m.Quotas[0].Quota.Partition, m.Quotas[1].Quota.Total = partition, true
			m.Gets(time.Duration(i) * 100 * ms)
		}
	})
	s.run("nothing is reserved past MaxWait", func(r *Rig) {
		a := r.Member("a", polite.PerMinute(1))
		a.Gets(0)
		a.MaxWait = 59 * sec
		a.IsPutOff(time.Minute)
		a.MaxWait = time.Minute
		a.Gets(time.Minute)
	})
	s.run("the largest values do not overflow", func(r *Rig) {
		a := r.Member("a", Bucket(1, math.MaxInt64, 0), Sliding(math.MaxInt, 1)).Costing("", math.MaxInt32)
		a.Gets(0)
		assert.Greater(r, a.Ask(1).Wait, 40*365*24*time.Hour)
	})
}

func testLeaseSize(s suite) {
	for name, c := range map[string]struct {
		rates []polite.Rate
		calls int
		gap   time.Duration
	}{
		"low rate":     {[]polite.Rate{polite.PerSecond(50)}, 1, 0},
		"high rate":    {[]polite.Rate{polite.PerSecond(10_000)}, 250, 100 * time.Microsecond},
		"with a burst": {[]polite.Rate{Bucket(1000, sec, 100)}, 50, 0},
		"small window": {[]polite.Rate{Fixed(100, time.Minute)}, 50, 0},
		"large window": {[]polite.Rate{Sliding(500_000, day)}, 5000, 0},
		"two rates":    {[]polite.Rate{polite.PerSecond(1000), polite.PerSecond(200)}, 5, 5 * ms},
		"no rate":      {nil, 5000, 0},
	} {
		s.run(name, func(r *Rig) {
			lease := r.Member("a", c.rates...).Ask(5000)
			assert.Equal(r, c.calls, lease.Calls)
			assert.Equal(r, c.gap, lease.Gap)
			assert.Equal(r, time.Duration(c.calls-1)*c.gap+grace, lease.Valid)
		})
	}
	s.run("a lease takes half of a member's share of what can go at once", func(r *Rig) {
		fleet := r.fleet(5, Fixed(1000, day))
		assert.Equal(r, 100, fleet[0].Ask(5000).Calls)
		assert.Equal(r, 90, fleet[1].Ask(5000).Calls)
		assert.Equal(r, 7, fleet[2].Ask(7).Calls)
	})
	s.run("a busy member's round trip is made up", func(r *Rig) {
		a, calls := r.Member("a", polite.PerSecond(10_000)), 0
		for r.Now < 2*sec {
			lease := a.Ask(5000)
			calls += lease.Calls
			r.Pass(lease.Wait + time.Duration(lease.Calls-1)*lease.Gap + 2*ms)
		}
		assert.InEpsilon(r, 10_000, float64(calls)/r.Now.Seconds(), 0.005)
	})
}

func testNarrowQuotas(s suite) {
	slow := func(r *Rig, name string) *Member {
		return r.Member(name, polite.PerSecond(100)).On("/slow", polite.PerSecond(1))
	}
	s.run("a slow route does not hold the host, and members take turns on it", func(r *Rig) {
		a, b, c := slow(r, "a"), slow(r, "b"), slow(r, "c")
		a.Gets(0)
		for i, m := range []*Member{b, c, a} {
			lease := m.Ask(1)
			assert.Zero(r, lease.Calls)
			assert.Equal(r, time.Duration(i+1)*sec-10*ms, lease.Wait, "less the host's backlog")
		}
		r.Member("d", polite.PerSecond(100)).Gets(10 * ms)

		r.Pass(sec + 2*ms)
		assert.Zero(r, slow(r, "e").Ask(1).Calls, "a newcomer may not take the turn of one who is a little late")
		b.Gets(0)
		r.Pass(sec - 2*ms)
		c.Gets(2 * ms)
	})
	s.run("a turn that is not taken lapses", func(r *Rig) {
		slow(r, "a").Gets(0)
		slow(r, "b").Ask(1)
		r.Pass(2 * sec)
		slow(r, "c").Gets(0)
	})
	s.run("under a host with no rate a route reserves as usual", func(r *Rig) {
		r.Member("a").On("/slow", polite.PerSecond(1)).Gets(0, sec, 2*sec)
	})
}

func testSettlements(s suite) {
	for _, rate := range []polite.Rate{Fixed(10, time.Minute), Sliding(10, time.Minute), Bucket(10, 1000*time.Hour, 10)} {
		s.run(rate.String(), func(r *Rig) {
			a := r.Member("a", rate)
			a.Costing("", 8).Gets(0)
			r.Pass(sec)
			a.Costing("", 1).Settling(polite.Settlement{N: -5, Age: sec}, polite.Settlement{N: 1}, polite.Settlement{Unit: "other", N: 9})
			assert.Equal(r, 6, a.TakesAll())
		})
	}
	for _, rate := range []polite.Rate{Fixed(10, time.Minute), Sliding(10, time.Minute)} {
		s.run("a refund does not reach a later window of "+rate.String(), func(r *Rig) {
			a := r.Member("a", rate)
			a.Gets(0)
			r.Pass(61 * sec)
			require.Equal(r, 10, a.TakesAll())
			assert.Zero(r, a.Settling(polite.Settlement{N: -1, Age: 61 * sec}).TakesAll())
			assert.Equal(r, 2, a.Settling(polite.Settlement{N: -2, Unsent: true}).TakesAll())
		})
	}
	s.run("an unsent call gives a bucket nothing back", func(r *Rig) {
		a := r.Member("a", polite.PerSecond(1))
		a.Gets(0, sec)
		a.Settling(polite.Settlement{N: -1, Unsent: true}).Gets(2 * sec)
	})
}

func testRollingDeploy(s suite) {
	s.run("the stricter rate holds until its last member has gone", func(r *Rig) {
		old, young := r.Member("old", polite.PerSecond(1)), r.Member("young", polite.PerMinute(600))
		old.Gets(0)
		young.Gets(sec, 2*sec)
		old.Gets(3 * sec)
		r.Pass(14 * sec)
		young.Gets(0, 100*ms)
	})
	s.run("a member that changes its rate is free of the old one", func(r *Rig) {
		r.Member("a", polite.PerHour(1)).Gets(0)
		r.Member("a", polite.PerSecond(10)).Gets(100*ms, 200*ms)
	})
	s.run("a new rate starts with what was spent", func(r *Rig) {
		r.Member("old", Fixed(10, time.Hour)).TakesAll()
		r.Pass(time.Minute)
		assert.Equal(r, 5, r.Member("young", Sliding(15, time.Hour)).TakesAll())
	})
	s.run("a quiet member's window counts the others' calls", func(r *Rig) {
		quiet := r.Member("quiet", Fixed(10, time.Hour))
		quiet.Gets(0)
		r.Pass(time.Minute)
		r.Member("other").Gets(0, 0, 0)
		assert.Equal(r, 6, quiet.TakesAll())
	})
}

// Whatever members ask for, and however late in its lease each call goes, no
// window is overdrawn, and no bucket by more than a lease can be late.
func testRandomFleets(s suite) {
	for _, rate := range []polite.Rate{polite.PerSecond(400), Bucket(40, sec, 30), Fixed(300, sec), Sliding(300, sec), Sliding(7, sec)} {
		s.run(rate.String(), func(r *Rig) {
			random := rand.New(rand.NewPCG(5, 5))
			var sent []time.Duration
			for range 500 {
				m := r.Member(fmt.Sprint(random.IntN(5)), rate)
				cost := 1 + random.IntN(3)
				m.MaxWait = time.Duration(random.IntN(500)) * ms
				lease := m.Costing("", cost).Ask(1 + random.IntN(20))
				for i := range lease.Calls {
					due := time.Duration(i) * lease.Gap
					if due < lease.Valid {
						at := r.Now + lease.Wait + due + time.Duration(random.Int64N(int64(lease.Valid-due)))
						sent = append(sent, slices.Repeat([]time.Duration{at}, cost)...)
					}
				}
				r.Pass(time.Duration(random.IntN(20)) * ms)
			}
			slices.Sort(sent)
			require.Greater(r, float64(len(sent)), 0.8*float64(rate.N)*r.Now.Seconds(), "the rate is used")
			level := 0.0
			for i := 1; i < len(sent); i++ {
				switch {
				case rate.Window == 0:
					level = max(0, level+1-(sent[i]-sent[i-1]).Seconds()*float64(rate.N))
					require.LessOrEqual(r, level, float64(max(rate.Burst, 3))+0.06*float64(rate.N))
				case i < rate.N:
				case rate.Window == polite.FixedWindow:
					require.NotEqual(r, sent[i]/sec, sent[i-rate.N]/sec)
				default:
					require.GreaterOrEqual(r, sent[i]-sent[i-rate.N], sec)
				}
			}
		})
	}
}
