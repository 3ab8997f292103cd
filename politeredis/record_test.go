package politeredis

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func (m *member) isPaused(d time.Duration) {
	m.rig.Helper()
	lease := m.ask(1)
	assert.Equal(m.rig, []any{0, d, true}, []any{lease.Calls, lease.Wait, lease.Paused})
}

func TestPauses(t *testing.T) {
	r := newRig(t)
	r.run("the longest holds everyone", func(r *rig) {
		r.member("a").pausing(time.Minute).ask(0)
		r.member("b").pausing(sec).isPaused(time.Minute)
		r.pass(time.Minute)
		r.member("b").gets(0)
	})
	r.run("a route's holds that route, and the host's all", func(r *rig) {
		r.member("a").on("/x").pausing(time.Minute).ask(0)
		r.member("b").on("/y").gets(0)
		r.member("b").pausing(sec).ask(0)
		r.member("b").on("/x").isPaused(time.Minute)
		r.member("b").on("/y").isPaused(sec)
	})
}

func TestReportedWindows(t *testing.T) {
	r := newRig(t)
	r.run("the fleet spends one count, and waits for its reset", func(r *rig) {
		r.member("a").seeing(5, 0, time.Minute).gets(0, 0)
		assert.Equal(r, 3, r.member("b").takesAll())
		r.member("a").isPaused(time.Minute)
		r.pass(time.Minute)
		r.member("a").gets(0, 0, 0, 0, 0, 0)
	})
	for name, c := range map[string]struct {
		remaining int
		reset     time.Duration
		want      int
	}{
		"a higher count in the same window is stale": {9, time.Minute + sec, 5},
		"a lower one is believed":                    {2, time.Minute - sec, 2},
		"a later window replaces it":                 {9, 2 * time.Minute, 9},
		"an earlier window is ignored":               {0, sec, 5},
	} {
		r.run(name, func(r *rig) {
			r.member("a").seeing(5, 10, time.Minute).ask(0)
			assert.Equal(r, c.want, r.member("b").seeing(c.remaining, 10, c.reset).takesAll())
		})
	}
	r.run("calls sent before a new window is reported count against it", func(r *rig) {
		a := r.member("a")
		a.seeing(0, 10, time.Minute).ask(0)
		r.pass(time.Minute)
		a.gets(0, 0, 0, 0)
		assert.Equal(r, 6, a.seeing(9, 10, time.Minute).takesAll())
		a.isPaused(time.Minute)
	})
	r.run("a lease leaves some for the others, and gives back what is unsent", func(r *rig) {
		a, b := r.member("a"), r.member("b")
		b.seeing(100, 100, time.Minute).ask(0)
		assert.Equal(r, 25, a.ask(1000).Calls)
		a.settling(polite.Settlement{N: -20, Unsent: true}).ask(0)
		assert.Equal(r, 95, b.takesAll())
	})
	r.run("a window of tokens holds a call that it cannot pay for", func(r *rig) {
		a := r.member("a").seeing(100, 0, time.Minute)
		a.Quotas[0].Reported[0].Unit = "tokens"
		a.costing("tokens", 70).gets(0)
		a.isPaused(time.Minute)
		a.costing("tokens", 30).gets(0)
		r.member("b").isPaused(time.Minute)
	})
}

func (r *rig) fleet(n int, rates ...polite.Rate) []*member {
	var members []*member
	for i := range n {
		members = append(members, r.member(fmt.Sprint(i), rates...))
		members[i].ask(0)
	}
	for _, m := range members {
		require.Equal(r, []int{n}, m.ask(0).Members)
	}
	return members
}

func TestMembers(t *testing.T) {
	r := newRig(t)
	count := func(m *member) int { return m.ask(0).Members[0] }
	r.run("silent ones leave", func(r *rig) {
		fleet := r.fleet(3)
		r.pass(9 * sec)
		assert.Equal(r, 3, count(fleet[0]))
		r.pass(2 * sec)
		assert.Equal(r, 1, count(fleet[0]))
	})
	r.run("but not while they wait for a slot", func(r *rig) {
		fleet := r.fleet(3, polite.PerMinute(1))
		for _, m := range fleet {
			m.ask(1)
		}
		r.pass(time.Minute)
		assert.Equal(r, 3, count(fleet[0]))
	})
	r.run("nor for the server, unless they miss a whole round", func(r *rig) {
		fleet := r.fleet(3)
		for _, want := range []int{3, 3, 1} {
			fleet[0].pausing(time.Hour).ask(0)
			r.pass(time.Hour)
			assert.Equal(r, want, count(fleet[0]))
		}
	})
}

