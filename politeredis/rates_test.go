package politeredis

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestRates(t *testing.T) {
	r := newRig(t)
	r.run("members take even slots in the order they ask", func(r *rig) {
		a, b := r.member("a", polite.PerSecond(10)), r.member("b", polite.PerSecond(10))
		a.gets(0)
		b.gets(100 * ms)
		a.gets(200 * ms)
		r.pass(time.Minute)
		b.gets(0, 100*ms)
	})
	r.run("a burst is the fleet's", func(r *rig) {
		r.member("a", bucketOf(1, sec, 3)).gets(0, 0)
		r.member("b", bucketOf(1, sec, 3)).gets(0, sec, 2*sec)
	})
	r.run("a cost above the burst is paid off afterwards", func(r *rig) {
		r.member("a", tokens(bucketOf(100, sec, 50))).costing("tokens", 500).gets(0, 5*sec)
		r.member("b", tokens(bucketOf(100, sec, 50))).gets(0)
	})
	r.run("a fixed window follows the clock and cuts a lease short", func(r *rig) {
		r.pass(time.Minute - 10*ms)
		a := r.member("a", fixedOf(2, time.Minute))
		assert.Equal(r, 10*ms, a.ask(1).Valid)
		a.gets(0, 10*ms, 10*ms, time.Minute+10*ms)
	})
	r.run("a sliding window counts a call from the end of its lease", func(r *rig) {
		a := r.member("a", slidingOf(2, time.Minute))
		a.gets(0)
		r.pass(10 * sec)
		a.gets(0, 50*sec+grace, time.Minute+grace)
	})
	r.run("several hold at once", func(r *rig) {
		r.member("a", polite.PerSecond(10), fixedOf(3, time.Minute)).gets(0, 100*ms, 200*ms, time.Minute, time.Minute+100*ms)
	})
	r.run("partitions are apart, under a total", func(r *rig) {
		for i, partition := range []string{"x", "y", "z"} {
			m := r.member("a", polite.PerSecond(10)).on("", polite.PerMinute(1))
			m.Quotas[0].Quota.Partition, m.Quotas[1].Quota.Total = partition, true
			m.gets(time.Duration(i) * 100 * ms)
		}
	})
	r.run("nothing is reserved past MaxWait", func(r *rig) {
		a := r.member("a", polite.PerMinute(1))
		a.gets(0)
		a.MaxWait = 59 * sec
		lease := a.ask(1)
		assert.Equal(r, []any{0, time.Minute, false}, []any{lease.Calls, lease.Wait, lease.Paused})
		a.MaxWait = time.Minute
		a.gets(time.Minute)
	})
	r.run("the largest values do not overflow", func(r *rig) {
		a := r.member("a", bucketOf(1, math.MaxInt64, 0), slidingOf(math.MaxInt, 1)).costing("", math.MaxInt32)
		a.gets(0)
		assert.Greater(r, a.ask(1).Wait, 40*365*24*time.Hour)
	})
}

func TestLeaseSize(t *testing.T) {
	r := newRig(t)
	for name, c := range map[string]struct {
		rates []polite.Rate
		calls int
		gap   time.Duration
	}{
		"low rate":     {[]polite.Rate{polite.PerSecond(50)}, 1, 0},
		"high rate":    {[]polite.Rate{polite.PerSecond(10_000)}, 250, 100 * time.Microsecond},
		"with a burst": {[]polite.Rate{bucketOf(1000, sec, 100)}, 25, 0},
		"small window": {[]polite.Rate{fixedOf(100, time.Minute)}, 1, 0},
		"large window": {[]polite.Rate{slidingOf(500_000, 24*time.Hour)}, 500, 0},
		"two rates":    {[]polite.Rate{polite.PerSecond(1000), polite.PerSecond(200)}, 5, 5 * ms},
		"no rate":      {nil, 5000, 0},
	} {
		r.run(name, func(r *rig) {
			lease := r.member("a", c.rates...).ask(5000)
			assert.Equal(r, c.calls, lease.Calls)
			assert.Equal(r, c.gap, lease.Gap)
			assert.Equal(r, time.Duration(c.calls-1)*c.gap+grace, lease.Valid)
		})
	}
	r.run("a busy member's round trip is made up", func(r *rig) {
		a, calls := r.member("a", polite.PerSecond(10_000)), 0
		for r.now < 2*sec {
			lease := a.ask(5000)
			calls += lease.Calls
			r.pass(lease.Wait + time.Duration(lease.Calls-1)*lease.Gap + 2*ms)
		}
		assert.InEpsilon(r, 10_000, float64(calls)/r.now.Seconds(), 0.005)
	})
}

