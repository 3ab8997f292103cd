package pace

import (
	"math"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// answerWait is how long others wait for the answer to a scout or a probe.
	// Refusals come quickly, so a longer silence most likely means slow work.
	answerWait = 500 * time.Millisecond

	// openingWindow is how many calls may follow a new quota's scout at once,
	// and each further admission makes room for windowGrowth more. Up to 256
	// workers reach full speed in two round trips, yet do not all run into a
	// small limit together.
	openingWindow = 64
	windowGrowth  = 3

	// One bare refusal in isolatedEvery calls is isolated, and two such may come
	// close together. So few cost less than stopping the queue would.
	isolatedEvery = 20

	// A hold is at least leastHold, doubled for each in a row up to leastDoublings
	// times, so that a server which keeps asking for a microsecond gets no hot loop.
	leastHold      = time.Millisecond / 2
	leastDoublings = 9
)

// A hold stops a quota's calls after a refusal. Then it lets one probe through
// at a time until one is admitted, and widens the number in flight from there.
type hold struct {
	until    mono.Time
	widening mono.Time // when the window last began to widen
	episode  *episode  // the latest; nil before the first

	covered     uint64 // calls up to this Seq were sent before the latest hold
	lastRefused uint64
	streak      int32 // holds since the last admission
	window      int32 // calls allowed in flight while widening; 0 for any
	spacing     int32 // earned by calls sent; an isolated refusal takes isolatedEvery
	probing     bool  // a probe is out
	admitted    bool  // some call has been
}

// An episode is the refusals from one admission to the next.
type episode struct {
	began      mono.Time
	refusalRTT time.Duration // how long the latest refusal took to come
	closed     mono.Time     // the server is known to have refused until then
	first      uint64        // Seq of the first refused call
	exposed    int32         // calls sent from the first refused one until that was known
	refusals   int32         // among those
	holds      int32
	asked      bool // the first refusal named a wait
}

// sparse reports whether the calls around the first refusal were nearly all
// admitted, so that no limit can have been reached.
func (e *episode) sparse() bool { return e.holds == 1 && 6*e.refusals < e.exposed }

func (e *episode) lone() bool { return e.holds == 1 && e.refusals == 1 }

func (e *episode) mostlyAdmitted() bool {
	return e.exposed >= fairSample && e.refusals <= e.exposed*2/5
}

// dense reports whether the episode is too bad to be chance, where this share of
// calls is refused anyway.
func (e *episode) dense(chance float64) bool {
	const fewest, rare, deviations = 4, 0.001, 3.5
	long := e.holds >= fewest && math.Pow(chance, float64(e.holds-1)) < rare
	others := float64(e.exposed - 1)
	expected := 1 + others*chance + deviations*math.Sqrt(others*chance*(1-chance))
	wide := e.refusals >= fewest && 2*e.refusals > e.exposed && float64(e.refusals) > expected
	return long || wide
}

// open reports whether the quota is known, and h stops no call.
func (h *hold) open(f *flight, now mono.Time) bool {
	return h.admitted && h.streak == 0 && !h.full(f) && !h.until.After(now)
}

func (h *hold) full(f *flight) bool { return h.window > 0 && f.pending.Calls() >= int(h.window) }

// awaitScout keeps calls back while the first call to a quota is out.
func (h *hold) awaitScout(w *Wait, f *flight) {
	if f.heard.IsZero() && f.pending.Calls() > 0 {
		w.ease(h.widening.Add(answerWait), Scout)
	}
}

// next adds the hold's waits. With paced, calls will resume at a learned pace,
// so they need wait for a probe only as long as its refusal would take.
func (h *hold) next(w *Wait, f *flight, paced bool) {
	w.hold(h.until, Pause)
	switch {
	case h.probing && paced:
		w.pace(f.sent.Add(2*h.episode.refusalRTT), Scout)
	case h.probing:
		w.pace(f.sent.Add(max(answerWait, 2*h.episode.refusalRTT)), Scout)
	case !paced && h.full(f):
		w.ease(h.widening.Add(answerWait), Scout)
	}
}

func (h *hold) sent(f *flight, c *Call) {
	if h.widening.IsZero() {
		h.widening = c.Sent
	}
	if h.window > 0 && c.Sent.Sub(h.widening) >= answerWait {
		h.window = 0
	}
	h.probing = h.streak > 0
	if h.probing {
		h.until = min(h.until, c.Sent) // a hold that is probed is no longer believed
	}
	h.spacing = min(h.spacing+1, 2*isolatedEvery+int32(min(f.pending.Calls(), 1<<20)))
}

// dropProbe takes in the end of a call that says nothing of the limit.
func (h *hold) dropProbe(c *Call) { h.probing = h.probing && c.Seq <= h.covered }

// reopen ends an episode.
func (h *hold) reopen(now mono.Time) {
	h.streak, h.probing = 0, false
	h.widen(now)
}

// widen lets calls in gradually, from one.
func (h *hold) widen(now mono.Time) { h.window, h.widening = 1, now }

func (h *hold) admit() {
	switch {
	case h.streak > 0:
	case !h.admitted && h.covered == 0:
		h.window = openingWindow
	case h.window > 0:
		h.window = min(h.window+windowGrowth, 1<<30)
	}
	h.admitted = true
}

// covers reports whether a refusal of c belongs to an episode already begun.
func (h *hold) covers(c *Call) bool { return h.streak > 0 || c.Seq <= h.covered }

// passIsolated lets a bare refusal of c pass without a hold if it is far from others,
// and reports whether it did. The very next call after a refused one is not:
// that is how an exhausted limit looks.
func (h *hold) passIsolated(f *flight, c *Call) bool {
	follows := c.Seq == f.last && h.lastRefused == f.beforeLast
	h.lastRefused = c.Seq
	if follows || !h.admitted || h.spacing < isolatedEvery {
		return false
	}
	h.spacing -= isolatedEvery
	return true
}

// begin holds calls after the refusal of c, for no more than longest unless the
// server names a wait.
func (h *hold) begin(f *flight, c *Call, now mono.Time, a *Answer, longest time.Duration, backoff func(int) time.Duration) {
	wait := a.Wait
	// Calls that were already in flight share the hold of the first.
	if c.Seq > h.covered {
		if h.streak == 0 {
			followers := min(f.between(c.Seq, f.last)+0.5, float64(f.pending.Calls()), 1<<20)
			h.episode = &episode{began: now, first: c.Seq, exposed: int32(followers) + 1, asked: wait > 0}
		}
		h.streak++
		h.covered, h.probing, h.spacing = f.last, false, 0
		h.episode.holds = h.streak
		h.episode.closed, h.episode.refusalRTT = c.Sent.Add(a.AtLeast), now.Sub(c.Sent)
		if wait == 0 {
			wait = min(backoff(int(h.streak)), longest)
		}
		wait = max(wait, leastHold<<min(h.streak, leastDoublings))
	}
	if e := h.episode; c.Seq < e.first { // refusals overtake each other
		e.exposed += int32(min(f.between(c.Seq, e.first)+0.5, float64(f.pending.Calls()+1), 1<<20))
		e.first = c.Seq
	}
	h.episode.refusals = min(h.episode.refusals+1, h.episode.exposed)
	h.until = max(h.until, now.Add(wait))
}
