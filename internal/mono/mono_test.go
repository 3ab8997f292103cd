package mono

import (
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestArithmeticAgreesWithPackageTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() int64 { return int64(random.Uint64()) >> random.IntN(64) }
	for range 10_000 {
		a, b, d := draw(), draw(), time.Duration(draw())
		require.Equal(t, time.Unix(0, a).Sub(time.Unix(0, b)), UnixNano(a).Sub(UnixNano(b)))
		require.Equal(t, a > b, UnixNano(a).After(UnixNano(b)))
		require.Equal(t, a < b, UnixNano(a).Before(UnixNano(b)))
		// Sub gives the nearest Duration, and so the nearest Time.
		sum := time.Unix(0, a).Add(d).Sub(time.Unix(0, 0))
		require.EqualValues(t, sum, UnixNano(a).Add(d).UnixNano())
	}
}

func TestZeroIsNoneAndLongAgo(t *testing.T) {
	var none Time
	assert.Equal(t, time.Duration(math.MaxInt64), Now().Sub(none))
	assert.Zero(t, none.Add(-time.Second))
	assert.Zero(t, none.Std())
	assert.Zero(t, none.Wall())
	assert.Zero(t, Of(time.Time{}))
	assert.Zero(t, OfWall(time.Time{}))
	assert.NotZero(t, OfWall(time.Date(1000, 1, 1, 0, 0, 0, 0, time.UTC)), "a deadline long past is still one")
	assert.True(t, OfWall(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)).After(Now()))
}

func TestFollowsTheRealClock(t *testing.T) {
	before, now, after := time.Now(), Now(), time.Now()
	assert.WithinRange(t, now.Std(), before, after)
	assert.Equal(t, now, Of(now.Std()))
	assert.WithinRange(t, now.Wall().Round(0), before.Add(-time.Millisecond), after.Add(time.Millisecond))
	for range 100 {
		require.True(t, now.Wall().Equal(now.Std()), "a caller may poll for a change")
	}
	assert.NotEqual(t, now.Wall().Round(0).String(), now.Wall().String(), "it has no monotonic reading")
}

func TestIsExactUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour + 1)
		assert.Zero(t, Lead())
		assert.Equal(t, time.Now().UnixNano(), Now().UnixNano())
		assert.Equal(t, Now(), OfWall(time.Now()))
		assert.Equal(t, time.Now().Add(time.Minute), Now().Add(time.Minute).Wall())
	})
}
