package sched

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

const (
	// idleAfter is how long a quota with nothing worth keeping is remembered.
	idleAfter = 2 * time.Minute

	// maxQuotas caps the quotas that no call is using. Past it they are cut
	// back to keptQuotas, so that the work is spread over many new ones.
	maxQuotas  = 200_000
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
	first    atomic.Pointer[host]     // spares hashing, since most clients have one host
	quotas   atomic.Int64

	storeCalls storeCalls

	sweeping sync.Mutex
	swept    atomic.Uint64 // a mono.Time
	inUse    atomic.Int64  // by how many quotas in use the last sweep missed keptQuotas
}

// find returns the host with exactly this key, or nil.
func (s *Scheduler) find(key string) *host {
	if h := s.first.Load(); h != nil && h.key == key {
		return h
	}
	found, _ := s.hosts.Load(key)
	h, _ := found.(*host)
	return h
}

// host returns the host with this key, making it if it is new.
func (s *Scheduler) host(key string, settings *Settings) *host {
	if h := s.find(key); h != nil {
		return h
	}
	h := newHost(strings.Clone(key), s, settings) // so as not to pin the URL
	h.mu.Lock()                                   // or a sweep could drop it before it is first
	defer h.mu.Unlock()
	if found, lost := s.hosts.LoadOrStore(h.key, h); lost {
		return found.(*host)
	}
	s.first.CompareAndSwap(nil, h)
	return h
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

func (q *quota) worth(l *Limits, now mono.Time) worth {
	switch {
	case q.users > 0:
		return inUse
	case q.heldUntil(&pace.Demand{}, l, now).After(now), q.scopes != nil && q.scopes.heldUntil.After(now):
		return paused
	case q.rates.Spent(now):
		return owing
	case now.Sub(q.pacer.LastUsed()) < idleAfter, now.Sub(q.pacer.PausedUntil(&l.Learning)) < idleAfter:
		return recent
	case q.scopes != nil && now.Sub(q.scopes.heldUntil) < idleAfter:
		return recent
	}
	return worthless
}

func (q *quota) expired(l *Limits, now mono.Time) bool {
	return q.users == 0 && now.Sub(q.pacer.LastUsed()) >= idleAfter && q.worth(l, now) == worthless
}

// untidy reports whether it is time to forget quotas, or there are too many.
func (s *Scheduler) untidy(now mono.Time) bool {
	since := now.Sub(mono.Time(s.swept.Load()))
	return since < 0 || since >= idleAfter/2 || s.overfull()
}

// tidy forgets quotas. No host's lock may be held.
func (s *Scheduler) tidy() {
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
	s.sweep(worthless, now)
	for w := recent; overfull && w < inUse && s.quotas.Load() > keptQuotas; w++ {
		s.sweep(w, now)
	}
	if overfull || s.quotas.Load() <= keptQuotas {
		s.inUse.Store(max(0, s.quotas.Load()-keptQuotas))
	}
}

func (s *Scheduler) overfull() bool { return s.quotas.Load() > maxQuotas+s.inUse.Load() }

// sweep forgets the quotas worth no more than most; unless they are worthless,
// only until there is room.
func (s *Scheduler) sweep(most worth, now mono.Time) {
	roomy := func() bool { return most > worthless && s.quotas.Load() <= keptQuotas }
	for h := range s.all() {
		if roomy() {
			return
		}
		h.mu.Lock()
		before := len(h.others)
		for q := range h.quotas() {
			if roomy() {
				break
			}
			if q.expired(h.limits, now) || most > worthless && q.worth(h.limits, now) <= most {
				h.forget(q)
			}
		}
		if len(h.others) < before*7/8 {
			// A map never shrinks, and grows further where keys come and go.
			kept := make(map[quotaKey]*quota, len(h.others))
			maps.Copy(kept, h.others)
			h.others = kept
		}
		if h.main == nil && len(h.others) == 0 {
			h.dropped = true
			s.first.CompareAndSwap(h, nil)
			s.hosts.CompareAndDelete(h.key, h)
		}
		h.mu.Unlock()
	}
}
