package recipes

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

type keyPool struct {
	client *http.Client // with Partition: polite.PartitionByHeader("Authorization")
	keys   []string
	turn   atomic.Uint64
}

// get takes the keys in turn, and passes over those that are spent. When all
// are, it returns the last one's 429 or *polite.WaitError.
func (p *keyPool) get(ctx context.Context, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	var resp *http.Response
	first := p.turn.Add(1) % uint64(len(p.keys))
	for _, key := range slices.Concat(p.keys[first:], p.keys[:first]) {
		if resp != nil {
			resp.Body.Close()
		}
		req = req.Clone(ctx)
		req.Header.Set("Authorization", "Bearer "+key)
		resp, err = p.client.Do(req)
		_, held := errors.AsType[*polite.WaitError](err)
		if refused := err == nil && resp.StatusCode == http.StatusTooManyRequests; !held && !refused {
			break
		}
	}
	return resp, err
}

func poolOf(t *testing.T, keys ...string) *keyPool {
	client, err := polite.Wrap(nil, polite.Config{Default: polite.Policy{Partition: polite.PartitionByHeader("Authorization")}})
	require.NoError(t, err)
	return &keyPool{client: client, keys: keys}
}

func (p *keyPool) status(t *testing.T, url string) int {
	resp, err := p.get(t.Context(), url)
	require.NoError(t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func spentForAnHour() http.HandlerFunc {
	return reply(http.StatusTooManyRequests, "{}", "Retry-After", "3600")
}

func TestKeyPoolPassesOverASpentKey(t *testing.T) {
	t.Parallel()
	server := serve(t, spentForAnHour(), reply(http.StatusOK, "{}"))
	pool := poolOf(t, "a", "b", "c")
	for range 5 {
		assert.Equal(t, http.StatusOK, pool.status(t, server.url))
	}
	assert.Equal(t, []string{"Bearer b", "Bearer c", "Bearer c", "Bearer a", "Bearer c", "Bearer c"}, server.sent("Authorization"))
}

func TestKeyPoolWaitsOutShortTroubleOnOneKey(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusBadGateway, "{}"), reply(http.StatusOK, "{}"))
	assert.Equal(t, http.StatusOK, poolOf(t, "a", "b").status(t, server.url))
	assert.Equal(t, []string{"Bearer b", "Bearer b", "Bearer b"}, server.sent("Authorization"))
}

func TestKeyPoolWithEveryKeySpent(t *testing.T) {
	t.Parallel()
	server := serve(t, spentForAnHour())
	pool := poolOf(t, "a", "b")
	assert.Equal(t, http.StatusTooManyRequests, pool.status(t, server.url))

	_, err := pool.get(t.Context(), server.url)
	assert.ErrorAs(t, err, new(*polite.WaitError))
	assert.Equal(t, 2, server.count())
}
