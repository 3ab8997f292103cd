package polite

// This file is the queue's side of a fleet: a call goes only on a lease from the
// store. The lease belongs to the call's home quota and covers its whole path.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// busyLease is the demand from which a lease may exceed the calls waiting.
	// Below it a round trip for each call is cheap, and brings pauses sooner.
	busyLease = 8

	maxLease = 1 << 16

	// maxBackdate bounds the calls that a learned pace lets go together after
	// they have waited for a lease.
	maxBackdate = time.Second

	// minAskGap keeps a store that grants nothing from being asked in a loop.
	minAskGap = time.Millisecond
)

// A share is one quota's dealings with the store.
type share struct {
	lease
	asking  bool
	want    int           // calls that the next lease could use
	backlog time.Duration // the last lease's wait
	news
}

// A lease is the store's last answer, as far as it is unspent.
type lease struct {
	calls int        // left in it
	used  int        // and spent
	cost  limit.Cost // of each
	gap   time.Duration

	first, next, expires time.Time // with no calls, next is when to ask again
	booked               time.Time // first, erring early

	denied bool   // next is later than the asking call could wait
	epoch  uint32 // of the rates that it was asked under
}

func (q *quota) shared() *share {
	if q.share == nil {
		q.share = new(share)
	}
	return q.share
}

// slots returns how many of the lease's calls pay for one of this cost.
func (l *lease) slots(cost limit.Cost) int64 {
	n := int64(1)
	need := func(unit string) {
		if want, each := cost.Of(unit), l.cost.Of(unit); each > 0 {
			n = max(n, (want+each-1)/each)
		} else if want > 0 {
			n = maxLease + 1
		}
	}
	need(limit.Requests)
	for _, a := range cost {
		need(a.Unit)
	}
	return n
}

// covers reports whether the lease has a call of this cost in it, now or later.
func (l *lease) covers(cost limit.Cost, now time.Time) bool {
	return l.calls > 0 && !now.After(l.expires) && l.slots(cost) <= int64(l.calls)
}

// due returns the time before which the store is known to let no call of this
// cost go. s may be nil.
func (s *share) due(cost limit.Cost, now time.Time) time.Time {
	if s != nil && (s.covers(cost, now) || s.calls == 0 && (!s.denied || s.cost.Within(cost))) {
		return s.next
	}
	return time.Time{}
}

// dropLease gives back what is left of the lease.
func (s *share) dropLease() {
	for _, a := range s.cost {
		s.settle(Settlement{Unit: a.Unit, N: clampInt(-a.N * int64(s.calls)), Unsent: true}, s.booked)
	}
	s.lease = lease{epoch: s.epoch}
}

// isHome reports whether q, which is on c's path, is its home.
func (h *host) isHome(q *quota, c *claim) bool {
	switch l := q.key.level; {
	case l == bucketLevel:
		return !q.provisional()
	case l == totalLevel, l == partitionLevel && c.route != "":
		return false
	case h.learned == 0 || !h.policy.learning.Headers:
		return true
	}
	name := h.buckets.Find(c.method, c.path)
	return name == "" || name == noBucket
}

// leaseHold adds the wait for a lease that has been asked for or given. Asking
// is left until nothing else holds the call, or the lease might lapse unused.
func (h *host) leaseHold(hold *hold, q *quota, c *claim, now time.Time) {
	f := h.fleet
	if f == nil {
		return
	}
	h.outageHold(hold, q, c, now)
	if !h.isHome(q, c) {
		return
	}
	s := q.shared()
	if s.epoch != f.epoch {
		s.dropLease()
		s.epoch = f.epoch
	}
	if !s.denied {
		hold.extend(s.due(c.cost, now), reasonRate)
	}
	if s.asking || f.checking && f.FailClosed {
		if !hold.blocks(now) {
			hold.reason = reasonStore
		}
		hold.full = true
	}
}

// awaitsStore reports whether the store has yet to say if w can go at once.
func (h *host) awaitsStore(w *waiter) bool {
	home := w.path.home()
	return h.fleet != nil && w.index[home.key.level] != notInLine && home.line.reason == reasonStore &&
		(home.shared().asking || h.fleet.checking && h.fleet.FailClosed)
}

