package e2e

// These tests replace http.DefaultTransport, so they must not be parallel.

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func setDefaultTransport(t *testing.T, rt http.RoundTripper) {
	saved := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = saved })
	http.DefaultTransport = rt
}

func answering(status int) baseFunc {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
}

func TestDefaultTransportIsLookedUpForEachCall(t *testing.T) {
	setDefaultTransport(t, answering(200))
	updated := new(polite.Transport)
	require.NoError(t, updated.Update(polite.Config{}))
	clients := []*http.Client{{Transport: new(polite.Transport)}, {Transport: updated}, politeOver(t, nil, polite.Policy{})}
	for _, want := range []int{201, 202} {
		mock := &idleCloser{RoundTripper: answering(want)}
		setDefaultTransport(t, mock)
		for _, client := range clients {
			got, err := statusOf(client.Get("https://api.test/a"))
			require.NoError(t, err)
			assert.Equal(t, want, got)
			client.CloseIdleConnections()
		}
		assert.Equal(t, len(clients), mock.closes)
	}
}

// forwarding is a middleware that fetches a token through the transport beneath it.
type forwarding struct {
	*polite.Transport
	tokenURL string
}

func (f forwarding) RoundTrip(req *http.Request) (*http.Response, error) {
	token, err := http.NewRequestWithContext(req.Context(), http.MethodGet, f.tokenURL, nil)
	if err == nil {
		_, err = statusOf(f.Transport.RoundTrip(token))
	}
	if err != nil {
		return nil, err
	}
	return f.Transport.RoundTrip(req)
}

func TestDefaultTransportMayLeadBackToPolite(t *testing.T) {
	var arrived atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/a" {
			arrived.Add(1)
		}
	}))
	defer server.Close()
	oneAtATime := func() *polite.Transport {
		return politeOver(t, nil, polite.Policy{MaxInFlight: 1}).Transport.(*polite.Transport)
	}
	for name, install := range map[string]func() http.RoundTripper{
		"zero":        func() http.RoundTripper { return new(polite.Transport) },
		"made":        func() http.RoundTripper { return oneAtATime() },
		"wrapped":     func() http.RoundTripper { return baseFunc(oneAtATime().RoundTrip) },
		"with tokens": func() http.RoundTripper { return forwarding{new(polite.Transport), server.URL + "/token"} },
	} {
		t.Run(name, func(t *testing.T) {
			setDefaultTransport(t, install())
			for _, client := range []*http.Client{{Timeout: 20 * sec}, politeOver(t, nil, polite.Policy{})} {
				_, err := statusOf(client.Get(server.URL + "/a"))
				require.NoError(t, err)
				assert.EqualValues(t, 1, arrived.Swap(0))
				client.CloseIdleConnections()
			}
		})
	}
}
