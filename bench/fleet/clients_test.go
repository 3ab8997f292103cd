//go:build slow

package fleet

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
	"github.com/polite/polite/politefile"
	"github.com/polite/polite/politeredis"
)

const ours, theirs = "politeredis", "redis_rate"

func TestMain(m *testing.M) { fleettest.Main(m, build) }

func build(c fleettest.Client, cfg polite.Config) (_ http.RoundTripper, err error) {
	switch {
	case c.Name == theirs:
		r, limiter := c.Rates[0], redis_rate.NewLimiter(redis.NewClient(&redis.Options{Addr: c.Redis[0]}))
		return &limited{cfg.Base, limiter, redis_rate.Limit{Rate: r.N, Period: r.Per, Burst: r.Burst}}, nil
	case c.File != "":
		cfg.Store, err = politefile.New(c.File)
	case len(c.Redis) > 0:
		cfg.FleetSize = fleettest.Processes
		cfg.Store, err = politeredis.New(redis.NewClient(&redis.Options{Addr: c.Redis[0]}), politeredis.Config{})
	}
	if err != nil {
		return nil, err
	}
	return polite.New(cfg)
}

// limited makes a client of redis_rate, which only says yes or no: each call asks,
// sleeps for as long as it is told to, and asks again. It obeys Retry-After too.
type limited struct {
	base    http.RoundTripper
	limiter *redis_rate.Limiter
	limit   redis_rate.Limit
}

func (l *limited) RoundTrip(req *http.Request) (*http.Response, error) {
	for {
		answer, err := l.limiter.Allow(req.Context(), req.URL.Host, l.limit)
		if err != nil {
			return nil, err
		}
		if answer.Allowed == 0 {
			time.Sleep(answer.RetryAfter)
			continue
		}
		resp, err := l.base.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests {
			return resp, err
		}
		resp.Body.Close()
		seconds, err := strconv.Atoi(resp.Header.Get("Retry-After"))
		if err != nil {
			return nil, err
		}
		time.Sleep(time.Duration(seconds) * time.Second)
	}
}
