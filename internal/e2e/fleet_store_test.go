package e2e

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polite/polite"
)

var errStoreBroken = errors.New("store broken")

// A memoryStore is the least that a Store can be: it spaces calls evenly by the
// rates of each quota, passes on pauses, and remembers what it was asked.
type memoryStore struct {
	mu      sync.Mutex
	latency time.Duration
	fault   func(context.Context) error
	edit    func(*polite.Lease)
	free    map[polite.QuotaID]time.Time
	paused  map[polite.QuotaID]time.Time
	members map[string]bool
	asked   []polite.LeaseRequest
}

func (s *memoryStore) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	s.mu.Lock()
	s.asked = append(s.asked, req)
	latency, fault := s.latency, s.fault
	s.mu.Unlock()
	if fault != nil {
		return polite.Lease{}, fault(ctx)
	}
	time.Sleep(latency / 2)
	defer time.Sleep(latency / 2)
	s.mu.Lock()
	defer s.mu.Unlock()
	lease := s.decide(req, time.Now())
	if s.edit != nil {
		s.edit(&lease)
	}
	return lease, nil
}

func (s *memoryStore) decide(req polite.LeaseRequest, now time.Time) polite.Lease {
	const span = 25 * msec
	s.members[req.Member] = true
	lease := polite.Lease{Stamp: now.UnixNano()}
	var pause time.Duration
	gaps := map[polite.QuotaID]time.Duration{}
	for _, q := range req.Quotas {
		lease.Members = append(lease.Members, len(s.members))
		if q.Pause > 0 && now.Add(q.Pause).After(s.paused[q.Quota]) {
			s.paused[q.Quota] = now.Add(q.Pause)
		}
		pause = max(pause, s.paused[q.Quota].Sub(now))
		for _, r := range q.Rates {
			gaps[q.Quota] = max(gaps[q.Quota], r.Per*time.Duration(req.Cost[r.Unit])/time.Duration(r.N))
			lease.Gap, lease.Wait = max(lease.Gap, gaps[q.Quota]), max(lease.Wait, s.free[q.Quota].Sub(now))
		}
	}
	if pause > 0 {
		lease.Wait, lease.Paused = pause, true
	}
	if pause > 0 || lease.Wait > req.MaxWait || req.Calls == 0 {
		return lease
	}
	lease.Calls = min(req.Calls, max(1, int(span/max(1, lease.Gap))))
	lease.Valid = time.Duration(lease.Calls-1)*lease.Gap + span
	for id, gap := range gaps {
		s.free[id] = now.Add(lease.Wait + time.Duration(lease.Calls)*gap)
	}
	return lease
}

func (s *memoryStore) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *memoryStore) fail() {
	s.set(func() { s.fault = func(context.Context) error { return errStoreBroken } })
}

func (s *memoryStore) mend() { s.set(func() { s.fault = nil }) }

func (s *memoryStore) requests() []polite.LeaseRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}

func (s *memoryStore) lastRequest() polite.LeaseRequest {
	asked := s.requests()
	return asked[len(asked)-1]
}

// inFleet runs test in a bubble, with n Transports that share a store.
func inFleet(t *testing.T, n int, cfg polite.Config, test func(*memoryStore, []*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := &memoryStore{free: map[polite.QuotaID]time.Time{}, members: map[string]bool{}}
		store.paused = maps.Clone(store.free)
		cfg.Store = store
		var rigs []*rig
		for range n {
			rigs = append(rigs, newRig(t, cfg))
		}
		test(store, rigs)
		time.Sleep(sec) // a round trip can outlast the call that began it
	})
}

// keepBusy has callers goroutines in each rig call until the given time, and
// returns when all their attempts were sent. meanwhile may be nil.
func keepBusy(rigs []*rig, callers int, until time.Duration, meanwhile func()) (sent []time.Duration) {
	for _, r := range rigs {
		for range callers {
			r.calls.Go(func() {
				for r.now() < until {
					resp, err := r.RoundTrip(r.request(r.ctx, "busy", nil))
					if err != nil {
						r.Error(err)
						return
					}
					resp.Body.Close()
				}
			})
		}
	}
	if meanwhile != nil {
		meanwhile()
	}
	for _, r := range rigs {
		sent = append(sent, r.times("busy")...)
	}
	slices.Sort(sent)
	return sent
}

func sentBetween(sent []time.Duration, from, to time.Duration) int {
	i, _ := slices.BinarySearch(sent, from)
	j, _ := slices.BinarySearch(sent, to)
	return j - i
}
