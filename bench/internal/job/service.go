package job

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A Service is GETs of one URL that arrive at random, whether or not the earlier
// ones have ended, and that each have a deadline.
type Service struct {
	URL      string
	Deadline time.Duration
	Phases   []Phase
	Seed     uint64 // fixes the arrivals, so that every client meets the same
}

// A Phase is a stretch of time with one mean rate of arrivals.
type Phase struct {
	PerSecond float64
	Lasts     time.Duration
}

// A Call is what became of one arrival.
type Call struct {
	Phase  int
	Served bool // with a 200, in time
	Took   time.Duration
}

// ServedTimes returns how long each of the calls that were served took.
func ServedTimes(calls []Call) (times []time.Duration) {
	for _, call := range calls {
		if call.Served {
			times = append(times, call.Took)
		}
	}
	return times
}

// Percentile returns the pth of times, or 0 if there are none.
func Percentile(times []time.Duration, p int) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[len(times)*p/100]
}

// Run returns once every call has ended.
func (s Service) Run(ctx context.Context, transport http.RoundTripper) []Call {
	client := &http.Client{Transport: transport}
	var calls []Call
	var mu sync.Mutex
	call := func(phase int) {
		ctx, cancel := context.WithTimeout(ctx, s.Deadline)
		defer cancel()
		start := time.Now()
		served := get(ctx, client, s.URL)
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, Call{phase, served, time.Since(start)})
	}

	random := rand.New(rand.NewPCG(s.Seed, 3))
	var running sync.WaitGroup
	begin := time.Now()
	for i, phase := range s.Phases {
		gap := func() time.Duration {
			return time.Duration(random.ExpFloat64() / phase.PerSecond * float64(time.Second))
		}
		for at := gap(); at < phase.Lasts; at += gap() {
			time.Sleep(time.Until(begin.Add(at)))
			running.Go(func() { call(i) })
		}
		begin = begin.Add(phase.Lasts)
	}
	running.Wait()
	return calls
}
