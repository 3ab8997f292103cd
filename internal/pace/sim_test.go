package pace

// This file runs Pacers in simulated time, on one goroutine, under a queue and a
// retry loop that behave as the real ones do.

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	msec   = time.Millisecond
	sec    = time.Second
	minute = time.Minute
)

var epoch = mono.UnixNano(1804587443370e6)

func defaults() *gate.Options {
	return &gate.Options{
		Refusals: true, OutageAfter: 5, MaxPause: 5 * minute, Belief: time.Hour,
		MinBackoff: 250 * msec, MaxBackoff: 30 * sec,
	}
}

type event struct {
	at  mono.Time
	seq int
	run func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].seq < e[j].seq
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// A world is a server and the traffic that it gets: a job if that has workers,
// and otherwise a service, whose calls come at random.
type world struct {
	name    string
	server  func() server
	work    time.Duration // that a served call takes, on average
	clients int           // that share nothing; default 1

	calls, workers int // the workers of all clients together

	perSecond float64
	lasts     time.Duration
	together  int // calls that come at once; default 1

	told     time.Duration // the gap between calls that a configured rate sets
	deadline time.Duration
	noWait   bool
	from     time.Duration // calls that start sooner are not scored
	options  func(*gate.Options)
}

// A manner is how a client sends its calls.
type manner int

const (
	polite   manner = iota
	plain           // once, at once
	retrying        // as go-retryablehttp does
	ideal           // the server holds a call until it fits
)

type score struct {
	calls                 int
	served, refused, late float64       // for each call
	wait                  time.Duration // the median that the client added to a served call
	took                  time.Duration
}

type sim struct {
	world
	manner manner
	serve  server
	dice   *rand.Rand
	now    mono.Time
	events events
	seq    int

	score score
	waits []time.Duration
}

func (w world) play(m manner) score { return w.start(m).finish() }

func (w world) start(m manner) *sim {
	s := &sim{world: w, manner: m, serve: w.server(), dice: rand.New(rand.NewPCG(1, 2)), now: epoch}
	clients := make([]*client, max(1, w.clients))
	for i := range clients {
		o := defaults()
		if w.options != nil {
			w.options(o)
		}
		clients[i] = &client{sim: s, pacer: New(o), options: o, budget: 10}
	}
	started := 0
	for i := range w.workers {
		var next func()
		next = func() {
			if started++; started <= w.calls {
				clients[i%len(clients)].do(func() { s.after(0, next) })
			}
		}
		s.after(0, next)
	}
	arrivals, together := rand.New(rand.NewPCG(5, 0)), max(1, w.together)
	for i, at := 0, time.Duration(0); at < w.lasts; i++ {
		for range together {
			s.after(at, func() { clients[i%len(clients)].do(func() {}) })
		}
		at += time.Duration(float64(together) * arrivals.ExpFloat64() / w.perSecond * float64(sec))
	}
	return s
}

func (s *sim) finish() score {
	for len(s.events) > 0 {
		e := heap.Pop(&s.events).(event)
		s.now = e.at
		e.run()
	}
	r, calls := s.score, float64(s.score.calls)
	r.served, r.refused, r.late = r.served/calls, r.refused/calls, r.late/calls
	if slices.Sort(s.waits); len(s.waits) > 0 {
		r.wait = s.waits[len(s.waits)/2]
	}
	return r
}

func (s *sim) after(d time.Duration, run func()) {
	s.seq++
	heap.Push(&s.events, event{s.now.Add(max(0, d)), s.seq, run})
}

func (s *sim) about(d time.Duration) time.Duration {
	return time.Duration((0.5 + s.dice.Float64()) * float64(d))
}

func (s *sim) travel(then func()) { s.after(18*msec+s.about(4*msec), then) }

// exchange takes an attempt to the server, and its answer back.
func (s *sim) exchange(c *call, answered func(gate.Answer)) {
	var arrive func()
	arrive = func() {
		r := s.serve(s.now.Sub(epoch), &c.Call)
		served := r.Outcome == gate.Served
		if !served && s.manner == ideal {
			r.end()
			s.after(cmp.Or(r.retry, 250*msec)+time.Microsecond, arrive)
			return
		}
		if served {
			r.takes = cmp.Or(r.takes, s.work)
		} else if c.scored {
			s.score.refused++
		}
		s.after(s.about(r.takes), func() {
			r.end()
			s.travel(func() { r.At = s.now; answered(r.Answer) })
		})
	}
	s.travel(arrive)
}

type call struct {
	gate.Call
	began, deadline mono.Time
	scored          bool
	attempts        int
	backoff         gate.Backoff
	waiting         bool
	done            func()
}

type client struct {
	*sim
	pacer          *Pacer
	options        *gate.Options
	retries, queue []*call
	sent, flying   int
	heard          bool
	rtt            time.Duration
	budget         float64
	alarm, allowed mono.Time
	sheddingUntil  mono.Time
}

func (k *client) do(done func()) {
	k.seq++
	c := &call{began: k.now, scored: k.now.Sub(epoch) >= k.from, done: done}
	c.ID, c.Route, c.NoWait = uint64(k.seq), 1, k.noWait
	if k.deadline > 0 && k.manner != ideal {
		c.deadline = k.now.Add(k.deadline)
	}
	if k.manner != polite {
		k.sendAtOnce(c)
		return
	}
	k.budget = min(k.budget+0.1, 50)
	k.enter(c, &k.queue)
}

