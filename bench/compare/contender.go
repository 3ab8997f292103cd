package compare

import (
	"net/http"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/bench/internal/peer"
)

// A contender builds one client's transport for a scenario.
type contender struct {
	name  string
	build func(base http.RoundTripper, s scenario) http.RoundTripper
}

// gap is the spacing of the rate that clients are given, or 0 for none.
func (s scenario) gap() time.Duration {
	if s.told == 0 {
		return 0
	}
	return s.server.Window / time.Duration(s.told)
}

// plain sends each call once.
func plain() contender {
	return contender{"plain client", func(base http.RoundTripper, _ scenario) http.RoundTripper { return base }}
}

// ours is polite with its defaults, and the rate if the scenario gives one.
func ours() contender {
	return contender{"polite", func(base http.RoundTripper, s scenario) http.RoundTripper {
		config := polite.Config{Base: base}
		if s.told != 0 {
			config.Default.Rates = []polite.Rate{{N: s.told, Per: s.server.Window}}
		}
		transport, err := polite.New(config)
		if err != nil {
			panic(err) // a mistake in the scenario
		}
		return transport
	}}
}

// plainRetry is go-retryablehttp, over x/time/rate if the scenario gives a rate.
func plainRetry() contender {
	return contender{"go-retryablehttp", func(base http.RoundTripper, s scenario) http.RoundTripper {
		return peer.Retryable(peer.Paced(base, s.gap()))
	}}
}

func names(all []contender) (names []string) {
	for _, c := range all {
		names = append(names, c.name)
	}
	return names
}

// contenders is polite, a plain client and the peers.
func contenders() []contender {
	return []contender{
		ours(),
		plain(),
		plainRetry(),
		{"failsafe-go", func(base http.RoundTripper, s scenario) http.RoundTripper {
			return peer.Failsafe(base, s.gap())
		}},
		{"AWS adaptive", func(base http.RoundTripper, s scenario) http.RoundTripper {
			return peer.AWS(peer.Paced(base, s.gap()))
		}},
	}
}
