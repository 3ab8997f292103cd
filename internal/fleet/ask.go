package fleet

// This file is when a lease is asked for, and for how many calls.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// busyLease is the demand from which a lease may exceed the calls waiting.
	// Below it a round trip for each call to a nearby store is cheap, and brings
	// pauses sooner.
	busyLease = 8

	maxLease = 1 << 16

	// A process may end at any moment, with its lease unspent. So of a durable
	// quota it leases, beyond the calls that wait, one for this many that it has sent.
	sentPerGuess = 10

	// A quota is durable if it takes longer than this to make good what is lost.
	briefRefill = time.Second

	// From a round trip of distant, the next lease is fetched while one still runs.
	distant = time.Millisecond

	// Random arrivals seldom make a run of this many steady calls.
	steadyRun = 4

	// A store's leases last for minSpan at least. maxSpan keeps one that is slow
	// for a moment from handing out long ones.
	minSpan = 25 * time.Millisecond
	maxSpan = 500 * time.Millisecond

	// With no rate to keep to, a lease only brings news. It lasts for this many
	// round trips, so that they cost little, but news waits for maxUnratedSpan at most.
	unratedTrips   = 20
	maxUnratedSpan = 100 * time.Millisecond

	// A process that waits with no deadline may be killed first, and runs that are
	// would book each other's slots for ever further ahead. So it books no further
	// than this until it has sat out a longer wait.
	firstHorizon = 5 * time.Second

	// minAskGap keeps a store that grants nothing from being asked in a loop.
	minAskGap = time.Millisecond

	// timerSlack is how late a call may go that was waiting for its lease to begin.
	timerSlack = 5 * time.Millisecond
)

// noteRoundTrip believes a shorter one at once, since a longer may have been
// spent in a queue or on opening a connection.
func (h *Host) noteRoundTrip(d time.Duration) {
	const smoothing = 8
	if h.answered.IsZero() || d < h.roundTrip {
		h.roundTrip = d
	} else {
		h.roundTrip += (d - h.roundTrip) / smoothing
	}
}

// lead is how long before a lease runs out the next is asked for.
func (h *Host) lead() time.Duration { return h.roundTrip + h.roundTrip/4 }

// span is how long a lease is to last. Rounded down to whole calls it still
// lasts for half of that.
func (h *Host) span() time.Duration { return min(max(2*h.lead(), minSpan), maxSpan) }

// A Demand is the calls for which a lease is wanted.
type Demand struct {
	Call                  // the first
	MaxWait time.Duration // that it can bear
	Waiting int
	Probing bool // they go one at a time
}

// Ask gives back what is left of the leases for d on the first of quotas, and
// returns the exchange that fetches another.
func (h *Host) Ask(quotas []Report, d Demand, now mono.Time) *Exchange {
	a := quotas[0].Account
	if d.Reserve > 0 && a.background == nil {
		a.background = new(leases)
	}
	ls := a.leasesOf(d.Call)
	h.moveOn(a, ls, now)
	if ls.current.granted > 0 {
		h.moveOn(a, ls, now)
	}
	a.durable = a.durable || slices.ContainsFunc(quotas, Report.isDurable)
	calls := max(1, h.size(a, ls, d.Waiting))
	if d.Probing {
		calls = 1
	}
	tentative := d.MaxWait == limit.Forever && !ls.waitedLong
	if tentative {
		d.MaxWait = firstHorizon
	}
	x := h.ask(quotas, d, calls, now)
	x.tentative = tentative
	return x
}

// RunsLow reports whether to call AskAhead, now that a call of d has been spent.
func (h *Host) RunsLow(a *Account, d Demand, now mono.Time) bool {
	ls := a.leasesOf(d.Call)
	if h.divided || d.Probing || ls == nil || !h.keepsAhead(ls) {
		return false
	}
	asked := ls.asking || ls.ahead.granted > 0 || ls.current.last
	return !asked && ls.current.used > 0 && ls.timeLeft(h.span(), now) <= h.lead() && h.size(a, ls, d.Waiting) > 0
}

// AskAhead returns the exchange that fetches the lease to follow the current one.
// It takes no slot that is further off than the fleet's others would make it.
func (h *Host) AskAhead(quotas []Report, d Demand, now mono.Time) *Exchange {
	a := quotas[0].Account
	ls := a.leasesOf(d.Call)
	d.MaxWait = h.span()
	x := h.ask(quotas, d, h.size(a, ls, d.Waiting), now)
	x.ahead = true
	return x
}

func (h *Host) ask(quotas []Report, d Demand, calls int, now mono.Time) *Exchange {
	x := h.TellSettled(quotas, now)
	x.leases = quotas[0].Account.leasesOf(d.Call)
	x.leases.asking = true
	r := &x.Request
	r.Calls, r.Cost, r.MaxWait, r.Reserve = calls, withRequests(d.Cost), d.MaxWait, d.Reserve
	if !slices.ContainsFunc(quotas, Report.isRated) {
		r.Span = max(r.Span, min(unratedTrips*h.roundTrip, maxUnratedSpan))
	}
	return x
}

