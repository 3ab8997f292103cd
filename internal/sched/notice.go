package sched

// This file is what a host has to tell the user that belongs to no one call.

import (
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// longWait is the shortest wait that is announced as it begins.
	longWait = 5 * time.Second

	// maxNotices bounds those that no call has yet delivered. Each has a call
	// about to, except a change in the store's state.
	maxNotices = 1 << 12
)

// A NoticeKind is one of the words that polite.EventKind documents.
type NoticeKind string

// The values of NoticeKind.
const (
	NoticeHold      NoticeKind = "hold"
	NoticeLearn     NoticeKind = "learn"
	NoticeForget    NoticeKind = "forget"
	NoticeStoreDown NoticeKind = "store-down"
	NoticeStoreUp   NoticeKind = "store-up"
)

// A Notice is an event of a quota.
type Notice struct {
	Kind   NoticeKind
	Quota  QuotaID
	Reason Reason
	Until  mono.Time // the end of a hold; zero if it is not known
	Pace   float64
	Err    error
}

type notices struct {
	list []Notice
	any  atomic.Bool // spares calls the lock
}

// notify keeps n for the next call that asks, if anyone listens.
func (h *host) notify(n Notice) {
	if h.settings.Notices && len(h.notices.list) < maxNotices {
		h.notices.list = append(h.notices.list, n)
		h.notices.any.Store(true)
	}
}

// TakeNotices returns the notices of a host that no call has yet delivered.
func (s *Scheduler) TakeNotices(host string) []Notice {
	h := s.find(host)
	if h == nil || !h.notices.any.Load() {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	list := h.notices.list
	h.notices.list = nil
	h.notices.any.Store(false)
	return list
}

// A stall is a time in which a queue does not move.
type stall struct {
	since  mono.Time // zero while it moves
	reason Reason    // as last announced
	until  mono.Time // likewise
}

// watchStall announces the hold on q if it is a long one, and returns when the
// queue is next to be looked at.
func (h *host) watchStall(q *quota, hold hold, now mono.Time) (wakeAt mono.Time) {
	s := &q.queue.stall
	if s.since.IsZero() {
		s.since = now
	}
	n := Notice{Kind: NoticeHold, Reason: hold.reason}
	switch timed := hold.until.After(now); {
	case timed && (hold.until.Sub(s.since) < longWait || hold.until.Sub(s.until) < longWait):
		return hold.until
	case timed:
		n.Until, s.until = hold.until, hold.until
	case s.reason == hold.reason:
		return 0 // as often as a slot is freed would be too often
	case now.Sub(s.since) < longWait:
		return s.since.Add(longWait)
	}
	s.reason = hold.reason
	t := q.queue.head()
	if q.provisional() {
		q = t.path.home()
	}
	n.Quota = h.idOf(q)
	h.notify(n)
	t.signal()
	return n.Until
}

// notePace announces that q has gained or lost a learned pace.
func (h *host) notePace(q *quota) {
	pace := q.pacer.LearnedPace()
	if (pace > 0) == q.paced || q.provisional() {
		return
	}
	q.paced = pace > 0
	n := Notice{Kind: NoticeForget, Quota: h.idOf(q), Reason: Learned, Pace: pace}
	if pace > 0 {
		n.Kind = NoticeLearn
	}
	h.notify(n)
}
