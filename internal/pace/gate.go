package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// scoutPatience is how long others wait for a scout's answer. Refusals
	// come quickly, so a longer silence most likely means slow work.
	scoutPatience = 500 * time.Millisecond

	// openingWindow is how many calls may follow a new quota's scout at once,
	// and each further admission makes room for windowGrowth more. Up to 256
	// workers reach full speed in two round trips, yet do not all run into a
	// small limit together.
	openingWindow = 64
	windowGrowth  = 3

	// One bare refusal in loneEvery calls is a lone one, and loneSpare of them
	// may come close together. So few cost less than stopping the queue would.
	loneEvery = 20
	loneSpare = 2

	// A spell is a stray if fewer than one in strayEvery of the calls that were
	// in flight with it were refused: the limit cannot have been reached.
	strayEvery = 6

	// provenStreak holds in a row show a limit rather than bad luck. Refusals that
	// name a wait show it sooner, but not alone: servers that shed load name one too.
	provenStreak = 4
	provenWaits  = 3

	// A hold is at least leastHold, doubled for each in a row up to leastDoublings
	// times, so that a server which keeps asking for a microsecond gets no hot loop.
	leastHold      = time.Millisecond / 2
	leastDoublings = 9
)

// A gate holds a quota's calls after a refusal. Then it lets one probe through
// at a time until one is admitted, and widens from there.
type gate struct {
	until    time.Time // the end of the hold
	widening time.Time // when the window last began to widen

	episode uint64 // calls up to this Seq were sent before the latest hold
	streak  int32  // holds since the last admission
	window  int32  // calls allowed in flight while widening; 0 for any
	probing bool   // a probe is out

	*spell // the latest; nil before the first

	excuses  int32  // earned by calls sent; a lone refusal takes loneEvery
	admitted bool   // some call has been
	refused  uint64 // Seq of the latest call to be refused
}

// A spell is the refusals from one admission to the next.
type spell struct {
	since      time.Time     // when it began
	refusalRTT time.Duration // how long the latest refusal took to come
	shut       time.Time     // the server is known to have refused until then
	exposed    int32         // calls sent from the first refused one until that was known
	refusals   int32         // among those
	lasting    bool          // a probe was refused too
}

func (s *spell) stray() bool { return !s.lasting && s.refusals*strayEvery < s.exposed }

// open holds calls back while the first call to a quota is out.
func (g *gate) open(w *Wait, f *flight) {
	if f.heard.IsZero() && f.pending.Calls() > 0 {
		w.ease(g.widening.Add(scoutPatience), Scout)
	}
}

// next adds the gate's waits. With paced, calls will resume at a learned pace,
// so they need wait for a probe only as long as its refusal would take.
func (g *gate) next(w *Wait, f *flight, paced bool) {
	w.hold(g.until, Pause)
	switch {
	case g.probing && paced:
		w.pace(f.sent.Add(2*g.refusalRTT), Scout)
	case g.probing:
		w.pace(f.sent.Add(max(scoutPatience, 2*g.refusalRTT)), Scout)
	case !paced && g.narrow(f):
		w.ease(g.widening.Add(scoutPatience), Scout)
	}
}

func (g *gate) narrow(f *flight) bool { return g.window > 0 && f.pending.Calls() >= int(g.window) }

func (g *gate) sent(f *flight, c Call) {
	if g.widening.IsZero() {
		g.widening = c.Sent
	}
	if g.window > 0 && c.Sent.Sub(g.widening) >= scoutPatience {
		g.window = 0
	}
	if g.probing = g.streak > 0; g.probing {
		g.until = limit.Sooner(g.until, c.Sent) // a hold that is probed is no longer believed
	}
	g.excuses = min(g.excuses+1, loneSpare*loneEvery+int32(min(f.pending.Calls(), 1<<20)))
}

// reopen ends a spell of refusals.
func (g *gate) reopen(now time.Time) {
	g.streak, g.probing, g.window, g.widening = 0, false, 1, now
}

func (g *gate) admit() {
	switch {
	case g.streak > 0:
	case !g.admitted && g.episode == 0:
		g.window = openingWindow
	case g.window > 0:
		g.window = min(g.window+windowGrowth, 1<<30)
	}
	g.admitted = true
}

// covers reports whether a refusal of c belongs to a spell already begun.
func (g *gate) covers(c Call) bool { return g.streak > 0 || c.Seq <= g.episode }

// excuse reports whether a bare refusal of c is a lone one. The very next call
// after a refused one is not: that is how an exhausted limit looks.
func (g *gate) excuse(f *flight, c Call) bool {
	next := c.Seq == f.last && g.refused == f.beforeLast
	if g.refused = c.Seq; next || !g.admitted || g.excuses < loneEvery {
		return false
	}
	g.excuses -= loneEvery
	return true
}

// proves reports whether the spell, of which a is the latest refusal, cannot be noise.
func (g *gate) proves(a *Answer) bool {
	most := g.refusals >= provenWaits && 2*g.refusals > g.exposed
	return g.streak == provenStreak || a.AtLeast > 0 && (g.streak >= provenWaits || most)
}

// hold shuts the gate after the refusal of c.
func (g *gate) hold(f *flight, c Call, now time.Time, a *Answer, backoff func(int) time.Duration) {
	wait := a.Wait
	// Calls that were already in flight are one episode with the first.
	if c.Seq > g.episode {
		if g.streak == 0 {
			g.spell = &spell{since: now}
			g.exposed = int32(min(f.last-c.Seq, uint64(f.pending.Calls()), 1<<20)) + 1
		}
		g.lasting = g.streak > 0
		g.streak++
		g.episode, g.probing, g.excuses = f.last, false, 0
		g.shut, g.refusalRTT = c.Sent.Add(a.AtLeast), now.Sub(c.Sent)
		if wait == 0 {
			wait = backoff(int(g.streak))
		}
		wait = max(wait, leastHold<<min(g.streak, leastDoublings))
	}
	g.refusals = min(g.refusals+1, g.exposed)
	g.until = limit.Later(g.until, now.Add(wait))
}
