package fleet

// This file is the leave to send. A lease belongs to the account of a call's
// narrowest quota, and covers all the quotas that the call draws on.

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// maxBacklog bounds the calls that a learned pace lets go together after
	// they have waited for a lease.
	maxBacklog = time.Second

	// maxCatchUp is how much of a lease's schedule late calls may make up at once.
	maxCatchUp = 25 * time.Millisecond
)

// A Call is what the fleet needs to know of one.
type Call struct {
	Cost    limit.Cost
	Reserve float64 // the share of each quota that it must leave
	NoWait  bool
}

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

	denied bool   // next is later than the asking call could wait
	last   bool   // the store would give none to follow it
	epoch  uint32 // of the rates that it was asked under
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

// leasesOf returns the leases that c's asks go to, or nil if there are none yet.
func (a *Account) leasesOf(c Call) *leases {
	if c.Reserve > 0 {
		return a.background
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

// within returns the lease of ls that has a call of this cost in it, now or
// later, or nil. ls may be nil.
func (h *Host) within(ls *leases, cost limit.Cost, now mono.Time) *lease {
	if ls == nil {
		return nil
	}
	for _, l := range [...]*lease{&ls.current, &ls.ahead} {
		if l.epoch == h.epoch && l.calls > 0 && !now.After(l.expires) && l.slots(cost) <= int64(l.calls) {
			return l
		}
	}
	return nil
}

// find returns the lease on which c is to go, or nil. An urgent call may take a
// background call's slot, which is earlier than any it could now get of an even pace.
func (h *Host) find(a *Account, c Call, now mono.Time) (*leases, *lease) {
	own := a.leasesOf(c)
	if l := h.within(own, c.Cost, now); l != nil || c.Reserve > 0 {
		return own, l
	}
	if l := h.within(a.background, c.Cost, now); l != nil && (!c.NoWait || !l.next.After(now)) {
		return a.background, l
	}
	return own, nil
}

// Covers reports whether a has a lease for c, now or later.
func (h *Host) Covers(a *Account, c Call, now mono.Time) bool {
	_, l := h.find(a, c, now)
	return l != nil
}

// Due returns the time before which the store is known not to let c go.
func (h *Host) Due(a *Account, c Call, now mono.Time) mono.Time {
	due, _ := h.due(a, c, now)
	return due
}

// Next returns when c may go on a lease, or ask for one. A denial holds nobody,
// since another call may be able to wait for longer.
func (h *Host) Next(a *Account, c Call, now mono.Time) mono.Time {
	if due, denied := h.due(a, c, now); !denied {
		return due
	}
	return 0
}

func (h *Host) due(a *Account, c Call, now mono.Time) (due mono.Time, denied bool) {
	ls, l := h.find(a, c, now)
	if l != nil {
		return l.next, false
	}
	if ls == nil {
		return 0, false
	}
	last := &ls.current
	if last.epoch != h.epoch || last.granted > 0 || last.denied && !last.cost.Within(c.Cost) {
		return 0, false
	}
	return last.next, last.denied
}

// Pending reports whether c must wait for the lease that has been asked for.
func (h *Host) Pending(a *Account, c Call, now mono.Time) bool {
	ls, l := h.find(a, c, now)
	return l == nil && ls != nil && ls.asking
}

// Asking reports whether any of a's calls may be Pending.
func (a *Account) Asking() bool {
	return a.ordinary.asking || a.background != nil && a.background.asking
}

// Backlog returns how long calls like c have to wait for the fleet's others.
func (h *Host) Backlog(a *Account, c Call) time.Duration {
	if ls := a.leasesOf(c); ls != nil && !h.down {
		return min(ls.backlog, maxBacklog)
	}
	return 0
}

// Spend takes a call that is being sent out of its lease, and returns the booking
// to give with a correction. One sent without a lease is noted, to be charged
// once the store is back.
func (h *Host) Spend(a *Account, c Call, now mono.Time) (booking int64) {
	a.sent++
	ls, l := h.find(a, c, now)
	if l == nil {
		for _, amount := range withRequests(c.Cost) {
			a.settle(Settlement{Unit: amount.Unit, N: amount.N}, now)
		}
		return 0
	}
	if l == &ls.ahead {
		h.moveOn(a, ls, now)
		l = &ls.current
	}
	ls.noteCall(c.Cost, h.span(), now)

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
func (h *Host) moveOn(a *Account, ls *leases, now mono.Time) {
	ls.want = h.nextWant(ls, now)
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

// GiveBackLapsed notes for the store the calls of a's leases that can no longer
// go, and reports whether there were any.
func (a *Account) GiveBackLapsed(now mono.Time) (found bool) {
	for _, ls := range [...]*leases{&a.ordinary, a.background} {
		if ls == nil {
			continue
		}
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
