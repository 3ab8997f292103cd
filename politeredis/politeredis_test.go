package politeredis_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/politeredis"
	"github.com/polite/polite/politetest"
)

func storeOn(t *testing.T, server *fleettest.Redis, prefix string) *politeredis.Store {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	store, err := politeredis.New(client, politeredis.Config{Prefix: prefix})
	require.NoError(t, err)
	return store
}

// caller returns a function that makes one call through a new Transport, without
// waiting for anything but Redis.
func caller(t *testing.T, cfg polite.Config) func(token string) error {
	if cfg.Base == nil {
		cfg.Base = politetest.New(politetest.Config{})
	}
	if cfg.StoreTimeout == 0 {
		cfg.StoreTimeout = 10 * time.Second // a busy machine is no outage
	}
	transport, err := polite.New(cfg)
	require.NoError(t, err)
	return func(token string) error {
		req, err := http.NewRequestWithContext(polite.WithoutWait(t.Context()), http.MethodGet, "https://user:secret@api.test/secret?secret", nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", token)
		resp, err := transport.RoundTrip(req)
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
}

func assertHeld(t *testing.T, err error, about time.Duration) {
	t.Helper()
	var wait *polite.WaitError
	require.ErrorAs(t, err, &wait)
	assert.InEpsilon(t, about, time.Until(wait.RetryAt), 0.2)
}

func TestTransportsShareByPrefixAndPartition(t *testing.T) {
	server := fleettest.StartRedis(t)
	under := func(prefix string) func(string) error {
		return caller(t, polite.Config{Store: storeOn(t, server, prefix), Default: polite.Policy{
			Rates: []polite.Rate{polite.PerHour(1)}, Partition: polite.PartitionByHeader("Authorization"),
		}})
	}
	require.NoError(t, under("")("secret 1"))
	server.Do("SCRIPT", "FLUSH")
	assertHeld(t, under("polite:")("secret 1"), time.Hour)
	require.NoError(t, under("")("secret 2"))
	require.NoError(t, under("other")("secret 1"))

	assert.Contains(t, server.Do("INFO", "keyspace"), "keys=3,expires=3")
	all := server.Do("EVAL", "local keys = redis.call('KEYS', '*'); return {keys, redis.call('MGET', unpack(keys))}", "0")
	assert.Contains(t, all, "other:v1:{host=api.test}:")
	assert.NotContains(t, all, "secret")
}

func TestWhatOneLearnsAllObey(t *testing.T) {
	server := fleettest.StartRedis(t)
	for name, c := range map[string]politetest.Config{
		"pause": {Limit: 1, Window: time.Minute, StartSpent: true, Dialect: politetest.RetryAfter},
		"quota": {Limit: 1, Window: time.Minute, Dialect: politetest.IETFDraft6},
	} {
		api := politetest.New(c)
		require.NoError(t, caller(t, polite.Config{Base: api, Store: storeOn(t, server, name)})(""))
		assertHeld(t, caller(t, polite.Config{Base: api, Store: storeOn(t, server, name)})(""), time.Minute)
		assert.Equal(t, 1, api.Counts().Admitted+api.Counts().Refused, name)
	}
}

func TestLostKeysGiveNoFreshWindow(t *testing.T) {
	server := fleettest.StartRedis(t)
	rate := polite.Rate{N: 3, Per: time.Hour, Window: polite.SlidingWindow}
	call := caller(t, polite.Config{Store: storeOn(t, server, ""), Default: polite.Policy{Rates: []polite.Rate{rate}}})
	for range rate.N {
		require.NoError(t, call(""))
		server.Do("FLUSHALL")
	}
	assertHeld(t, call(""), time.Hour)
}

func TestRedisFails(t *testing.T) {
	for name, fail := range map[string]func(*fleettest.Redis){
		"refuses": (*fleettest.Redis).Kill,
		"hangs":   func(r *fleettest.Redis) { r.Do("CLIENT", "PAUSE", "60000", "ALL") },
	} {
		t.Run(name, func(t *testing.T) {
			server := fleettest.StartRedis(t)
			fail(server)
			var log bytes.Buffer
			cfg := polite.Config{Store: storeOn(t, server, ""), StoreTimeout: 50 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(&log, nil))}
			began := time.Now()
			require.NoError(t, caller(t, cfg)(""))
			assert.Less(t, time.Since(began), 3*time.Second, "go-redis would wait 5 s, since it ignores the context")
			assert.Contains(t, log.String(), "store-down")

			cfg.FailClosed = true
			assert.ErrorIs(t, caller(t, cfg)(""), polite.ErrStoreDown)
		})
	}
}

func TestBadInput(t *testing.T) {
	_, err := politeredis.New(nil, politeredis.Config{})
	require.ErrorContains(t, err, "nil client")
	server := fleettest.StartRedis(t)
	_, err = politeredis.New(redis.NewClient(&redis.Options{Addr: server.Addr}), politeredis.Config{Prefix: "{app}"})
	require.ErrorContains(t, err, "Prefix")

	store := storeOn(t, server, "")
	_, err = store.Lease(t.Context(), polite.LeaseRequest{})
	require.ErrorContains(t, err, "no quota")
	_, err = store.Lease(t.Context(), polite.LeaseRequest{Quotas: []polite.SharedQuota{{Rates: []polite.Rate{{N: 1}}}}})
	require.ErrorContains(t, err, "not a valid rate")
}

// callEveryTenant has two processes each call once for tenants that have one call an hour.
func callEveryTenant(t *testing.T, addr string, tenants int, timeout time.Duration) {
	api := politetest.New(politetest.Config{})
	for range 2 {
		client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 2})
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		store, err := politeredis.New(client, politeredis.Config{})
		require.NoError(t, err)
		transport, err := polite.New(polite.Config{Base: api, Store: store, StoreTimeout: timeout, Default: polite.Policy{
			Partition: polite.PartitionByHeader("Authorization"),
			Rates:     []polite.Rate{{N: 1, Per: time.Hour, Window: polite.SlidingWindow}},
		}})
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var all sync.WaitGroup
		for tenant := range tenants {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil)
			require.NoError(t, err)
			req.Header.Set("Authorization", strconv.Itoa(tenant))
			all.Go(func() {
				if resp, err := transport.RoundTrip(req); err == nil {
					resp.Body.Close()
				}
			})
		}
		all.Wait()
		cancel()
	}
	assert.Equal(t, tenants, api.Counts().Admitted)
}

func TestBurstOfTenantsKeepsTheLimit(t *testing.T) {
	// A busy machine is no outage. At a round trip for each, the pool would take 5 s.
	callEveryTenant(t, fleettest.StartRedis(t).Away(20*time.Millisecond), 500, 2*time.Second)
}
