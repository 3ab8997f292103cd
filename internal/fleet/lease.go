package fleet

// This file is the leave to send. A lease belongs to the account of a call's
// narrowest quota, and covers all the quotas that the call draws on.

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// maxCatchUp is how much of a lease's schedule late calls may make up at once.
const maxCatchUp = 25 * time.Millisecond

// A lease is an answer from the store, as far as it is unspent.
type lease struct {
	granted int
	calls   int        // left in it
	used    int        // and spent
	cost    limit.Cost // of each
	gap     time.Duration

	first, next, expires mono.Time // with no calls, next is when to ask again
	begun                mono.Time // when its first call went
	booked               mono.Time // first, erring early
	booking              int64

	reason gate.Reason // for the wait until next
	denied mono.Time   // until when to believe that next is too late for calls like the one that asked
	last   bool        // the store would give none to follow it
	epoch  uint32      // of the rates that it was asked under
}

// leases are those of one class of calls on an account.
type leases struct {
	current lease
	ahead   lease // fetched while current ran
	asking  bool

	want    int           // calls that the next could use
	backlog time.Duration // the last answer's wait

	waitedLong bool // for longer than firstHorizon, by the time of the next request

	lastSent mono.Time
	lastCost limit.Cost
	steady   int // calls in a row that came soon after the one before, and were like it
}

// leasesOf returns the leases that are asked for on behalf of call.
func (a *Account) leasesOf(call *gate.Call) *leases {
	if call.Reserve > 0 {
		return &a.background
	}
	return &a.ordinary
}

// slots returns how many of the lease's calls pay for one of this cost.
func (l *lease) slots(cost limit.Cost) int64 {
	n := l.slotsIn(limit.Requests, cost)
	for _, a := range cost {
		n = max(n, l.slotsIn(a.Unit, cost))
	}
	return max(1, n)
}

func (l *lease) slotsIn(unit string, cost limit.Cost) int64 {
	switch want, each := cost.Of(unit), l.cost.Of(unit); {
	case each > 0:
		return (want + each - 1) / each
	case want > 0:
		return maxLease + 1
	}
	return 0
}

// within returns the lease of ls that has a call of this cost in it, now or later, or nil.
func (c *Client) within(ls *leases, cost limit.Cost, now mono.Time) *lease {
	for _, l := range [...]*lease{&ls.current, &ls.ahead} {
		if l.epoch == c.epoch && l.calls > 0 && !now.After(l.expires) && l.slots(cost) <= int64(l.calls) {
			return l
		}
	}
	return nil
}

// find returns the lease on which call is to go, or nil. An urgent call may take a
// background call's slot, which is earlier than any it could now get of an even pace.
func (a *Account) find(call *gate.Call, now mono.Time) (*leases, *lease) {
	own := a.leasesOf(call)
	if l := a.client.within(own, call.Cost, now); l != nil || call.Reserve > 0 {
		return own, l
	}
	if l := a.client.within(&a.background, call.Cost, now); l != nil && (!call.NoWait || !l.next.After(now)) {
		return &a.background, l
	}
	return own, nil
}

// Lease returns the gate of the calls whose narrowest quota is a's: the wait for a
// lease that has been asked for or given. A call that has none is not held, so
// that it gets as far as [Client.Admit].
func (a *Account) Lease() gate.Gate { return leaseGate{a} }

type leaseGate struct{ *Account }

func (g leaseGate) Hold(call *gate.Call, now mono.Time) gate.Hold {
	c := g.client
	ls, l := g.find(call, now)
	switch last := &ls.current; {
	case l != nil:
		return l.hold()
	case g.paused.After(now):
		return gate.Told(g.paused, gate.Pause)
	case ls.asking, c.settings.FailClosed && c.health.probe == checking:
		return gate.Full(gate.Store)
	case c.settings.FailClosed && c.health.state == down:
		return gate.Deny(gate.Store)
	case last.epoch != c.epoch || last.granted > 0 || last.next.IsZero():
		return gate.Hold{}
	case last.denied.IsZero():
		return last.hold()
	case now.Before(last.denied) && last.cost.Within(call.Cost) && maxWait(call, now) <= last.next.Sub(now):
		return last.hold()
	}
	return gate.Hold{} // the store may say otherwise later, or to a call that is cheaper or more patient
}

func (l *lease) hold() gate.Hold {
	if l.reason == gate.Quota {
		return gate.Told(l.next, gate.Quota)
	}
	return gate.Sure(l.next, cmp.Or(l.reason, gate.Rate))
}

// Charge takes a call that is being sent out of its lease, and returns the booking
// to give with a correction. One sent without a lease is noted, to be charged
// once the store is back.
func (c *Client) Charge(p Path, d Demand, now mono.Time) (booking int64) {
	booking = p[0].spend(d.Call, now)
	if c.runsLow(p[0], d, now) {
		c.askAhead(p, d, now)
	}
	return booking
}

func (a *Account) spend(c *gate.Call, now mono.Time) (booking int64) {
	a.sent++
	ls, l := a.find(c, now)
	if l == nil {
		for _, amount := range withRequests(c.Cost) {
			a.settle(Settlement{Unit: amount.Unit, N: amount.N}, now)
		}
		return 0
	}
	if l == &ls.ahead {
		a.moveOn(ls, now)
		l = &ls.current
	}
	ls.noteCall(c.Cost, a.client.span(), now)

	n := l.slots(c.Cost)
	for _, each := range l.cost {
		a.settle(Settlement{Unit: each.Unit, N: c.Cost.Of(each.Unit) - n*each.N, Booking: l.booking}, l.booked)
	}
	if l.used == 0 {
		l.begun = now
	}
	l.calls -= int(n)
	l.used += int(n)
	l.next = max(l.next, now.Add(-maxCatchUp)).Add(time.Duration(n) * l.gap)
	return l.booking
}

// moveOn ends the current lease, and puts the one ahead in its place.
func (a *Account) moveOn(ls *leases, now mono.Time) {
	ls.want = a.client.nextWant(ls, now)
	if ls.current.granted > 0 && ls.current.used == 0 {
		ls.steady = 0
	}
	a.giveBack(&ls.current, now)
	ls.current, ls.ahead = ls.ahead, lease{}
}

func (a *Account) giveBack(l *lease, now mono.Time) {
	// What is too little for the next call's cost was overestimated, not left idle.
	remainder := l.used > 0 && !now.After(l.expires)
	for _, each := range l.cost {
		unsent := !remainder || each.Unit == limit.Requests
		a.settle(Settlement{Unit: each.Unit, N: -each.N * int64(l.calls), Unsent: unsent, Booking: l.booking}, l.booked)
	}
	l.calls = 0
}

// giveBackLapsed notes for the store the calls of a's leases that can no longer
// go, and reports whether there were any.
func (a *Account) giveBackLapsed(now mono.Time) (found bool) {
	for _, ls := range [...]*leases{&a.ordinary, &a.background} {
		for _, l := range [...]*lease{&ls.current, &ls.ahead} {
			if l.calls > 0 && now.After(l.expires) {
				a.giveBack(l, now)
				found = true
			}
		}
	}
	return found
}

// withRequests returns cost with its requests stated.
func withRequests(cost limit.Cost) limit.Cost {
	return cost.With(limit.Requests, cost.Of(limit.Requests))
}
