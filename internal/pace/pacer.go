package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// memory is how long a pace, a cap or a loss is kept while nothing bears it out:
// long enough to sit out a quota of a minute.
const memory = 90 * time.Second

// pacedProbes is how many probes of a pause wait for the pace as well.
const pacedProbes = 2

// A Pacer is what one scope's refusals and faults have shown.
type Pacer struct {
	opts    *gate.Options
	history history
	routes  routes
	outage  outage
	pause   pause
	ramp    ramp
	search  search
	ceiling ceiling
	bare503 bare503

	waitsHold bool      // a named wait was tested, and did hold other calls
	missed    mono.Time // when a call was last lost in the queue
}

// New returns a Pacer that knows nothing.
func New(o *gate.Options) *Pacer { return &Pacer{opts: o} }

// Clone returns a Pacer that knows what p knows, and has no call in flight.
func (p *Pacer) Clone() *Pacer {
	clone := *p
	clone.history.attempts, clone.history.flying = slices.Clone(p.history.attempts), 0
	clone.routes.known, clone.outage.calls = slices.Clone(p.routes.known), slices.Clone(p.outage.calls)
	clone.pause.probe, clone.search.sharing = 0, sharing{}
	return &clone
}

// Narrow records that p now covers only some of the calls that it has learned from, so
// that what those achieved together is no measure for the rest.
func (p *Pacer) Narrow() {
	for _, b := range []*belief{&p.search.belief, &p.search.before} {
		b.chance, b.tolerance = chanceTest{}, tolerance{}
	}
}

// Hold returns what keeps c from going.
func (p *Pacer) Hold(c *gate.Call, now mono.Time) gate.Hold {
	if !p.believedUntil().After(now) {
		return gate.Hold{}
	}
	var h gate.Hold
	if p.pauses(c) {
		h = p.pause.hold()
	}
	if !p.opts.Refusals || p.search.paceAt(now) == 0 {
		h = h.And(p.ramp.hold(p.history.flying))
	}
	if p.opts.Refusals {
		h = h.And(p.ceiling.hold(&p.history, now))
	}
	// Each refused probe lowers the pace, which must neither outdo losingProbeEvery nor
	// leave only a few probes before MaxPause.
	urgentProbe := p.pause.cause == refused && p.pause.probe == 0 && (p.Losing(now) || p.pause.waits > pacedProbes)
	if p.opts.Refusals && !urgentProbe {
		h = h.And(p.search.hold(now))
	}
	if p.pause.cause == refused && p.outlasted() && p.pause.concerns(c) && h.Blocks(now) {
		h.Denial = gate.MaxPause
	}
	return h
}

// pauses reports whether the pause applies to c. An outage spares the routes that work.
func (p *Pacer) pauses(c *gate.Call) bool {
	return p.pause.cause == refused || p.pause.cause == failed && !p.routes.healthy(c.Route)
}

// outlasted reports whether the server has turned calls away for longer than MaxPause.
func (p *Pacer) outlasted() bool { return p.history.heard.Sub(p.pause.began) > p.opts.MaxPause }

func (p *Pacer) believedUntil() mono.Time {
	return max(p.history.sent, p.history.heard).Add(min(p.opts.Belief, limit.Forever))
}

// Losing reports whether waiting has lately cost calls, and not only time.
func (p *Pacer) Losing(now mono.Time) bool { return now.Sub(p.missed) < memory }

// Charge records that c is being sent.
func (p *Pacer) Charge(c *gate.Call) {
	h, s, now := &p.history, &p.search, c.Sent
	if p.pause.probe != 0 && p.pauses(c) {
		p.resume(now) // the probe is taking so long that it must be at work
	}
	s.resume(now, max(p.pause.until, h.heard), p.Losing(now))
	if idle := h.flying == 0 && now.Sub(h.heard) > answerWait; idle && c.Refusals == 0 {
		s.skipIdleTime(c)
	}
	if p.pause.cause == failed && s.current.begun() {
		s.begin(c, false) // the time of an outage says nothing of the limit
	}
	if p.pauses(c) {
		patience := answerWait
		if p.pause.cause == refused && s.settled() {
			patience = 0 // the pace keeps the others from bunching behind it
		}
		p.pause.send(c, patience)
	}
	s.sent(c, p.pause.on())
	h.add(c)
	p.ceiling.sent(h, now)
}

