package fleet

// This file is the leave to send. A lease belongs to the account of a call's
// narrowest quota, and covers all the quotas that the call draws on.

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// busyLease is the demand from which a lease may exceed the calls waiting.
	// Below it a round trip for each call is cheap, and brings pauses sooner.
	busyLease = 8

	maxLease = 1 << 16

	// maxBacklog bounds the calls that a learned pace lets go together after
	// they have waited for a lease.
	maxBacklog = time.Second

	// minAskGap keeps a store that grants nothing from being asked in a loop.
	minAskGap = time.Millisecond
)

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

// Covers reports whether a's lease has a call of this cost in it, now or later.
func (h *Host) Covers(a *Account, cost limit.Cost, now time.Time) bool {
	l := &a.lease
	return l.epoch == h.epoch && l.calls > 0 && !now.After(l.expires) && l.slots(cost) <= int64(l.calls)
}

// Due returns the time before which the store is known to let no call of this
// cost go.
func (h *Host) Due(a *Account, cost limit.Cost, now time.Time) time.Time {
	l := &a.lease
	askLater := l.epoch == h.epoch && l.calls == 0 && (!l.denied || l.cost.Within(cost))
	if askLater || h.Covers(a, cost, now) {
		return l.next
	}
	return time.Time{}
}

// Next returns when a call of this cost may go on a's lease, or ask for another.
// A denial holds nobody, since another call may be able to wait for longer.
func (h *Host) Next(a *Account, cost limit.Cost, now time.Time) time.Time {
	if a.lease.denied {
		return time.Time{}
	}
	return h.Due(a, cost, now)
}

// Pending reports whether a's calls must wait for an answer from the store.
func (h *Host) Pending(a *Account) bool { return a.asking || h.checking && h.FailClosed }

// Backlog returns how long a's calls have to wait for the fleet's others.
func (h *Host) Backlog(a *Account) time.Duration {
	if h.down {
		return 0
	}
	return min(a.backlog, maxBacklog)
}

// Spend takes a call that is being sent out of a's lease. One sent without a
// lease is noted, to be charged once the store is back.
func (h *Host) Spend(a *Account, cost limit.Cost, now time.Time) {
	if !h.Covers(a, cost, now) {
		for _, c := range withRequests(cost) {
			a.settle(Settlement{Unit: c.Unit, N: c.N}, now)
		}
		return
	}
	l := &a.lease
	n := l.slots(cost)
	for _, c := range l.cost {
		a.settle(Settlement{Unit: c.Unit, N: cost.Of(c.Unit) - n*c.N}, l.booked)
	}
	l.calls -= int(n)
	l.used += int(n)
	l.next = l.next.Add(time.Duration(n) * l.gap)
	if l.calls == 0 {
		l.next = time.Time{}
	}
}

// withRequests returns cost with its requests stated.
func withRequests(cost limit.Cost) limit.Cost {
	return cost.With(limit.Requests, cost.Of(limit.Requests))
}

// A Demand is the calls for which a lease is wanted.
type Demand struct {
	Cost    limit.Cost    // of the first
	MaxWait time.Duration // that the first can bear
	Waiting int
	Probing bool // they go one at a time
}

// Ask gives back what is left of the lease of the first of quotas, and returns
// the exchange that fetches another.
func (h *Host) Ask(quotas []Report, d Demand, now time.Time) *Exchange {
	a := quotas[0].Account
	a.want = a.nextWant(now)
	calls := a.want
	switch {
	case d.Probing:
		calls = 1
	case calls < busyLease:
		calls = min(calls, d.Waiting)
	}
	for _, c := range a.lease.cost {
		a.settle(Settlement{Unit: c.Unit, N: -c.N * int64(a.lease.calls), Unsent: true}, a.lease.booked)
	}
	a.lease, a.asking = lease{}, true

	x := h.TellSettled(quotas, now)
	x.Request.Calls, x.Request.Cost, x.Request.MaxWait = calls, withRequests(d.Cost), d.MaxWait
	return x
}

// nextWant returns as many calls as would have been sent in the last lease's
// time. The length of the queue says little, since something else may be slowing
// it, and what is leased and not used is lost to the others.
func (a *Account) nextWant(now time.Time) int {
	switch l := &a.lease; {
	case l.used > 0:
		fit := float64(l.used) * float64(l.expires.Sub(l.first)) / float64(max(1, now.Sub(l.first)))
		return max(1, int(min(fit, float64(2*a.want), maxLease)))
	case l.calls > 0:
		return max(1, a.want/2)
	}
	return max(1, a.want)
}

// takeLease records the answer to x, which asked for calls.
func (a *Account) takeLease(x *Exchange, r Reply, err error, now time.Time) {
	a.lease, a.asking = lease{cost: x.Request.Cost, epoch: x.epoch}, false
	switch l := &a.lease; {
	case err != nil && !x.Settings.FailClosed:
		// The others' leases are likely to run about that long.
		l.next = x.began.Add(min(a.backlog, x.Settings.Timeout))
	case err != nil, r.Paused:
	case r.Calls <= 0:
		l.next, l.denied = now.Add(max(r.Wait, minAskGap)), r.Wait > x.Request.MaxWait
	default:
		l.calls, l.gap, l.booked = min(r.Calls, x.Request.Calls), r.Gap, x.began.Add(r.Wait)
		l.first = now.Add(max(0, r.Wait)) // counting from the answer, no call goes before its time
		l.next, l.expires = l.first, l.first.Add(max(0, r.Valid))
		a.backlog = r.Wait
	}
}
