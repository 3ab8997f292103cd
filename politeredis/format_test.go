package politeredis

import (
	"encoding/json"
	"os"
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

// testdata/v1.json holds keys as the first release wrote them. It must never
// change: users have such keys in their Redis.
func TestReadsVersion1(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var keys map[string][]byte
	require.NoError(t, json.Unmarshal(data, &keys))
	r := newRig(t)
	for key, value := range keys {
		require.NoError(t, r.client.Set(t.Context(), key, value, time.Hour).Err())
	}
	r.Pass(sec)

	bucket := r.Member("c").On("/bucket", storetest.Tokens(storetest.Bucket(10, sec, 50)))
	bucket.Costing("tokens", 50).Gets(4 * sec)
	assert.Equal(t, 3, bucket.Quotas[0].Members)
	assert.Equal(t, 7, r.Member("c").On("/fixed", storetest.Fixed(10, time.Hour)).TakesAll())
	r.Member("c").On("/sliding", storetest.Sliding(2, time.Minute)).Gets(59*sec + grace)
	r.Member("c").On("/paused").IsPaused(29 * sec)
	assert.Equal(t, 4, r.Member("c").On("/reported").TakesAll())
	r.Member("c").On("/reported").IsPaused(59 * sec)

	turns := r.Member("c", polite.PerSecond(100)).On("/turns", polite.PerMinute(1))
	turns.Quotas[1].Quota.Total = true
	assert.Equal(t, 119*sec, turns.Ask(1).Wait)

	refunded := r.Member("a").On("/refunded", storetest.Fixed(3, time.Hour))
	r.store.serial.Store(0)
	assert.Equal(t, 1, refunded.Settling(polite.Settlement{N: -1}).TakesAll())

	lost := r.Member("b").On("/lost", storetest.Fixed(100, time.Hour)).Having(10)
	lost.Quotas[0].Stamp, lost.Quotas[0].Members = (storetest.Midnight - sec).Microseconds(), 2
	assert.Equal(t, 50, lost.TakesAll())
}

func TestKeys(t *testing.T) {
	store, err := New(new(redis.Client), Config{Prefix: " shop: "})
	require.NoError(t, err)
	for want, id := range map[string]polite.QuotaID{
		"shop:v1:{host=api.test}:main":           {Host: "api.test"},
		"shop:v1:{host=%5B%3A%3A1%5D%3A80}:main": {Host: "[::1]:80"},
		"shop:v1:{group=a%7D%7Bb+c}:total":       {Group: "a}{b c", Total: true},

		// printf '1:p6:GET /x1:b' | sha256sum
		"shop:v1:{host=h}:1d3e6c2eaef44e2981cbedbe64e84847": {Host: "h", Partition: "p", Route: "GET /x", Bucket: "b"},

		// printf '1:p0:0:1:s' | sha256sum
		"shop:v1:{host=h}:3629a87a55e3b494f433c21861388f41": {Host: "h", Partition: "p", Scope: "s"},
	} {
		assert.Equal(t, want, store.key(id))
	}
	assert.NotEqual(t, store.key(polite.QuotaID{Partition: "1", Route: "1"}), store.key(polite.QuotaID{Partition: "11"}))
}

func TestKeysSuitACluster(t *testing.T) {
	node := fleettest.StartNode(t)
	client := redis.NewClient(&redis.Options{Addr: node.Addr})
	defer func() { assert.NoError(t, client.Close()) }()
	store, err := New(client, Config{})
	require.NoError(t, err)
	odd := []string{"", "{", "}", "{}", "}{a}", "\x00\xff\n", strings.Repeat("é", 1000)}
	for _, name := range odd {
		slots := map[int64]bool{}
		for _, part := range odd {
			slot, err := client.ClusterKeySlot(t.Context(), store.key(polite.QuotaID{Host: name, Partition: part, Route: part, Bucket: part})).Result()
			require.NoError(t, err)
			slots[slot] = true
		}
		assert.Len(t, slots, 1, "slots of host %q", name)
	}
}
