package storetest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func testPauses(s suite) {
	s.run("the longest holds everyone", func(r *Rig) {
		r.Member("a").Pausing(time.Minute).Ask(0)
		r.Member("b").Pausing(sec).IsPaused(time.Minute)
		r.Pass(time.Minute)
		r.Member("b").Gets(0)
	})
	s.run("a route's holds that route, and the host's all", func(r *Rig) {
		r.Member("a").On("/x").Pausing(time.Minute).Ask(0)
		r.Member("b").On("/y").Gets(0)
		r.Member("b").Pausing(sec).Ask(0)
		r.Member("b").On("/x").IsPaused(time.Minute)
		r.Member("b").On("/y").IsPaused(sec)
	})
}

func testReportedWindows(s suite) {
	s.run("the fleet spends one count, and waits for its reset", func(r *Rig) {
		r.Member("a").Seeing(5, 0, time.Minute).Gets(0, 0)
		assert.Equal(r, 3, r.Member("b").TakesAll())
		r.Member("a").IsPaused(time.Minute)
		r.Pass(time.Minute)
		r.Member("a").Gets(0, 0, 0, 0, 0, 0)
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
		s.run(name, func(r *Rig) {
			r.Member("a").Seeing(5, 10, time.Minute).Ask(0)
			assert.Equal(r, c.want, r.Member("b").Seeing(c.remaining, 10, c.reset).TakesAll())
		})
	}
	s.run("calls sent before a new window is reported count against it", func(r *Rig) {
		a := r.Member("a")
		a.Seeing(0, 10, time.Minute).Ask(0)
		r.Pass(time.Minute)
		a.Gets(0, 0, 0, 0)
		assert.Equal(r, 6, a.Seeing(9, 10, time.Minute).TakesAll())
		a.IsPaused(time.Minute)
	})
	s.run("a lease leaves some for the others, and gives back what is unsent", func(r *Rig) {
		a, b := r.Member("a"), r.Member("b")
		b.Seeing(100, 100, time.Minute).Ask(0)
		assert.Equal(r, 25, a.Ask(1000).Calls)
		a.Settling(polite.Settlement{N: -20, Unsent: true}).Ask(0)
		assert.Equal(r, 95, b.TakesAll())
	})
	s.run("a window of tokens holds a call that it cannot pay for", func(r *Rig) {
		a := r.Member("a").Seeing(100, 0, time.Minute)
		a.Quotas[0].Reported[0].Unit = "tokens"
		a.Costing("tokens", 70).Gets(0)
		a.IsPaused(time.Minute)
		a.Costing("tokens", 30).Gets(0)
		r.Member("b").IsPaused(time.Minute)
	})
}

func (r *Rig) fleet(n int, rates ...polite.Rate) []*Member {
	var members []*Member
	for i := range n {
		members = append(members, r.Member(fmt.Sprint(i), rates...))
		members[i].Ask(0)
	}
	for _, m := range members {
		require.Equal(r, []int{n}, m.Ask(0).Members)
	}
	return members
}

func testMembers(s suite) {
	count := func(m *Member) int { return m.Ask(0).Members[0] }
	s.run("silent ones leave", func(r *Rig) {
		fleet := r.fleet(3)
		r.Pass(9 * sec)
		assert.Equal(r, 3, count(fleet[0]))
		r.Pass(2 * sec)
		assert.Equal(r, 1, count(fleet[0]))
	})
	s.run("but not while they wait for a slot", func(r *Rig) {
		fleet := r.fleet(3, polite.PerMinute(1))
		for _, m := range fleet {
			m.Ask(1)
		}
		r.Pass(time.Minute)
		assert.Equal(r, 3, count(fleet[0]))
	})
	s.run("nor for the server, unless they miss a whole round", func(r *Rig) {
		fleet := r.fleet(3)
		for _, want := range []int{3, 3, 1} {
			fleet[0].Pausing(time.Hour).Ask(0)
			r.Pass(time.Hour)
			assert.Equal(r, want, count(fleet[0]))
		}
	})
}

func testLostRecord(s suite) {
	s.run("a bucket starts empty, behind the leases that may be out", func(r *Rig) {
		fleet := r.fleet(4, Bucket(1, sec, 100))
		r.lose()
		r.Pass(ms)
		fleet[0].Gets(4 * sec)
		assert.Equal(r, 4, fleet[0].Quotas[0].Members)
		fleet[1].Gets(5 * sec)
	})
	s.run("even if a newcomer has made the new record", func(r *Rig) {
		fleet := r.fleet(1, Bucket(1, sec, 100))
		r.lose()
		r.Pass(ms)
		r.Member("new", Bucket(1, sec, 100)).Gets(0)
		fleet[0].Gets(sec)
	})
	s.run("or it has come back from a snapshot", func(r *Rig) {
		a := r.Member("a", Bucket(1, sec, 100))
		a.Gets(0)
		restore := r.Snapshot()
		r.Pass(5 * sec)
		a.TakesAll()
		restore()
		r.Pass(0)
		a.Gets(sec)
	})
	s.run("one that expired while idle has its burst", func(r *Rig) {
		fleet := r.fleet(4, Bucket(1, sec, 100))
		r.Pass(61 * sec)
		r.lose()
		assert.Equal(r, 100, fleet[0].TakesAll())
	})
	s.run("a sliding window that has passed is not taken for lost", func(r *Rig) {
		a := r.Member("a", Sliding(5, time.Hour))
		a.TakesAll()
		r.Pass(30 * time.Minute)
		a.Ask(0)
		r.Pass(40 * time.Minute)
		assert.Equal(r, 5, a.Knowing(5).TakesAll())
	})
	for _, rate := range []polite.Rate{Fixed(100, time.Hour), Sliding(100, time.Hour)} {
		s.run("members' own counts rebuild "+rate.String(), func(r *Rig) {
			fleet := r.fleet(3, rate)
			r.Pass(sec)
			r.lose()
			assert.Zero(r, fleet[0].Having(40).TakesAll(), "the others are taken to have spent as much")
			r.Pass(ms)
			fleet[1].Having(10).Ask(0)
			assert.Equal(r, 45, fleet[2].Having(5).Settling(polite.Settlement{N: 5, Age: sec}).TakesAll())
		})
		s.run("what one knew the fleet to have spent of "+rate.String()+" stays spent", func(r *Rig) {
			fleet := r.fleet(3, rate)
			r.Pass(sec)
			r.lose()
			spent := func(m *Member) int { r.Pass(ms); return m.Ask(0).Spent[0][0] }
			assert.Equal(r, 60, spent(fleet[0].Having(10).Knowing(60)))
			assert.Equal(r, 60, spent(fleet[1].Having(1).Knowing(20)), "a small count gives none of it back")
			assert.Equal(r, 70, spent(fleet[2].Having(59).Knowing(65)), "and a large one is not added twice")
		})
		s.run("a newcomer's calls add to what is rebuilt of "+rate.String(), func(r *Rig) {
			a := r.Member("a", rate)
			a.Ask(0)
			r.Pass(sec)
			r.lose()
			r.Member("new", rate).Gets(0, 0, 0)
			r.Pass(ms)
			assert.Equal(r, 47, a.Having(50).Knowing(50).TakesAll())
		})
	}
}

func testRejoining(s suite) {
	s.run("calls made meanwhile use up the refill but leave no debt", func(r *Rig) {
		a := r.Member("a", Bucket(10, sec, 100))
		a.TakesAll()
		r.Pass(8 * sec)
		assert.Equal(r, 30, a.Settling(polite.Settlement{N: 50, Age: 8 * sec}).TakesAll())
		a.Settling(polite.Settlement{N: 50, Age: 8 * sec}).Gets(100 * ms)
	})
	s.run("a window is charged its part of them", func(r *Rig) {
		a := r.Member("a", Fixed(100, 10*sec))
		a.Ask(0)
		r.Pass(25 * sec)
		assert.Equal(r, 60, a.Settling(polite.Settlement{N: 200, Age: 25 * sec}).TakesAll())
	})
}
