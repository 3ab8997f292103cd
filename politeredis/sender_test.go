package politeredis

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
)

// tripCounter is a go-redis hook that counts the round trips that run the script.
type tripCounter struct{ trips atomic.Int32 }

func (c *tripCounter) count(first redis.Cmder) {
	if first.Name() == "eval" || first.Name() == "evalsha" {
		c.trips.Add(1)
	}
}

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.count(cmd)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.count(cmds[0])
		return next(ctx, cmds)
	}
}

func storeThrough(t *testing.T, client redis.UniversalClient) *Store {
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	store, err := New(client, Config{})
	require.NoError(t, err)
	return store
}

// oneCall asks for the only call that a tenant has in an hour.
func oneCall(host string, tenant int) polite.LeaseRequest {
	id := polite.QuotaID{Host: host, Partition: strconv.Itoa(tenant)}
	return polite.LeaseRequest{
		Member: "a", Calls: 1, Cost: map[string]int{"": 1},
		Quotas: []polite.SharedQuota{{Quota: id, Rates: []polite.Rate{polite.PerHour(1)}, Pace: float64(tenant + 1)}},
	}
}

// leaseAll asks for every tenant at once, and returns the calls that were granted.
func leaseAll(t *testing.T, store *Store, host string, tenants int) int {
	var granted atomic.Int64
	var all sync.WaitGroup
	for tenant := range tenants {
		all.Go(func() {
			lease, err := store.Lease(t.Context(), oneCall(host, tenant))
			assert.NoError(t, err)
			assert.Equal(t, []float64{float64(tenant + 1)}, lease.Paces, "whose answer it is")
			granted.Add(int64(lease.Calls))
		})
	}
	all.Wait()
	return int(granted.Load())
}

func TestBurstIsPipelined(t *testing.T) {
	const tenants = 500
	server := fleettest.StartRedis(t)
	client, counter := redis.NewClient(&redis.Options{Addr: server.Away(50 * ms)}), new(tripCounter)
	client.AddHook(counter)
	store := storeThrough(t, client)

	assert.Equal(t, tenants, leaseAll(t, store, "a.test", tenants))
	assert.Less(t, int(counter.trips.Load()), tenants/10)

	server.Do("SCRIPT", "FLUSH")
	assert.Equal(t, tenants, leaseAll(t, store, "b.test", tenants), "no script runs twice when the cache is lost")
	assert.Zero(t, leaseAll(t, store, "b.test", tenants))
	assert.Eventually(t, func() bool {
		store.sender.mu.Lock()
		defer store.sender.mu.Unlock()
		return len(store.sender.queues) == 0
	}, 10*sec, ms, "an idle Store holds nothing")
}

func TestPipelineReportsARefusedConnection(t *testing.T) {
	server := fleettest.StartRedis(t)
	server.Kill()
	store := storeThrough(t, redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, DialerRetries: 1}))
	var all sync.WaitGroup
	for tenant := range 100 {
		all.Go(func() {
			_, err := store.Lease(t.Context(), oneCall("a.test", tenant))
			assert.ErrorContains(t, err, "refused")
		})
	}
	all.Wait()
}

func TestAbandonedLeasesHoldUpNoOther(t *testing.T) {
	server := fleettest.StartRedis(t)
	silent := server.Away(time.Hour)
	var addr atomic.Pointer[string]
	addr.Store(&silent)
	options := &redis.Options{Addr: server.Addr, ReadTimeout: time.Hour, PoolSize: 100}
	dial := redis.NewDialer(options)
	options.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dial(ctx, network, *addr.Load())
	}
	store := storeThrough(t, redis.NewClient(options))

	for tenant := range 2 * maxBatches {
		ctx, cancel := context.WithTimeout(t.Context(), 30*ms)
		_, err := store.Lease(ctx, oneCall("a.test", tenant))
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	addr.Store(&server.Addr)
	ctx, cancel := context.WithTimeout(t.Context(), 20*sec)
	defer cancel()
	_, err := store.Lease(ctx, oneCall("a.test", 0))
	assert.NoError(t, err)
}

func TestHungClusterNodeHoldsUpOnlyItsOwnHosts(t *testing.T) {
	nodes := fleettest.StartCluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: fleettest.Addrs(nodes...), ReadTimeout: time.Hour})
	store := storeThrough(t, client)
	hostOn := map[string]string{}
	for i := 0; len(hostOn) < len(nodes); i++ {
		host := strconv.Itoa(i) + ".test"
		node, err := client.MasterForKey(t.Context(), store.key(polite.QuotaID{Host: host}))
		require.NoError(t, err)
		hostOn[node.Options().Addr] = host
	}
	leaseAll(t, store, hostOn[nodes[0].Addr], 1)
	nodes[0].Do("CLIENT", "PAUSE", "600000", "WRITE")

	ctx, cancel := context.WithCancel(t.Context())
	var hung sync.WaitGroup
	for tenant := range 100 {
		hung.Go(func() {
			_, err := store.Lease(ctx, oneCall(hostOn[nodes[0].Addr], tenant))
			assert.ErrorIs(t, err, context.Canceled)
		})
	}
	assert.Equal(t, 100, leaseAll(t, store, hostOn[nodes[1].Addr], 100))
	cancel()
	hung.Wait()
}
