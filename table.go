package polite

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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

// A table holds the hosts. Looking one up takes no lock. Since there is no
// goroutine to forget idle quotas, calls take turns at it.
type table struct {
	settings atomic.Pointer[settings]
	hosts    sync.Map             // string to *host
	first    atomic.Pointer[host] // spares hashing, since most clients have one host
	quotas   atomic.Int64

	sweeping sync.Mutex
	swept    atomic.Pointer[time.Time]
	inUse    atomic.Int64 // by how many quotas in use the last sweep missed keptQuotas
}

// find returns the host with exactly this key, or nil.
func (t *table) find(key string) *host {
	if h := t.first.Load(); h != nil && h.key == key {
		return h
	}
	found, _ := t.hosts.Load(key)
	h, _ := found.(*host)
	return h
}

// get returns the host with this key, making it if it is new.
func (t *table) get(key string, s *settings) *host {
	if h := t.find(key); h != nil {
		return h
	}
	h := newHost(strings.Clone(key), t, s) // so as not to pin the URL
	h.mu.Lock()                            // or a sweep could drop it before it is first
	defer h.mu.Unlock()
	if found, lost := t.hosts.LoadOrStore(h.key, h); lost {
		return found.(*host)
	}
	t.first.CompareAndSwap(nil, h)
	return h
}

func (t *table) all() iter.Seq[*host] {
	return func(yield func(*host) bool) {
		for _, h := range t.hosts.Range {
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

func (q *quota) worth(p *policy, now time.Time) worth {
	switch {
	case q.users > 0:
		return inUse
	case q.heldUntil(nil, p, now).After(now):
		return paused
	case q.rates.Spent(now):
		return owing
	case now.Sub(q.pacer.LastUsed()) < idleAfter, now.Sub(q.pacer.PausedUntil(&p.learning)) < idleAfter:
		return recent
	}
	return worthless
}

func (q *quota) expired(p *policy, now time.Time) bool {
	return q.users == 0 && now.Sub(q.pacer.LastUsed()) >= idleAfter && q.worth(p, now) == worthless
}

// untidy reports whether it is time to forget quotas, or there are too many.
func (t *table) untidy(now time.Time) bool {
	swept := t.swept.Load()
	return swept == nil || sweepDue(now.Sub(*swept)) || t.overfull()
}

func sweepDue(since time.Duration) bool { return since < 0 || since >= idleAfter/2 }

// tidy forgets quotas. No host's lock may be held.
func (t *table) tidy() {
	if t.quotas.Load() > maxQuotas+overrun+t.inUse.Load() {
		t.sweeping.Lock()
	} else if !t.sweeping.TryLock() {
		return
	}
	defer t.sweeping.Unlock()
	now := time.Now()
	if !t.untidy(now) {
		return
	}
	overfull := t.overfull()
	t.swept.Store(new(now))
	t.sweep(worthless, now)
	for w := recent; overfull && w < inUse && t.quotas.Load() > keptQuotas; w++ {
		t.sweep(w, now)
	}
	if overfull || t.quotas.Load() <= keptQuotas {
		t.inUse.Store(max(0, t.quotas.Load()-keptQuotas))
	}
}

func (t *table) overfull() bool { return t.quotas.Load() > maxQuotas+t.inUse.Load() }

// sweep forgets the quotas worth no more than most; unless they are worthless,
// only until there is room.
func (t *table) sweep(most worth, now time.Time) {
	roomy := func() bool { return most > worthless && t.quotas.Load() <= keptQuotas }
	for h := range t.all() {
		if roomy() {
			return
		}
		h.mu.Lock()
		before := len(h.others)
		for q := range h.quotas() {
			if roomy() {
				break
			}
			if q.expired(h.policy, now) || most > worthless && q.worth(h.policy, now) <= most {
				h.forget(q)
			}
		}
		if len(h.others) < before/2 {
			h.others = maps.Collect(maps.All(h.others)) // a map never shrinks
		}
		if h.main == nil && len(h.others) == 0 {
			h.dropped = true
			t.first.CompareAndSwap(h, nil)
			t.hosts.CompareAndDelete(h.key, h)
		}
		h.mu.Unlock()
	}
}
