package recipes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func migrate(old *retryablehttp.Client) (*retryablehttp.Client, error) {
	return polite.WrapRetryable(old, polite.Config{})
}

func migrateKeepingPolicy(old *retryablehttp.Client) (*retryablehttp.Client, error) {
	return polite.WrapRetryable(old, polite.Config{Default: polite.Policy{
		CheckRetry:  old.CheckRetry,
		MaxAttempts: old.RetryMax + 1,
		MaxFaults:   old.RetryMax + 1,
	}})
}

// oldClient returns a client as it might be before it is migrated.
func oldClient() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax, client.RetryWaitMax = nil, 1, time.Millisecond
	return client
}

func bodyOf(t *testing.T, resp *http.Response) string {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func TestRetryableLoops(t *testing.T) {
	t.Parallel()
	swapTransport := func(old *retryablehttp.Client) (_ *retryablehttp.Client, err error) {
		old.ErrorHandler = retryablehttp.PassthroughErrorHandler
		old.HTTPClient, err = polite.Wrap(old.HTTPClient, polite.Config{})
		return old, err
	}
	for want, adopt := range map[int]func(*retryablehttp.Client) (*retryablehttp.Client, error){
		maxFaults: migrate, oldClient().RetryMax + 1: migrateKeepingPolicy, multiplied: swapTransport,
	} {
		t.Run(fmt.Sprint(want, " attempts"), func(t *testing.T) {
			t.Parallel()
			server := serve(t, reply(http.StatusBadGateway, "last"))
			client, err := adopt(oldClient())
			require.NoError(t, err)

			resp, err := client.Get(server.url)
			require.NoError(t, err)
			assert.Equal(t, "last", bodyOf(t, resp))
			assert.Equal(t, want, server.count())
		})
	}
}

func TestRetryableKeepsCheckRetry(t *testing.T) {
	t.Parallel()
	old := oldClient()
	old.RetryMax = 4
	old.CheckRetry = func(_ context.Context, resp *http.Response, err error) (bool, error) {
		if err != nil {
			return false, err
		}
		body, err := io.ReadAll(resp.Body)
		return string(body) == "pending", err
	}
	server := serve(t, reply(http.StatusNotFound, "pending"), reply(http.StatusOK, "pending"), reply(http.StatusBadGateway, "final"))
	client, err := migrateKeepingPolicy(old)
	require.NoError(t, err)

	resp, err := client.Get(server.url)
	require.NoError(t, err)
	assert.Equal(t, "final", bodyOf(t, resp), "the hook has read it too")
	assert.Equal(t, 3, server.count())
}

func TestRetryableWriteIsRepeatedOnlyWhenSafe(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusInternalServerError, "may have run"))
	old := oldClient()
	old.RetryMax = 4
	logged := 0
	old.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { logged++ }
	client, err := migrateKeepingPolicy(old)
	require.NoError(t, err)

	resp, err := client.Post(server.url, "text/plain", []byte("order"))
	require.NoError(t, err)
	assert.Equal(t, "may have run", bodyOf(t, resp))
	server.assertRepeated(t, 2, "order")
	assert.Equal(t, 1, logged, "once a call, not once an attempt")
}

func TestRetryableErrorHandlerSeesOnlyErrors(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusBadGateway, "last"), hangUp)
	handled := errors.New("handled")
	old := oldClient()
	old.RetryMax = 0
	old.ErrorHandler = func(*http.Response, error, int) (*http.Response, error) { return nil, handled }
	client, err := migrateKeepingPolicy(old)
	require.NoError(t, err)

	resp, err := client.Get(server.url)
	require.NoError(t, err)
	assert.Equal(t, "last", bodyOf(t, resp))
	_, err = client.Get(server.url)
	assert.ErrorIs(t, err, handled)
}

func TestRetryableStandardClient(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusOK, "done"))
	client, err := migrate(oldClient())
	require.NoError(t, err)

	resp, err := client.StandardClient().Post(server.url, "text/plain", io.MultiReader(strings.NewReader("stream")))
	require.NoError(t, err)
	assert.Equal(t, "done", bodyOf(t, resp))
	server.assertRepeated(t, 2, "stream")
	assert.Equal(t, 2, polite.StatsOf(resp).Attempts)
}

func TestRetryableFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, "{}"), func(url string, auth http.RoundTripper) error {
		old := oldClient()
		old.HTTPClient.Transport = auth
		client, err := migrate(old)
		require.NoError(t, err)
		_, err = get(t.Context(), client.StandardClient(), url)
		return err
	})
}
