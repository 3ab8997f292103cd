package recipes

// These are the examples of docs/testing.md.

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/dnaeon/go-vcr.v4/pkg/cassette"
	"gopkg.in/dnaeon/go-vcr.v4/pkg/recorder"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// placeOrder stands for the code under test.
func placeOrder(client *http.Client, url string) error {
	resp, err := client.Post(url+"/orders", "application/json", strings.NewReader(`{"item":"tea"}`))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func TestJobKeepsToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := politetest.New(politetest.Config{Limit: 10, Window: time.Minute, Dialect: politetest.XRateLimit})
		transport, err := polite.New(polite.Config{Base: server})
		require.NoError(t, err)
		client := &http.Client{Transport: transport}

		start := time.Now()
		for range 100 {
			require.NoError(t, placeOrder(client, "https://api.test"))
		}
		assert.Equal(t, 100, server.Counts().Executed)
		assert.Less(t, time.Since(start), 11*time.Minute)
	})
}

func TestLostAnswerIsNotOrderedTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := politetest.New(politetest.Config{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			panic(http.ErrAbortHandler) // the connection drops after the work is done
		})})
		transport, err := polite.New(polite.Config{Base: server})
		require.NoError(t, err)

		assert.Error(t, placeOrder(&http.Client{Transport: transport}, "https://api.test"))
		assert.Equal(t, 1, server.Counts().Executed)
	})
}

func TestEndlessRefusalsAreReported(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	client, err := polite.Wrap(server.Client(), polite.Config{Default: polite.Policy{
		MinBackoff: time.Millisecond,
		MaxBackoff: 5 * time.Millisecond,
	}})
	require.NoError(t, err)

	start := time.Now()
	assert.ErrorContains(t, placeOrder(client, server.URL), "429")
	assert.Less(t, time.Since(start), 10*time.Second) // by default it takes over a minute
}

func mockDefaultTransport(t *testing.T, mock http.RoundTripper) {
	saved := http.DefaultTransport
	http.DefaultTransport = mock
	t.Cleanup(func() { http.DefaultTransport = saved })
}

func TestMockInstalledLaterIsUsed(t *testing.T) {
	server := serve(t, reply(http.StatusOK, "{}"))
	client := &http.Client{Transport: new(polite.Transport)}
	require.NoError(t, placeOrder(client, server.url))

	mock := politetest.New(politetest.Config{})
	mockDefaultTransport(t, mock)
	require.NoError(t, placeOrder(client, server.url))
	assert.Equal(t, 1, mock.Counts().Executed)
	assert.Equal(t, 1, server.count())
}

func recordingClient(t *testing.T, name string, cfg polite.Config) *http.Client {
	rec, err := recorder.New(name, recorder.WithSkipRequestLatency(true))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rec.Stop()) })

	cfg.Default.Keys = polite.KeysOff // a new random key would match no recording
	client, err := polite.Wrap(rec.GetDefaultClient(), cfg)
	require.NoError(t, err)
	return client
}

// recordThenReplay places an order with a new cassette and again with what that
// recorded. It returns the error of the second.
func recordThenReplay(t *testing.T, newClient func(t *testing.T, name string) *http.Client) (err error) {
	server := serve(t, reply(http.StatusTooManyRequests, "{}"), reply(http.StatusOK, "{}"))
	name := filepath.Join(t.TempDir(), "orders")
	t.Run("record", func(t *testing.T) { require.NoError(t, placeOrder(newClient(t, name), server.url)) })
	t.Run("replay", func(t *testing.T) { err = placeOrder(newClient(t, name), server.url) })
	assert.Equal(t, 2, server.count())
	return err
}

func TestRecorderReplaysWithKeysOff(t *testing.T) {
	t.Parallel()
	assert.NoError(t, recordThenReplay(t, func(t *testing.T, name string) *http.Client {
		return recordingClient(t, name, polite.Config{})
	}))
}

func TestRecorderMatchesNoRandomKey(t *testing.T) {
	t.Parallel()
	assert.ErrorIs(t, recordThenReplay(t, func(t *testing.T, name string) *http.Client {
		client := recordingClient(t, name, polite.Config{})
		require.NoError(t, client.Transport.(*polite.Transport).Update(polite.Config{}))
		return client
	}), cassette.ErrInteractionNotFound)
}

func TestRecorderAbovePoliteSeesNoKey(t *testing.T) {
	t.Parallel()
	assert.NoError(t, recordThenReplay(t, func(t *testing.T, name string) *http.Client {
		rec, err := recorder.New(name, recorder.WithRealTransport(new(polite.Transport)), recorder.WithSkipRequestLatency(true))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, rec.Stop()) })
		return rec.GetDefaultClient()
	}))
}
