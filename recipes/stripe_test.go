package recipes

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func newStripe(key string, cfg stripe.BackendConfig) (*stripe.Client, error) {
	// This stands in for the timeout of stripe-go's own client.
	transport, err := polite.New(polite.Config{Default: polite.Policy{AttemptTimeout: 80 * time.Second}})
	if err != nil {
		return nil, err
	}
	cfg.HTTPClient = &http.Client{Transport: transport}
	cfg.MaxNetworkRetries = stripe.Int64(0)
	// It would report time in the queue to Stripe as Stripe's latency.
	cfg.EnableTelemetry = stripe.Bool(false)
	return stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(&cfg))), nil
}

// stripeConfig points all four of stripe-go's backends at url.
func stripeConfig(url string) stripe.BackendConfig {
	return stripe.BackendConfig{URL: &url, LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull}}
}

func stripeAt(t *testing.T, url string) *stripe.Client {
	client, err := newStripe("sk_test", stripeConfig(url))
	require.NoError(t, err)
	return client
}

const customer = `{"id":"cus_1","object":"customer"}`

func createCustomer(ctx context.Context, client *stripe.Client) error {
	_, err := client.V1Customers.Create(ctx, &stripe.CustomerCreateParams{Name: stripe.String("Ada")})
	return err
}

// Stripe's responses report no quota.
func TestStripeJobOutlastsASilentLimit(t *testing.T) {
	t.Parallel()
	const calls = 40
	limited := politetest.New(politetest.Config{Limit: 25, Handler: reply(http.StatusOK, customer, "Request-Id", "req_1")})
	server := serve(t, limited.ServeHTTP)
	client := stripeAt(t, server.url)
	var wg sync.WaitGroup
	for range calls {
		wg.Go(func() { assert.NoError(t, createCustomer(t.Context(), client)) })
	}
	wg.Wait()
	assert.Equal(t, calls, limited.Counts().Executed)
	assert.Equal(t, make([]string, server.count()), server.sent("X-Stripe-Client-Telemetry"))
}

func TestStripeRefusalKeepsTheSDKsKey(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusTooManyRequests, `{"error":{"code":"rate_limit"}}`), reply(http.StatusOK, customer))
	params := &stripe.CustomerCreateParams{Name: stripe.String("Ada")}
	params.SetIdempotencyKey("signup-7")

	_, err := stripeAt(t, server.url).V1Customers.Create(t.Context(), params)
	require.NoError(t, err)
	server.assertRepeated(t, 2, "name=Ada")
	assert.Equal(t, "signup-7", server.sent("Idempotency-Key")[0])
}

func TestStripeOwnKeyBeatsTheContexts(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, customer))
	require.NoError(t, createCustomer(polite.WithIdempotencyKey(t.Context(), "signup-7"), stripeAt(t, server.url)))
	server.assertRepeated(t, 1, "name=Ada")
	assert.NotEqual(t, "signup-7", server.sent("Idempotency-Key")[0])
}

func TestStripeLostResponseIsExecutedOnce(t *testing.T) {
	t.Parallel()
	deduplicating := politetest.New(politetest.Config{KeyHeader: "Idempotency-Key", Handler: reply(http.StatusOK, customer)})
	server := serve(t, func(w http.ResponseWriter, req *http.Request) {
		deduplicating.ServeHTTP(httptest.NewRecorder(), req)
		hangUp(w, req)
	}, deduplicating.ServeHTTP)

	require.NoError(t, createCustomer(t.Context(), stripeAt(t, server.url)))
	server.assertRepeated(t, 2, "name=Ada")
	assert.Equal(t, 1, deduplicating.Counts().Executed)
}

func TestStripeShouldRetryIsObeyed(t *testing.T) {
	t.Parallel()
	server := serve(t,
		reply(http.StatusConflict, `{"error":{"type":"api_error"}}`, "Stripe-Should-Retry", "true"),
		reply(http.StatusInternalServerError, `{"error":{"type":"api_error","message":"final"}}`, "Stripe-Should-Retry", "false"))

	var failure *stripe.Error
	require.ErrorAs(t, createCustomer(t.Context(), stripeAt(t, server.url)), &failure)
	assert.Equal(t, "final", failure.Msg)
	server.assertRepeated(t, 2, "name=Ada")
}

func TestStripeLoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	server := serve(t, hangUp)
	require.Error(t, createCustomer(t.Context(), stripeAt(t, server.url)))
	server.assertRepeated(t, maxFaults, "name=Ada")
	assert.Len(t, slices.Compact(server.sent("Idempotency-Key")), 1, "the SDK's key never changes")
}

func TestStripeOwnRetriesWouldMultiply(t *testing.T) {
	t.Parallel()
	server := serve(t, hangUp)
	cfg := stripeConfig(server.url)
	cfg.HTTPClient, cfg.MaxNetworkRetries = &http.Client{Transport: new(polite.Transport)}, stripe.Int64(1)
	require.Error(t, createCustomer(t.Context(), stripe.NewClient("sk_test", stripe.WithBackends(stripe.NewBackendsWithConfig(&cfg)))))
	assert.Equal(t, multiplied, server.count())
}
