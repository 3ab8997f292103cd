//go:build slow

package politeredis

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

func TestFirstReleaseSharesAFleet(t *testing.T) {
	const limit = 200
	old := fleettest.BuildFirstRelease(t)
	for name, c := range map[string]struct {
		rates  []polite.Rate
		server politetest.Config
	}{
		"even pace": {
			[]polite.Rate{polite.PerSecond(limit)},
			politetest.Config{Limit: limit, Algorithm: politetest.TokenBucket, Dialect: politetest.RetryAfter},
		},
		"sliding window": {
			[]polite.Rate{storetest.Sliding(limit, sec)},
			politetest.Config{Limit: 2 * limit, Algorithm: politetest.TokenBucket, Dialect: politetest.RetryAfter},
		},
		"reported window": {nil, politetest.Config{Limit: limit, Dialect: politetest.Discord}},
	} {
		t.Run(name, func(t *testing.T) {
			r := fleettest.Start(t, fleettest.Job{
				Client:   fleettest.Client{Redis: fleettest.Addrs(fleettest.StartRedis(t)), Rates: c.rates},
				Server:   &c.server,
				Programs: []string{old, old, old, old},
			}).Finish(6 * sec)
			t.Logf("%.1f a second, %.2f%% refused, by process: %+v", r.Rate(sec, 6*sec), 100*r.Refusals(), r.Tallies)
			assert.Zero(t, r.Total().Lost, r.Total().FirstLoss)
			assert.LessOrEqual(t, r.Refusals(), 0.01)
			assert.InEpsilon(t, limit, r.Rate(sec, 6*sec), 0.15)
			for _, tally := range r.Tallies {
				assert.Greater(t, tally.Completed, r.Total().Completed/fleettest.Processes/4, "none is starved")
			}
		})
	}
}

func TestFirstReleaseKeepsWhatItDoesNotKnow(t *testing.T) {
	root := fleettest.FirstRelease(t)
	var script string
	for _, name := range []string{"rates.lua", "record.lua", "lease.lua"} {
		part, err := os.ReadFile(filepath.Join(root, "politeredis", "lua", name))
		require.NoError(t, err)
		script += string(part)
	}
	r := newRig(t)
	rate := storetest.Fixed(10, time.Hour)
	oldCalls := func() int64 {
		old := r.Member("old", rate)
		old.Calls = 1
		req, err := newRequest(old.LeaseRequest, 1)
		require.NoError(t, err)
		arg, err := json.Marshal(req)
		require.NoError(t, err)
		reply, err := r.client.Eval(t.Context(), onTestClock(t, script), []string{r.mainKey()}, arg).Int64Slice()
		require.NoError(t, err)
		return reply[0]
	}

	bulk := r.Member("new", rate).Leaving(0.5)
	require.Equal(t, 5, bulk.TakesAll())
	bulk.Holding("s", 5*time.Hour).Pacing(7).IsPutOff(time.Hour - grace)
	assert.EqualValues(t, 1, oldCalls())

	lease := r.Member("new", rate).Ask(0)
	assert.Equal(t, map[string]time.Duration{"s": 5 * time.Hour}, lease.Holds)
	assert.Equal(t, []float64{7}, lease.Paces)
	assert.Greater(t, r.client.PTTL(t.Context(), r.mainKey()+learnedSuffix).Val(), 24*time.Hour)
	assert.Equal(t, 4, r.Member("new", rate).TakesAll())
}
