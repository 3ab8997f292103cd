package sched

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// idleAfter is how long a quota with nothing worth keeping is remembered.
	idleAfter = 2 * time.Minute

	// maxQuotas caps the quotas that no call is using. Past it they are cut
	// back to keptQuotas, so that the work is spread over many new ones.
	maxQuotas  = 50_000
	keptQuotas = maxQuotas * 3 / 4

	// overrun is how many more may come while one call sweeps, before the others
	// have to wait for it.
	overrun = maxQuotas / 20
)

// A Scheduler holds the hosts. Looking one up takes no lock. Since there is no
// goroutine to forget idle quotas, calls take turns at it. The zero value is ready
// to use.
type Scheduler struct {
	settings atomic.Pointer[Settings] // from the last Update
	hosts    sync.Map                 // string to *host
	quotas   atomic.Int64

	storeCalls storeCalls

	sweeping sync.Mutex
	swept    atomic.Uint64 // a mono.Time
	inUse    atomic.Int64  // by how many quotas in use the last sweep missed keptQuotas
}

// find returns the host with exactly this key, or nil.
func (s *Scheduler) find(key string) *host {
	found, _ := s.hosts.Load(key)
	h, _ := found.(*host)
	return h
}

// host returns the host with this key, making it if it is new.
func (s *Scheduler) host(key string, settings *Settings) *host {
	if h := s.find(key); h != nil {
		return h
	}
	key = strings.Clone(key) // so as not to pin the URL
	found, _ := s.hosts.LoadOrStore(key, newHost(key, s, settings))
	return found.(*host)
}

// Update puts every host under new settings. Waiting calls keep their places.
func (s *Scheduler) Update(settings *Settings) {
	s.settings.Store(settings)
	for h := range s.all() {
		h.do(func(mono.Time) {})
	}
}

func (s *Scheduler) all() iter.Seq[*host] {
	return func(yield func(*host) bool) {
		for _, h := range s.hosts.Range {
			if !yield(h.(*host)) {
				return
			}
		}
	}
}

// worth ranks what would be lost with a quota.
type worth int8

const (
	worthless worth = iota // idle for long, and owes nothing
	recent                 // owes nothing, but what it has learned may be wanted
	owing                  // a new quota would allow more than this one
	paused                 // the server has asked for a wait
	inUse
)

func (q *quota) worth(now mono.Time) worth {
	if q.users > 0 {
		return inUse
	}
	switch held := q.heldUntil(now); {
	case held.After(now):
		return paused
	case q.rates.Spent(now):
		return owing
	case now.Sub(max(q.used, held)) < idleAfter:
		return recent
	}
	return worthless
}

// heldUntil returns the end of the server's longest hold on any of q's calls, as far
// as that is believed.
func (q *quota) heldUntil(now mono.Time) (until mono.Time) {
	if q.router != nil {
		until = q.router.HeldUntil(now)
	}
	if q.pause != nil {
		until = max(until, q.pause.PausedUntil())
	}
	return min(until, q.used.Add(q.host.options.Belief))
}

func (q *quota) expired(now mono.Time) bool {
	return now.Sub(q.used) >= idleAfter && q.worth(now) == worthless
}

// untidy reports whether it is time to forget quotas, or there are too many.
func (s *Scheduler) untidy(now mono.Time) bool {
	since := now.Sub(mono.Time(s.swept.Load()))
	return since < 0 || since >= idleAfter/2 || s.overfull()
}

// tidy forgets quotas, if it is time to. No host's lock may be held.
func (s *Scheduler) tidy() {
	if !s.untidy(mono.Now()) {
		return
	}
	if s.quotas.Load() > maxQuotas+overrun+s.inUse.Load() {
		s.sweeping.Lock()
	} else if !s.sweeping.TryLock() {
		return
	}
	defer s.sweeping.Unlock()
	now := mono.Now()
	if !s.untidy(now) {
		return
	}
	overfull := s.overfull()
	s.swept.Store(uint64(now))
	s.sweep(worthless)
	for w := recent; overfull && w < inUse && s.quotas.Load() > keptQuotas; w++ {
		s.sweep(w)
	}
	if overfull || s.quotas.Load() <= keptQuotas {
		s.inUse.Store(max(0, s.quotas.Load()-keptQuotas))
	}
}

func (s *Scheduler) overfull() bool { return s.quotas.Load() > maxQuotas+s.inUse.Load() }

// sweep forgets the quotas worth no more than most; unless they are worthless,
// only until there is room.
func (s *Scheduler) sweep(most worth) {
	roomy := func() bool { return most > worthless && s.quotas.Load() <= keptQuotas }
	for h := range s.all() {
		if roomy() {
			return
		}
		h.do(func(now mono.Time) {
			before := len(h.quotas)
			maps.DeleteFunc(h.quotas, func(_ quotaKey, q *quota) bool {
				forget := !roomy() && q.worth(now) <= most
				if forget {
					s.quotas.Add(-1)
				}
				return forget
			})
			if len(h.quotas) < before*7/8 {
				// A map never shrinks, and grows further where keys come and go.
				h.quotas = maps.Collect(maps.All(h.quotas))
			}
			h.queue.Tidy(now)
			if len(h.quotas) == 0 {
				h.dropped = true
				s.hosts.CompareAndDelete(h.key, h)
			}
		})
	}
}
