package politeredis

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
)

func TestConformance(t *testing.T) {
	r := newRig(t)
	storetest.Run(t, func(t *testing.T) storetest.Subject { return r.emptied(t).Subject })
}

func TestRequestSentTwiceRefundsOnce(t *testing.T) {
	r := newRig(t)
	a := r.Member("a", storetest.Fixed(10, time.Minute))
	a.TakesAll()
	a.Settling(polite.Settlement{N: -3}).Ask(0)
	r.store.serial.Add(-1)
	a.Settling(polite.Settlement{N: -3}).Ask(0)
	assert.Equal(t, 3, a.TakesAll())
}

func TestForeignValuesAreReplaced(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{r.mainKey(), r.mainKey() + learnedSuffix} {
		require.NoError(t, r.client.Set(t.Context(), key, "\xde\xff", 0).Err())
	}
	r.Member("a", polite.PerSecond(1)).Pacing(7).Gets(0, sec)
	assert.Equal(t, []float64{7}, r.Member("b").Ask(0).Paces)
}

func TestWhatIsLearnedOutlivesTheRecord(t *testing.T) {
	r := newRig(t)
	life := func(key string) float64 { return r.client.PTTL(t.Context(), key).Val().Hours() }
	r.Member("a").Ask(1)
	assert.Zero(t, r.client.Exists(t.Context(), r.mainKey()+learnedSuffix).Val(), "nothing is learned yet")
	r.Member("a").Holding("s", 2*time.Hour).Ask(0)
	assert.InDelta(t, 2, life(r.mainKey()+learnedSuffix), 0.1)
	r.Member("a").Pacing(7).Ask(0)
	assert.InDelta(t, 2, life(r.mainKey()+learnedSuffix), 0.1, "a pace does not shorten it")
	assert.Less(t, life(r.mainKey()), 0.1)
}

func TestRecordsAreBounded(t *testing.T) {
	r := newRig(t)
	size := func(r *rig) int { return int(r.client.StrLen(r.Context(), r.mainKey()).Val()) }
	r.run("no rates", func(r *rig) {
		r.Member("a").Ask(1000)
		assert.Less(r, size(r), 200)
		written := r.client.Get(r.Context(), r.mainKey()).Val()
		r.Pass(100 * ms)
		r.Member("a").Ask(1000)
		assert.Equal(r, written, r.client.Get(r.Context(), r.mainKey()).Val(), "nothing new is not written")
		assert.InDelta(r, time.Minute, r.client.PTTL(r.Context(), r.mainKey()).Val(), float64(10*sec))
	})
	r.run("a window of millions", func(r *rig) {
		a := r.Member("a", storetest.Sliding(5_000_000, time.Hour))
		for range 1000 {
			require.Greater(r, a.Ask(2000).Calls, 1000)
			r.Pass(5 * sec)
		}
		assert.Less(r, size(r), 3000)
		assert.Greater(r, r.client.PTTL(r.Context(), r.mainKey()).Val(), time.Hour)
	})
	r.run("members, rates and windows without end", func(r *rig) {
		var sizes []int
		for i := range 1200 {
			m := r.Member(fmt.Sprintf("%04d", i), storetest.Fixed(1e6+i, time.Hour)).Seeing(1e6, 0, time.Hour)
			m.Quotas[0].Reported[0].Name = m.Member
			m.Ask(0)
			r.Pass(ms)
			sizes = append(sizes, size(r))
		}
		assert.Equal(r, sizes[1100], sizes[1199])
	})
}