// dismissImpatient turns away the calls in q's line that waited only to hear
// from the store, and would now have to wait for more.
func (h *host) dismissImpatient(q *quota, now time.Time) {
	if q.line == nil || q.line.hurried == 0 {
		return
	}
	for _, w := range slices.Clone(q.line.waiters) {
		if w.noWait && w.state == waiting && !h.awaitsStore(w) {
			h.dismiss(w, &WaitError{RetryAt: h.forecast(w, now), reason: reasonNoWait}, now)
		}
	}
}

// leased reports whether c, which nothing else holds, has the fleet's leave.
func (h *host) leased(c *claim, p *path, now time.Time) bool {
	return !h.onLease() || p.home().shared().covers(c.cost, now)
}

// spendLease takes a call that is being sent out of its lease. One sent without
// a lease is noted, to be charged once the store is back.
func (h *host) spendLease(c *claim, p *path, now time.Time) {
	s := p.home().shared()
	if !s.covers(c.cost, now) {
		for _, a := range spelledOut(c.cost) {
			s.settle(Settlement{Unit: a.Unit, N: int(a.N)}, now)
		}
		return
	}
	n := s.slots(c.cost)
	for _, a := range s.cost {
		s.settle(Settlement{Unit: a.Unit, N: clampInt(c.cost.Of(a.Unit) - n*a.N)}, s.booked)
	}
	s.calls, s.used = s.calls-int(n), s.used+int(n)
	if s.next = s.next.Add(time.Duration(n) * s.gap); s.calls == 0 {
		s.next = time.Time{}
	}
}

// spelledOut returns cost with its requests stated.
func spelledOut(cost limit.Cost) limit.Cost {
	return cost.With(limit.Requests, cost.Of(limit.Requests))
}

// size returns how many calls to ask for: as many as would have been sent in the
// last lease's time. The length of the line says little, since something else
// may be slowing it, and what is leased and not used is lost to the others.
func (s *share) size(waiting int, now time.Time) int {
	switch {
	case s.used > 0:
		fit := float64(s.used) * float64(s.expires.Sub(s.first)) / float64(max(1, now.Sub(s.first)))
		s.want = int(min(fit, float64(2*s.want), maxLease))
	case s.calls > 0:
		s.want /= 2
	}
	if s.want = max(1, s.want); s.want < busyLease {
		return min(s.want, waiting)
	}
	return s.want
}

// askLease has a lease fetched for w and the calls likely to follow it.
func (h *host) askLease(w *waiter, now time.Time) {
	err := h.obstacle(w, now)
	if h.fleet.down {
		err = h.fleet.err
	}
	if err != nil {
		h.turnAway(w, err)
		return
	}
	home := w.path.home()
	s := home.shared()
	calls := s.size(int(home.waiting), now)
	if home.pacer.Probing() {
		calls = 1
	}
	s.dropLease()
	s.asking = true

	cost, epoch := spelledOut(w.cost), h.fleet.epoch
	x := h.newExchange(&w.path, now).withSettled(now)
	x.Calls, x.MaxWait, x.Cost = calls, w.maxWait(now), make(map[string]int, len(cost))
	for _, a := range cost {
		x.Cost[a.Unit] = int(a.N)
	}
	go x.run(func(l Lease, answered time.Time, err error) {
		s.asking, s.lease = false, lease{cost: cost, epoch: epoch}
		switch {
		case err != nil && !x.settings.FailClosed:
			// The others' leases are likely to run about that long.
			s.next = now.Add(min(s.backlog, x.settings.Timeout))
		case err != nil, l.Paused:
		case l.Calls <= 0:
			s.next, s.denied = answered.Add(max(l.Wait, minAskGap)), l.Wait > x.MaxWait
		default:
			// Counting from the answer, no call goes before its time.
			s.calls, s.gap, s.backlog, s.booked = min(l.Calls, calls), l.Gap, l.Wait, now.Add(l.Wait)
			s.first = answered.Add(max(0, l.Wait))
			s.next, s.expires = s.first, s.first.Add(max(0, l.Valid))
		}
	})
}

func (w *waiter) maxWait(now time.Time) time.Duration {
	switch {
	case w.noWait:
		return 0
	case w.latest.IsZero():
		return limit.Forever
	}
	return max(0, w.latest.Sub(now))
}

// leaseWait returns how long the calls on p have to wait for the fleet's others.
func (h *host) leaseWait(p *path) time.Duration {
	if h.fleet == nil || h.fleet.down {
		return 0
	}
	return min(p.home().shared().backlog, maxBackdate)
}