func TestNarrowQuotas(t *testing.T) {
	r := newRig(t)
	slow := func(r *rig, name string) *member {
		return r.member(name, polite.PerSecond(100)).on("/slow", polite.PerSecond(1))
	}
	r.run("a slow route does not hold the host, and members take turns on it", func(r *rig) {
		a, b, c := slow(r, "a"), slow(r, "b"), slow(r, "c")
		a.gets(0)
		for i, m := range []*member{b, c, a} {
			lease := m.ask(1)
			assert.Zero(r, lease.Calls)
			assert.Equal(r, time.Duration(i+1)*sec-10*ms, lease.Wait, "less the host's backlog")
		}
		r.member("d", polite.PerSecond(100)).gets(10 * ms)

		r.pass(sec + 2*ms)
		assert.Zero(r, slow(r, "e").ask(1).Calls, "a newcomer may not take the turn of one who is a little late")
		b.gets(0)
		r.pass(sec - 2*ms)
		c.gets(2 * ms)
	})
	r.run("a turn that is not taken lapses", func(r *rig) {
		slow(r, "a").gets(0)
		slow(r, "b").ask(1)
		r.pass(2 * sec)
		slow(r, "c").gets(0)
	})
	r.run("under a host with no rate a route reserves as usual", func(r *rig) {
		r.member("a").on("/slow", polite.PerSecond(1)).gets(0, sec, 2*sec)
	})
}

func TestSettlements(t *testing.T) {
	r := newRig(t)
	for _, rate := range []polite.Rate{fixedOf(10, time.Minute), slidingOf(10, time.Minute), bucketOf(10, 1000*time.Hour, 10)} {
		r.run(rate.String(), func(r *rig) {
			a := r.member("a", rate)
			a.costing("", 8).gets(0)
			r.pass(sec)
			a.costing("", 1).settling(polite.Settlement{N: -5, Age: sec}, polite.Settlement{N: 1}, polite.Settlement{Unit: "other", N: 9})
			assert.Equal(r, 6, a.takesAll())
		})
	}
	for _, rate := range []polite.Rate{fixedOf(10, time.Minute), slidingOf(10, time.Minute)} {
		r.run("a refund does not reach a later window of "+rate.String(), func(r *rig) {
			a := r.member("a", rate)
			a.gets(0)
			r.pass(61 * sec)
			require.Equal(r, 10, a.takesAll())
			assert.Zero(r, a.settling(polite.Settlement{N: -1, Age: 61 * sec}).takesAll())
			assert.Equal(r, 2, a.settling(polite.Settlement{N: -2, Unsent: true}).takesAll())
		})
	}
	r.run("an unsent call gives a bucket nothing back", func(r *rig) {
		a := r.member("a", polite.PerSecond(1))
		a.gets(0, sec)
		a.settling(polite.Settlement{N: -1, Unsent: true}).gets(2 * sec)
	})
	r.run("a request sent twice refunds once", func(r *rig) {
		a := r.member("a", fixedOf(10, time.Minute))
		a.takesAll()
		a.settling(polite.Settlement{N: -3}).ask(0)
		r.serial.Add(-1)
		a.settling(polite.Settlement{N: -3}).ask(0)
		assert.Equal(r, 3, a.takesAll())
	})
}

func TestRollingDeploy(t *testing.T) {
	r := newRig(t)
	r.run("the stricter rate holds until its last member has gone", func(r *rig) {
		old, young := r.member("old", polite.PerSecond(1)), r.member("young", polite.PerMinute(600))
		old.gets(0)
		young.gets(sec, 2*sec)
		old.gets(3 * sec)
		r.pass(14 * sec)
		young.gets(0, 100*ms)
	})
	r.run("a member that changes its rate is free of the old one", func(r *rig) {
		r.member("a", polite.PerHour(1)).gets(0)
		r.member("a", polite.PerSecond(10)).gets(100*ms, 200*ms)
	})
	r.run("a new rate starts with what was spent", func(r *rig) {
		r.member("old", fixedOf(10, time.Hour)).takesAll()
		r.pass(time.Minute)
		assert.Equal(r, 5, r.member("young", slidingOf(15, time.Hour)).takesAll())
	})
	r.run("a quiet member's window counts the others' calls", func(r *rig) {
		quiet := r.member("quiet", fixedOf(10, time.Hour))
		quiet.gets(0)
		r.pass(time.Minute)
		r.member("other").gets(0, 0, 0)
		assert.Equal(r, 6, quiet.takesAll())
	})
}

// Whatever members ask for, and however late in its lease each call goes, no
// window is overdrawn, and no bucket by more than a lease can be late.
func TestRandomFleetsKeepToTheRate(t *testing.T) {
	r := newRig(t)
	for _, rate := range []polite.Rate{polite.PerSecond(400), bucketOf(40, sec, 30), fixedOf(300, sec), slidingOf(300, sec), slidingOf(7, sec)} {
		r.run(rate.String(), func(r *rig) {
			random := rand.New(rand.NewPCG(5, 5))
			var sent []time.Duration
			for range 500 {
				m := r.member(fmt.Sprint(random.IntN(5)), rate)
				cost := 1 + random.IntN(3)
				m.MaxWait = time.Duration(random.IntN(500)) * ms
				lease := m.costing("", cost).ask(1 + random.IntN(20))
				for i := range lease.Calls {
					due := time.Duration(i) * lease.Gap
					if due < lease.Valid {
						at := r.now + lease.Wait + due + time.Duration(random.Int64N(int64(lease.Valid-due)))
						sent = append(sent, slices.Repeat([]time.Duration{at}, cost)...)
					}
				}
				r.pass(time.Duration(random.IntN(20)) * ms)
			}
			slices.Sort(sent)
			require.Greater(r, float64(len(sent)), 0.8*float64(rate.N)*r.now.Seconds(), "the rate is used")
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
