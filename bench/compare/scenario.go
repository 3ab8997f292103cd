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

// A scenario is one bulk job against one API.
type scenario struct {
	name    string
	server  api.Config
	then    int     // if not 0, the server's Limit after a minute
	noise   float64 // share of requests refused at random
	told    int     // if not 0, the limit per server.Window that clients are given
	calls   int
	lasts   time.Duration // if not 0, the job is stopped after this long
	clients int           // transports that share only the quota; 0: one
	workers int           // for each client; 0: 32
}

// A group is scenarios that are held to the same targets.
type group struct {
	name, about string
	maxRefused  float64 // per call
	minSpeed    float64 // against the ideal
	scenarios   []scenario
}

func limit(algorithm api.Algorithm, n int, window time.Duration, dialect api.Dialect) api.Config {
	return api.Config{Algorithm: algorithm, Limit: n, Window: window, Dialect: dialect}
}

func serving(c api.Config, serviceTime time.Duration) api.Config {
	c.ServiceTime = serviceTime
	return c
}

func groups() []group {
	return []group{
		{"told", "is given the true rate; the server is silent", 0.02, 0.90, []scenario{
			{name: "fixed window, 150 per 10 s", server: limit(api.FixedWindow, 150, 10*second, api.Silent), told: 150, calls: 4600},
			{name: "sliding log, 100/min", server: limit(api.SlidingLog, 100, minute, api.Silent), told: 100, calls: 3050},
			{name: "token bucket, 30/s", server: limit(api.TokenBucket, 30, second, api.Silent), told: 30, calls: 3000},
			{name: "leaky bucket, 8/s", server: limit(api.LeakyBucket, 8, second, api.Silent), told: 8, calls: 3000},
		}},
		{"headers", "is given nothing; the server reports its quota", 0.005, 0.95, []scenario{
			{name: "fixed window, 50 per 5 s, draft 8", server: limit(api.FixedWindow, 50, 5*second, api.IETFDraft8), calls: 3025},
			{name: "fixed window, 30/min, GitHub", server: limit(api.FixedWindow, 30, minute, api.GitHub), calls: 1000},
			{name: "fixed window, 10 per 4 s, Discord", server: limit(api.FixedWindow, 10, 4*second, api.Discord), calls: 1005},
			{name: "sliding log, 120 per 15 s, draft 7", server: limit(api.SlidingLog, 120, 15*second, api.IETFDraft7), calls: 3060},
			{name: "sliding counter, 200 per 10 s, X-RateLimit", server: limit(api.SlidingCounter, 200, 10*second, api.XRateLimit), calls: 4000},
			{name: "token bucket, 300/min, OpenAI, 2 s replies", server: serving(limit(api.TokenBucket, 300, minute, api.OpenAI), 2*second), calls: 3000},
			{name: "token bucket, 60/min, Anthropic, 4 s replies", server: serving(limit(api.TokenBucket, 60, minute, api.Anthropic), 4*second), calls: 1000},
		}},
		{"blind", "is given nothing; the server only refuses", 0.04, 0.90, []scenario{
			{name: "fixed window, 80 per 10 s, Retry-After", server: limit(api.FixedWindow, 80, 10*second, api.RetryAfter), calls: 4040},
			{name: "fixed window, 200/min, silent", server: limit(api.FixedWindow, 200, minute, api.Silent), calls: 5100},
			{name: "sliding log, 600/min, Retry-After", server: limit(api.SlidingLog, 600, minute, api.RetryAfter), calls: 9300},
			{name: "sliding counter, 100 per 5 s, silent", server: limit(api.SlidingCounter, 100, 5*second, api.Silent), calls: 4000},
			charted(),
			{name: "leaky bucket, 15/s, silent", server: limit(api.LeakyBucket, 15, second, api.Silent), calls: 4000},
		}},
		{"crowd", "shares a quota with clients it cannot see", 0.05, 0.90, []scenario{
			{name: "6 clients, fixed window, 300 per 10 s, draft 6", server: limit(api.FixedWindow, 300, 10*second, api.IETFDraft6), clients: 6, workers: 8, calls: 6150},
			{name: "4 clients, token bucket, 120/min, X-RateLimit", server: limit(api.TokenBucket, 120, minute, api.XRateLimit), clients: 4, workers: 4, calls: 3000},
			{name: "3 clients, token bucket, 40/s, silent", server: limit(api.TokenBucket, 40, second, api.Silent), clients: 3, workers: 8, calls: 6000},
		}},
		{"shift", "meets a limit that changes, or is given too much", 0.03, 0.90, []scenario{
			{name: "fixed window, 150 then 50 per 5 s, draft 6", server: limit(api.FixedWindow, 150, 5*second, api.IETFDraft6), then: 50, calls: 4025},
			{name: "token bucket, 30/s then 10/s, silent", server: limit(api.TokenBucket, 30, second, api.Silent), then: 10, calls: 4500},
			{name: "token bucket, 10/s then 40/s, silent", server: limit(api.TokenBucket, 10, second, api.Silent), then: 40, calls: 12000},
			{name: "token bucket, 15/s, given 60/s, Retry-After", server: limit(api.TokenBucket, 15, second, api.RetryAfter), told: 60, calls: 4000},
		}},
		{"free", "has no limit in its way", 0.001, 0.90, []scenario{
			{name: "no limit", calls: 4000},
			{name: "no limit, 10 s replies", server: api.Config{ServiceTime: 10 * second}, calls: 320},
			{name: "4,800 calls of 5,000 an hour, GitHub", server: serving(limit(api.FixedWindow, 5000, time.Hour, api.GitHub), 100*ms), calls: 4800},
		}},
		{"noise", "gets 1% refusals whatever its pace", 0.02, 0.70, []scenario{
			{name: "no limit, 300 ms replies", server: api.Config{ServiceTime: 300 * ms}, noise: 0.01, calls: 8000},
		}},
	}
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
