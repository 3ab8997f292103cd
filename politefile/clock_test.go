package politefile

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
)

func TestClockSetBack(t *testing.T) {
	for _, step := range []time.Duration{ms, 90 * sec, time.Hour, 13 * time.Hour, 30*365*day + 7*time.Hour} {
		run := func(name string, test func(*storetest.Rig)) {
			t.Run(step.String()+"/"+name, func(t *testing.T) {
				r := newRig(t, tempPath(t))
				r.Pass(30 * time.Minute)
				test(r)
			})
		}
		for _, rate := range []polite.Rate{storetest.Fixed(10, day), storetest.Sliding(10, day), storetest.Bucket(1, day, 10), storetest.Daily(10, "Europe/London")} {
			run("what is left of "+rate.String()+" can go, and no more", func(r *storetest.Rig) {
				a := r.Member("a", rate)
				a.Gets(0, 0, 0, 0)
				r.Pass(sec)
				a.Ask(0)
				r.Pass(-step)
				r.Member("b", rate).Gets(0, 0, 0)
				assert.Equal(r, 3, a.Having(4).TakesAll())
				r.Pass(23 * time.Hour)
				assert.Zero(r, r.Member("c", rate).TakesAll())
				r.Pass(25 * time.Hour)
				assert.Positive(r, r.Member("c", rate).TakesAll())
			})
		}
		run("no wait grows", func(r *storetest.Rig) {
			r.Member("a").On("/even", polite.PerMinute(1)).Gets(0)
			r.Member("a").On("/paused").Pausing(time.Minute).Holding("x", sec).Pacing(3).Ask(0)
			r.Member("a").On("/reported").Seeing(0, 0, time.Minute).Ask(0)
			r.Pass(-step)
			r.Member("b").On("/even", polite.PerMinute(1)).Gets(time.Minute)
			r.Member("b").On("/reported").IsPaused(time.Minute)
			lease := r.Member("b").On("/paused").Ask(1)
			assert.Equal(r, time.Minute, lease.Wait)
			assert.Equal(r, map[string]time.Duration{"x": sec}, lease.Holds)
			assert.Equal(r, []float64{3, 0}, lease.Paces)
			r.Pass(time.Minute)
			r.Member("b").On("/paused").Gets(0)
			r.Member("b").On("/reported").Gets(0)
		})
		run("a fixed window ends on the new clock's hour", func(r *storetest.Rig) {
			a := r.Member("a", storetest.Fixed(1, time.Hour))
			a.Gets(0)
			r.Pass(-step)
			lease := a.Ask(1)
			assert.Zero(r, (r.Now+lease.Wait)%time.Hour)
			assert.GreaterOrEqual(r, lease.Wait, 30*time.Minute)
			assert.Less(r, lease.Wait, 90*time.Minute)
		})
	}
	t.Run("a window that had ended does not come back", func(t *testing.T) {
		r := newRig(t, tempPath(t))
		a := r.Member("a", storetest.Fixed(2, time.Minute))
		require.Equal(t, 2, a.TakesAll())
		r.Pass(65 * sec)
		a.Ask(0)
		r.Pass(-time.Hour)
		assert.Equal(t, 2, a.TakesAll())
	})
	t.Run("a refund from before the step frees no other window", func(t *testing.T) {
		r := newRig(t, tempPath(t))
		a := r.Member("a", storetest.Fixed(4, time.Minute))
		old := a.Ask(2)
		r.Pass(time.Minute)
		require.Equal(t, 4, a.TakesAll())
		r.Pass(-time.Hour)
		assert.Zero(t, a.Settling(polite.Settlement{N: -2, Unsent: true, Booking: old.Booking}).TakesAll())
	})
}
