package meter

// This file is how the readings tell one kind of quota from another.

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// A shape is how a quota comes back.
type shape int8

const (
	windowed shape = iota // at its reset
	sliding               // continuously, and what is not spent is lost after a window
	bucket                // continuously, and what is not spent is kept up to its size
)

// A comeback is how much a window's resets have lately brought back.
type comeback int8

const (
	unseen comeback = iota
	inFull
	inPart
)

// nearlyFull is a share of a window that is seen left in it, however slow the
// answers, and never in a sliding quota that is in demand.
const nearlyFull = 0.75

// A step is a reading, and an earlier one to compare it with.
type step struct {
	from, to *reading
	scout    bool // the later shows what a reset has brought
}

// independent reports whether the later call was sent after the earlier was answered.
// Only then does the step show whether the quota moves by more than our calls explain.
func (s *step) independent() bool { return s.from.sent.IsZero() || s.to.seq > s.from.latestSeq }

// spent returns the cost of our calls that were admitted meanwhile.
func (s *step) spent() float64 { return s.to.admitted - s.from.admitted }

// fellBeyondOurs reports whether more was spent than our calls explain.
func (s *step) fellBeyondOurs(v view) bool {
	return !s.from.sent.IsZero() && s.from.remaining-s.to.remaining > s.spent()+v.pending
}

// rose reports whether something surely came back. A level that only holds may be
// due to a call that was free, unless there was nothing for it or others spend too.
func (s *step) rose(v view) bool {
	from, to := s.from.remaining, s.to.remaining
	return to > from || from < s.to.cost || to == from && (v.shared || from < s.to.total())
}

func (s *step) beforeReset() bool { return s.to.heard.Before(s.from.earliestReset()) }

func (s *step) receded() bool { return resetOf(s.from).recededTo(s.to) }

// A statedReset is that of a reading, and the earliest that it can stand for.
type statedReset struct{ at, earliest mono.Time }

func resetOf(r *reading) statedReset { return statedReset{r.reset, r.earliestReset()} }

// recededTo reports whether the reset has moved away before it came, as one that
// means "full" does with every call.
func (s statedReset) recededTo(r *reading) bool {
	return r.heard.Before(s.earliest) && r.reset.Sub(s.at) > r.grain && r.earliestReset().After(s.at)
}

// signs is what the readings have shown of a quota's shape.
type signs struct {
	shape  shape
	stated bool // the server named the shape
	resets comeback
	wholes int // resets in a row that brought everything back

	opensEmpty bool // a reset has brought nothing at first, and none since has brought everything

	// fullUntil moves on by a grain for each call that finds the quota full. No
	// window is shorter than that, or is found full twice.
	fullUntil  mono.Time
	nearlyFull mono.Time   // when it was last seen so
	oldest     statedReset // of those that are yet to come
}

// admitted takes in the reading of any call that was.
func (g *signs) admitted(v view, r *reading) {
	if r.remaining+r.cost >= nearlyFull*v.size() || g.nearlyFull.IsZero() {
		g.nearlyFull = r.heard
	}
	if !v.brief() || !v.isFull(r) {
		return
	}
	g.fullUntil = max(g.fullUntil, r.sent).Add(r.grain)
	if g.fullUntil.Sub(r.sent) > r.grain*5/2 {
		g.shape, g.fullUntil = bucket, r.sent
	}
}

// stepped takes in an independent step to a call that was admitted.
func (g *signs) stepped(v view, s *step, mayBeLog, refillStopped bool) {
	rose := s.rose(v)
	whole := s.to.remaining+s.spent()+v.pending >= v.size()
	unnamed := s.from.reset.IsZero() && s.to.reset.IsZero() && s.from.window == 0
	// Of a log, the next part would come back soon.
	newWindow := s.scout && !v.shared && v.limit > 0 && (!mayBeLog && v.brief() || s.to.earliestReset().Sub(s.to.heard) > v.longest/2)
	// A window is nearly full after each of its resets.
	neverFull := v.limit > 0 && v.longest > 0 && s.to.heard.Sub(g.nearlyFull)/4 > v.longest
	// Where others spend too, each step is too short to show a reset moving away.
	receded := s.receded() || v.shared && g.oldest.recededTo(s.to)
	if !s.to.heard.Before(g.oldest.earliest) {
		g.oldest = resetOf(s.to)
	}
	switch {
	case receded, rose && unnamed:
		g.shape = bucket
	case refillStopped, g.shape == sliding && v.shared && s.to.remaining+s.to.cost >= nearlyFull*v.size():
		g.shape = windowed
	case g.shape == windowed && neverFull && (v.shared || !mayBeLog && v.longest < maxLogged):
		g.shape = sliding
	case g.shape == windowed && rose && !whole && (s.beforeReset() || newWindow):
		g.shape = sliding
	}
	if s.scout && rose {
		g.noteReset(whole)
	}
}

// noteReset records how much a reset brought. One that brings only part counts
// for more, since a sliding window comes back whole after a lull.
func (g *signs) noteReset(whole bool) {
	const proofs = 3
	g.wholes, g.opensEmpty = g.wholes+1, g.opensEmpty && !whole
	switch {
	case !whole:
		g.resets, g.wholes = inPart, 0
	case g.resets != inPart || g.wholes >= proofs:
		g.resets = inFull
	}
}

// refused takes in a step to a refusal that asked for wait.
func (g *signs) refused(v view, s *step, wait time.Duration) {
	r, was := s.to, v.latest.reset
	if g.resets == inFull {
		g.resets = unseen
	}
	if g.shape != windowed || v.limit == 0 || r.reset.IsZero() {
		return
	}
	// A window would ask for a wait until its reset.
	asksLess := wait > 0 && r.heard.Add(2*wait).Before(r.earliestReset())
	// The next reset is too soon after the last to end a new window.
	slid := v.shared && !v.brief() && !was.After(r.sent) && r.earliestReset().After(was.Add(-r.grain)) && r.reset.Sub(was) < v.longest/2
	// A new window has nothing in it yet, which is how a sliding counter's begins.
	opensEmpty := s.scout && !v.shared && !was.After(r.sent) && r.reset.Sub(was) > v.longest/3
	if asksLess || slid || opensEmpty {
		g.shape = sliding
	}
	g.opensEmpty = g.opensEmpty || opensEmpty
}
