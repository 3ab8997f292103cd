package sched

import (
	"container/list"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/queue"
	"github.com/polite/polite/internal/scope"
)

type attemptState int8

const (
	waiting  attemptState = iota
	sent                  // it has a permit, and its gates are yet to hear how it went
	answered              // but it stays in flight until its body ends
	over
)

// An attempt is one passage of a call through a host, from its arrival in the queue
// to the end of its flight.
type attempt struct {
	host     *host
	settings *Settings // that its quotas were found under
	state    attemptState
	call     scope.Call
	deadline mono.Time
	accepted bool // an earlier attempt was let into a queue, so MaxQueue no longer applies

	quotas  quotas
	route   scope.Route
	learned scope.ID // of route, or of where the answer has shown it to belong
	path    queue.Path

	// While it waits. The channels are nil if it never does.
	waiter    queue.Waiter[*attempt]
	expiry    gate.Reason // for its denial at the waiter's limit
	overflows bool        // the queue is full, so it goes at once or not at all
	reprieved mono.Time   // when its learners were last told that it is doomed
	done      <-chan struct{}
	news      chan struct{} // of an update or a notice
	decided   chan struct{} // closed once err and wait are final
	err       error
	wait      Wait

	// Once it is sent.
	flight    *list.Element
	pause     *pace.Pacer // of its partition, if that was charged
	booking   int64       // of its lease from the store
	advice    gate.Advice
	notBefore mono.Time // the end of the wait that its answer named
	told      bool      // its Permit has ended; only its call uses this, so it needs no lock
}

// newAttempt returns r's next attempt, which goes on from its last.
func (h *host) newAttempt(r *Request, done <-chan struct{}, now mono.Time) *attempt {
	a := &attempt{host: h, deadline: r.Deadline, done: done}
	a.waiter = queue.Waiter[*attempt]{Owner: a, Call: &a.call.Call, Priority: r.Priority}
	if last := r.last; last != nil {
		a.accepted, a.waiter.NotBefore = true, last.notBefore
		if last.host == h {
			a.call = last.call
			if !last.advice.Yield {
				a.waiter.Retry, a.waiter.Rank = true, last.waiter.Rank
			}
		}
	}
	if a.waiter.Rank == 0 {
		a.waiter.Rank = h.queue.NewRank()
	}
	if a.call.ID == 0 {
		a.call.ID = a.waiter.Rank
	}
	a.call.Method, a.call.Path, a.call.NoWait, a.call.Arrived = r.Method, r.Path, r.NoWait, now
	h.describe(a, r, now)
	return a
}

// describe fills in what depends on the settings, and pins a's quotas.
func (h *host) describe(a *attempt, r *Request, now mono.Time) {
	a.settings, a.quotas = h.settings, h.quotasOf(r, now)
	a.quotas.pin()

	c := &a.call
	c.Kind, c.Route, c.Cost, c.Scout = r.Kind, r.Kind.Route(), r.Cost, h.limits.scouts(r.Route)
	c.Rate, c.Reserve = h.limits.pace(r.Route), h.limits.Reserve
	if r.Priority > 0 {
		c.Reserve = 0
	}
	c.Latest, a.expiry = h.durations.latest(c.Route, r.Deadline, c.Arrived), gate.Deadline
	if end := c.Arrived.Add(r.MaxWait); r.MaxWait > 0 && (c.Latest.IsZero() || end.Before(c.Latest)) {
		c.Latest, a.expiry = end, gate.MaxWait
	}
	a.waiter.Limit, a.waiter.MaxPause = c.Latest, h.options.MaxPause
	if r.NoWait {
		a.waiter.Limit, a.expiry = h.storeLimit(a), gate.NoWait
	}
}

// router returns the one that names a's learners.
func (a *attempt) router() *scope.Router { return a.quotas.base().learners() }

// setRoute puts the learners of route on a's path.
func (a *attempt) setRoute(route scope.Route) {
	a.route, a.learned, a.path = route, route.ID(), a.pathOn(route)
}

func (a *attempt) pathOn(route scope.Route) queue.Path {
	const most = 8
	path := make(queue.Path, 0, most)
	if total := a.quotas[totalLevel]; total != nil {
		path = append(path, queue.Step{Gate: total})
	}
	partition := a.quotas[partitionLevel]
	path = append(path, queue.Step{Gate: partition, TakesTurns: true})
	if q := a.quotas[routeLevel]; q != nil {
		path = append(path, queue.Step{Gate: routed{partition}}, queue.Step{Gate: q})
	} else {
		path = append(path, queue.Step{Gate: unrouted{partition}})
	}
	if a.host.store != nil {
		path = append(path, queue.Step{Gate: a.accountsOn(route)[0].Lease(), TakesTurns: true})
	}
	for _, g := range route.Gates() {
		path = append(path, queue.Step{Gate: g, TakesTurns: true})
	}
	return path
}

// signal has a's call look for news.
func (a *attempt) signal() {
	select {
	case a.news <- struct{}{}:
	default:
	}
}

// ended reports whether a's context has.
func (a *attempt) ended() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}
