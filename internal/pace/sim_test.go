package pace

// This file is a clock, a network and a queue for a Pacer to be tested in. It
// runs on one goroutine, so an hour of traffic takes milliseconds.

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	simLeg, simJitter = 20 * time.Millisecond, 4 * time.Millisecond
	simDeadline       = 5 * time.Second // of a service's calls
	simLate           = 500 * time.Millisecond
	simAttempts       = 10
	simFaults         = 3
)

var simEpoch = mono.Of(time.Date(2027, time.March, 9, 10, 0, 0, 0, time.UTC))

// A sim is one server and its clients.
type sim struct {
	server simServer
	work   time.Duration // the mean time to serve a request
	dice   *rand.Rand
	now    time.Duration
	events simEvents
	order  int
	busy   int
	trace  func(*simClient, Call, Answer)
}

func newSim(seed uint64, work time.Duration, server simServer) *sim {
	return &sim{server: server, work: work, dice: rand.New(rand.NewPCG(seed, 1))}
}

func (s *sim) time() mono.Time { return simEpoch.Add(s.now) }

func (s *sim) upTo(d time.Duration) time.Duration {
	return time.Duration(s.dice.Float64() * float64(d))
}

func (s *sim) after(d time.Duration, do func()) {
	s.order++
	heap.Push(&s.events, simEvent{s.now + d, s.order, do})
}

func (s *sim) run() {
	for len(s.events) > 0 {
		e := heap.Pop(&s.events).(simEvent)
		s.now = e.at
		e.do()
	}
}

func (s *sim) backoff(n int) time.Duration {
	delay := min(250*time.Millisecond<<min(n-1, 8), 30*time.Second)
	return delay + s.upTo(delay/4)
}

// exchange carries an attempt to the server, and its answer back.
func (s *sim) exchange(route uint64, answered func(Answer)) {
	s.after(simLeg+s.upTo(simJitter), func() {
		back := simLeg + s.upTo(simJitter)
		if a := s.server(simRequest{s.now, route, s.busy}); simTurnedAway(&a) {
			a.Wait += s.upTo(min(a.Wait/10, 50*time.Millisecond))
			s.after(back, func() { answered(a) })
			return
		}
		s.busy++
		s.after(s.work/2+s.upTo(s.work), func() {
			s.busy--
			s.after(back, func() { answered(Answer{Admission: Admitted}) })
		})
	})
}

type simEvent struct {
	at    time.Duration
	order int
	do    func()
}

type simEvents []simEvent

func (e simEvents) Len() int      { return len(e) }
func (e simEvents) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e simEvents) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}
func (e *simEvents) Push(x any) { *e = append(*e, x.(simEvent)) }
func (e *simEvents) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// A simScore is how a job or a service fared.
type simScore struct {
	calls, failed, refused, late int
	ended                        time.Duration
}

func (s *simScore) share(n int) float64 { return float64(n) / float64(s.calls) }

type simCall struct {
	id, route                          uint64
	score                              *simScore
	done                               func()
	arrived, deadline                  time.Duration // no deadline if 0
	attempts, refusals, faults, probes int
	waiting, hurried                   bool
}

// A simClient queues and retries as the transport does.
type simClient struct {
	*sim
	pacer   Pacer
	options Options
	gap     time.Duration // of a configured rate

	queue     []*simCall
	seq       uint64
	due, wake time.Duration
}

func (s *sim) client() *simClient {
	o := Options{Headers: true, Refusals: true, Belief: time.Hour, OutageAfter: 5, MaxPause: 5 * time.Minute}
	return &simClient{sim: s, pacer: New(s.time()), options: o}
}

// simJob has workers on each client make calls one after another, so many in all.
func simJob(calls, workers int, clients ...*simClient) *simScore {
	score := new(simScore)
	for _, c := range clients {
		var next func()
		next = func() {
			if score.calls < calls {
				c.start(&simCall{route: 1, score: score, done: next})
			}
		}
		for range workers {
			c.after(0, next)
		}
	}
	return score
}

// service has calls with a deadline arrive at random.
func (c *simClient) service(route func() uint64, perSecond float64, from, lasts time.Duration) *simScore {
	score := new(simScore)
	var next func()
	next = func() {
		if c.now < from+lasts {
			c.start(&simCall{route: route(), score: score, done: func() {}, deadline: c.now + simDeadline})
			c.after(time.Duration(c.dice.ExpFloat64()/perSecond*float64(time.Second)), next)
		}
	}
	c.after(from, next)
	return score
}

