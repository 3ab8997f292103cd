package pace

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// meteredStart is off the edge of any window.
func meteredStart() mono.Time {
	return mono.Of(time.Date(2027, 3, 9, 10, 17, 23, 370e6, time.UTC))
}

// A meteredRun drives Pacers against a server that reports its quota, with no
// goroutine and no clock.
type meteredRun struct {
	server meteredServer
	lasts  time.Duration
	work   time.Duration // the mean time to serve a call
	seed   uint64

	now    mono.Time
	events []meteredEvent // by time
	dice   *rand.Rand
	seq    uint64
	flows  []*meteredCalls
	pacers map[int]*Pacer
	wakes  map[int]mono.Time
}

type meteredEvent struct {
	at mono.Time
	do func()
}

// meteredCalls is an endless job if it has workers, and otherwise a service whose
// calls come at random. Those of one client go in the order given to play.
type meteredCalls struct {
	client    int
	workers   int
	perSecond float64
	deadline  time.Duration
	from      time.Duration
	reserve   float64
	route     func(n int) uint64 // nil for route 1

	waiting []meteredCall
	started int

	served, refused, failed, late int
}

type meteredCall struct {
	route uint64
	since mono.Time
}

func (r *meteredRun) play(flows ...*meteredCalls) {
	r.now, r.dice, r.flows = meteredStart(), rand.New(rand.NewPCG(r.seed, 1)), flows
	r.pacers, r.wakes = map[int]*Pacer{}, map[int]mono.Time{}
	for _, fl := range flows {
		pacer := New(r.now)
		r.pacers[fl.client] = &pacer
		for range max(1, fl.workers) {
			r.after(fl.from, func() { r.arrive(fl) })
		}
	}
	for len(r.events) > 0 && r.events[0].at.Sub(meteredStart()) < r.lasts {
		next := r.events[0]
		r.now, r.events = next.at, r.events[1:]
		next.do()
	}
}

func (r *meteredRun) after(d time.Duration, do func()) {
	at := r.now.Add(d)
	i, _ := slices.BinarySearchFunc(r.events, at.Add(1), func(e meteredEvent, t mono.Time) int { return cmp.Compare(e.at, t) })
	r.events = slices.Insert(r.events, i, meteredEvent{at, do})
}

func (r *meteredRun) upTo(d time.Duration) time.Duration {
	return time.Duration(r.dice.Float64() * float64(d))
}

func (r *meteredRun) travel() time.Duration { return 20*time.Millisecond + r.upTo(4*time.Millisecond) }

func (r *meteredRun) arrive(fl *meteredCalls) {
	call := meteredCall{route: 1, since: r.now}
	if fl.route != nil {
		call.route = fl.route(fl.started)
	}
	fl.started++
	fl.waiting = append(fl.waiting, call)
	if fl.workers == 0 {
		r.after(time.Duration(r.dice.ExpFloat64()/fl.perSecond*float64(time.Second)), func() { r.arrive(fl) })
	}
	r.advance(fl.client)
}

func meteredOptions() *Options { return &Options{Headers: true, Refusals: true, Belief: time.Hour} }

// advance sends or gives up every call of a client that need wait no longer.
func (r *meteredRun) advance(client int) {
	for _, fl := range r.flows {
		for fl.client == client && len(fl.waiting) > 0 && r.advanceFirst(fl) {
			fl.waiting = fl.waiting[1:]
		}
	}
}

func (r *meteredRun) advanceFirst(fl *meteredCalls) (done bool) {
	p, call := r.pacers[fl.client], fl.waiting[0]
	demand := Demand{Route: call.route, Reserve: fl.reserve, Scout: true}
	w := p.Next(r.now, &demand, meteredOptions())
	due := w.Eased
	if fl.deadline > 0 {
		latest := call.since.Add(fl.deadline)
		if !w.Paced.Before(latest) && p.ProbeSpent(r.now, &demand, meteredOptions()) {
			return r.advanceFirst(fl)
		}
		if !w.Held.Before(latest) || !r.now.Before(latest) {
			fl.failed++
			return true
		}
		if due.After(latest) {
			due = slices.MinFunc([]mono.Time{w.Paced, latest}, cmp.Compare)
		}
	}
	if !due.After(r.now) && !w.Full {
		r.send(fl, call)
		return true
	}
	if wake := r.wakes[fl.client]; due.After(r.now) && (due.Before(wake) || !wake.After(r.now)) {
		r.wakes[fl.client] = due
		r.after(due.Sub(r.now), func() { r.advance(fl.client) })
	}
	return false
}

func (r *meteredRun) send(fl *meteredCalls, call meteredCall) {
	r.seq++
	c := Call{Seq: r.seq, ID: r.seq, Sent: r.now, Queued: r.now.After(call.since), Route: call.route, Reserve: fl.reserve}
	r.pacers[fl.client].Sent(&c, r.now)
	r.after(r.travel(), func() {
		reply, delay := r.server(r.now, c.Route), r.travel()
		if !reply.refused {
			delay += r.work/2 + r.upTo(r.work)
		}
		r.after(delay, func() { r.finish(fl, call, c, reply) })
	})
}

func (r *meteredRun) finish(fl *meteredCalls, call meteredCall, c Call, reply meteredReply) {
	a := reply.answer(r.now)
	a.Wait += r.upTo(a.Wait / 20)
	backoff := func(n int) time.Duration { return 250 * time.Millisecond << min(n, 6) }
	r.pacers[fl.client].Answered(&c, r.now, &a, meteredOptions(), backoff)
	if reply.refused {
		fl.refused++
		fl.waiting = slices.Insert(fl.waiting, 0, call)
	} else {
		fl.served++
		if c.Sent.Sub(call.since) > 500*time.Millisecond {
			fl.late++
		}
		if fl.workers > 0 {
			r.arrive(fl)
		}
	}
	r.advance(fl.client)
}

// speed returns the calls served as a share of n in every window.
func (r *meteredRun) speed(n int64, window time.Duration) float64 {
	served := 0
	for _, fl := range r.flows {
		served += fl.served
	}
	return float64(served) / (float64(n) * r.lasts.Seconds() / window.Seconds())
}

// refusals returns the refusals for each call served.
func (r *meteredRun) refusals() float64 {
	served, refused := 0, 0
	for _, fl := range r.flows {
		served, refused = served+fl.served, refused+fl.refused
	}
	return float64(refused) / float64(served)
}
