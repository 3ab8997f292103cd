package recipes

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	vault "github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// newVault must come after cfg.ConfigureTLS, which needs a bare *http.Transport.
func newVault(cfg *vault.Config, settings polite.Config) (*vault.Client, error) {
	// The client keeps the one retry that is Vault's own: a replica that lags answers 412.
	cfg.CheckRetry = func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		return resp != nil && resp.StatusCode == http.StatusPreconditionFailed, nil
	}
	client, err := vault.NewClient(cfg)
	if err != nil {
		return nil, err
	}
	// The client goes on using cfg, and has now set it up for a unix:// address.
	if cfg.HttpClient, err = polite.Wrap(cfg.HttpClient, settings); err != nil {
		return nil, err
	}
	return client, nil
}

func vaultConfig(url string) *vault.Config {
	cfg := vault.DefaultConfig()
	cfg.Address = url
	return cfg
}

func vaultWith(t *testing.T, cfg *vault.Config, settings polite.Config) *vault.Logical {
	client, err := newVault(cfg, settings)
	require.NoError(t, err)
	client.SetToken("test")
	return client.Logical()
}

const secret = `{"data":{"colour":"blue"}}`

func vaultLimited() http.HandlerFunc {
	return reply(http.StatusTooManyRequests, `{"errors":["request path \"kv/app\": rate limit quota exceeded"]}`)
}

// The client alone would give up after the third.
func TestVaultLongWriteOutlastsAQuota(t *testing.T) {
	t.Parallel()
	value := strings.Repeat("x", 2<<20)
	server := serve(t, vaultLimited(), vaultLimited(), vaultLimited(), reply(http.StatusOK, secret))
	_, err := vaultWith(t, vaultConfig(server.url), polite.Config{}).WriteWithContext(t.Context(), "kv/app", map[string]any{"value": value})
	require.NoError(t, err)
	require.Equal(t, 4, server.count())
	assert.Len(t, server.attempts()[3].body, len(`{"value":""}`)+len(value))
}

func TestVaultLaggingReplicaIsCured(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusPreconditionFailed, `{"errors":["required index state not present"]}`), reply(http.StatusOK, secret))
	got, err := vaultWith(t, vaultConfig(server.url), polite.Config{}).ReadWithContext(t.Context(), "kv/app")
	require.NoError(t, err)
	assert.Equal(t, "blue", got.Data["colour"])
}

func TestVaultLoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	for _, trouble := range []http.HandlerFunc{vaultLimited(), reply(http.StatusInternalServerError, "{}"), hangUp} {
		server := serve(t, trouble)
		_, err := vaultWith(t, vaultConfig(server.url), twoAttempts()).ReadWithContext(t.Context(), "kv/app")
		assert.Error(t, err)
		assert.Equal(t, 2, server.count())
	}
}

// Vault's writes are PUTs, even those that issue something new each time.
func TestVaultWriteIsRepeatedUnlessMarked(t *testing.T) {
	t.Parallel()
	for want, ctx := range map[int]context.Context{maxFaults: t.Context(), 1: polite.WithoutRetry(t.Context())} {
		server := serve(t, reply(http.StatusInternalServerError, "{}"))
		_, err := vaultWith(t, vaultConfig(server.url), polite.Config{}).WriteWithContext(ctx, "pki/issue/web", map[string]any{"ttl": "1h"})
		assert.ErrorAs(t, err, new(*vault.ResponseError))
		assert.Equal(t, want, server.count())
	}
}

func TestVaultStandbyRedirectIsFollowed(t *testing.T) {
	t.Parallel()
	active := serve(t, reply(http.StatusOK, secret))
	standby := serve(t, reply(http.StatusTemporaryRedirect, "", "Location", active.url+"/v1/kv/app"))
	_, err := vaultWith(t, vaultConfig(standby.url), polite.Config{}).ReadWithContext(t.Context(), "kv/app")
	require.NoError(t, err)
	assert.Equal(t, []string{"test"}, active.sent("X-Vault-Token"))
}

// With a block_interval, a single refusal would shut the client out.
func TestVaultIsNeverRefusedWithItsRateGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := politetest.New(politetest.Config{Limit: 50, Handler: reply(http.StatusOK, secret)})
		cfg := vaultConfig("http://127.0.0.1")
		cfg.HttpClient.Transport = server
		client := vaultWith(t, cfg, polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerSecond(45)}}})
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() {
				_, err := client.ReadWithContext(t.Context(), "kv/app")
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, politetest.Counts{Admitted: 200, Executed: 200}, server.Counts())
	})
}
