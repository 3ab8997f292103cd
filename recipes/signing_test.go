package recipes

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// signer dates and signs each attempt. It goes in Config.Base.
type signer struct {
	key  []byte
	next http.RoundTripper
}

func (s signer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("X-Date", time.Now().UTC().Format(time.RFC3339Nano))
	req.Header.Set("X-Signature", signature(s.key, req))
	return s.next.RoundTrip(req)
}

func signature(key []byte, req *http.Request) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(req.Method + "\n" + req.URL.RequestURI() + "\n" + req.Header.Get("X-Date")))
	return fmt.Sprintf("%x", mac.Sum(nil))
}

func TestFreshSignature(t *testing.T) {
	t.Parallel()
	key := []byte("key")
	server := serve(t, refuse(), func(_ http.ResponseWriter, req *http.Request) {
		assert.Equal(t, signature(key, req), req.Header.Get("X-Signature"))
	})
	transport, err := polite.New(polite.Config{Base: signer{key, http.DefaultTransport}})
	require.NoError(t, err)

	_, err = get(t.Context(), &http.Client{Transport: transport}, server.url+"/items?page=2")
	require.NoError(t, err)
	require.Equal(t, 2, server.count())
	signed, err := time.Parse(time.RFC3339Nano, server.sent("X-Date")[1])
	require.NoError(t, err)
	assert.GreaterOrEqual(t, signed.Sub(server.attempts()[0].at), time.Second, "signed after the wait")
}

type tenantKey struct{}

// byTenant is a Policy.Partition for credentials that are added in Config.Base.
func byTenant(req *http.Request) string {
	tenant, _ := req.Context().Value(tenantKey{}).(string)
	return tenant
}

func TestPartitionByContext(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusTooManyRequests, "{}", "Retry-After", "3600"), reply(http.StatusOK, "{}"))
	client, err := polite.Wrap(nil, polite.Config{Default: polite.Policy{Partition: byTenant}})
	require.NoError(t, err)
	as := func(tenant string) (*http.Response, error) {
		return get(context.WithValue(t.Context(), tenantKey{}, tenant), client, server.url)
	}

	_, err = as("spent")
	require.NoError(t, err)
	_, err = as("spent")
	assert.ErrorAs(t, err, new(*polite.WaitError))
	resp, err := as("other")
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, resp.StatusCode)
}
