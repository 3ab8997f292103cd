package meter

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// oneWay is the least time that the network takes.
const oneWay = 20 * time.Millisecond

// start is off the edge of any window.
func start() mono.Time { return mono.Of(time.Date(2027, 3, 9, 10, 17, 23, 370e6, time.UTC)) }

func options() *gate.Options {
	return &gate.Options{Headers: true, MaxPause: 5 * time.Minute, Belief: time.Hour}
}

// A run drives Meters against a server, with no goroutine and no clock.
type run struct {
	server   server
	lasts    time.Duration
	work     time.Duration // the mean time to serve a call
	maxPause time.Duration // 0 for the default
	fleet    bool          // the clients know how many they are
	seed     uint64

	now     mono.Time
	events  []event // the latest first
	dice    *rand.Rand
	seq     uint64
	flows   []*flow
	clients map[int]*client
}

type event struct {
	at mono.Time
	do func()
}

// A client stands in for the scheduler and the learner of refusals. After a
// refusal it pauses, and then sends one call at a time until one is served.
type client struct {
	*Meter
	flows       []*flow // in order of priority
	paused      mono.Time
	probing     bool
	inFlight    int
	wake        mono.Time
	unexplained int // refusals
}

// A flow is a job if it has workers, and otherwise a service whose calls come at random.
type flow struct {
	client    int
	workers   int
	calls     int // 0 for no end
	perSecond float64
	together  int // calls of a service that come at once
	deadline  time.Duration
	from      time.Duration
	reserve   float64
	route     func(n int) uint64 // nil for route 1

	waiting []*call
	lost    mono.Time // when a call last was, for want of time

	started, served, refused, failed int
	waits                            []time.Duration // of the calls served
	ended                            time.Duration   // when the latest call did
}

type call struct {
	gate.Call
	began mono.Time
}

func (r *run) play(flows ...*flow) {
	r.now, r.dice, r.flows, r.clients = start(), rand.New(rand.NewPCG(r.seed, 1)), flows, map[int]*client{}
	opts := options()
	opts.MaxPause = cmp.Or(r.maxPause, opts.MaxPause)
	for _, fl := range flows {
		if r.clients[fl.client] == nil {
			r.clients[fl.client] = &client{Meter: New(opts)}
		}
		cl := r.clients[fl.client]
		cl.flows = append(cl.flows, fl)
		for range fl.workers {
			r.after(fl.from, func() { r.arrive(fl) })
		}
		if fl.workers == 0 {
			r.after(fl.from, func() { r.offer(fl) })
		}
	}
	for _, cl := range r.clients {
		if r.fleet {
			cl.SharedBy(len(r.clients))
		}
	}
	r.loop()
}

func (r *run) loop() {
	for n := len(r.events); n > 0 && r.events[n-1].at.Sub(start()) < r.lasts; n = len(r.events) {
		next := r.events[n-1]
		r.now, r.events = next.at, r.events[:n-1]
		next.do()
	}
}

func (r *run) after(d time.Duration, do func()) {
	at := r.now.Add(d)
	i, _ := slices.BinarySearchFunc(r.events, at, func(e event, t mono.Time) int { return cmp.Compare(t, e.at) })
	r.events = slices.Insert(r.events, i, event{at, do})
}

func (r *run) upTo(d time.Duration) time.Duration {
	return time.Duration(r.dice.Float64() * float64(d))
}

func (r *run) travel() time.Duration { return oneWay + r.upTo(4*time.Millisecond) }

func (r *run) offer(fl *flow) {
	together := max(1, fl.together)
	for range together {
		r.arrive(fl)
	}
	if fl.calls == 0 || fl.started < fl.calls {
		gap := float64(together) * r.dice.ExpFloat64() / fl.perSecond
		r.after(time.Duration(gap*float64(time.Second)), func() { r.offer(fl) })
	}
}

func (r *run) arrive(fl *flow) {
	if fl.calls > 0 && fl.started == fl.calls {
		return
	}
	c := &call{Call: gate.Call{Route: 1, Reserve: fl.reserve, Scout: true, Arrived: r.now}, began: r.now}
	if fl.route != nil {
		c.Route = fl.route(fl.started)
	}
	fl.started++
	if fl.deadline > 0 {
		c.Latest = r.now.Add(fl.deadline - r.work - 2*oneWay)
	}
	r.enter(fl, c, len(fl.waiting))
}

func (r *run) enter(fl *flow, c *call, place int) {
	cl := r.clients[fl.client]
	fl.waiting = slices.Insert(fl.waiting, place, c)
	if !cl.probing {
		cl.Arrived(&c.Call, r.now)
	}
	r.advance(cl)
	if fl.deadline > 0 && slices.Contains(fl.waiting, c) {
		r.after(max(0, c.Latest.Sub(r.now)), func() { r.lose(fl, c) })
	}
}

