package politeredis

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/internal/storetest"
)

const (
	ms    = time.Millisecond
	sec   = time.Second
	grace = 25 * ms
)

// A rig is a Store on a real Redis, whose script reads a clock that the test sets.
type rig struct {
	*storetest.Rig
	store  *Store
	client *redis.Client
}

func newRig(t *testing.T) *rig {
	client := redis.NewClient(&redis.Options{Addr: fleettest.StartRedis(t).Addr})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	store, err := New(client, Config{})
	require.NoError(t, err)
	store.sender = newSender(client, onTestClock(t, ratesLua+recordLua+learnedLua+leaseLua))
	return (&rig{store: store, client: client}).emptied(t)
}

func onTestClock(t *testing.T, script string) string {
	before, after, ok := strings.Cut(script, "redis.call('TIME')")
	require.True(t, ok)
	return before + "{0, redis.call('GET', 'clock')}" + after
}

// emptied returns a rig for t on the same Redis, with nothing in it.
func (r *rig) emptied(t *testing.T) *rig {
	ctx := t.Context()
	subject := storetest.Subject{
		Store: r.store,
		SetClock: func(now time.Time) {
			r.store.now = func() time.Time { return now }
			require.NoError(t, r.client.Set(ctx, "clock", now.UnixMicro(), 0).Err())
		},
		Lose: func() { require.NoError(t, r.client.FlushAll(ctx).Err()) },
		Snapshot: func() func() {
			saved := map[string]string{}
			for _, key := range r.client.Keys(ctx, "polite:*").Val() {
				saved[key] = r.client.Get(ctx, key).Val()
			}
			return func() { require.NoError(t, r.client.MSet(ctx, saved).Err()) }
		},
	}
	subject.Lose()
	return &rig{storetest.NewRig(t, subject), r.store, r.client}
}

// run runs a subtest on an empty Redis.
func (r *rig) run(name string, test func(*rig)) {
	r.Run(name, func(t *testing.T) { test(r.emptied(t)) })
}

func (r *rig) mainKey() string { return r.store.key(polite.QuotaID{Host: storetest.Host}) }
