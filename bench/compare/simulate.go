package compare

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
	api "github.com/polite/polite/politetest"
)

// The network between every client and server.
const (
	latency = 50 * ms
	jitter  = 10 * ms
)

// patience stops a job that will never finish, which then counts as failed.
const patience = 24 * time.Hour

// An outcome is what one run of a scenario did.
type outcome struct {
	took     time.Duration
	failed   int          // calls that the client gave up on
	timeline []api.Counts // responses, by the second in which they arrived
}

func (o outcome) total() (sum api.Counts) {
	for _, c := range o.timeline {
		sum.Admitted += c.Admitted
		sum.Refused += c.Refused
	}
	return sum
}

func simulate(t *testing.T, s scenario, c contender, seed uint64) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		s.server.Latency, s.server.Jitter, s.server.Seed = latency, jitter, seed
		limited := func(uint64) http.RoundTripper { return s.start() }
		o = s.run(t.Context(), split(atRandom(s.noise), failing(http.StatusTooManyRequests, ""), limited)(seed), c)
	})
	return o
}

// ideal is how long s takes when the server holds each request until it fits,
// instead of refusing it.
func ideal(t *testing.T, s scenario, seed uint64) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		serviceTime := s.server.ServiceTime
		s.server.ServiceTime, s.server.Seed = 0, seed
		s.server.Dialect = api.OpenAI // the one that gives the wait in milliseconds
		server := s.start()
		turn := make(chan struct{}, 1)
		holding := job.Func(func(req *http.Request) (*http.Response, error) {
			const oneWay = latency/2 + jitter/4
			time.Sleep(oneWay)
			defer time.Sleep(serviceTime + oneWay)
			turn <- struct{}{}
			defer func() { <-turn }()
			for {
				resp, err := server.RoundTrip(req)
				if !peer.Refused(resp) {
					return resp, err
				}
				wait, err := strconv.Atoi(resp.Header.Get("Retry-After-Ms"))
				if err != nil {
					return nil, err
				}
				time.Sleep(time.Duration(wait) * ms)
			}
		})
		took = s.run(t.Context(), holding, plain()).took
	})
	return took
}

// start returns the scenario's server at the moment that the job begins: a
// seeded part of the way through its window, and off the clock's whole seconds.
func (s scenario) start() http.RoundTripper {
	random := rand.New(rand.NewPCG(s.server.Seed, 1))
	time.Sleep(time.Duration(random.Int64N(int64(second))))
	before := api.New(s.server)
	s.server.Limit = cmp.Or(s.then, s.server.Limit)
	after := api.New(s.server)
	if !s.server.StartSpent {
		time.Sleep(time.Duration(random.Float64() * float64(s.server.Window)))
	}
	change := time.Now().Add(minute)
	return job.Func(func(req *http.Request) (*http.Response, error) {
		if s.then != 0 && time.Now().After(change) {
			return after.RoundTrip(req)
		}
		return before.RoundTrip(req)
	})
}

func (s scenario) run(ctx context.Context, server http.RoundTripper, c contender) outcome {
	// Not a deadline, which some clients would see coming and act on.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(cmp.Or(s.lasts, patience), cancel).Stop()

	var o outcome
	var mu sync.Mutex
	start := time.Now()
	watched := job.Func(func(req *http.Request) (*http.Response, error) {
		resp, err := server.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		at := int(time.Since(start) / second)
		o.timeline = append(o.timeline, make([]api.Counts, at+1-len(o.timeline))...)
		if peer.Refused(resp) {
			o.timeline[at].Refused++
		} else {
			o.timeline[at].Admitted++
		}
		return resp, nil
	})
	transports := make([]http.RoundTripper, max(s.clients, 1))
	for i := range transports {
		transports[i] = c.build(watched, s)
	}
	o.failed = job.Job{URL: "http://api.test/items", Calls: s.calls, Workers: cmp.Or(s.workers, 32)}.Run(ctx, transports...)
	o.took = time.Since(start)
	if s.lasts == 0 {
		o.failed = s.calls - o.total().Admitted // includes those that patience cut off
	}
	return o
}
