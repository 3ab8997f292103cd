// Package politetest provides a rate-limited API to test HTTP clients against.
//
// A [Server] is an [net/http.Handler], to be put behind [net/http/httptest.NewServer]
// or any other server. It is also an [net/http.RoundTripper] that needs no socket,
// so that under [testing/synctest] an hour of throttled traffic takes milliseconds.
package politetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// Config describes a [Server]. The zero value answers 200 to everything at once.
type Config struct {
	// Limit is how many requests are admitted per Window. Zero means no limit,
	// and no quota headers.
	Limit int

	// Window is the period that Limit applies to. Zero means a second.
	Window time.Duration

	// Algorithm enforces the limit. The zero value is FixedWindow.
	Algorithm Algorithm

	// Burst is the size of a bucket. Zero means Limit for a TokenBucket and 1
	// for a LeakyBucket. The other algorithms take none.
	Burst int

	// StartSpent starts the server with no quota left: for a TokenBucket, empty.
	StartSpent bool

	// Dialect is how the server reports its quota. The zero value is Silent.
	Dialect Dialect

	// RefusalStatus is the status of a refusal. Zero means 429, or 403 for GitHub.
	RefusalStatus int

	// Skew is how far the server's clock is ahead of the real one, as seen in
	// Date and in absolute reset times. It may be negative.
	Skew time.Duration

	// Handler executes admitted requests. Nil answers 200 with no body.
	Handler http.Handler

	// ServiceTime is spent on each executed request before Handler runs. A
	// caller that gives up cuts it short, but its request is still executed.
	ServiceTime time.Duration

	// KeyHeader names the header to deduplicate by, usually "Idempotency-Key".
	// Empty means that keys are ignored. A repeated key gets 409 while its first
	// request is running, and then the first reply, marked with
	// "Idempotent-Replayed: true". The latest 10,000 keys are remembered.
	KeyHeader string

	// Latency is the network's round-trip time, half of it spent each way.
	// It applies to [Server.RoundTrip] only, as do Jitter and Seed.
	Latency time.Duration

	// Jitter is the most that chance adds to Latency. Each way draws up to half
	// of it, so both requests and responses can overtake one another.
	Jitter time.Duration

	// Seed fixes the sequence that Jitter is drawn from.
	Seed uint64
}

func (c *Config) validate() error {
	switch {
	case c.Limit < 0 || c.Burst < 0:
		return errors.New("negative Limit or Burst")
	case min(c.Window, c.ServiceTime, c.Latency, c.Jitter) < 0:
		return errors.New("negative Window, ServiceTime, Latency or Jitter")
	case c.Algorithm < FixedWindow || c.Algorithm > LeakyBucket:
		return fmt.Errorf("unknown Algorithm %d", c.Algorithm)
	case c.Dialect < Silent || c.Dialect > Heroku:
		return fmt.Errorf("unknown Dialect %d", c.Dialect)
	case c.Burst > 0 && c.Algorithm != TokenBucket && c.Algorithm != LeakyBucket:
		return errors.New("a Burst needs a TokenBucket or a LeakyBucket")
	case c.RefusalStatus != 0 && (c.RefusalStatus < 200 || c.RefusalStatus > 599):
		return fmt.Errorf("RefusalStatus %d is not between 200 and 599", c.RefusalStatus)
	}
	return nil
}

// Counts is what a [Server] has seen. Every request that reached it was either
// admitted or refused.
type Counts struct {
	Admitted int // within the limit
	Refused  int // over the limit
	Executed int // admitted, and neither a duplicate nor abandoned in a LeakyBucket
}

// A Server is an API with one quota, shared by every caller, host and path.
// It is safe for concurrent use and has nothing to close.
type Server struct {
	config  Config
	replies replyCache

	mu      sync.Mutex
	limiter limiter // nil: no limit
	random  *rand.Rand
	counts  Counts
}

// New returns a server whose first window starts now. Under testing/synctest,
// call it inside the bubble. It panics if c is invalid.
func New(c Config) *Server {
	if err := c.validate(); err != nil {
		panic("politetest: " + err.Error())
	}
	c.Window = cmp.Or(c.Window, time.Second)
	c.RefusalStatus = cmp.Or(c.RefusalStatus, c.Dialect.refusalStatus())
	s := &Server{config: c, random: rand.New(rand.NewPCG(c.Seed, 0))}
	if c.Limit > 0 {
		s.limiter = newLimiter(c, time.Now())
	}
	return s
}

// Counts returns the totals so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// ServeHTTP refuses r if it is over the limit, and otherwise serves it.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v, now := s.admit()
	clock := now.Add(s.config.Skew)
	w.Header().Set("Date", clock.UTC().Format(http.TimeFormat))
	if s.limiter != nil {
		s.config.report(w.Header(), v, clock)
	}
	if !v.admitted {
		http.Error(w, "rate limit exceeded", s.config.RefusalStatus)
		return
	}
	if err := sleep(r.Context(), v.hold); err != nil {
		// A plain return would answer 200 for work that was never done.
		http.Error(w, "abandoned while queued", http.StatusServiceUnavailable)
		return
	}
	if key := r.Header.Get(s.config.KeyHeader); key != "" {
		s.replies.serve(w, r, key, s.execute)
		return
	}
	s.execute(w, r)
}

func (s *Server) admit() (verdict, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now() // under the lock, so that the limiter never sees time go back
	v := verdict{admitted: true}
	if s.limiter != nil {
		v = s.limiter.take(now)
	}
	if v.admitted {
		s.counts.Admitted++
	} else {
		s.counts.Refused++
	}
	return v, now
}

func (s *Server) execute(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.counts.Executed++
	s.mu.Unlock()
	// Real work goes on when its caller leaves; that is how writes get duplicated.
	_ = sleep(r.Context(), s.config.ServiceTime)
	if s.config.Handler != nil {
		s.config.Handler.ServeHTTP(w, r)
	}
}

// sleep waits for d, unless ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
