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
}

// A Call is one attempt.
type Call struct {
	Seq    uint64 // rises with every call sent, since times can tie
	Sent   time.Time
	Cost   limit.Cost
	Queued bool // it had to wait
}

// Verdict is what became of a call.
type Verdict int8

// The values of Verdict.
const (
	Unknown  Verdict = iota // no response, or one that says nothing of this quota
	Admitted                // the limit let it through, whatever the status
	Refused
)

// An Answer is what a response tells one quota.
type Answer struct {
	Verdict  Verdict
	Readings []dialect.Reading

	// For a refusal:
	Wait    time.Duration // that the server asked for, with jitter; 0 if none
	AtLeast time.Duration // the part of Wait that cannot be due to rounding
	Repeat  bool          // the request seems to be refused for itself, whatever the pace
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
)

// A Wait says when a call may go.
type Wait struct {
	Held  time.Time // the server is known to take nothing sooner
	Paced time.Time // a sooner call would probably be refused
	Eased time.Time // Paced, or later out of a courtesy that a call may skip
	Cause Cause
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

// A Pacer holds what is known of one quota. It must not be copied once used.
type Pacer struct {
	flight
	gate    gate
	search  *search // nil until the first refusal
	run     stretch
	meters  []meter
	history History
}

// New returns a Pacer that knows nothing.
func New(now time.Time) Pacer { return Pacer{flight: flight{sent: now}} }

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

// Next returns when a call of this cost may go. With scout, a quota that has
// never answered is approached with one call first.
func (p *Pacer) Next(now time.Time, cost limit.Cost, scout bool, o *Options) Wait {
	var w Wait
	if p.Calm(now) {
		return w
	}
	if scout {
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
		for i := range p.meters {
			p.meters[i].next(&w, &p.flight, now, cost, o.Spread)
		}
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
	return g.admitted && g.streak == 0 && p.learnedPace() == 0 && len(p.meters) == 0 && !g.narrow(&p.flight) && !g.until.After(now)
}

func (p *Pacer) learnedPace() float64 {
	if p.search == nil {
		return 0
	}
	return p.search.pace
}

// LastUsed returns when a call was last sent or answered, or else when p was made.
func (p *Pacer) LastUsed() time.Time { return limit.Later(p.sent, p.heard) }

// Fits reports whether every reported quota is large enough for cost.
func (p *Pacer) Fits(cost limit.Cost, o *Options) bool {
	return !o.Headers || !slices.ContainsFunc(p.meters, func(m meter) bool {
		n, _ := cost.Stated(m.unit)
		return m.limit > 0 && !m.varies && n > max(m.limit, m.top)
	})
}

// Sent records a call that was due at slot, and reports whether it is a probe.
func (p *Pacer) Sent(c Call, slot time.Time) (probe bool) {
	for i := range p.meters {
		p.meters[i].sent(&p.flight, c)
	}
	if p.gate.probing {
		p.recovered(c.Sent) // the probe would have been refused by now
	}
	p.gate.sent(&p.flight, c)
	if p.followsReset(c) {
		p.run = stretch{} // that wait says nothing of a limit that is not reported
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

// followsReset reports whether c, just sent, ends a wait for a reported reset.
func (p *Pacer) followsReset(c Call) bool {
	for i := range p.meters {
		if p.meters[i].scouted.Equal(c.Sent) {
			return c.Sent.Sub(p.heard) > lull
		}
	}
	return false
}

// Adopt records a call that was sent before it was known to draw on this quota.
// So may any other have been, up to the one whose Seq is latest.
func (p *Pacer) Adopt(c Call, latest uint64) {
	p.pending.Add(c.Cost)
	p.run.count(c, false)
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
	explained := o.Headers && len(a.Readings)+len(p.meters) > 0 && p.read(c, now, a)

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
		return p.refused(c, now, &a, o.Refusals && !explained && !a.Repeat, backoff)
	case Unknown:
		p.gate.probing = p.gate.probing && c.Seq <= p.gate.episode
	}
	return false
}

func (p *Pacer) refused(c Call, now time.Time, a *Answer, learn bool, backoff func(int) time.Duration) (held bool) {
	if p.search == nil {
		p.search = &search{stretch: &p.run}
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

// read passes an answer to the meters, and reports whether one of them
// accounts for it being a refusal.
func (p *Pacer) read(c Call, now time.Time, a Answer) (explained bool) {
	for _, r := range a.Readings {
		if !slices.ContainsFunc(p.meters, func(m meter) bool { return m.name == r.Name }) {
			p.addMeter(r)
		}
	}
	for i := range p.meters {
		m := &p.meters[i]
		if j := slices.IndexFunc(a.Readings, func(r dialect.Reading) bool { return r.Name == m.name }); j >= 0 {
			explained = m.read(&p.flight, c, now, &a, &a.Readings[j]) || explained
		} else {
			m.missed(c, now, &a)
		}
	}
	p.meters = slices.DeleteFunc(p.meters, func(m meter) bool { return m.gone() })
	return explained
}

func (p *Pacer) addMeter(r dialect.Reading) {
	if len(p.meters) < dialect.MaxReadings {
		p.meters = append(p.meters, meter{name: r.Name, unit: r.Unit})
	}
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
	if !o.Headers {
		return s
	}
	tightest := 2.0
	for i := range p.meters {
		m := &p.meters[i]
		credit := max(0, m.credit(&p.flight, now))
		if share := credit / float64(max(1, m.top)); share < tightest {
			tightest, s.Unit, s.Remaining, s.Reset = share, m.unit, int64(credit), m.reset
		}
		if pace := m.pace(&p.flight, now, o.Spread); pace > 0 && (s.Pace == 0 || pace < s.Pace) {
			s.Pace, s.Cause = pace, Quota
		}
	}
	return s
}
