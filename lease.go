package polite

// This file is the queue's side of a fleet: a call goes only on a lease from the
// store. The lease belongs to the call's home quota and covers its whole path.

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// demandSpan is the time over which demand is measured to size a lease, and
	// busyDemand the calls in it from which a lease may exceed the calls waiting.
	// Below that a round trip per call is cheap, and brings pauses sooner.
	demandSpan = 50 * time.Millisecond
	busyDemand = 8
)

// A share is one quota's dealings with the store.
type share struct {
	asking  bool
	calls   int // left in the lease
	cost    limit.Cost
	next    time.Time // for the next of them or, with none, for asking again
	gap     time.Duration
	expires time.Time

	demand, lastDemand int // calls sent in this demandSpan and the one before
	spanStart          time.Time

	news
}

func (q *quota) shared() *share {
	if q.share == nil {
		q.share = new(share)
	}
	return q.share
}

// covers reports whether the lease has a call of this cost in it, now or later.
func (s *share) covers(cost limit.Cost, now time.Time) bool {
	return s.calls > 0 && !now.After(s.expires) && cost.Within(s.cost)
}

// onLease reports whether the store decides the host's configured rates.
func (h *host) onLease() bool { return h.fleet != nil && !h.fleet.down }

// leaseHold adds the wait for a lease that has been asked for or given. Asking
// is left until nothing else holds the call, or the lease might lapse unused.
func (h *host) leaseHold(hold *hold, q *quota, c *claim, now time.Time) {
	switch s := q.share; {
	case s == nil:
	case s.asking:
		if !hold.blocks(now) {
			hold.reason = reasonStore
		}
		hold.full = true
	case s.covers(c.cost, now), s.calls == 0 && h.onLease():
		hold.extend(s.next, reasonRate)
	}
}

// leased reports whether c, which nothing else holds, has the fleet's leave.
func (h *host) leased(c *claim, p *path, now time.Time) bool {
	if h.fleet == nil {
		return true
	}
	if h.fleet.down {
		h.retryStore(p, now)
		return !h.fleet.FailClosed
	}
	return p.home().shared().covers(c.cost, now)
}

// spendLease takes a call that is being sent out of its lease.
func (h *host) spendLease(c *claim, p *path, now time.Time) {
	s := p.home().shared()
	if s.covers(c.cost, now) {
		s.calls--
		s.next = s.next.Add(s.gap)
		if s.calls == 0 {
			s.next = time.Time{}
		}
		for _, a := range s.cost {
			h.settleShared(p, a.Unit, c.cost.Of(a.Unit)-a.N)
		}
	}
	s.rollDemand(now)
	s.demand++
}

func (s *share) rollDemand(now time.Time) {
	switch age := now.Sub(s.spanStart); {
	case age >= 2*demandSpan:
		s.demand, s.lastDemand, s.spanStart = 0, 0, now
	case age >= demandSpan:
		s.demand, s.lastDemand, s.spanStart = 0, s.demand, s.spanStart.Add(demandSpan)
	}
}

// askLease has a lease fetched for w and the calls likely to follow it.
func (h *host) askLease(w *waiter, now time.Time) {
	if f := h.fleet; f.down && !f.due(now) {
		h.turnAway(w, f.err)
		return
	}
	home := w.path.home()
	s := home.shared()
	s.rollDemand(now)
	calls := int(home.waiting)
	if demand := max(s.demand, s.lastDemand); demand >= busyDemand {
		calls = max(calls, demand)
	}
	if home.pacer.Probing() {
		calls = 1
	}
	maxWait := limit.Forever
	if w.noWait {
		maxWait = 0
	} else if !w.latest.IsZero() {
		maxWait = max(0, w.latest.Sub(now))
	}

	p, cost := w.path, w.cost.With(limit.Requests, w.cost.Of(limit.Requests))
	req := h.leaseRequest(&p, now)
	req.Calls, req.MaxWait, req.Cost = calls, maxWait, make(map[string]int, len(cost))
	for _, a := range cost {
		req.Cost[a.Unit] = int(a.N)
	}
	s.asking, s.calls = true, 0
	go h.exchange(p, req, func(l Lease, now time.Time) {
		s.asking, s.cost = false, cost
		s.calls, s.next, s.gap = l.Calls, now.Add(l.Wait), l.Gap
		s.expires = s.next.Add(l.Valid)
		if l.Paused {
			home.pacer.Pause(s.next, now)
		}
	})
}
