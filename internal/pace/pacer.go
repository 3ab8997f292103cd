package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Pacer holds what is known of one quota. It may be moved, but only Clone
// makes a second one.
type Pacer struct {
	flight
	traffic  traffic
	hold     hold
	routes   routeHealth
	usualRow float32    // of failures that were no outage, lately
	outage   *outage    // nil while calls are served
	inferred *inference // nil until the first refusal
	meters   meters
	history  History
}

// New returns a Pacer that knows nothing.
func New(now mono.Time) Pacer { return Pacer{flight: flight{sent: now}} }

// Clone returns a Pacer that knows what p knows and shares nothing with it. It
// has no call in flight: Adopt any whose answer it is to be told of.
func (p *Pacer) Clone() Pacer {
	clone := *p
	clone.pending = limit.Tally{}
	clone.hold.probing, clone.hold.episode = false, copyOf(p.hold.episode)
	clone.outage = p.outage.clone()
	clone.inferred = p.inferred.clone()
	clone.meters = p.meters.clone()
	return clone
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Next returns when a call may go.
func (p *Pacer) Next(now mono.Time, d *Demand, o *Options) Wait {
	var w Wait
	if p.Calm(now) {
		return w
	}
	if d.Scout {
		p.hold.awaitScout(&w, &p.flight)
	}
	learning := o.Refusals && p.inferred != nil
	p.hold.next(&w, &p.flight, learning && p.inferred.search.resumesPaced())
	if learning {
		p.inferred.next(&w, p, now)
	}
	if p.outage.down() && !p.routes.healthy(d.Route) {
		w.pace(p.outage.nextProbe, Outage)
	}
	if o.Headers {
		p.meters.next(&w, &p.flight, now, d, o)
	}
	if w.Eased.After(now) {
		// Held stays as stated until then, since that is what a call would face.
		believed := p.believedUntil(o)
		if !believed.After(now) {
			return Wait{}
		}
		w.Paced, w.Eased = min(w.Paced, believed), min(w.Eased, believed)
	}
	return w
}

func (p *Pacer) believedUntil(o *Options) mono.Time {
	return p.LastUsed().Add(min(o.Belief, limit.Forever))
}

// Calm reports whether the quota is known and gives no cause to hold any call.
func (p *Pacer) Calm(now mono.Time) bool {
	return p.hold.open(&p.flight, now) && !p.outage.down() && !p.inferred.limits() && p.meters.empty()
}

// Unanswered reports whether no call has yet had an answer.
func (p *Pacer) Unanswered() bool { return p.heard.IsZero() }

// LastUsed returns when a call was last sent or answered, or else when p was made.
func (p *Pacer) LastUsed() mono.Time { return max(p.sent, p.heard) }

// Sent records a call that was due at slot, and reports whether it is a probe.
func (p *Pacer) Sent(c *Call, slot mono.Time) (probe bool) {
	if !p.meters.empty() {
		p.meters.sent(&p.flight, c)
	}
	if p.hold.probing {
		p.resume(c.Sent) // the probe would have been refused by now
	}
	if p.outage.down() && !p.routes.healthy(c.Route) {
		probe = p.probeOutage(c)
	}
	p.hold.sent(&p.flight, c)
	if p.inferred != nil {
		p.inferred.sent(p, c, slot)
	}
	// Neither a hold nor the wait for a reported reset is part of a run.
	waitedForReset := p.meters.followsReset(c) && c.Sent.Sub(p.heard) > idleGap
	p.traffic.sent(&p.flight, c, probe || p.hold.probing || waitedForReset)
	p.add(c)
	return probe || p.hold.probing
}

// Adopt records a call that was sent before it was known to draw on this quota.
// So may any other have been, up to the one whose Seq is latest.
func (p *Pacer) Adopt(c *Call, latest uint64) {
	p.pending.Add(c.Cost)
	p.traffic.run.count(c.Sent)
	p.last, p.sent = latest, max(p.sent, c.Sent)
}

// Arrived records a new call, before it waits or is sent.
func (p *Pacer) Arrived(now mono.Time) { p.traffic.arrive(&p.flight, now) }

// Missed records that a call left the queue unsent, for want of time or room.
func (p *Pacer) Missed(now mono.Time) {
	p.traffic.missed, p.traffic.serving, p.traffic.backlogged = now, now, now
	if p.inferred != nil {
		p.inferred.shortfall.missed()
	}
}

// Answered records the end of a call. For a refusal or a fault it reports
// whether the queue holds the call; if not, the call is to back off alone.
// backoff gives the hold for the nth refusal in a row.
func (p *Pacer) Answered(c *Call, now mono.Time, a *Answer, o *Options, backoff func(n int) time.Duration) (held bool) {
	p.pending.Remove(c.Cost)
	if a.Admission != Unknown {
		p.timed(c, now, a.Admission == Admitted && a.Fault == NoFault)
	}
	explained := o.Headers && p.meters.read(&p.flight, c, now, a)

	switch {
	case a.Fault == Unavailable && o.Refusals && p.limitsWith503(c, now):
		p.routes.failed(c.Route, true)
		return p.refused(c, now, a, true, backoff)
	case a.Fault != NoFault, a.Shed:
		p.hold.dropProbe(c)
		return p.failed(c, now, a, o, backoff)
	case a.Admission == Refused:
		p.outage = nil // the host is up
		return p.refused(c, now, a, o.Refusals && !explained, backoff)
	case a.Admission == Admitted:
		p.admitted(c, now)
	default:
		p.hold.dropProbe(c)
	}
	return false
}

func (p *Pacer) admitted(c *Call, now mono.Time) {
	p.history.Admitted++
	p.served(c, now)
	if p.hold.streak > 0 && c.Seq > p.hold.covered {
		p.resume(now)
	}
	p.hold.admit()
	if p.inferred == nil || !p.inferred.search.retesting() {
		p.traffic.admitted(now)
	}
	if p.inferred != nil {
		p.inferred.admitted(&p.flight, now)
	}
}

// refused takes in a refusal, which with learn may show a limit.
func (p *Pacer) refused(c *Call, now mono.Time, a *Answer, learn bool, backoff func(int) time.Duration) (held bool) {
	p.history.Refused++
	p.traffic.run.uncount()
	in, kind := p.infer(), unexplained
	if learn {
		kind = in.refused(p, c, now, a)
	}
	bare := a.Wait == 0 && !spent(a.Readings)
	switch {
	case kind == overConcurrency && bare:
		p.hold.dropProbe(c)
		return true // until a call in flight is answered
	case p.hold.streak > 0 && c.Seq > p.hold.covered:
		p.traffic.interrupt()
	case p.hold.covers(c):
	case bare && a.Repeat, kind == noise && (bare || in.noise.holdsNoOther()):
		return false
	case bare && !in.search.retesting() && p.hold.passIsolated(&p.flight, c):
		if kind == overRate {
			in.trim(p, c, now)
		}
		return false
	case kind != unexplained:
		in.search.stop(&p.traffic.run, c.Sent)
	}
	if kind == overRate {
		in.search.markOverRate()
	}
	longest := p.longestGuess(now)
	if a.Fault == Unavailable {
		longest = outageProbeEvery // it may be one
	}
	p.hold.begin(&p.flight, c, now, a, longest, backoff)
	return true
}

// longestGuess returns the longest hold after a refusal that names no wait.
func (p *Pacer) longestGuess(now mono.Time) time.Duration {
	if p.traffic.losesCalls(now) {
		return retestEvery / 2
	}
	return limit.Forever
}

// resume ends an episode of refusals, since the latest call was not refused.
func (p *Pacer) resume(now mono.Time) {
	if p.inferred != nil {
		p.inferred.resumed(p, now)
	}
	p.hold.reopen(now)
}

func spent(readings []dialect.Reading) bool {
	return slices.ContainsFunc(readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
}

// Probing reports whether calls go one at a time, after a refusal or in an outage.
func (p *Pacer) Probing() bool { return p.hold.streak > 0 || p.outage.down() }

// Refusing returns for how long nothing but refusals has come.
func (p *Pacer) Refusing() time.Duration {
	if p.hold.streak == 0 {
		return 0
	}
	return p.heard.Sub(p.hold.episode.began)
}

// History counts the answers so far, modulo 2^32.
type History struct{ Admitted, Refused uint32 }

// History returns the quota's counts.
func (p *Pacer) History() History { return p.history }

// RoundTrip returns how long it usually takes for a call to be served.
func (p *Pacer) RoundTrip() time.Duration { return p.rtt }

// State is what a Pacer believes, for display.
type State struct {
	Pace      float64 // calls a second; 0 if there is no ceiling
	Cause     Cause   // of Pace
	Unit      string  // of Remaining
	Remaining int64   // in the tightest reported quota; -1 if there is none
	Reset     mono.Time
}

// State returns what p believes at now.
func (p *Pacer) State(now mono.Time, o *Options) State {
	s := State{Remaining: -1}
	if pace := p.LearnedPace(); o.Refusals && pace > 0 {
		s.Pace, s.Cause = pace, Learned
	}
	if o.Headers {
		p.meters.describe(&s, &p.flight, now, o)
	}
	return s
}
