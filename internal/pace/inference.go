package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// A refusalKind is the best explanation of a refusal.
type refusalKind int8

const (
	unexplained     refusalKind = iota // nothing is to be learned from it
	noise                              // no more come than would at any pace
	overConcurrency                    // too many calls were in flight
	overRate                           // calls came too fast
)

// An inference is what refusals have shown of a server that reports nothing:
// a limit on the rate (search.go), one on the calls in flight (slots.go), or
// that they come at any pace (noise.go). All of it is a guess, which is put to
// the test again (retest.go), and suspended if it does harm (shortfall.go).
type inference struct {
	search search
	slots  slots
	noise  tolerance

	shortfall shortfall
	startPace startPace

	retested mono.Time // when the latest retest began
	eased    mono.Time // when a route that gave a bare 503 was last served again
}

func (p *Pacer) infer() *inference {
	if p.inferred == nil {
		p.inferred = &inference{noise: tolerance{credit: spareRefusals}}
	}
	return p.inferred
}

func (in *inference) clone() *inference {
	if in = copyOf(in); in != nil {
		in.slots.recent = slices.Clone(in.slots.recent)
	}
	return in
}

// limits reports whether in may hold a call back.
func (in *inference) limits() bool { return in != nil && (in.search.pace > 0 || in.slots.window > 0) }

func (in *inference) next(w *Wait, p *Pacer, now mono.Time) {
	in.slots.next(w, &p.flight, now)
	switch h := &p.hold; {
	case h.streak == 0 || h.probing:
		due := in.search.next
		if at, ok := in.retestDue(&p.traffic, now); ok {
			due = min(due, at)
		}
		in.addPace(w, p, due)
	case h.streak == 1:
		// Later probes wait for the hold alone, lest other clients starve a slow one.
		w.pace(p.sent.Add(min(in.search.probeGap(), p.longestGuess(now))), Learned)
	}
}

func (in *inference) sent(p *Pacer, c *Call, slot mono.Time) {
	in.reviewStartPace(p, c)
	s, now := &in.search, c.Sent
	at, due := in.retestDue(&p.traffic, now)
	switch {
	case p.hold.probing && s.stopped.first && p.hold.episode.lone() && in.unpacedService(p, now):
		s.clearOverRate() // as it would have been, had the caller been known for a service
	case p.hold.probing:
		s.estimate(p.hold.episode, p.traffic.losesCalls(now), now)
	case s.stale(c, slot):
		in.retest(&p.traffic, unlimited, now)
	case due && !at.After(now):
		in.retest(&p.traffic, 0, now)
	}
	if s.retesting() {
		s.raise(now.Sub(p.sent))
	}
	s.sent(c, slot)
	if in.shortfall.lapsed(now) {
		in.shortfall.end()
		in.noise.share = 0
	}
	in.noise.sent(&p.flight, in.unpacedService(p, now))
	if in.noise.passed() {
		in.noise, in.shortfall = tolerance{credit: spareRefusals}, shortfall{}
	}
	in.slots.sent(&p.flight, c)
}

func (in *inference) admitted(f *flight, now mono.Time) {
	in.slots.admitted(f, now)
	in.search.admitted()
	in.shortfall.admit()
}

// refused explains the refusal of c.
func (in *inference) refused(p *Pacer, c *Call, now mono.Time, a *Answer) refusalKind {
	in.shortfall.refused()
	if a.Repeat {
		in.noise.repeated()
		return unexplained
	}
	fresh, hadWindow := c.Seq > p.hold.covered, in.slots.window > 0
	if !fresh {
		in.search.stopped.uncount()
	}
	if in.slots.refused(&p.flight, c, now, a.Wait, fresh) {
		if !hadWindow {
			in.search = search{} // the pace stood in for the window
		}
		return overConcurrency
	}
	if in.startPaceRefused(p) {
		in.slots.suspect() // the pace may stand for a window, and would hide it
	}
	// A retest is not worth a second wait.
	lenient := in.unpacedService(p, now) && (a.Wait == 0 || in.search.pace == 0)
	if in.noise.absorb(lenient) {
		return noise
	}
	return overRate
}

func (in *inference) unpacedService(p *Pacer, now mono.Time) bool {
	return (in.search.pace == 0 || in.search.retesting()) && p.traffic.isService(now)
}

// trim lowers the pace after an isolated refusal, once for all calls in flight.
func (in *inference) trim(p *Pacer, c *Call, now mono.Time) {
	s := &in.search
	if c.Seq <= s.trimmed {
		return
	}
	r := s.describe(&p.traffic.run, c.Sent)
	s.trim(&r)
	s.trimmed = p.last
	in.reviewCut(p, &r, false, now)
}

// resumed draws the conclusions of an episode that has ended.
func (in *inference) resumed(p *Pacer, now mono.Time) {
	t, e := &p.traffic, p.hold.episode
	r := in.search.stopped
	in.search.stopped = stoppedRun{}
	// Other clients on a window can each stay within their tolerance, but not look like chance.
	dense := e.dense(in.noise.chance())
	crowded := dense && !r.began.IsZero() && !t.losesCalls(now)
	if r.overRate || crowded {
		in.reviewCut(p, &r, dense, now)
	}
	if r.began.IsZero() || r.paced {
		return
	}
	noisy := e.asked && in.noise.waited(e, t.losesCalls(now))
	// A wait says when to come back, not how fast to go. So one long hold is not
	// taken for a window until a second bears it out, if that is cheap to draw.
	cheap := r.calls > 2*float64(e.refusals+e.holds)
	unproven := r.overRate && r.first && cheap && retestFall*in.search.pace < r.pace
	if noisy || unproven {
		in.retest(t, 0, now)
	}
}

// reviewCut retests the pace if cutting it, as after r, does not seem to help.
func (in *inference) reviewCut(p *Pacer, r *stoppedRun, dense bool, now mono.Time) {
	t, least := &p.traffic, 0.0
	if t.losesCalls(now) {
		least = futileCuts / max(p.minRTT, time.Millisecond).Seconds() // so that calls follow a refused one
	}
	in.noise.exceeded(r, dense)
	in.shortfall.cut(r)
	share := in.noise.futile(r.pace, t.losesCalls(now))
	if in.shortfall.severe() {
		share, least = in.shortfall.suspend(now), unlimited
	}
	if share > 0 {
		in.noise.suspect(share)
		in.retest(t, least, now)
	}
}
