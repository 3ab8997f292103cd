package sched

// This file is the queue's side of a fleet: a call goes only on a lease from the store.

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A sharedHost is the state of a host that has a store.
type sharedHost struct {
	fleet.Host
	stuck atomic.Int32 // calls to the store that have outlived their timeout
}

// onLease reports whether the store decides the host's configured rates.
func (h *host) onLease() bool { return h.fleet != nil && h.fleet.OnLease() }

func (h *host) callOf(r *Request) fleet.Call {
	return fleet.Call{Cost: r.Cost, Reserve: h.limits.reserveFor(r), NoWait: r.NoWait}
}

// leased reports whether r, which nothing else holds, has the fleet's leave.
func (h *host) leased(r *Request, p *path, now mono.Time) bool {
	return !h.onLease() || h.fleet.Covers(p.own().account, h.callOf(r), now)
}

// leaseDue returns the time before which the store is known not to let r go.
func (h *host) leaseDue(r *Request, p *path, now mono.Time) mono.Time {
	if h.fleet == nil {
		return 0
	}
	return h.fleet.Due(p.own().account, h.callOf(r), now)
}

// addStoreHold adds the wait for a lease that has been asked for or given. Asking
// is left until nothing else holds the call, or the lease might lapse unused.
func (h *host) addStoreHold(hold *hold, q *quota, r *Request, p *path, now mono.Time) {
	c := h.callOf(r)
	if h.fleet.Rejoining() {
		hold.extend(h.fleet.AskAt(q.rates.DueLeaving(c.Reserve, now, nil, c.Cost)), Rate)
	}
	pending := h.fleet.Undecided(q.account)
	if q == p.own() {
		hold.extend(h.fleet.Next(q.account, c, now), Rate)
		pending = pending || h.fleet.Pending(q.account, c, now)
	}
	if pending {
		if !hold.blocks(now) {
			hold.reason = Store
		}
		hold.open = true
	}
}

// awaitsStore reports whether the store has yet to say if t can go at once.
func (h *host) awaitsStore(t *Ticket) bool {
	return h.fleet != nil && slices.ContainsFunc(t.path[:], func(q *quota) bool {
		return q != nil && q.queue != nil && q.queue.reason == Store && (q.account.Asking() || h.fleet.Undecided(q.account))
	})
}

// storeAlarm returns when a call that is not to wait stops waiting for the store.
// That leaves time to find it down, even just after it has answered another call.
func (t *Ticket) storeAlarm() mono.Time {
	alarm := t.arrived.Add(2 * min(t.request.Settings.Fleet.Timeout, limit.Forever))
	if t.latest.IsZero() {
		return alarm
	}
	return min(alarm, t.latest)
}

// rejectUnwilling turns away the calls on q that waited only to hear from the
// store, and would now have to wait for more.
func (h *host) rejectUnwilling(q *quota, now mono.Time) {
	for t := q.deadlines.soonest(); t != nil && t.request.NoWait && !h.awaitsStore(t); t = q.deadlines.soonest() {
		h.giveUp(t, NoWait, now)
		h.advance(now)
	}
}

// askLease has a lease fetched for t and the calls likely to follow it.
func (h *host) askLease(t *Ticket, now mono.Time) {
	if err := h.fleet.Err(); err != nil {
		h.reject(t, &Denial{Reason: Store, Err: err})
		return
	}
	if h.rejectIfDenied(t, now) {
		return
	}
	d := h.leaseDemand(&t.request, &t.path)
	d.MaxWait = t.maxWait(now)
	x := h.newExchange(&t.path)
	x.withdrawNarrowWindows(&t.request, now)
	x.Exchange = h.fleet.Ask(x.reports(now), d, now)
	go x.run()
}

// askAhead has the next lease fetched if the one that r has just drawn on runs low.
func (h *host) askAhead(r *Request, p *path, now mono.Time) {
	d := h.leaseDemand(r, p)
	if !h.fleet.RunsLow(p.own().account, d, now) {
		return
	}
	x := h.newExchange(p)
	x.withdrawNarrowWindows(r, now)
	x.Exchange = h.fleet.AskAhead(x.reports(now), d, now)
	go x.run()
}

func (h *host) leaseDemand(r *Request, p *path) fleet.Demand {
	home := p.home()
	return fleet.Demand{Call: h.callOf(r), Waiting: int(home.waiting), Probing: home.pacer.Probing()}
}

func (t *Ticket) maxWait(now mono.Time) time.Duration {
	switch {
	case t.request.NoWait:
		return 0
	case t.latest.IsZero():
		return limit.Forever
	}
	return max(0, t.latest.Sub(now))
}

// shareOf records q's configured rates, and returns those that it is to keep to.
func (h *host) shareOf(q *quota, rules []limit.Rule) []limit.Rule {
	if q.account == nil {
		q.account = h.fleet.NewAccount(rules)
	}
	h.fleet.SetRules(q.account, rules)
	return h.fleet.Rules(q.account)
}

func (h *host) noteCost(cost limit.Cost) {
	if h.fleet.NoteCost(cost) {
		go h.refreshAll()
	}
}

// updateStore makes the changes that are due before a call is considered.
func (h *host) updateStore(now mono.Time) {
	if h.fleet.BeginProbing() {
		go h.probeStore()
	}
	if h.fleet.Rejoin(now) {
		go h.refreshAll()
	}
}
