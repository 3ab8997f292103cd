package storetest

// This file runs whole Transports on a store, in simulated time.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// A fleet is processes that share a store and call one API.
type fleet struct {
	*testing.T
	api      http.RoundTripper
	distance time.Duration // the round trip to the store
	store    func(polite.LeaseRequest) (polite.Lease, error)
	refused  atomic.Int64
}

// inFleet runs test on an empty store. That works outside the bubble, whose clock stands
// still meanwhile.
func (s suite) inFleet(t *testing.T, test func(*fleet)) {
	subject := s.open(t)
	jobs, done := make(chan func()), make(chan struct{})
	defer close(jobs)
	go func() {
		for job := range jobs {
			job()
			done <- struct{}{}
		}
	}()
	ctx := t.Context()
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		test(&fleet{T: t, store: func(req polite.LeaseRequest) (lease polite.Lease, err error) {
			mu.Lock()
			defer mu.Unlock()
			now := time.Now()
			jobs <- func() {
				subject.SetClock(now)
				lease, err = subject.Lease(ctx, req)
			}
			<-done
			return lease, err
		}})
		time.Sleep(time.Minute) // a round trip can outlast the call that began it
	})
}

// Lease implements polite.Store.
func (f *fleet) Lease(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	time.Sleep(f.distance / 2)
	defer time.Sleep(f.distance / 2)
	return f.store(req)
}

// RoundTrip takes a call over a network with some jitter.
func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(ms + rand.N(2*ms))
	resp, err := f.api.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		f.refused.Add(1)
	}
	return resp, err
}

// process runs a new one, whose workers call a path until next says to stop or ctx
// ends, which kills it. It returns how many calls were served.
func (f *fleet) process(ctx context.Context, path string, workers int, next func() bool) int {
	transport, err := polite.New(polite.Config{Base: f, Store: f})
	require.NoError(f, err)
	var served atomic.Int64
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for ctx.Err() == nil && next() {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("https://", Host, path, "/", 1000+rand.IntN(1e6)), nil)
				resp, err := transport.RoundTrip(req)
				if ctx.Err() == nil && assert.NoError(f, err) && assert.Equal(f, http.StatusOK, resp.StatusCode) {
					served.Add(1)
				}
				if err == nil {
					_ = resp.Body.Close()
				}
			}
		})
	}
	all.Wait()
	return int(served.Load())
}

// upTo returns a function that is true n times.
func upTo(n int) func() bool {
	var taken atomic.Int64
	return func() bool { return taken.Add(1) <= int64(n) }
}