func simRoute(route uint64) func() uint64 { return func() uint64 { return route } }

func (c *simClient) start(call *simCall) {
	c.seq++
	call.id, call.arrived = c.seq, c.now
	call.score.calls++
	c.pacer.Arrived(c.time())
	c.enter(call)
}

func (c *simClient) enter(call *simCall) {
	wait := c.pacer.Next(c.time(), &Demand{Route: call.route, Scout: true}, &c.options)
	if len(c.queue) == 0 && !wait.Full && !wait.Eased.After(c.time()) && c.due <= c.now {
		c.send(call, call.attempts > 0)
		return
	}
	if call.deadline > 0 {
		latest := call.deadline - c.pacer.RoundTrip() - c.work/2 - 2*simJitter
		if wait.Held.After(simEpoch.Add(latest)) || latest <= c.now {
			c.miss(call)
			return
		}
		c.after((latest-c.now)/4, func() {
			call.hurried = true
			c.advance()
		})
		c.after(latest-c.now, func() {
			if call.waiting {
				c.miss(call)
				c.advance()
			}
		})
	}
	if c.pacer.Failing(call.route) {
		call.probes = max(call.probes, 1)
	}
	call.waiting = true
	at, _ := slices.BinarySearchFunc(c.queue, call, func(a, b *simCall) int { return cmp.Compare(a.id, b.id) })
	c.queue = slices.Insert(c.queue, at, call)
	c.advance()
}

func (c *simClient) leave(call *simCall) {
	if call.waiting {
		i := slices.Index(c.queue, call)
		c.queue, call.waiting = slices.Delete(c.queue, i, i+1), false
	}
}

func (c *simClient) miss(call *simCall) {
	c.leave(call)
	c.pacer.Missed(c.time())
	c.finish(call, false)
}

func (c *simClient) advance() {
	for len(c.queue) > 0 {
		head := c.queue[0]
		if c.pacer.Probing() {
			head = slices.MinFunc(c.queue, func(a, b *simCall) int { return a.probes - b.probes })
		}
		wait := c.pacer.Next(c.time(), &Demand{Route: head.route, Scout: true}, &c.options)
		if head.hurried {
			wait.Eased = wait.Paced
		}
		if due := max(c.due, wait.Eased.Sub(simEpoch)); due > c.now {
			if due != c.wake {
				c.wake = due
				c.after(due-c.now, c.advance)
			}
			return
		}
		if wait.Full {
			return
		}
		c.leave(head)
		c.send(head, true)
	}
}

func (c *simClient) send(call *simCall, queued bool) {
	c.seq++
	c.due = c.now + c.gap
	call.attempts++
	sent := Call{Seq: c.seq, Sent: c.time(), Queued: queued, Route: call.route, ID: call.id}
	probe := c.pacer.Sent(&sent, sent.Sent)
	c.exchange(call.route, func(a Answer) {
		held := c.pacer.Answered(&sent, c.time(), &a, &c.options, c.backoff)
		if c.trace != nil {
			c.trace(c, sent, a)
		}
		if a.Admission == Admitted && a.Fault == NoFault {
			if c.now-call.arrived > c.time().Sub(sent.Sent)+simLate {
				call.score.late++
			}
			c.advance()
			c.finish(call, true)
			return
		}
		if probe {
			call.probes++
		}
		c.retry(call, &a, held)
		c.advance()
	})
}

func (c *simClient) retry(call *simCall, a *Answer, held bool) {
	call.score.refused++
	call.refusals++
	if a.Fault != NoFault && !held {
		call.faults++
	}
	delay := max(c.backoff(call.refusals), a.Wait)
	switch {
	case call.attempts == simAttempts, call.faults == simFaults:
		c.finish(call, false)
	case held:
		c.enter(call)
	case call.deadline > 0 && c.now+delay > call.deadline:
		c.finish(call, false)
	default:
		c.after(delay, func() { c.enter(call) })
	}
}

func (c *simClient) finish(call *simCall, served bool) {
	if !served {
		call.score.failed++
	}
	call.score.ended = c.now
	call.done()
}