// Adopt records a call in flight that was charged to another Pacer. So may any
// other have been, up to latestSeq.
func (p *Pacer) Adopt(c *gate.Call, latestSeq uint64) {
	p.history.add(c)
	p.history.latest = latestSeq
	p.search.adopt(c)
}

// Missed records that c was lost in the queue, for want of time or room.
func (p *Pacer) Missed(_ *gate.Call, now mono.Time) {
	p.missed = now
	p.search.missed()
	if !p.pause.on() {
		p.search.starved = now
	}
}

// Answered records the end of c, once for every Charge or Adopt.
func (p *Pacer) Answered(c *gate.Call, a *gate.Answer) gate.Advice {
	p.history.landed(a)
	probe := c.Seq == p.pause.probe
	var advice gate.Advice
	switch {
	case a.Fault == gate.Bare503 && p.limitsWith503(c, a.At):
		p.bare503.met(a.At)
		advice = p.refused(c, a)
		advice.Refusal = true
	case a.Fault != gate.NoFault, a.Shed:
		advice = p.failed(c, a)
	case a.Outcome.Refusal():
		advice = p.refused(c, a)
	case a.Outcome.Admitted():
		p.admitted(c, a.At)
	default:
		p.history.settle(c, ignored, a.At)
	}
	if c.Seq == p.pause.probe {
		p.pause.probe = 0
	}
	advice.Probe, advice.Yield = probe, probe && advice.Held
	advice.Uncounted = advice.Yield && p.routes.proven(c.Route) && !p.outlasted()
	return advice
}

func (p *Pacer) admitted(c *gate.Call, now mono.Time) {
	first := !p.routes.anyServed() && !p.history.troubled
	p.ceiling.admitted(p.history.settle(c, served, now))
	p.routes.served(c.Route, c.Seq)
	p.bare503.admitted(c, now)
	switch {
	case p.pause.on() && c.Seq > p.pause.covered:
		p.resume(now)
	case p.opts.Refusals && !p.waitsHold && p.search.stopped && p.pause.untested(now):
		// A call that was in flight beside the refused one got through, so the wait may
		// be for that one alone, as from a server with a few slots.
		p.pause.doubted = true
	case first:
		p.ramp.begin(openingWindow, c.Sent)
		return
	}
	p.ramp.admitted(now)
}

func (p *Pacer) resume(now mono.Time) {
	p.pause = pause{}
	p.ramp.begin(1, now)
}

// Pause holds calls on the server's word, which was heard elsewhere.
func (p *Pacer) Pause(until, now mono.Time) {
	p.pause.impose(until, p.history.latest, now)
	p.history.sent = now // belief in a hold runs from the last activity
}

// PausedUntil returns the end of the hold after a refusal, as far as believed.
func (p *Pacer) PausedUntil() mono.Time { return min(p.pause.hold().Told, p.believedUntil()) }

// Probing reports whether calls go one at a time, after a refusal or in an outage.
func (p *Pacer) Probing() bool { return p.pause.on() }

// Restrains reports whether p still holds or slows calls.
func (p *Pacer) Restrains(now mono.Time) bool {
	return p.Probing() && !p.pause.stale(now) || p.search.paceAt(now) > 0 || p.ceiling.at(now) > 0
}

// State returns the learned pace and cap.
func (p *Pacer) State(now mono.Time) gate.State {
	s := gate.State{Cap: p.ceiling.at(now), Reason: gate.Learned}
	if pace := p.search.paceAt(now); pace > 0 && pace < unlimited {
		s.Pace = p.search.pace
	}
	if !p.opts.Refusals || s.Pace == 0 && s.Cap == 0 {
		return gate.State{}
	}
	return s
}