// keepsAhead reports whether the way to the store is what would hold up the calls
// of ls. When they have to wait for the fleet's others, that wait hides it.
func (h *Host) keepsAhead(ls *leases) bool {
	return h.roundTrip >= distant && ls.steady >= steadyRun && ls.backlog <= h.span()
}

// size returns how many calls the next lease is to have.
func (h *Host) size(a *Account, ls *leases, waiting int) int {
	guess := maxLease
	switch {
	case ls.want < busyLease && !h.keepsAhead(ls):
		guess = 0
	case a.durable:
		guess = a.sent / sentPerGuess
	}
	return min(ls.want, waiting+guess-ls.current.calls)
}

func (r Report) isRated() bool {
	return len(r.Account.rules) > 0 || r.Account.durable || len(r.Reported) > 0
}

// isDurable reports whether a call that is leased and not sent is lost to the
// quota for long.
func (r Report) isDurable() bool {
	return len(r.Reported) > 0 || slices.ContainsFunc(r.Account.rules, func(rule limit.Rule) bool {
		if rule.Kind != limit.Bucket {
			return rule.Per > briefRefill
		}
		return float64(max(1, rule.Burst))/rule.PerSecond() > briefRefill.Seconds()
	})
}

// noteCall records whether calls are steady: close together, and either of one
// cost or so many to a lease that their costs even out.
func (ls *leases) noteCall(cost limit.Cost, span time.Duration, now mono.Time) {
	const many = 4
	alike := ls.current.granted >= many || cost.Within(ls.lastCost) && ls.lastCost.Within(cost)
	// One that had to fetch its lease has come a round trip later than it would have.
	soon := now.Sub(ls.lastSent) <= span+span/2
	ls.lastSent, ls.lastCost = now, cost
	ls.steady = min(ls.steady+1, steadyRun)
	if !alike || !soon {
		ls.steady = 0
	}
}

// timeLeft returns how long the current lease is likely to last.
func (ls *leases) timeLeft(span time.Duration, now mono.Time) time.Duration {
	l := &ls.current
	each := max(l.gap, span/time.Duration(max(1, ls.want)))
	return min(l.expires.Sub(now), time.Duration(l.calls)*each)
}

// nextWant returns as many calls as would have been sent in the current lease's
// time. The length of the queue says little, since something else may be slowing
// it, and what is leased and not used is lost to the others.
func (h *Host) nextWant(ls *leases, now mono.Time) int {
	l, most := &ls.current, min(2*ls.want, maxLease)
	if h.roundTrip >= distant {
		// Leases are long here, and so is the fleet's wait for one that is too large.
		most = min(most, max(ls.want, 2*l.used))
	}
	waitedForNext := l.used == l.granted && ls.ahead.granted > 0 && now.Sub(ls.ahead.first) < timerSlack
	switch {
	case l.granted == 0:
		return max(1, ls.want)
	case l.used == 0:
		return max(1, ls.want/2)
	case waitedForNext:
		return most
	}
	fit := float64(l.used) * float64(l.expires.Sub(l.first)) / float64(max(1, now.Sub(l.begun)))
	return max(1, int(min(fit, float64(most))))
}

// takeLease records the answer to x, which asked for calls. It returns when to
// call GiveBackLapsed, or zero if that is not worth a timer.
func (x *Exchange) takeLease(r Reply, now mono.Time) (lapses mono.Time) {
	ls := x.leases
	l := lease{cost: x.Request.Cost, epoch: x.epoch}
	switch {
	case r.Calls <= 0 && x.ahead:
		ls.current.last = true
		return 0
	case r.Paused:
		return 0
	case r.Calls <= 0:
		l.denied = r.Wait > x.Request.MaxWait
		if l.denied && x.tentative {
			l.denied, ls.waitedLong = false, true
			r.Wait -= x.accounts[0].headStart(r.Wait)
		}
		l.next = now.Add(max(r.Wait, minAskGap))
		if !l.denied {
			// So that the next request reaches the store in time.
			l.next = max(x.began.Add(r.Wait), now.Add(minAskGap))
		}
		ls.current = l
		return 0
	}
	l.granted = min(r.Calls, x.Request.Calls)
	l.calls, l.gap, l.booked, l.booking = l.granted, r.Gap, x.began.Add(r.Wait), r.Booking
	l.first = now.Add(max(0, r.Wait)) // counting from the answer, no call goes before its time
	l.next, l.expires = l.first, l.first.Add(max(0, r.Valid))
	ls.backlog = r.Wait
	if x.ahead {
		ls.ahead = l
	} else {
		ls.current = l
	}
	if x.accounts[0].durable && (x.ahead || l.granted > 1) {
		return l.expires
	}
	return 0
}

// headStart returns how early to come back from a wait that is not booked, so that
// the slot goes to the process that has waited longest and sent least.
func (a *Account) headStart(wait time.Duration) time.Duration {
	return min(wait/1000, firstHorizon/2) / time.Duration(1+a.sent)
}

// missLease records that the store is down, and x has brought no lease.
func (x *Exchange) missLease() {
	if ls := x.leases; !x.ahead && !x.Settings.FailClosed {
		// The others' leases are likely to run about that long.
		ls.current = lease{epoch: x.epoch, next: x.began.Add(min(ls.backlog, x.Settings.Timeout))}
	}
}
