package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// retryable returns a go-retryablehttp client of the rig's server.
func (r *rig) retryable() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger = &http.Client{Transport: baseFunc(r.serve)}, nil
	return client
}

func TestWrapRetryableDoesNotMultiplyRetries(t *testing.T) {
	for _, tc := range []struct {
		method   string
		reply    scripted
		attempts int
	}{
		{"POST", says(429).with("slow down"), 10},
		{"POST", says(500).with("oops"), 1},
		{"GET", says(500).with("oops"), 3},
		{"GET", fails(io.ErrUnexpectedEOF), 3},
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.always("a", tc.reply)
			client, err := polite.WrapRetryable(r.retryable(), polite.Config{})
			require.NoError(r, err)
			resp, err := client.StandardClient().Do(r.request(r.ctx, tc.method+" a", streamOf("order")))

			require.ErrorIs(r, err, tc.reply.err)
			if err == nil {
				defer resp.Body.Close()
				body, _ := io.ReadAll(resp.Body)
				assert.Equal(r, tc.reply, says(resp.StatusCode).with(string(body)))
			}
			require.Len(r, r.attempts("a"), tc.attempts)
			assert.Equal(r, r.attempts("a")[0].header, r.attempts("a")[tc.attempts-1].header, "one key")
			assert.Equal(r, "order", r.attempts("a")[tc.attempts-1].body)
		})
	}
}

func TestWrapRetryableReturnsACopy(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		original, hooked := r.retryable(), 0
		original.HTTPClient.Timeout = 10 * sec
		original.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { hooked++ }
		original.ResponseLogHook = func(retryablehttp.Logger, *http.Response) { hooked++ }
		client, err := polite.WrapRetryable(original, polite.Config{Default: paced(polite.PerMinute(1))})
		require.NoError(r, err)
		assert.IsType(r, baseFunc(nil), original.HTTPClient.Transport)

		resp, err := client.Get("https://api.test/a")
		require.NoError(r, err)
		resp.Body.Close()
		assert.Equal(r, 2, hooked)
		_, err = client.Get("https://api.test/late")
		r.unsent(ended{err: err, at: r.now()}, 0)

		_, err = polite.WrapRetryable(client, polite.Config{})
		assert.ErrorContains(r, err, "twice")
	})
}

func TestCheckRetryDecidesWithinTheRules(t *testing.T) {
	notReady := func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		body, _ := io.ReadAll(resp.Body)
		return string(body) == "not ready", io.EOF // the error is not used
	}
	for name, tc := range map[string]struct {
		target   string
		reply    scripted
		attempts int
	}{
		"it wants a 404 retried":     {"GET a", says(404).with("not ready"), 3},
		"it wants a 200 retried":     {"GET a", says(200).with("not ready"), 3},
		"it wants a 429 retried":     {"POST a", says(429).with("not ready"), 10},
		"it wants an unsafe write":   {"POST a", says(500).with("not ready"), 1},
		"it wants a 500 handed back": {"GET a", says(500).with("broken"), 1},
		"it wants a 429 handed back": {"GET a", says(429).with("no credit"), 1},
	} {
		underPolicy(t, polite.Policy{CheckRetry: notReady}, func(r *rig) {
			r.always("a", tc.reply)
			e := r.do(r.ctx, tc.target)
			assert.Equal(r, tc.reply, says(e.code).with(e.body), name)
			assert.Len(r, r.attempts("a"), tc.attempts, name)
		})
	}
}

func TestRetryablehttpPolicyWorksAsCheckRetry(t *testing.T) {
	cfg := polite.Config{Default: polite.Policy{CheckRetry: retryablehttp.DefaultRetryPolicy}, Hosts: map[string]polite.Policy{"api.test": {}}}
	for attempts, replies := range map[int][]scripted{
		1: {says(404), fails(&tls.CertificateVerificationError{Err: io.EOF})},
		3: {says(505), fails(io.EOF)},
	} {
		for _, reply := range replies {
			underConfig(t, cfg, func(r *rig) {
				r.always("a", reply)
				assert.Equal(r, reply.err, r.do(r.deadlineIn(time.Minute), "a").err)
				assert.Len(r, r.attempts("a"), attempts, "%+v", reply)
			})
		}
	}
}
