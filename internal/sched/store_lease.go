package sched

// This file is the queue's side of a fleet: a call goes only on a lease from the store.

import (
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
)

// A sharedHost is the state of a host that has a store.
type sharedHost struct {
	fleet.Host
	stuck atomic.Int32 // calls to the store that have outlived their timeout
}

// onLease reports whether the store decides the host's configured rates.
func (h *host) onLease() bool { return h.fleet != nil && h.fleet.OnLease() }

// leased reports whether r, which nothing else holds, has the fleet's leave.
func (h *host) leased(r *Request, p *path, now time.Time) bool {
	return !h.onLease() || h.fleet.Covers(p.own().account, r.Cost, now)
}

// leaseDue returns the time before which the store is known not to let r go.
func (h *host) leaseDue(r *Request, p *path, now time.Time) time.Time {
	if h.fleet == nil {
		return time.Time{}
	}
	return h.fleet.Due(p.own().account, r.Cost, now)
}

// addStoreHold adds the wait for a lease that has been asked for or given. Asking
// is left until nothing else holds the call, or the lease might lapse unused.
func (h *host) addStoreHold(hold *hold, q *quota, r *Request, p *path, now time.Time) {
	if h.fleet.Rejoining() {
		hold.extend(h.fleet.AskAt(q.rates.Due(now, nil, r.Cost)), Rate)
	}
	if q != p.own() {
		return
	}
	hold.extend(h.fleet.Next(q.account, r.Cost, now), Rate)
	if h.fleet.Pending(q.account) {
		if !hold.blocks(now) {
			hold.reason = Store
		}
		hold.open = true
	}
}

// awaitsStore reports whether the store has yet to say if t can go at once.
func (h *host) awaitsStore(t *Ticket) bool {
	own := t.path.own()
	return h.fleet != nil && t.inQueue[own.key.level] != absent && own.queue.reason == Store && h.fleet.Pending(own.account)
}

// rejectUnwilling turns away the calls on q that waited only to hear from the
// store, and would now have to wait for more.
func (h *host) rejectUnwilling(q *quota, now time.Time) {
	for t := q.deadlines.soonest(); t != nil && t.request.NoWait && !h.awaitsStore(t); t = q.deadlines.soonest() {
		h.giveUp(t, NoWait, now)
		h.advance(now)
	}
}

// askLease has a lease fetched for t and the calls likely to follow it.
func (h *host) askLease(t *Ticket, now time.Time) {
	if err := h.fleet.Err(); err != nil {
		h.reject(t, &Denial{Reason: Store, Err: err})
		return
	}
	if h.rejectIfDenied(t, now) {
		return
	}
	own := t.path.own()
	d := fleet.Demand{Cost: t.request.Cost, MaxWait: t.maxWait(now), Waiting: int(own.waiting), Probing: own.pacer.Probing()}
	x := h.newExchange(&t.path)
	x.Exchange = h.fleet.Ask(x.reports(now), d, now)
	go x.run()
}

func (t *Ticket) maxWait(now time.Time) time.Duration {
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
		q.account = fleet.NewAccount(rules)
	}
	h.fleet.SetRules(q.account, rules)
	return h.fleet.Rules(q.account)
}

func (h *host) applyAllRates(now time.Time) {
	for q := range h.quotas() {
		h.applyRates(q, now)
	}
}

func (h *host) noteCost(cost limit.Cost, now time.Time) {
	if h.fleet.NoteCost(cost) {
		h.applyAllRates(now)
		h.advanceAll(now)
	}
}

// tendStore makes the changes that are due before a call is considered.
func (h *host) tendStore(now time.Time) {
	if h.fleet.BeginProbing() {
		go h.probeStore()
	}
	if h.fleet.Rejoin(now) {
		h.applyAllRates(now)
	}
}

// advanceAll moves on every queue, after a change in the store's state.
func (h *host) advanceAll(now time.Time) {
	var waitedOn []*quota
	for q := range h.quotas() {
		if q.queue != nil {
			waitedOn = append(waitedOn, q)
			h.marked.add(q)
		}
	}
	h.advance(now)
	for _, q := range waitedOn {
		h.rejectUnwilling(q, now)
	}
}
