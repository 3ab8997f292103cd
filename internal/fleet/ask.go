package fleet

// This file is when a lease is asked for, and for how many calls.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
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

	// denialLasts is how long calls are turned away on one answer. Each further one
	// tells a store that has lost its record what is spent.
	denialLasts = 100 * time.Millisecond

	// timerSlack is how late a call may go that was waiting for its lease to begin.
	timerSlack = 5 * time.Millisecond
)

// noteRoundTrip believes a shorter one at once, since a longer may have been
// spent in a queue or on opening a connection.
func (c *Client) noteRoundTrip(d time.Duration) {
	const smoothing = 8
	if c.health.answered.IsZero() || d < c.roundTrip {
		c.roundTrip = d
	} else {
		c.roundTrip += (d - c.roundTrip) / smoothing
	}
}

// lead is how long before a lease runs out the next is asked for.
func (c *Client) lead() time.Duration { return c.roundTrip + c.roundTrip/4 }

// span is how long a lease is to last. Rounded down to whole calls it still
// lasts for half of that.
func (c *Client) span() time.Duration { return min(max(2*c.lead(), minSpan), maxSpan) }

// A Demand is the calls for which a lease is wanted.
type Demand struct {
	*gate.Call // the first
	Waiting    int
	Probing    bool // they go one at a time
}

// maxWait returns how long call can wait.
func maxWait(call *gate.Call, now mono.Time) time.Duration {
	switch {
	case call.NoWait:
		return 0
	case call.Latest.IsZero():
		return limit.Forever
	}
	return max(0, call.Latest.Sub(now))
}

// Admit reports whether a call on p that no gate holds has the fleet's leave. If
// not, a lease is asked for, and the gate of [Account.Lease] holds the call.
func (c *Client) Admit(p Path, d Demand, now mono.Time) bool {
	a := p[0]
	ls, l := a.find(d.Call, now)
	if l != nil || !c.onLease() {
		return true
	}
	// What is left of its leases is of no use to this call, and goes back.
	a.moveOn(ls, now)
	if ls.current.granted > 0 {
		a.moveOn(ls, now)
	}
	x := c.ask(p, d, now)
	r := &x.Request
	r.Calls, r.MaxWait = max(1, r.Calls), maxWait(d.Call, now)
	if d.Probing {
		r.Calls = 1
	}
	if r.MaxWait == limit.Forever && !ls.waitedLong {
		r.MaxWait, x.tentative = firstHorizon, true
	}
	return false
}

// runsLow reports whether to ask ahead, now that a call of d has been spent.
func (c *Client) runsLow(a *Account, d Demand, now mono.Time) bool {
	ls := a.leasesOf(d.Call)
	if c.health.divided() || d.Probing || !c.keepsAhead(ls) {
		return false
	}
	asked := ls.asking || ls.ahead.granted > 0 || ls.current.last
	return !asked && ls.current.used > 0 && ls.timeLeft(c.span(), now) <= c.lead() && c.size(a, ls, d.Waiting) > 0
}

// askAhead asks for the lease to follow the current one. It takes no slot that is
// further off than the fleet's others would make it.
func (c *Client) askAhead(p Path, d Demand, now mono.Time) {
	x := c.ask(p, d, now)
	x.Request.MaxWait, x.ahead = c.span(), true
}

func (c *Client) ask(p Path, d Demand, now mono.Time) *Exchange {
	x, a := c.withSettled(p, now), p[0]
	x.leases = a.leasesOf(d.Call)
	x.leases.asking = true

	r := &x.Request
	a.durable = a.durable || slices.ContainsFunc(r.Quotas, Quota.isDurable)
	r.Calls, r.Cost, r.Reserve = c.size(a, x.leases, d.Waiting), withRequests(d.Cost), d.Reserve
	if !slices.ContainsFunc(p, (*Account).isRated) && r.Quotas[0].Pace == 0 {
		r.Span = max(r.Span, min(unratedTrips*c.roundTrip, maxUnratedSpan))
	}
	c.agenda.send(x)
	return x
}

// keepsAhead reports whether the way to the store is what would hold up the calls
// of ls. When they have to wait for the fleet's others, that wait hides it.
func (c *Client) keepsAhead(ls *leases) bool {
	return c.roundTrip >= distant && ls.steady >= steadyRun && ls.backlog <= c.span()
}

// size returns how many calls the next lease is to have.
func (c *Client) size(a *Account, ls *leases, waiting int) int {
	guess := maxLease
	switch {
	case ls.want < busyLease && !c.keepsAhead(ls):
		guess = 0
	case a.durable:
		guess = a.sent / sentPerGuess
	}
	return min(ls.want, waiting+guess-ls.current.calls)
}

func (a *Account) hasRules() bool { return len(a.rules) > 0 }

func (a *Account) isRated() bool { return a.hasRules() || a.durable }

// isDurable reports whether a call that is leased and not sent is lost to the
// quota for long.
func (q Quota) isDurable() bool {
	return len(q.Reported) > 0 || slices.ContainsFunc(q.Rules, func(rule limit.Rule) bool {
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
func (c *Client) nextWant(ls *leases, now mono.Time) int {
	l, most := &ls.current, min(2*ls.want, maxLease)
	if c.roundTrip >= distant {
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

// takeLease records the answer to x, which asked for calls.
func (c *Client) takeLease(x *Exchange, r Reply, now mono.Time) {
	ls := x.leases
	l := lease{cost: x.Request.Cost, epoch: x.epoch, reason: r.Reason}
	if l.reason == "" && !slices.ContainsFunc(x.path, (*Account).hasRules) {
		l.reason = gate.Quota // what else could a store that gives no reason wait for?
	}
	switch {
	case r.Calls <= 0 && x.ahead:
		ls.current.last = true
		return
	case r.Paused:
		return
	case r.Calls <= 0:
		ls.current = x.putOff(l, r.Wait, now)
		c.checkInUntil(ls.current.next, x.path, now)
		return
	}
	l.granted = min(r.Calls, x.Request.Calls)
	l.calls, l.gap, l.booked, l.booking = l.granted, r.Gap, x.began.Add(r.Wait), r.Booking
	l.first = now.Add(max(0, r.Wait)) // counting from the answer, no call goes before its time
	l.next, l.expires = l.first, l.first.Add(max(0, r.Valid))
	ls.backlog = r.Wait
	c.checkInUntil(l.first, x.path, now)
	if x.ahead {
		ls.ahead = l
	} else {
		ls.current = l
	}
	if x.path[0].durable && (x.ahead || l.granted > 1) {
		c.agenda.at(l.expires.Add(reportDelay), func(now mono.Time) {
			if x.path[0].giveBackLapsed(now) {
				c.sendSettled(x.path, now)
			}
		})
	}
}

// putOff returns l for an answer to x that booked nothing, and named a wait.
func (x *Exchange) putOff(l lease, wait time.Duration, now mono.Time) lease {
	switch {
	case wait <= x.Request.MaxWait:
	case x.tentative:
		x.leases.waitedLong = true
		wait -= x.path[0].headStart(wait)
	default:
		l.next, l.denied = now.Add(max(wait, minAskGap)), now.Add(denialLasts)
		return l
	}
	l.next = max(x.began.Add(wait), now.Add(minAskGap)) // so that the next request reaches the store in time
	return l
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
