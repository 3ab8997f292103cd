package politeredis

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/fleettest"
)

const (
	aclBase     = "~polite:* +eval +evalsha +time +mget +set"
	aclDatabase = "+select"
	aclCluster  = "+cluster|shards +cluster|slots +command +asking"
)

func TestACLRulesAreDocumented(t *testing.T) {
	source, err := os.ReadFile("politeredis.go")
	require.NoError(t, err)
	for _, rules := range []string{aclBase, aclDatabase, aclCluster} {
		assert.Contains(t, string(source), rules)
	}
}

// restricted returns a Store whose user has only these rules.
func restricted(t *testing.T, rules string, db int, servers ...*fleettest.Redis) *Store {
	for _, server := range servers {
		server.Do(append([]string{"ACL", "SETUSER", "polite", "reset", "on", ">secret"}, strings.Fields(rules)...)...)
	}
	return storeThrough(t, redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: fleettest.Addrs(servers...), DB: db, Username: "polite", Password: "secret",
	}))
}

func assertNothingDenied(t *testing.T, servers ...*fleettest.Redis) {
	t.Helper()
	for _, server := range servers {
		assert.Empty(t, strings.TrimSpace(server.Do("ACL", "LOG")))
	}
}

func TestACLOnOneServer(t *testing.T) {
	server := fleettest.StartRedis(t)
	assert.Equal(t, 50, leaseAll(t, restricted(t, aclBase, 0, server), "a.test", 50))
	assert.Equal(t, 50, leaseAll(t, restricted(t, aclBase+" "+aclDatabase, 3, server), "a.test", 50))
	assertNothingDenied(t, server)

	_, err := restricted(t, aclBase, 3, server).Lease(t.Context(), oneCall("a.test", 0))
	assert.ErrorContains(t, err, "NOPERM")
}

func TestACLOnACluster(t *testing.T) {
	nodes := fleettest.StartCluster(t)
	store := restricted(t, aclBase+" "+aclCluster, 0, nodes...)
	for _, host := range []string{"a.test", "b.test", "c.test", "d.test"} {
		assert.Equal(t, 50, leaseAll(t, store, host, 50))
	}
	beginMoving(t, store.keys(oneCall("a.test", 0).Quotas), nodes)
	assert.Zero(t, leaseAll(t, store, "a.test", 1), "the count has moved with its key")
	assertNothingDenied(t, nodes...)

	_, err := restricted(t, aclBase, 0, nodes...).Lease(t.Context(), oneCall("b.test", 0))
	assert.ErrorContains(t, err, "NOPERM")
}

// beginMoving moves keys to another node, and leaves their slot on its way there.
func beginMoving(t *testing.T, keys []string, nodes []*fleettest.Redis) {
	owner := slices.IndexFunc(nodes, func(node *fleettest.Redis) bool { return strings.Contains(node.Do("KEYS", "*"), keys[0]) })
	from, to := nodes[owner], nodes[(owner+1)%len(nodes)]
	ask := func(node *fleettest.Redis, command ...string) string { return strings.TrimSpace(node.Do(command...)) }
	slot := ask(from, "CLUSTER", "KEYSLOT", keys[0])
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", ask(from, "CLUSTER", "MYID"))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", ask(to, "CLUSTER", "MYID"))
	host, port, err := net.SplitHostPort(to.Addr)
	require.NoError(t, err)
	from.Do(append([]string{"MIGRATE", host, port, "", "0", "30000", "KEYS"}, keys...)...)
}
