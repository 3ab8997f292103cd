// Package pace decides, from what a server has answered, when it will take the
// next call. A Pacer combines three things: a gate that holds calls after a
// refusal and lets them back in gradually, a meter for each quota the server
// reports, and a search for the limit of a server that only refuses.
//
// Nothing here reads the clock, waits or locks. docs/pacing.md has the whole
// picture.
package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

// Options are the user's settings.
type Options struct {
	Headers  bool          // follow reported quotas
	Refusals bool          // infer a limit from refusals
	Spread   float64       // as Policy.Spread
	Belief   time.Duration // how long a hold is obeyed before it is probed

	OutageAfter int           // as Policy.OutageAfter; 0 for never
	MaxPause    time.Duration // as Policy.MaxPause
}

// A Demand is what a call that is yet to go would ask of a quota.
type Demand struct {
	Cost    limit.Cost
	Route   uint64  // as Call.Route
	Reserve float64 // the share of each reported quota that it must leave
	Scout   bool    // a quota that has never answered gets one call first
}

// A Call is one attempt.
type Call struct {
	Seq    uint64 // rises with every call sent, since times can tie
	Sent   time.Time
	Cost   limit.Cost
	Queued bool // it had to wait

	Reserve float64 // as Demand.Reserve

	Route uint64 // a hash of the method and the path without its ids
	ID    uint64 // the same for every attempt of one call
}

// Verdict is what became of a call.
type Verdict int8

// The values of Verdict.
const (
	Unknown  Verdict = iota // no response, or one that says nothing of this quota
	Admitted                // the limit let it through, whatever the status
	Refused
)

// Fault is a failure that may pass. It goes with Admitted if there was a
// response, and otherwise with Unknown.
type Fault int8

// The values of Fault.
const (
	NoFault     Fault = iota
	Broken            // a network error, or a transient 5xx other than these
	Unavailable       // a 503 that names no wait, which is also how nginx limits
)

// An Answer is what a response tells one quota.
type Answer struct {
	Verdict  Verdict
	Fault    Fault
	Readings []dialect.Reading

	// For a refusal:
	Wait    time.Duration // that the server asked for, with jitter; 0 if none
	AtLeast time.Duration // the part of Wait that cannot be due to rounding
	Repeat  bool          // the request seems to be refused for itself, whatever the pace
	Shed    bool          // the server is overloaded, which says nothing of our pace
}

// Cause is what sets a wait.
type Cause int8

// The values of Cause.
const (
	Free    Cause = iota
	Scout         // one call is finding out how things stand
	Pause         // a refusal holds the queue
	Quota         // a reported quota
	Learned       // a limit inferred from refusals
	Outage        // a host that was healthy fails every call
)

// A Wait says when a call may go.
type Wait struct {
	Held  time.Time // the server is known to take nothing sooner
	Paced time.Time // a sooner call would probably be refused
	Eased time.Time // Paced, or later out of a courtesy that a call may skip
	Cause Cause
	Full  bool // it must also wait for a call in flight to be answered
}

func (w *Wait) hold(t time.Time, c Cause) {
	w.Held = limit.Later(w.Held, t)
	w.pace(t, c)
}

func (w *Wait) pace(t time.Time, c Cause) {
	w.Paced = limit.Later(w.Paced, t)
	w.ease(t, c)
}

func (w *Wait) ease(t time.Time, c Cause) {
	if t.After(w.Eased) {
		w.Eased, w.Cause = t, c
	}
}

// A Pacer holds what is known of one quota. It may be moved, but only Clone
// makes a second one.
type Pacer struct {
	flight
	gate    gate
	search  *search // nil until the first refusal
	run     stretch
	meters  meters
	history History
}

// New returns a Pacer that knows nothing.
func New(now time.Time) Pacer { return Pacer{flight: flight{sent: now}} }

