package sched

// This file is what a host has to tell the user that belongs to no one call.

import (
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/queue"
	"github.com/polite/polite/internal/scope"
)

// maxNotices bounds those that no call has yet delivered. Each has a call about to,
// except a change in the store's state.
const maxNotices = 1 << 12

// A NoticeKind is one of the words that polite.EventKind documents.
type NoticeKind string

// The values of NoticeKind.
const (
	NoticeHold      NoticeKind = "hold"
	NoticeSlow      NoticeKind = "slow"
	NoticeLearn     NoticeKind = "learn"
	NoticeForget    NoticeKind = "forget"
	NoticeStoreDown NoticeKind = "store-down"
	NoticeStoreUp   NoticeKind = "store-up"
)

// A Notice is an event of a quota. Its fields are those of polite.Event.
type Notice struct {
	Kind         NoticeKind
	Quota        QuotaID
	Reason       gate.Reason
	Duration     time.Duration
	Until        mono.Time // the end of a hold; zero if it is not known
	Pace         float64
	Cap, Waiting int
	Err          error
}

type notices struct {
	list    []Notice
	pending atomic.Bool // spares calls the lock
}

// notify keeps n for the next call that asks, if anyone listens.
func (h *host) notify(n Notice) {
	if h.settings.Notices && len(h.notices.list) < maxNotices {
		h.notices.list = append(h.notices.list, n)
		h.notices.pending.Store(true)
	}
}

// TakeNotices returns the notices of a host that no call has yet delivered.
func (s *Scheduler) TakeNotices(host string) (list []Notice) {
	if h := s.find(host); h != nil && h.notices.pending.Load() {
		h.do(func(mono.Time) {
			list, h.notices.list = h.notices.list, nil
			h.notices.pending.Store(false)
		})
	}
	return list
}

func (h *host) notifyLearned(base *quota, n scope.Notice) {
	kind := NoticeForget
	if n.Learned {
		kind = NoticeLearn
	}
	h.notify(Notice{Kind: kind, Quota: base.id(n.ID), Reason: n.Reason, Pace: n.Pace, Cap: n.Cap})
}

// notifyStall announces a long wait, through the call that heads it.
func (h *host) notifyStall(d queue.Decision[*attempt]) {
	if !h.settings.Notices {
		return
	}
	a := d.Waiter.Owner
	id := a.quotas.base().id(a.route.ID())
	if q, ok := d.Gate.(*quota); ok {
		id = q.id(scope.ID{})
	}
	h.notify(Notice{Kind: NoticeHold, Quota: id, Reason: d.Reason, Until: d.At})
	a.signal()
}

const (
	// A host's delays are summed up after firstReview, and then after twice as long each
	// time, up to lastReview, for as long as they last.
	firstReview = 5 * time.Second
	lastReview  = time.Minute

	// fewestDelayed calls make a sum. A few long waits are announced as stalls.
	fewestDelayed = 10
)

// delays is where a host's calls have spent their time since the last review.
type delays struct {
	since           mono.Time
	period          time.Duration
	waiting, flying time.Duration
	delayed         int // calls
}

// noteDelay takes in a as it is sent, and now and then says so if calls spend most of
// their time waiting.
func (h *host) noteDelay(a *attempt, now mono.Time) {
	d := &h.delays
	if a.wait.Took > 0 {
		d.waiting += a.wait.Took
		d.delayed++
	}
	mostlyWaiting := d.waiting > d.flying
	switch {
	case d.period == 0, now.Sub(d.since) >= d.period && !mostlyWaiting:
		*d = delays{since: now, period: firstReview}
	case now.Sub(d.since) >= d.period && d.delayed >= fewestDelayed && a.wait.Took > 0:
		s := a.ceiling(now)
		h.notify(Notice{
			Kind: NoticeSlow, Quota: a.quotas.base().id(a.learned), Reason: a.wait.Reason,
			Duration: d.waiting / time.Duration(d.delayed), Pace: s.Pace, Cap: s.Cap, Waiting: h.waiting[a.home()],
		})
		*d = delays{since: now, period: min(2*d.period, lastReview)}
	}
}

// ceiling returns the lowest pace and cap among a's quotas.
func (a *attempt) ceiling(now mono.Time) (s gate.State) {
	for q := range a.quotas.all() {
		s = s.And(q.configured(now))
	}
	for _, learned := range a.router().States(now) {
		if learned.ID == a.learned || learned.ID == (scope.ID{}) {
			s = s.And(learned.State)
		}
	}
	return s
}
