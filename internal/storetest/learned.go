package storetest

// This file is what members learn and a store only passes on.

import (
	"fmt"
	"math"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	s.run("it lasts until tomorrow's run, however often it is read", func(r *Rig) {
		r.Member("a").Pacing(3).Ask(0)
		r.Pass(day + 59*time.Minute)
		assert.Equal(r, []float64{3}, paces(r.Member("b")))
		r.Pass(2 * time.Minute)
		assert.Equal(r, []float64{0}, paces(r.Member("b")))
	})
	s.run("a negative one withdraws it, and one that is no number is no news", func(r *Rig) {
		r.Member("a").Pacing(3).Ask(0)
		for _, pace := range []float64{0, math.NaN(), math.Inf(1)} {
			assert.Equal(r, []float64{3}, paces(r.Member("a").Pacing(pace)))
		}
		r.Member("a").Pacing(-1).Ask(0)
		assert.Equal(r, []float64{0}, paces(r.Member("b")))
	})
}
