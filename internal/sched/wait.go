package sched

// This file is the host's side of the wait: it puts attempts in the queue, and acts on
// what that decides.

import (
	"slices"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/queue"
	"github.com/polite/polite/internal/scope"
)

// A home is the quota that a call counts against for MaxQueue: its narrowest.
type home struct {
	base    *quota
	learned scope.ID
}

func (a *attempt) home() home { return home{a.quotas.base(), a.learned} }

// arrive sends a if nothing stands in its way, and otherwise has it wait.
func (h *host) arrive(a *attempt, now mono.Time) {
	h.storeArrived(a, now)
	h.move(a.quotas.base(), a.router().Arrived(&a.call, now), now)
	h.advance(now) // those that have moved were here first
	a.setRoute(a.router().Find(&a.call, now))
	if !a.accepted {
		h.queue.Arrived(a.path, now)
	}
	hold := a.path.Hold(&a.call.Call, now)
	if !hold.Blocks(now) && !a.waiter.NotBefore.After(now) && h.queue.Clear(a.path) && h.admit(a, now) {
		a.call.Queued = a.accepted
		h.send(a, hold.Until, now)
		return
	}

	a.call.Queued, a.news, a.decided = true, make(chan struct{}, 1), make(chan struct{})
	if !a.accepted && !a.call.NoWait && h.waiting[a.home()] >= h.limits.MaxQueue {
		a.waiter.Limit, a.overflows = now, true // it may yet go ahead of them all
	}
	h.join(a, now)
	tooLate := !a.call.Latest.IsZero() && hold.Likely.After(now) && !hold.Likely.Before(a.call.Latest)
	if tooLate {
		h.reprieve(a, now) // it would be lost to a guess
	}
}

func (h *host) join(a *attempt, now mono.Time) {
	if h.waiting == nil {
		h.waiting = map[home]int{}
	}
	h.waiting[a.home()]++
	h.queue.Add(&a.waiter, a.path, now)
}

// uncount undoes join's count.
func (h *host) uncount(a *attempt) {
	if h.waiting[a.home()]--; h.waiting[a.home()] == 0 {
		delete(h.waiting, a.home())
	}
	if len(h.waiting) == 0 {
		h.waiting = nil // a map never shrinks
	}
}

// rejoin puts a, which waits, under the learners of route.
func (h *host) rejoin(a *attempt, route scope.Route, now mono.Time) {
	h.uncount(a)
	a.setRoute(route)
	h.join(a, now)
}

// follow brings a, which waits, up to date with r's new settings.
func (h *host) follow(a *attempt, r *Request, now mono.Time) {
	h.uncount(a)
	old := a.quotas
	h.describe(a, r, now)
	old.unpin(now)
	a.setRoute(a.router().Find(&a.call, now))
	a.waiter.Frozen = false
	h.join(a, now)
	h.touch(a)
}

// move acts on a change in what the Router of base has learned.
func (h *host) move(base *quota, m scope.Moves, now mono.Time) {
	for _, g := range m.Gates {
		h.queue.Touch(g)
		for _, w := range h.queue.Under(g) {
			h.reroute(w.Owner, now)
		}
	}
	if m.All && !h.queue.Empty() {
		for _, w := range slices.Collect(h.queue.All()) {
			h.reroute(w.Owner, now)
		}
	}
	for _, n := range m.Notices {
		h.notifyLearned(base, n)
	}
}

// reroute moves a if its Router now names other learners, and reports whether it did.
func (h *host) reroute(a *attempt, now mono.Time) bool {
	route := a.router().Find(&a.call, now)
	if route == a.route {
		return false
	}
	h.rejoin(a, route, now)
	return true
}

// advance acts on the queue's decisions until there are none.
func (h *host) advance(now mono.Time) {
	for d, ok := h.queue.Next(now); ok; d, ok = h.queue.Next(now) {
		a := d.Waiter.Owner
		switch d.Verdict {
		case queue.Go:
			h.release(a, d.At, now)
		case queue.Stalled:
			h.notifyStall(d)
		case queue.Denied, queue.Expired:
			d.Reason = a.denialFor(d)
			if saved := h.reroute(a, now) || wantsTime(d.Reason) && h.reprieve(a, now); !saved {
				h.lose(d, now)
			}
		}
	}
}

// denialFor names the setting behind d, since the queue knows only of times.
func (a *attempt) denialFor(d queue.Decision[*attempt]) gate.Reason {
	switch {
	case d.Verdict == queue.Expired && a.overflows:
		return gate.QueueFull
	case d.Verdict == queue.Expired, d.Reason == gate.Deadline:
		return a.expiry
	}
	return d.Reason
}

// wantsTime reports whether a call is denied because its wait would be too long.
func wantsTime(r gate.Reason) bool {
	return r == gate.Deadline || r == gate.MaxWait || r == gate.MaxPause
}

// release lets a go, which could have since due, unless it has yet to be moved or leased.
func (h *host) release(a *attempt, due, now mono.Time) {
	h.move(a.quotas.base(), a.router().Join(&a.call, now), now)
	switch {
	case a.ended():
		h.reject(a, &Denial{Reason: gate.Deadline, RetryAt: now}, now) // await tells a cancellation
	case h.reroute(a, now):
	case h.admit(a, now):
		h.queue.Sent(&a.waiter)
		h.decide(a, nil, now)
		h.send(a, due, now)
		close(a.decided)
	}
}

// reprieve gives a's learners a last chance to test the hold that a is about to be lost
// to, and reports whether they have taken it.
func (h *host) reprieve(a *attempt, now mono.Time) bool {
	if a.reprieved == now || a.call.NoWait {
		return false
	}
	a.reprieved = now
	moves := a.router().Doomed(&a.call, a.route, now)
	h.move(a.quotas.base(), moves, now)
	route := a.router().Find(&a.call, now)
	if len(moves.Gates) == 0 && route == a.route {
		return false
	}
	h.rejoin(a, route, now)
	return true
}

// lose turns away the waiter of d, and tells those that may be to blame.
func (h *host) lose(d queue.Decision[*attempt], now mono.Time) {
	a := d.Waiter.Owner
	h.queue.Lost(d, now)
	if d.Reason != gate.MaxPause && d.Reason != gate.TooCostly && d.Reason != gate.Store {
		a.router().Missed(&a.call, a.route, now)
	}
	denial := &Denial{Reason: d.Reason, RetryAt: max(h.queue.RetryAt(d.Waiter, now), a.waiter.NotBefore)}
	if d.Reason == gate.Store {
		denial.Err = h.store.Err()
	}
	h.reject(a, denial, now)
}

// reject ends a's wait with err.
func (h *host) reject(a *attempt, err error, now mono.Time) {
	h.queue.Remove(&a.waiter)
	h.decide(a, err, now)
	a.quotas.unpin(now)
	a.state = over
	close(a.decided)
}

// decide records how the wait of a, which has left the queue, has ended.
func (h *host) decide(a *attempt, err error, now mono.Time) {
	h.uncount(a)
	a.err, a.wait = err, Wait{now.Sub(a.call.Arrived), a.waiter.Reason}
}
