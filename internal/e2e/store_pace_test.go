package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// A paceStore limits nothing, and keeps the pace that it was last told.
type paceStore struct {
	mu   sync.Mutex
	told []float64
}

func (s *paceStore) Lease(_ context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pace := req.Quotas[0].Pace; pace != 0 {
		s.told = append(s.told, max(0, pace))
	}
	return polite.Lease{Calls: req.Calls, Valid: 25 * msec, Paces: slices.Clone(s.told[max(0, len(s.told)-1):])}, nil
}

// cronRun makes calls with 16 workers in a new Transport, and returns the refusals and how long it took.
func cronRun(t *testing.T, store polite.Store, server politetest.Config, calls int) (refusals int, took time.Duration) {
	time.Sleep(time.Hour)
	server.Latency = 20 * msec
	api, began := politetest.New(server), time.Now()
	transport, err := polite.New(polite.Config{Base: api, Store: store})
	require.NoError(t, err)
	var next atomic.Int32
	var workers sync.WaitGroup
	for range 16 {
		workers.Go(func() {
			for id := next.Add(1); int(id) <= calls; id = next.Add(1) {
				req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint("https://api.test/items/", id), nil)
				if resp, err := transport.RoundTrip(req); assert.NoError(t, err) {
					resp.Body.Close()
				}
			}
		})
	}
	workers.Wait()
	return api.Counts().Refused, time.Since(began)
}

func TestNextRunStartsFromTheLearnedPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, limited := new(paceStore), politetest.Config{Limit: 10, Algorithm: politetest.TokenBucket}
		cronRun(t, store, limited, 600)
		fresh, _ := cronRun(t, new(paceStore), limited, 100)
		informed, took := cronRun(t, store, limited, 100)
		assert.Less(t, informed, fresh/3)
		assert.Less(t, took, 15*sec)

		// Once the limit is lifted, one long run finds that out for the next.
		cronRun(t, store, politetest.Config{}, 2000)
		_, took = cronRun(t, store, politetest.Config{}, 1000)
		_, ideal := cronRun(t, new(paceStore), politetest.Config{}, 1000)
		assert.InEpsilon(t, ideal, took, 0.1)
	})
}

// The pace may have been learned on another endpoint, or under a limit that has gone.
func TestStoredPaceThatDoesNotApplyLosesNoCall(t *testing.T) {
	for _, patience := range []time.Duration{300 * msec, 3 * sec, time.Hour} {
		store := &paceStore{told: []float64{2}}
		underStore(t, store.Lease, polite.Policy{}, func(r *rig) {
			r.always("*", says(200).after(20*msec))
			random := rand.New(rand.NewPCG(1, 2))
			var calls []func() ended
			var began []time.Duration
			for r.now() < 10*sec {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(30*msec)))
				began = append(began, r.now())
				calls = append(calls, r.start(r.deadlineIn(patience), "a"))
			}
			var lost int
			var longest time.Duration
			for i, call := range calls {
				end := call()
				if end.err != nil {
					lost++
				}
				longest = max(longest, end.at-began[i])
			}
			assert.Less(t, longest, 5*sec)
			assert.Zero(t, lost, "with %v to wait", patience)
		})
	}
}

func TestEveryRunOfACronJobIsSeldomRefused(t *testing.T) {
	for _, server := range []politetest.Config{
		{Limit: 10, Algorithm: politetest.TokenBucket},
		{Limit: 10, Algorithm: politetest.FixedWindow, Dialect: politetest.RetryAfter},
		{Limit: 2, Algorithm: politetest.TokenBucket, Dialect: politetest.RetryAfter},
		{Limit: 20, Algorithm: politetest.LeakyBucket, Burst: 8}, // looks like a limit on the calls in flight
	} {
		synctest.Test(t, func(t *testing.T) {
			const runs, calls = 6, 150
			store := new(paceStore)
			first, firstTook := cronRun(t, store, server, calls)
			var later int
			for range runs {
				refusals, took := cronRun(t, store, server, calls)
				later += refusals
				assert.Less(t, took, firstTook*5/4)
			}
			assert.Less(t, later, runs*first/2)
		})
	}
}
