package recipes

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-resty/resty/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// paceResty must come after the client's TLS and proxy settings, which resty
// can apply only to a bare *http.Transport.
func paceResty(client *resty.Client, cfg polite.Config) error {
	cfg.Base = client.GetClient().Transport
	transport, err := polite.New(cfg)
	if err != nil {
		return err
	}
	client.SetTransport(transport).SetRetryCount(0)
	return nil
}

// retryingResty returns a client as it might be before it is paced.
func retryingResty(url string) *resty.Client {
	return resty.New().SetBaseURL(url).SetRetryCount(1).
		AddRetryCondition(func(resp *resty.Response, _ error) bool { return resp.IsError() })
}

func TestRestyWriteOutlastsARefusal(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusCreated, `{"id":7}`))
	client := retryingResty(server.url)
	hooked := 0
	client.OnBeforeRequest(func(*resty.Client, *resty.Request) error { hooked++; return nil })
	require.NoError(t, paceResty(client, polite.Config{}))

	var item struct{ ID int }
	resp, err := client.R().SetBody(map[string]string{"name": "Ada"}).SetResult(&item).Post("/items")
	require.NoError(t, err)
	assert.Equal(t, 7, item.ID)
	server.assertRepeated(t, 2, `"name":"Ada"`)
	assert.Equal(t, 2, polite.StatsOf(resp.RawResponse).Attempts)
	assert.Equal(t, 1, resp.Request.Attempt)
	assert.Equal(t, 1, hooked, "resty's hooks run before the queue, so they are no place to sign")
}

func TestRestyLoops(t *testing.T) {
	t.Parallel()
	for want, restored := range map[int]bool{maxFaults: false, multiplied: true} {
		t.Run(fmt.Sprint(want, " attempts"), func(t *testing.T) {
			t.Parallel()
			server := serve(t, reply(http.StatusBadGateway, "{}"))
			client := retryingResty(server.url)
			require.NoError(t, paceResty(client, polite.Config{}))
			if restored {
				client.SetRetryCount(1)
			}
			resp, err := client.R().Get("/items")
			require.NoError(t, err)
			assert.Equal(t, http.StatusBadGateway, resp.StatusCode())
			assert.Equal(t, want, server.count())
		})
	}
}

func TestRestyKeepsEarlierTLSSettings(t *testing.T) {
	server := httptest.NewTLSServer(reply(http.StatusOK, "{}"))
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	client := resty.New().SetTLSClientConfig(&tls.Config{RootCAs: roots})
	require.NoError(t, paceResty(client, polite.Config{}))

	_, err := client.R().Get(server.URL)
	assert.NoError(t, err)
	_, err = client.Transport()
	assert.Error(t, err, "later settings would have nothing to apply to")
}

func TestRestyTimeoutCountsTheQueue(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, "{}"))
	client := retryingResty(server.url).SetTimeout(time.Minute)
	require.NoError(t, paceResty(client, polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}}}))

	_, err := client.R().Get("/items")
	require.NoError(t, err)
	_, err = client.R().Get("/items")
	assert.ErrorAs(t, err, new(*polite.WaitError))
}

func TestRestyFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, "{}"), func(url string, auth http.RoundTripper) error {
		client := retryingResty(url).SetTransport(auth)
		require.NoError(t, paceResty(client, polite.Config{}))
		_, err := client.R().Get("/items")
		return err
	})
}
