package sched

// This file joins a host to its store. Package fleet decides what to send, and
// this sends it, once the lock has been released.

import (
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/scope"
)

const (
	// maxStuck is how many calls to the store may hang before probes stop.
	maxStuck = 16

	// reportShare is the part of its remaining time, as a divisor, for which a call
	// waits for its report to the store. The rest is for its response.
	reportShare = 4
)

// A storeLink is the state of a host that has a store.
type storeLink struct {
	*fleet.Client
	settings fleet.Settings // the Client points to it
	stuck    atomic.Int32   // calls to the store that have outlived their timeout
}

func newStoreLink(h *host) *storeLink {
	if h.settings.Fleet.Store == nil {
		return nil
	}
	s := &storeLink{settings: h.settings.Fleet}
	s.Client = fleet.New(&s.settings, quotaID(h.key, quotaKey{}, scope.ID{}), h.accounts)
	return s
}

// storeLimit returns when a call that is not to wait stops waiting for the store.
// That leaves time to find it down, even just after it has answered another call.
func (h *host) storeLimit(a *attempt) mono.Time {
	if h.store == nil {
		return a.call.Arrived
	}
	end := a.call.Arrived.Add(2 * min(h.store.settings.Timeout, limit.Forever))
	if a.call.Latest.IsZero() {
		return end
	}
	return min(end, a.call.Latest)
}

func (h *host) storeArrived(a *attempt, now mono.Time) {
	if h.store != nil {
		h.store.Arrived(&a.call.Call, now)
	}
}

func (h *host) demandOf(a *attempt) fleet.Demand {
	return fleet.Demand{Call: &a.call.Call, Waiting: h.waiting[a.home()], Probing: a.route.Probing()}
}

// admit reports whether a, which no gate holds, has the fleet's
// leave. If not, a lease has been asked for.
func (h *host) admit(a *attempt, now mono.Time) bool {
	if h.store == nil {
		return true
	}
	p := a.accountsOn(a.route)
	if h.store.Admit(p, h.demandOf(a), now) {
		return true
	}
	h.queue.Touch(p[0].Lease())
	return false
}

func (h *host) storeCharge(a *attempt, now mono.Time) {
	if h.store == nil {
		return
	}
	p := a.accountsOn(a.route)
	a.booking = h.store.Charge(p, h.demandOf(a), now)
	a.route.Meter().SharedBy(p[0].Members())
}

func (h *host) storeCorrect(a *attempt, charged mono.Time, extra limit.Amount, now mono.Time) {
	if h.store != nil {
		h.store.Correct(a.accountsOn(a.route), charged, a.booking, extra, now)
	}
}

// storeAnswered tells the store of what a's answer has shown, if that is urgent. The
// call waits for it, so that the others know as soon as its caller does, even if
// the process then ends.
func (h *host) storeAnswered(a *attempt, refused bool, now mono.Time) {
	if h.store == nil {
		return
	}
	if refused || a.advice.Refusal {
		if name, until, ok := a.router().NarrowHold(&a.call, now); ok {
			a.quotas.base().account.Held(fleet.Hold{Scope: name, Until: until}, now)
		}
	}
	x := h.store.Report(a.accountsOn(a.router().Find(&a.call, now)), now)
	if x == nil {
		return
	}
	patience := x.Settings.Timeout
	if !a.deadline.IsZero() {
		patience = min(patience, a.deadline.Sub(now)/reportShare)
	}
	h.later(func() {
		done := make(chan struct{})
		go func() {
			defer close(done)
			h.exchange(x)
		}()
		select {
		case <-done:
		case <-time.After(patience):
		case <-a.done:
		}
	})
}

// storeWork has all sent that is due to the store, and returns when more will be,
// or zero. It follows every change to the host.
func (h *host) storeWork(now mono.Time) (wakeAt mono.Time) {
	for h.store != nil {
		w := h.store.Next(!h.queue.Empty(), now)
		for _, x := range w.Send {
			h.later(func() { go h.exchange(x) })
		}
		if !w.Changed {
			return w.WakeAt
		}
		for waiter := range h.queue.All() {
			h.touch(waiter.Owner)
		}
		h.advance(now)
	}
	return 0
}

// exchange sends x and acts on the reply. No lock may be held.
func (h *host) exchange(x *fleet.Exchange) {
	s := h.store
	reply, err := fleet.Reply{}, errStuck
	if !x.IsProbe() || s.stuck.Load() < maxStuck {
		reply, err = h.table.storeCalls.call(x, &s.stuck)
	}
	h.do(func(now mono.Time) {
		wasDown := s.Err() != nil
		for _, g := range s.Apply(x, reply, err, now) {
			h.queue.Touch(g)
		}
		id := quotaID(h.key, quotaKey{}, scope.ID{})
		switch down := s.Err() != nil; {
		case down && !wasDown:
			h.notify(Notice{Kind: NoticeStoreDown, Quota: id, Err: s.Err()})
		case wasDown && !down:
			h.notify(Notice{Kind: NoticeStoreUp, Quota: id})
		}
	})
}

// storeState returns the tightest of q's windows, by the whole fleet's count.
func (q *quota) storeState(now mono.Time) gate.State {
	b, ok := q.account.Tightest(now, mono.Lead())
	return gate.State{Counted: ok, Remaining: b.Remaining, Unit: b.Unit, Reset: b.Reset}
}
