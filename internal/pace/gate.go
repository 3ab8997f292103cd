package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// scoutPatience is how long others wait for a scout's answer. Refusals
	// come quickly, so a longer silence most likely means slow work.
	scoutPatience = 500 * time.Millisecond

	// openingWindow is how many calls may follow an admitted scout at once,
	// and each further admission makes room for windowGrowth more. Hundreds of
	// workers reach full speed in two round trips, yet do not all run into a
	// small limit together.
	openingWindow = 64
	windowGrowth  = 3

	// loneAfter is how many admissions make the next bare refusal a lone one.
	// Refusals rarer than that cost less than stopping the queue would.
	loneAfter = 10

	// strayAfter is how many later calls must be admitted to show that a single
	// refusal, though it asked for a wait, was not the limit.
	strayAfter = 8
)

// A gate holds a quota's calls after a refusal. Then it lets one probe through
// at a time until one is admitted, and widens from there.
type gate struct {
	until    time.Time // the end of the hold
	since    time.Time // when the spell of refusals began
	shut     time.Time // the server is known to have refused until then
	widening time.Time // when the window last began to widen
	episode  uint64    // calls up to this Seq were sent before the latest hold
	streak   int32     // holds since the last admission
	probes   int32     // sent since the latest hold
	window   int32     // calls allowed in flight while widening
	refusals int32     // in this spell
	first    uint64    // the call that began it
	later    int32     // calls sent after that one, yet admitted

	admissions uint32
	run        uint32 // admissions since the last refusal
}

// A spell is a run of refusals, from the first to the next admission.
type spell struct {
	shut   time.Time // the limit certainly lasted until then
	probes int       // sent since the last hold
	stray  bool      // it was one refusal among calls that were admitted
}

// open holds calls back while the first call to a quota is out.
func (g *gate) open(w *Wait, f *flight) {
	if f.heard.IsZero() && f.pending.Calls() > 0 {
		w.ease(g.widening.Add(scoutPatience), Scout)
	}
}

func (g *gate) next(w *Wait, f *flight) {
	w.hold(g.until, Pause)
	switch {
	case g.streak > 0 && g.probes > 0 && f.pending.Calls() > 0:
		// Each probe that is not refused in time halves the wait for the next.
		w.pace(f.sent.Add(max(scoutPatience, 2*f.minRTT)>>(g.probes-1)), Scout)
	case g.window > 0 && f.pending.Calls() >= int(g.window):
		w.ease(g.widening.Add(scoutPatience), Scout)
	}
}

func (g *gate) sent(c Call) (probe bool) {
	if g.widening.IsZero() {
		g.widening = c.Sent
	}
	if g.window > 0 && c.Sent.Sub(g.widening) >= scoutPatience {
		g.window = 0
	}
	if g.streak > 0 {
		g.probes++
	}
	g.until = limit.Sooner(g.until, c.Sent) // a hold that is probed is no longer believed
	return g.streak > 0
}

// admitted returns the spell that c ends, if it ends one.
func (g *gate) admitted(c Call) (s spell, over bool) {
	g.admissions++
	switch {
	case g.streak > 0 && c.Seq > g.episode:
		s, over = spell{g.shut, int(g.probes), g.refusals == 1 && g.later >= strayAfter}, true
		g.streak, g.refusals, g.window, g.widening = 0, 0, 1, c.Sent
	case g.streak > 0:
		if c.Seq > g.first {
			g.later++
		}
		return s, false
	case g.admissions == 1 && g.episode == 0:
		g.window = openingWindow - windowGrowth
	}
	g.run = min(g.run+1, loneAfter)
	if g.window > 0 {
		g.window += windowGrowth
	}
	return s, over
}

// covers reports whether a refusal of c belongs to a spell already begun.
func (g *gate) covers(c Call) bool { return g.streak > 0 || c.Seq <= g.episode }

func (g *gate) lone() bool { return g.run >= loneAfter }

// excuse records a refusal that does not stop the queue.
func (g *gate) excuse() { g.run = 0 }

func (g *gate) refused(f *flight, c Call, now time.Time, a Answer, backoff func(int) time.Duration) {
	g.run = 0
	g.refusals++
	wait := a.Wait
	// Calls that were already in flight are one episode with the first.
	if c.Seq > g.episode {
		if g.streak == 0 {
			g.since, g.first, g.later, g.refusals = now, c.Seq, 0, 1
		}
		g.streak++
		g.episode, g.probes = f.last, 0
		g.shut = c.Sent.Add(a.AtLeast)
		if wait == 0 {
			wait = backoff(int(g.streak))
		}
	}
	g.until = limit.Later(g.until, now.Add(wait))
}
