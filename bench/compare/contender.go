package compare

import (
	"net/http"
	"sync/atomic"

	"github.com/polite/polite"
	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
)

// A contender builds one client's transport.
type contender struct {
	name  string
	build func(base http.RoundTripper) http.RoundTripper
}

// ours is polite with its defaults.
func ours() contender {
	return contender{"polite", func(base http.RoundTripper) http.RoundTripper {
		transport, err := polite.New(polite.Config{Base: base})
		if err != nil {
			panic(err) // the defaults are valid
		}
		return transport
	}}
}

// plain sends each call once.
func plain() contender {
	return contender{"plain client", func(base http.RoundTripper) http.RoundTripper { return base }}
}

func plainRetry() contender { return contender{"go-retryablehttp", peer.Retryable} }

// contenders is polite, a plain client and the peers.
func contenders() []contender {
	return []contender{ours(), plain(), plainRetry(), {"failsafe-go", peer.Failsafe}, {"AWS adaptive", peer.AWS}}
}

// several returns n transports, or at least one, that take the calls in turn.
func (c contender) several(n int, base http.RoundTripper) http.RoundTripper {
	clients := make([]http.RoundTripper, max(n, 1))
	for i := range clients {
		clients[i] = c.build(base)
	}
	var calls atomic.Int64
	return job.Func(func(req *http.Request) (*http.Response, error) {
		return clients[int(calls.Add(1))%len(clients)].RoundTrip(req)
	})
}

func names(all []contender) (names []string) {
	for _, c := range all {
		names = append(names, c.name)
	}
	return names
}
