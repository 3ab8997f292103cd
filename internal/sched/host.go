package sched

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/queue"
	"github.com/polite/polite/internal/scope"
)

// A host is the quotas and the queue of one host or group, and the lock that guards them.
type host struct {
	key    string
	table  *Scheduler
	clock  dialect.Clock
	habits classify.Habits

	mu       sync.Mutex
	settings *Settings
	limits   *Limits
	options  gate.Options // the learners point to it
	dropped  bool         // from the table; a call that finds this looks again
	unlocked []func()     // to run once the lock is released

	quotas  map[quotaKey]*quota
	buckets scope.Buckets
	store   *storeLink // nil without a Store

	queue   queue.Tree[*attempt]
	waiting map[home]int
	flying  list.List // of *attempt
	seq     uint64    // numbers the attempts sent
	alarm   alarm

	durations durations
	notices   notices
	delays    delays
}

func newHost(key string, table *Scheduler, s *Settings) *host {
	h := &host{key: key, table: table, settings: s, limits: s.LimitsOf(key), quotas: map[quotaKey]*quota{}}
	h.options = h.limits.Learning
	h.store = newStoreLink(h)
	return h
}

// do makes a change under the lock, and then lets go every call that can. There is no
// goroutine behind the queue: whoever changes something moves it on.
func (h *host) do(change func(now mono.Time)) {
	h.mu.Lock()
	now := mono.Now()
	h.alarm.noteLateness(now)
	h.adopt(h.table.settings.Load(), now)
	change(now)
	h.advance(now)
	storeAt := h.storeWork(now)
	wakeAt := cmp.Or(h.queue.WakeAt(), storeAt)
	h.alarm.set(min(wakeAt, cmp.Or(storeAt, wakeAt)), now, h)
	work := h.unlocked
	h.unlocked = nil
	h.mu.Unlock()
	for _, f := range work {
		f()
	}
}

// later has f run by the current do, once that has released the lock.
func (h *host) later(f func()) { h.unlocked = append(h.unlocked, f) }

// adopt brings the host up to s, which may be nil or old. Waiting calls stay where
// they are, but none goes until it has checked that it belongs there.
func (h *host) adopt(s *Settings, now mono.Time) {
	if s == nil || s.Version <= h.settings.Version {
		return
	}
	h.settings, h.limits = s, s.LimitsOf(h.key)
	h.options = h.limits.Learning
	for _, q := range h.quotas {
		q.applyRules(now)
	}
	for w := range h.queue.All() {
		w.Frozen = true
		w.Owner.signal()
	}
}

// maxLag is the most lateness that the queue makes up for. Timers run about a
// millisecond late, which would otherwise cap any rate near a thousand a second.
const maxLag = 10 * time.Millisecond

// An alarm moves a host's queue on when its time comes.
type alarm struct {
	timer *time.Timer
	due   mono.Time // zero if it is stopped

	lag      time.Duration // how far behind schedule a late timer has left the queue
	laggedAt mono.Time
}

// set has the timer fire at due, or stops it if that is zero.
func (a *alarm) set(due, now mono.Time, h *host) {
	switch {
	case due == a.due:
	case due.IsZero():
		a.timer.Stop()
		a.timer = nil
	case a.timer == nil:
		a.timer = time.AfterFunc(due.Sub(now), func() { h.do(func(mono.Time) {}) })
	default:
		a.timer.Reset(due.Sub(now))
	}
	a.due = due
}

func (a *alarm) noteLateness(now mono.Time) {
	if !a.due.IsZero() && now.After(a.due) {
		a.lag, a.laggedAt = min(now.Sub(a.due), maxLag), now
	}
}

// takeSlot returns the time from which to count the gap after a call that could
// have gone at due. It is earlier than now only while the queue is making up
// for a late timer: time in which no call was waiting is not made up.
func (a *alarm) takeSlot(due, now mono.Time) mono.Time {
	if a.lag == 0 || now.Sub(a.laggedAt) > maxLag {
		a.lag = 0
		return now
	}
	slot := max(due, now.Add(-a.lag))
	a.lag, a.laggedAt = now.Sub(slot), now
	return slot
}
