package politeredis

// A world runs Transports in a synctest bubble against the real script, on the
// bubble's clock. So its figures do not depend on how busy the machine is.

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// A world is some processes that share a Redis and call one API.
type world struct {
	*testing.T
	began   time.Time
	latency time.Duration     // of the API
	api     http.RoundTripper // nil for one that admits every call
	calls   sync.WaitGroup

	mu    sync.Mutex
	redis func(polite.LeaseRequest) (polite.Lease, error)
	trips int
	sent  []time.Duration
}

// inWorld runs a subtest on an empty Redis. The client works outside the bubble,
// whose clock stands still meanwhile.
func (r *rig) inWorld(name string, test func(*world)) {
	r.run(name, func(r *rig) {
		jobs, done := make(chan func()), make(chan struct{})
		defer close(jobs)
		go func() {
			for job := range jobs {
				job()
				done <- struct{}{}
			}
		}()
		synctest.Test(r.T, func(t *testing.T) {
			w := &world{T: t, began: time.Now()}
			w.redis = func(req polite.LeaseRequest) (lease polite.Lease, err error) {
				now := time.Now()
				jobs <- func() {
					r.SetClock(now)
					lease, err = r.Lease(r.Context(), req)
				}
				<-done
				return lease, err
			}
			test(w)
			w.calls.Wait()
			time.Sleep(time.Minute) // a round trip can outlast the call that began it
		})
	})
}

func (w *world) now() time.Duration { return time.Since(w.began) }

// A process is a Transport, and its way to Redis and to the API.
type process struct {
	*world
	transport *polite.Transport
	roundTrip func(polite.LeaseRequest) time.Duration
	ended     bool // guarded by the world's lock, as is count
	count     int
}

func (w *world) start(roundTrip time.Duration, policy polite.Policy) *process {
	p := &process{world: w, roundTrip: func(polite.LeaseRequest) time.Duration { return roundTrip }}
	var err error
	p.transport, err = polite.New(polite.Config{Base: p, Store: p, Default: policy})
	require.NoError(w, err)
	return p
}

func (p *process) Lease(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	oneWay := p.roundTrip(req) / 2
	time.Sleep(oneWay)
	defer time.Sleep(oneWay)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return polite.Lease{}, context.Canceled
	}
	p.trips++
	return p.redis(req)
}

func (p *process) RoundTrip(req *http.Request) (*http.Response, error) {
	p.mu.Lock()
	p.sent = append(p.sent, p.now())
	p.count++
	p.mu.Unlock()
	time.Sleep(p.latency)
	if p.api != nil {
		return p.api.RoundTrip(req)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
}

func (p *process) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
}

func (p *process) get(ctx context.Context, patience time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/x", nil)
	require.NoError(p, err)
	return p.transport.RoundTrip(req)
}

func (p *process) succeeds(ctx context.Context, patience time.Duration) bool {
	resp, err := p.get(ctx, patience)
	return err == nil && resp.Body.Close() == nil
}

// keepBusy has each of callers make one call after another until the time given.
func (p *process) keepBusy(callers int, until time.Duration) {
	for range callers {
		p.calls.Go(func() {
			for p.now() < until && p.succeeds(p.Context(), until-p.now()) {
				continue
			}
		})
	}
}

// sentBetween waits for the calls to end, and counts those sent in a stretch of time.
func (w *world) sentBetween(from, to time.Duration) int {
	w.calls.Wait()
	i, _ := slices.BinarySearch(w.sent, from)
	j, _ := slices.BinarySearch(w.sent, to)
	return j - i
}

// mostWithin returns the most calls that were sent in any stretch of this length.
func (w *world) mostWithin(d time.Duration) (most int) {
	for _, from := range w.sent {
		most = max(most, w.sentBetween(from, from+d))
	}
	return most
}
