// Package compare runs polite beside its peers on simulated jobs and services,
// in virtual time.
package compare

import (
	"time"

	api "github.com/polite/polite/politetest"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
)

// A scenario is one bulk job against one API, followed second by second.
type scenario struct {
	name    string
	server  api.Config
	calls   int
	lasts   time.Duration // if not 0, the job is stopped after this long
	clients int           // transports that share only the quota; 0: one
	workers int           // for each client; 0: 32
}

func limit(algorithm api.Algorithm, n int, window time.Duration, dialect api.Dialect) api.Config {
	return api.Config{Algorithm: algorithm, Limit: n, Window: window, Dialect: dialect}
}

// charted is the scenario in the README's picture.
func charted() scenario {
	return scenario{name: "token bucket, 20/s, Retry-After", server: limit(api.TokenBucket, 20, second, api.RetryAfter), calls: 2400}
}

// heroku is the set-up published with the Ruby gem rate_throttle_client.
func heroku() scenario {
	server := limit(api.TokenBucket, 4500, time.Hour, api.Heroku)
	server.StartSpent = true
	return scenario{name: "Heroku", server: server, clients: 10, workers: 1, calls: 1 << 30, lasts: 30 * minute}
}
