package politeredis

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/internal/storetest"
)

func TestReportThatRunsAfterAStall(t *testing.T) {
	const stall = 2500 * ms
	for name, c := range map[string]struct{ patience, skew time.Duration }{
		"abandoned":                      {250 * ms, 0},
		"awaited":                        {time.Minute, 0},
		"abandoned, by a clock ahead":    {250 * ms, stall},
		"awaited, by a clock far behind": {time.Minute, -100 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := fleettest.StartRedis(t, "enable-debug-command local")
			client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
			defer func() { assert.NoError(t, client.Close()) }()
			store, err := New(client, Config{})
			require.NoError(t, err)
			store.now = func() time.Time { return time.Now().Add(c.skew) }
			r := &storetest.Rig{T: t, Subject: storetest.Subject{Store: store}}

			reset := time.Now().Add(time.Minute)
			r.Member("a").Seeing(5, 100, time.Until(reset)).Ask(0)
			scripts := server.Load().Scripts
			server.Stall(stall)
			ctx, cancel := context.WithTimeout(t.Context(), c.patience)
			defer cancel()
			_, err = store.Lease(ctx, r.Member("a").Seeing(90, 100, time.Until(reset)).Pausing(2*sec).LeaseRequest)
			require.Equal(t, c.patience < stall, err != nil, err)
			require.Eventually(t, func() bool { return server.Load().Scripts > scripts }, 10*sec, 10*ms, "Redis runs it")

			b := r.Member("b")
			assert.Equal(t, 1, b.Ask(100).Calls, "the old count opens no window, and the pause is over")
			spent := b.Seeing(0, 100, time.Until(reset)).Ask(1)
			assert.True(t, spent.Paused, "a true count is heard")
			assert.WithinDuration(t, reset, time.Now().Add(spent.Wait), sec)
		})
	}
}

func TestCalendarFollowsRedisClock(t *testing.T) {
	r := newRig(t)
	for _, skew := range []time.Duration{-400 * 24 * time.Hour, -time.Hour, 300 * ms, time.Hour, 400 * 24 * time.Hour} {
		r.run(skew.String(), func(r *rig) {
			r.PassTo("2027-03-14 08:00")
			r.Pass(-100 * ms)
			now := r.store.now()
			r.store.now = func() time.Time { return now.Add(skew) }
			r.store.lead.Store(0)
			r.Member("a", storetest.Daily(1, "America/Los_Angeles")).Gets(0, 100*ms, 100*ms+23*time.Hour)
		})
	}
}

func TestRedisThatIsAlwaysLateStillAnswers(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: fleettest.StartRedis(t).Away(3 * firstTolerance / 2)})
	defer func() { assert.NoError(t, client.Close()) }()
	store, err := New(client, Config{})
	require.NoError(t, err)
	r := &storetest.Rig{T: t, Subject: storetest.Subject{Store: store}}
	r.Member("a", storetest.Sliding(2, time.Hour)).Gets(0, 0)
}
