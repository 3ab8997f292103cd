package recipes

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/gregjones/httpcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func newCachingClient(cfg polite.Config) (*http.Client, error) {
	transport, err := polite.New(cfg)
	if err != nil {
		return nil, err
	}
	cache := httpcache.NewMemoryCacheTransport()
	cache.Transport = transport
	return cache.Client(), nil
}

// read returns the whole body, which is what makes the cache keep it.
func read(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestCacheHitTakesATurnOnlyBeneathTheQueue(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, "{}", "Cache-Control", "max-age=3600"))
	again := func(client *http.Client) error {
		_, err := read(t.Context(), client, server.url)
		require.NoError(t, err)
		_, err = read(polite.WithoutWait(t.Context()), client, server.url)
		return err
	}
	cfg := polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}}}

	above, err := newCachingClient(cfg)
	require.NoError(t, err)
	assert.NoError(t, again(above))
	assert.Equal(t, 1, server.count())

	beneath, err := polite.Wrap(httpcache.NewMemoryCacheTransport().Client(), cfg)
	require.NoError(t, err)
	assert.ErrorAs(t, again(beneath), new(*polite.WaitError))
}

func TestCacheRevalidationOutlastsARefusal(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, "kept", "ETag", `"v1"`), refuse(), reply(http.StatusNotModified, ""))
	client, err := newCachingClient(polite.Config{})
	require.NoError(t, err)
	for range 2 {
		body, err := read(t.Context(), client, server.url)
		require.NoError(t, err)
		assert.Equal(t, "kept", body)
	}
	assert.Equal(t, []string{"", `"v1"`, `"v1"`}, server.sent("If-None-Match"))
}
