package recipes

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func newOAuthClient(ctx context.Context, tokens oauth2.TokenSource, cfg polite.Config) (*http.Client, error) {
	// Wrap puts the queue in front of the client's own transport, so the token
	// is chosen after each wait.
	return polite.Wrap(oauth2.NewClient(ctx, tokens), cfg)
}

// credentials returns tokens from the given endpoint. The style is named, or
// x/oauth2 would repeat a failed request in the other one.
func credentials(ctx context.Context, tokenURL string) oauth2.TokenSource {
	cfg := clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: tokenURL, AuthStyle: oauth2.AuthStyleInHeader}
	return cfg.TokenSource(ctx)
}

// oneSecondOfUse is such a token's lifetime, since x/oauth2 renews 10 s early.
const oneSecondOfUse = 11 * time.Second

// issuer hands out token-1, token-2 and so on.
func issuer(lifetime time.Duration) http.HandlerFunc {
	var issued atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) {
		body := fmt.Sprintf(`{"access_token":"token-%d","token_type":"Bearer","expires_in":%.0f}`, issued.Add(1), lifetime.Seconds())
		reply(http.StatusOK, body)(w, req)
	}
}

// assertFreshToken has call make a request that is refused for as long as its
// token lasts, and checks that the second attempt carries a new one.
func assertFreshToken(t *testing.T, success http.HandlerFunc, call func(url string, auth http.RoundTripper) error) {
	t.Helper()
	tokens := credentials(t.Context(), serve(t, issuer(oneSecondOfUse)).url)
	server := serve(t, refuse(), success)
	require.NoError(t, call(server.url, &oauth2.Transport{Source: tokens}))
	assert.Equal(t, []string{"Bearer token-1", "Bearer token-2"}, server.sent("Authorization"))
}

func get(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	return resp, resp.Body.Close()
}

func TestOAuth2FreshToken(t *testing.T) {
	t.Parallel()
	tokens := credentials(t.Context(), serve(t, issuer(oneSecondOfUse)).url)
	server := serve(t, refuse(), reply(http.StatusOK, "{}"))
	client, err := newOAuthClient(t.Context(), tokens, polite.Config{})
	require.NoError(t, err)

	_, err = get(t.Context(), client, server.url)
	require.NoError(t, err)
	assert.Equal(t, []string{"Bearer token-1", "Bearer token-2"}, server.sent("Authorization"))
}

func TestOAuth2LoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	endpoint := serve(t, issuer(time.Hour))
	server := serve(t, reply(http.StatusBadGateway, "{}"))
	client, err := newOAuthClient(t.Context(), credentials(t.Context(), endpoint.url), polite.Config{})
	require.NoError(t, err)

	_, err = get(t.Context(), client, server.url)
	require.NoError(t, err)
	assert.Equal(t, maxFaults, server.count())
	assert.Equal(t, 1, endpoint.count(), "a token that is still good is reused")
}

func TestOAuth2RejectedCredentials(t *testing.T) {
	t.Parallel()
	endpoint := serve(t, reply(http.StatusUnauthorized, `{"error":"invalid_client"}`))
	server := serve(t, reply(http.StatusOK, "{}"))
	client, err := newOAuthClient(t.Context(), credentials(t.Context(), endpoint.url), polite.Config{})
	require.NoError(t, err)

	_, err = get(t.Context(), client, server.url)
	var rejected *oauth2.RetrieveError
	require.ErrorAs(t, err, &rejected)
	assert.Equal(t, "invalid_client", rejected.ErrorCode)
	asked := endpoint.count()
	assert.LessOrEqual(t, asked, maxFaults)

	_, err = client.Post(server.url, "text/plain", nil)
	require.ErrorAs(t, err, &rejected)
	assert.Equal(t, asked+1, endpoint.count())
	assert.Zero(t, server.count())
}

// The wait here is a real one for a token's life, so it is in virtual time and
// the servers are in memory.
func TestOAuth2OrderMattersAfterALongWait(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}}}
	for name, tt := range map[string]struct {
		layer func(context.Context, oauth2.TokenSource) (*http.Client, error)
		want  []string
	}{
		"beneath the queue": {
			func(ctx context.Context, tokens oauth2.TokenSource) (*http.Client, error) {
				return newOAuthClient(ctx, tokens, cfg)
			},
			[]string{"Bearer token-1", "Bearer token-2"},
		},
		"above the queue, it is stale": {
			func(ctx context.Context, tokens oauth2.TokenSource) (*http.Client, error) {
				paced, err := polite.Wrap(oauth2.NewClient(ctx, nil), cfg)
				return oauth2.NewClient(context.WithValue(ctx, oauth2.HTTPClient, paced), tokens), err
			},
			[]string{"Bearer token-1", "Bearer token-1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent []string
				mux := http.NewServeMux()
				mux.Handle("/token", issuer(30*time.Minute))
				mux.HandleFunc("/items", func(_ http.ResponseWriter, req *http.Request) {
					sent = append(sent, req.Header.Get("Authorization"))
				})
				inMemory := &http.Client{Transport: politetest.New(politetest.Config{Handler: mux})}
				ctx := context.WithValue(t.Context(), oauth2.HTTPClient, inMemory)
				client, err := tt.layer(ctx, credentials(ctx, "http://127.0.0.1/token"))
				require.NoError(t, err)

				for range 2 {
					_, err := get(ctx, client, "http://127.0.0.1/items")
					require.NoError(t, err)
				}
				assert.Equal(t, tt.want, sent)
			})
		})
	}
}