// Clone returns a Pacer that knows what p knows and shares nothing with it. It
// has no call in flight: Adopt any whose answer it is to be told of.
func (p *Pacer) Clone() Pacer {
	clone := *p
	clone.pending, clone.gate.probing = limit.Tally{}, false
	clone.meters = p.meters.clone()
	clone.gate.spell = copyOf(p.gate.spell)
	if clone.search = copyOf(p.search); clone.search != nil {
		clone.search.ended = copyOf(p.search.ended)
	}
	return clone
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func (p *Pacer) stretch() *stretch {
	if p.search == nil {
		return &p.run
	}
	return &p.search.stretch
}

// flight is the traffic on a quota, as the learners need to see it.
type flight struct {
	pending    limit.Tally // sent and not answered
	last       uint64      // Seq of the latest call sent
	sent       time.Time   // and when
	beforeLast uint64
	heard      time.Time // when the latest answer came
	rtt        time.Duration
	minRTT     time.Duration
	members    int32 // clients known to share the quota; 0 if there is no telling
}

// rttWeight smooths the round trip over about this many calls, as TCP does.
const rttWeight = 8

func (f *flight) timed(rtt time.Duration) {
	if f.heard.IsZero() {
		f.rtt, f.minRTT = rtt, rtt
	}
	f.rtt += (rtt - f.rtt) / rttWeight
	f.minRTT = min(f.minRTT, rtt)
}

// Next returns when a call may go.
func (p *Pacer) Next(now time.Time, d Demand, o *Options) Wait {
	var w Wait
	if p.Calm(now) {
		return w
	}
	if d.Scout {
		p.gate.open(&w, &p.flight)
	}
	learned := o.Refusals && p.search != nil
	p.gate.next(&w, &p.flight, learned && p.search.pacedBefore())
	switch {
	case !learned:
	case !p.Probing() || p.gate.probing:
		w.pace(p.search.next, Learned)
	case !p.gate.lasting:
		w.pace(p.search.firstProbe(&p.flight), Learned)
	}
	if o.Headers {
		p.meters.next(&w, &p.flight, now, d, o)
	}
	if w.Eased.After(now) {
		// Held stays as stated until then, since that is what a call would face.
		doubt := p.LastUsed().Add(min(o.Belief, limit.Forever))
		if !doubt.After(now) {
			return Wait{}
		}
		w.Paced, w.Eased = limit.Sooner(w.Paced, doubt), limit.Sooner(w.Eased, doubt)
	}
	return w
}

// Calm reports whether the quota is known and gives no cause to hold any call.
func (p *Pacer) Calm(now time.Time) bool {
	g := &p.gate
	return g.admitted && g.streak == 0 && p.learnedPace() == 0 && p.meters.empty() && !g.narrow(&p.flight) && !g.until.After(now)
}

func (p *Pacer) learnedPace() float64 {
	if p.search == nil {
		return 0
	}
	return p.search.pace
}

// LastUsed returns when a call was last sent or answered, or else when p was made.
func (p *Pacer) LastUsed() time.Time { return limit.Later(p.sent, p.heard) }

// Sent records a call that was due at slot, and reports whether it is a probe.
func (p *Pacer) Sent(c Call, slot time.Time) (probe bool) {
	p.meters.sent(&p.flight, c)
	if p.gate.probing {
		p.recovered(c.Sent) // the probe would have been refused by now
	}
	p.gate.sent(&p.flight, c)
	if p.meters.followsReset(c) && c.Sent.Sub(p.heard) > lull {
		*p.stretch() = stretch{} // that wait says nothing of a limit that is not reported
	}
	if p.search == nil {
		p.run.count(c, p.gate.probing || p.idleBefore(c) > lull)
	} else {
		if p.gate.probing {
			p.search.probed(c.Sent, p.gate.spell)
		}
		p.search.sent(&p.flight, c, slot)
	}
	p.pending.Add(c.Cost)
	p.beforeLast, p.last, p.sent = p.last, c.Seq, c.Sent
	return p.gate.probing
}

// Adopt records a call that was sent before it was known to draw on this quota.
// So may any other have been, up to the one whose Seq is latest.
func (p *Pacer) Adopt(c Call, latest uint64) {
	p.pending.Add(c.Cost)
	p.stretch().count(c, false)
	p.last, p.sent = latest, limit.Later(p.sent, c.Sent)
}

// Answered records the end of a call. For a refusal it reports whether the
// whole queue is held; if not, the call is to back off alone. backoff gives
// the hold for the nth refusal in a row.
func (p *Pacer) Answered(c Call, now time.Time, a Answer, o *Options, backoff func(n int) time.Duration) (held bool) {
	p.pending.Remove(c.Cost)
	if a.Verdict != Unknown {
		p.timed(now.Sub(c.Sent))
		p.heard = now
	}
	explained := o.Headers && p.meters.read(&p.flight, c, now, &a)

	switch a.Verdict {
	case Admitted:
		if p.Probing() && c.Seq > p.gate.episode {
			p.recovered(now)
		}
		p.history.Admitted++
		p.gate.admit()
		if p.search != nil {
			p.search.admitted()
		}
	case Refused:
		p.history.Refused++
		return p.refused(c, now, &a, o.Refusals && !explained && !a.Repeat && !a.Shed, backoff)
	case Unknown:
		p.gate.probing = p.gate.probing && c.Seq <= p.gate.episode
	}
	return false
}

func (p *Pacer) refused(c Call, now time.Time, a *Answer, learn bool, backoff func(int) time.Duration) (held bool) {
	if p.search == nil {
		p.search = &search{stretch: p.run}
	}
	p.search.refused(c.Seq > p.gate.episode)
	if !p.gate.covers(c) {
		learn = learn && p.search.heeds(c.Sent)
		if a.Wait == 0 && !spent(a.Readings) && (a.Repeat || p.gate.excuse(&p.flight, c)) {
			if learn {
				p.search.nearMiss(&p.flight, c)
			}
			return false
		}
		if learn {
			p.search.paused(c)
		}
	}
	p.gate.hold(&p.flight, c, now, a, backoff)
	if p.gate.proves(a) {
		p.search.weigh(c.Sent, true)
	}
	return true
}

// recovered ends a spell of refusals, since the latest call was not refused.
func (p *Pacer) recovered(now time.Time) {
	if p.search != nil {
		p.search.ended = nil
	}
	p.gate.reopen(now)
}

func spent(readings []dialect.Reading) bool {
	return slices.ContainsFunc(readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
}

// Probing reports whether calls go one at a time because of a refusal.
func (p *Pacer) Probing() bool { return p.gate.streak > 0 }

// Refusing returns for how long nothing but refusals has come.
func (p *Pacer) Refusing() time.Duration {
	if !p.Probing() {
		return 0
	}
	return p.heard.Sub(p.gate.since)
}

// History counts the answers so far, modulo 2^32.
type History struct{ Admitted, Refused uint32 }

// History returns the quota's counts.
func (p *Pacer) History() History { return p.history }

// RoundTrip returns how long a call usually takes.
func (p *Pacer) RoundTrip() time.Duration { return p.rtt }

// State is what a Pacer believes, for display.
type State struct {
	Pace      float64 // calls a second; 0 if there is no ceiling
	Cause     Cause   // of Pace
	Unit      string  // of Remaining
	Remaining int64   // in the tightest reported quota; -1 if there is none
	Reset     time.Time
}

// State returns what p believes at now.
func (p *Pacer) State(now time.Time, o *Options) State {
	s := State{Remaining: -1}
	if o.Refusals && p.learnedPace() > 0 {
		s.Pace, s.Cause = p.search.pace, Learned
	}
	if o.Headers {
		p.meters.describe(&s, &p.flight, now, o)
	}
	return s
}