func TestLostRecord(t *testing.T) {
	r := newRig(t)
	r.run("a bucket starts empty, behind the leases that may be out", func(r *rig) {
		fleet := r.fleet(4, bucketOf(1, sec, 100))
		r.flush()
		r.pass(ms)
		fleet[0].gets(4 * sec)
		assert.Equal(r, 4, fleet[0].Quotas[0].Members)
		fleet[1].gets(5 * sec)
	})
	r.run("even if a newcomer has made the new record", func(r *rig) {
		fleet := r.fleet(1, bucketOf(1, sec, 100))
		r.flush()
		r.pass(ms)
		r.member("new", bucketOf(1, sec, 100)).gets(0)
		fleet[0].gets(sec)
	})
	r.run("or it has come back from a snapshot", func(r *rig) {
		a := r.member("a", bucketOf(1, sec, 100))
		a.gets(0)
		snapshot := r.client.Get(r.Context(), r.mainKey()).Val()
		r.pass(5 * sec)
		a.takesAll()
		require.NoError(r, r.client.Set(r.Context(), r.mainKey(), snapshot, time.Minute).Err())
		a.gets(sec)
	})
	r.run("one that expired while idle has its burst", func(r *rig) {
		fleet := r.fleet(4, bucketOf(1, sec, 100))
		r.pass(r.client.PTTL(r.Context(), r.mainKey()).Val() + sec)
		r.flush()
		assert.Equal(r, 100, fleet[0].takesAll())
	})
	for _, rate := range []polite.Rate{fixedOf(100, time.Hour), slidingOf(100, time.Hour)} {
		r.run("members' own counts rebuild "+rate.String(), func(r *rig) {
			fleet := r.fleet(3, rate)
			r.pass(sec)
			r.flush()
			assert.Zero(r, fleet[0].having(40).takesAll(), "the others are taken to have spent as much")
			r.pass(ms)
			fleet[1].having(10).ask(0)
			assert.Equal(r, 45, fleet[2].having(5).settling(polite.Settlement{N: 5, Age: sec}).takesAll())
		})
	}
	r.run("a value that is no record is replaced", func(r *rig) {
		require.NoError(r, r.client.Set(r.Context(), r.mainKey(), "\xde\xff", 0).Err())
		r.member("a", polite.PerSecond(1)).gets(0, sec)
	})
}

func TestRejoining(t *testing.T) {
	r := newRig(t)
	r.run("calls made meanwhile use up the refill but leave no debt", func(r *rig) {
		a := r.member("a", bucketOf(10, sec, 100))
		a.takesAll()
		r.pass(8 * sec)
		assert.Equal(r, 30, a.settling(polite.Settlement{N: 50, Age: 8 * sec}).takesAll())
		a.settling(polite.Settlement{N: 50, Age: 8 * sec}).gets(100 * ms)
	})
	r.run("a window is charged its part of them", func(r *rig) {
		a := r.member("a", fixedOf(100, 10*sec))
		a.ask(0)
		r.pass(25 * sec)
		assert.Equal(r, 60, a.settling(polite.Settlement{N: 200, Age: 25 * sec}).takesAll())
	})
}

func TestRecordsAreBounded(t *testing.T) {
	r := newRig(t)
	size := func(r *rig) int { return int(r.client.StrLen(r.Context(), r.mainKey()).Val()) }
	r.run("no rates", func(r *rig) {
		r.member("a").ask(1000)
		assert.Less(r, size(r), 200)
		written := r.client.Get(r.Context(), r.mainKey()).Val()
		r.pass(100 * ms)
		r.member("a").ask(1000)
		assert.Equal(r, written, r.client.Get(r.Context(), r.mainKey()).Val(), "nothing new is not written")
		assert.InDelta(r, time.Minute, r.client.PTTL(r.Context(), r.mainKey()).Val(), float64(10*sec))
	})
	r.run("a window of millions", func(r *rig) {
		a := r.member("a", slidingOf(5_000_000, time.Hour))
		for range 1000 {
			require.Greater(r, a.ask(2000).Calls, 1000)
			r.pass(5 * sec)
		}
		assert.Less(r, size(r), 3000)
		assert.Greater(r, r.client.PTTL(r.Context(), r.mainKey()).Val(), time.Hour)
	})
	r.run("members, rates and windows without end", func(r *rig) {
		var sizes []int
		for i := range 1200 {
			m := r.member(fmt.Sprintf("%04d", i), fixedOf(1e6+i, time.Hour)).seeing(1e6, 0, time.Hour)
			m.Quotas[0].Reported[0].Name = m.Member
			m.ask(0)
			r.pass(ms)
			sizes = append(sizes, size(r))
		}
		assert.Equal(r, sizes[1100], sizes[1199])
	})
}