func (k *client) end(c *call, served bool) {
	k.score.took = k.now.Sub(epoch)
	if c.scored {
		k.score.calls++
	}
	if c.scored && served && (c.deadline.IsZero() || k.now <= c.deadline) {
		k.score.served++
		k.waits = append(k.waits, c.Sent.Sub(c.began))
		if c.Sent.Sub(c.began) > 500*msec {
			k.score.late++
		}
	}
	c.done()
}

func (k *client) sendAtOnce(c *call) {
	c.Sent = k.now
	k.exchange(c, func(a gate.Answer) {
		wait := cmp.Or(a.Wait, sec<<c.attempts)
		switch c.attempts++; {
		case a.Outcome == gate.Served || k.manner == plain || c.attempts == 5:
			k.end(c, a.Outcome == gate.Served)
		case !c.deadline.IsZero() && k.now.Add(wait) > c.deadline:
			k.after(c.deadline.Sub(k.now), func() { k.end(c, false) })
		default:
			k.after(wait, func() { k.sendAtOnce(c) })
		}
	})
}

func (k *client) latest(c *call) mono.Time { return c.deadline.Add(-k.rtt * 7 / 4) }

func (k *client) enter(c *call, line *[]*call) {
	c.Arrived, c.Latest, c.waiting = k.now, k.latest(c), true
	*line = append(*line, c)
	k.advance()
	if !c.waiting {
		return
	}
	hold := k.pacer.Hold(&c.Call, k.now)
	if c.NoWait || hold.Denial != "" || k.workers == 0 && !c.Latest.IsZero() && hold.Sure >= c.Latest {
		k.lose(c)
	} else if !c.Latest.IsZero() {
		k.after(c.Latest.Sub(k.now), func() { k.lose(c) })
	}
}

func (k *client) lose(c *call) {
	if !c.waiting {
		return
	}
	k.remove(c)
	k.pacer.Missed(&c.Call, k.now)
	if k.workers == 0 {
		k.sheddingUntil = k.now.Add(max(10*sec, 2*k.deadline))
	}
	k.end(c, false)
	k.advance()
}

func (k *client) remove(c *call) {
	c.waiting = false
	for _, line := range []*[]*call{&k.retries, &k.queue} {
		if i := slices.Index(*line, c); i >= 0 {
			*line = slices.Delete(*line, i, i+1)
			return
		}
	}
}

// head returns the call that is to go next, and when the line becomes short of time.
func (k *client) head() (c *call, pressed mono.Time) {
	pressed = ^mono.Time(0)
	for _, line := range [][]*call{k.queue, k.retries} {
		if len(line) == 0 {
			continue
		}
		if c = line[0]; !c.Latest.IsZero() {
			pressed = min(pressed, c.Arrived.Add(c.Latest.Sub(c.Arrived)/4))
		}
		if k.now < k.sheddingUntil {
			c = line[len(line)-1]
		}
	}
	return c, pressed
}

func (k *client) advance() {
	for {
		c, pressed := k.head()
		if c == nil {
			return
		}
		hold := k.pacer.Hold(&c.Call, k.now).And(gate.Sure(k.allowed, gate.Rate))
		if !k.heard && k.flying > 0 {
			hold = hold.And(gate.Optional(epoch.Add(500*msec), gate.Scout))
		}
		if c.NoWait || k.now >= pressed {
			hold = hold.Pressed()
		}
		if !hold.Blocks(k.now) {
			k.send(c)
			continue
		}
		at := hold.Until
		if pressed > k.now {
			at = min(at, pressed)
		}
		if at > k.now && (k.alarm <= k.now || at < k.alarm) {
			k.alarm = at
			k.after(at.Sub(k.now), k.advance)
		}
		return
	}
}

func (k *client) send(c *call) {
	k.remove(c)
	k.sent++
	if k.allowed, c.Scout = k.now.Add(k.told), k.told == 0; !c.Scout {
		c.Rate = 1 / k.told.Seconds()
	}
	k.flying++
	c.Seq, c.Sent, c.Slot, c.Queued = uint64(k.sent), k.now, k.now, k.now > c.Arrived
	k.pacer.Charge(&c.Call)
	k.exchange(c, func(a gate.Answer) {
		k.flying--
		k.heard = true
		advice := k.pacer.Answered(&c.Call, &a)
		if a.Outcome == gate.Served {
			k.rtt += (k.now.Sub(c.Sent) - k.rtt) / 8
			k.end(c, true)
		} else if !k.retry(c, &a, advice) {
			k.end(c, false)
		}
		k.advance()
	})
}

func (k *client) retry(c *call, a *gate.Answer, advice gate.Advice) bool {
	isFault := a.Fault != gate.NoFault && !advice.Held && !advice.Refusal
	if isFault {
		c.Faults++
	} else if a.Fault == gate.NoFault || advice.Refusal {
		c.Refusals++
	}
	if !advice.Uncounted {
		c.attempts++
	}
	wait := gate.WithJitter(a.Wait)
	if own := c.backoff.Next(k.options.MinBackoff, k.options.MaxBackoff); !advice.Held {
		wait = max(wait, own)
	}
	budgeted := isFault && !advice.Unbudgeted
	tooLate := !c.deadline.IsZero() && k.now.Add(wait) >= k.latest(c)
	switch {
	case c.NoWait, c.attempts >= 10, c.Faults >= 3, budgeted && k.budget < 1, tooLate:
		return false
	case budgeted:
		k.budget--
	}
	line := &k.retries
	if advice.Yield {
		line = &k.queue
	}
	if wait == 0 {
		k.enter(c, line)
	} else {
		k.after(wait, func() { k.enter(c, line) })
	}
	return true
}
