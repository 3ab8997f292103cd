package storetest

// This file is what members learn and a store passes on or keeps them to.

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func testHolds(s suite) {
	s.run("every member hears the longest until it ends, and nothing is paused", func(r *Rig) {
		r.Member("a").Holding("y", time.Hour).Holding("x", time.Minute).Holding("", time.Hour).Holding("z", 0).Ask(0)
		r.Pass(sec)
		lease := r.Member("b").Holding("y", sec).Ask(1)
		assert.Equal(r, 1, lease.Calls)
		assert.Equal(r, map[string]time.Duration{"x": 59 * sec, "y": time.Hour - sec}, lease.Holds)
		r.Pass(30*time.Minute - sec)
		assert.Equal(r, map[string]time.Duration{"y": 30 * time.Minute}, r.Member("c").Ask(0).Holds)
		r.Pass(30 * time.Minute)
		assert.Nil(r, r.Member("c").Ask(0).Holds)
	})
	s.run("a lease has those of all its quotas, and of no other", func(r *Rig) {
		r.Member("a").Holding("x", sec).Holding("y", time.Hour).Ask(0)
		r.Member("a").On("/other").Holding("z", time.Hour).Ask(0)
		lease := r.Member("b").On("/route").Holding("x", time.Minute).Pausing(sec).Ask(1)
		assert.True(r, lease.Paused)
		assert.Equal(r, map[string]time.Duration{"x": time.Minute, "y": time.Hour}, lease.Holds)
	})
	s.run("a quota keeps the 64 that end last", func(r *Rig) {
		a := r.Member("a")
		for i := range 100 {
			minutes := 1 + i*37%100
			a.Holding(fmt.Sprintf("%03d", minutes), time.Duration(minutes)*time.Minute)
		}
		holds := a.Ask(0).Holds
		require.Len(r, holds, 64)
		for minutes := 37; minutes <= 100; minutes++ {
			assert.Equal(r, time.Duration(minutes)*time.Minute, holds[fmt.Sprintf("%03d", minutes)])
		}
	})
}

func testPaces(s suite) {
	paces := func(m *Member) []float64 { return m.Ask(0).Paces }
	s.run("each quota has the last that was reported", func(r *Rig) {
		assert.Equal(r, []float64{0}, paces(r.Member("a")))
		assert.Equal(r, []float64{2.5}, paces(r.Member("a").Pacing(2.5)))
		assert.Equal(r, []float64{0, 2.5}, paces(r.Member("b").On("/x")))
		r.Member("b").Pacing(40).Ask(0)
		assert.Equal(r, []float64{0.125, 40}, paces(r.Member("a").On("/x").Pacing(0.125)))
	})
	s.run("it lasts for two minutes, however often it is read", func(r *Rig) {
		r.Member("a").Pacing(3).Ask(0)
		r.Pass(119 * sec)
		assert.Equal(r, []float64{3}, paces(r.Member("b")))
		r.Pass(2 * sec)
		assert.Equal(r, []float64{0}, paces(r.Member("b")))
	})
	s.run("one that is no positive number paces nothing", func(r *Rig) {
		for _, pace := range []float64{0, -1, math.NaN(), math.Inf(1)} {
			lease := r.Member("a").Pacing(pace).Ask(100)
			assert.Equal(r, []any{100, time.Duration(0), []float64{0}}, []any{lease.Calls, lease.Wait, lease.Paces})
		}
	})
	s.run("a lease has a span of it, and the next member's follows", func(r *Rig) {
		first, second := r.Member("a").Pacing(1000).Ask(100), r.Member("b").Pacing(500).Ask(100)
		assert.Equal(r, []any{25, time.Duration(0), ms}, []any{first.Calls, first.Wait, first.Gap})
		assert.Equal(r, []any{12, 25 * ms, 2 * ms, polite.ReasonLearned}, []any{second.Calls, second.Wait, second.Gap, second.Reason})
	})
	s.run("members come back for their turns, in order", func(r *Rig) {
		const early = grace / 2
		r.Member("a").Pacing(5).Gets(0)
		r.Member("b").Pacing(5).IsPutOff(200*ms - early)
		r.Pass(ms)
		r.Member("c").Pacing(5).IsPutOff(399*ms - early)
		r.Pass(199*ms - early)
		r.Member("a").Pacing(5).IsPutOff(400 * ms)
		r.Member("b").Pacing(5).Gets(early)
	})
	s.run("a member is back within a second, and one that is not loses its turn", func(r *Rig) {
		r.Member("a").Pacing(0.5).Gets(0)
		r.Member("b").Pacing(0.5).IsPutOff(sec)
		r.Pass(2 * sec)
		r.Member("c").Pacing(0.5).Gets(0)
	})
	s.run("a call that cannot wait takes no turn, and one that states no pace does not wait", func(r *Rig) {
		r.Member("a").Pacing(1).Gets(0)
		hurried := r.Member("b").Pacing(1)
		hurried.MaxWait = 100 * ms
		hurried.IsPutOff(sec)
		r.Member("c").Gets(0)
		r.Member("a").Pacing(1).IsPutOff(sec - grace/2)
	})
}

func testSearches(s suite) {
	tell := func(r *Rig, news polite.SharedSearch) polite.SharedSearch {
		m := r.Member("a")
		m.Quotas[0].Search = news
		return m.Ask(0).Searches[0]
	}
	type search = polite.SharedSearch
	s.run("a higher version takes its place, and all else adds to its counts", func(r *Rig) {
		assert.Zero(r, tell(r, search{Sent: 3}))
		assert.Equal(r, search{Version: 5, Text: `"a/b"`}, tell(r, search{Version: 5, Text: `"a/b"`, Sent: 9}))
		r.Pass(sec)
		tell(r, search{Sent: 2, Refused: 1})
		assert.Equal(r, search{Version: 5, Text: `"a/b"`, Age: sec, Sent: 6, Refused: 1}, tell(r, search{Version: 5, Text: "late", Sent: 4}))
		assert.Equal(r, search{Version: 1 << 40, Text: "b"}, tell(r, search{Version: 1 << 40, Text: "b"}))
		assert.Equal(r, "b", tell(r, search{Version: 1 << 41, Text: strings.Repeat("x", 4097)}).Text)
	})
	s.run("each quota has its own", func(r *Rig) {
		tell(r, search{Version: 1, Text: "host"})
		assert.Equal(r, []search{{}, {Version: 1, Text: "host"}}, r.Member("b").On("/x").Ask(0).Searches)
	})
	s.run("it lapses two minutes after the last news", func(r *Rig) {
		tell(r, search{Version: 1, Text: "a"})
		r.Pass(119 * sec)
		tell(r, search{Sent: 1})
		r.Pass(119 * sec)
		assert.Equal(r, "a", tell(r, search{}).Text)
		r.Pass(2 * sec)
		assert.Zero(r, tell(r, search{}))
	})
}