func (r *run) lose(fl *flow, c *call) {
	if i := slices.Index(fl.waiting, c); i >= 0 {
		fl.waiting, fl.lost = slices.Delete(fl.waiting, i, i+1), r.now
		r.clients[fl.client].Missed(&c.Call, r.now)
		fl.failed++
		r.end(fl)
	}
}

func (r *run) end(fl *flow) {
	fl.ended = r.now.Sub(start())
	if fl.workers > 0 {
		r.after(time.Microsecond, func() { r.arrive(fl) })
	}
}

// advance sends or gives up every call of a client that need wait no longer.
func (r *run) advance(cl *client) {
	for _, fl := range cl.flows {
		for moved := true; moved && len(fl.waiting) > 0; {
			moved = r.advanceOne(cl, fl)
		}
	}
}

func (r *run) advanceOne(cl *client, fl *flow) (moved bool) {
	i := 0
	if fl.workers == 0 && r.now.Sub(fl.lost) < fl.deadline {
		i = len(fl.waiting) - 1 // newest first
	}
	c := fl.waiting[i]
	h := cl.Hold(&c.Call, r.now).And(gate.Told(cl.paused, gate.Pause))
	hopeless := fl.workers == 0 && fl.deadline > 0 && h.Sure.After(c.Latest)
	if hopeless || h.Told.Sub(r.now) > cl.opts.MaxPause {
		if cl.probing || !cl.Arrived(&c.Call, r.now) {
			r.lose(fl, c)
		}
		return true
	}
	due := h.Until
	if fl.deadline > 0 {
		due = min(due, max(h.Likely, fl.waiting[0].began.Add(fl.deadline/4)))
	}
	switch {
	case due.After(r.now):
		if due.Before(cl.wake) || !cl.wake.After(r.now) {
			cl.wake = due
			r.after(due.Sub(r.now), func() { r.advance(cl) })
		}
		return false
	case cl.probing && cl.inFlight > 0 && r.now.Sub(cl.paused) < refusalWithin:
		r.after(cl.paused.Add(refusalWithin).Sub(r.now), func() { r.advance(cl) })
		return false
	}
	fl.waiting = slices.Delete(fl.waiting, i, i+1)
	r.send(cl, fl, c)
	return true
}

func (r *run) send(cl *client, fl *flow, c *call) {
	r.seq++
	c.Seq, c.Sent, c.Queued = r.seq, r.now, r.now.After(c.Arrived)
	cl.Charge(&c.Call)
	cl.inFlight++
	r.after(r.travel(), func() {
		rep, delay := r.server(r.now, c.Route), r.travel()
		if !rep.refused {
			delay += r.work/2 + r.upTo(r.work)
		}
		r.after(delay, func() { r.finish(cl, fl, c, rep.answer(r.now)) })
	})
}

func (r *run) finish(cl *client, fl *flow, c *call, a *gate.Answer) {
	cl.inFlight--
	explained := cl.Answered(&c.Call, a)
	switch {
	case a.Outcome.Refusal():
		fl.refused++
		if !explained {
			cl.unexplained++
		}
		wait := cmp.Or(a.Wait, 250*time.Millisecond)
		cl.paused, cl.probing = max(cl.paused, r.now.Add(wait+r.upTo(gate.MostJitter(wait)))), true
		c.Arrived = r.now
		r.enter(fl, c, 0)
		return
	case fl.deadline > 0 && r.now.Sub(c.began) > fl.deadline:
		fl.failed++
	default:
		fl.served++
		fl.waits = append(fl.waits, c.Sent.Sub(c.began))
	}
	cl.probing = cl.probing && c.Sent.Before(cl.paused)
	r.end(fl)
	r.advance(cl)
}

// speed returns the calls served as a share of n in every window.
func (r *run) speed(n int64, window time.Duration) float64 {
	served := 0
	for _, fl := range r.flows {
		served += fl.served
	}
	return float64(served) / (float64(n) * r.lasts.Seconds() / window.Seconds())
}

// refusals returns the refusals for each call served.
func (r *run) refusals() float64 {
	served, refused := 0, 0
	for _, fl := range r.flows {
		served, refused = served+fl.served, refused+fl.refused
	}
	return float64(refused) / float64(served)
}

// late returns how many served calls waited for over half a second.
func (fl *flow) late() (n int) {
	for _, wait := range fl.waits {
		if wait > 500*time.Millisecond {
			n++
		}
	}
	return n
}

func (fl *flow) medianWait() time.Duration {
	return slices.Sorted(slices.Values(fl.waits))[len(fl.waits)/2]
}
