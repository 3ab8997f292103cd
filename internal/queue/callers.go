package queue

// This file is who loses calls at a gate, and so what serves them best.
//
// A service's calls come whatever became of the others. It is best told at once that
// a call cannot go in time, and under a lasting overload served newest first.
//
// A job sends a call when another has ended. If doomed calls ended at once, it would
// run through its whole list in a moment; and newest first, one worker would take
// every turn. So its calls wait out their time, in order.

import (
	"maps"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// A call that comes within straightBack of another's end may be its successor.
	straightBack = 500 * time.Millisecond

	// Doomed calls are ended early only on credit. A call that is nobody's successor
	// earns leastCredit, or creditPerLingerer for each that came while none ended.
	leastCredit       = 3
	creditPerLingerer = 10

	// At least half of a service's calls come with no end since the one before, and
	// hardly any of a job's. The share is followed over about shareSpan calls.
	serviceShare = 0.25
	shareSpan    = 16

	// Calls go newest first for twice as long as a lost one could wait, so that the
	// next loss is seen in time, and at least for leastShedding.
	leastShedding = 10 * time.Second

	// maxCallers bounds the gates that are followed, and forgetAfter for how long.
	maxCallers  = 4096
	forgetAfter = 2 * time.Minute
)

// callers is how calls have come and gone at a gate since one was first doomed there.
type callers struct {
	ended     mono.Time // when a call last did
	credit    int
	lingerers int // since then

	unreplaced int     // ends that no arrival has followed
	unprompted float64 // the share of arrivals that followed none
	shedUntil  mono.Time
}

func (c *callers) arrive(now mono.Time) {
	if now.Sub(c.ended) > straightBack {
		c.credit = max(c.credit, leastCredit, creditPerLingerer*c.lingerers)
	}
	c.unprompted -= c.unprompted / shareSpan
	if c.unreplaced == 0 {
		c.unprompted += 1.0 / shareSpan
	}
	c.unreplaced = max(0, c.unreplaced-1)
}

// end counts ends of one instant each, since a job's answers can come together. Any
// earlier one would have been replaced by now.
func (c *callers) end(now mono.Time) {
	if now.Sub(c.ended) > time.Millisecond {
		c.unreplaced = 0
	}
	c.ended, c.lingerers = now, 0
	c.unreplaced++
}

// mayEndEarly reports whether a doomed call is to end now, rather than linger.
func (c *callers) mayEndEarly() bool {
	if c.credit == 0 {
		c.lingerers++
		return false
	}
	c.credit--
	return true
}

// shedding reports whether hurried calls are to go newest first. c may be nil.
func (c *callers) shedding(now mono.Time) bool {
	return c != nil && now.Before(c.shedUntil) && c.unprompted > serviceShare
}

type callersByGate map[gate.Gate]*callers

// of returns the callers of g, and follows them from now on if there is room.
func (m *callersByGate) of(g gate.Gate, now mono.Time) *callers {
	c := (*m)[g]
	if c != nil {
		return c
	}
	c = &callers{ended: now, credit: leastCredit}
	if *m == nil {
		*m = callersByGate{}
	}
	if len(*m) < maxCallers {
		(*m)[g] = c
	}
	return c
}

// Arrived records a new call on path, whether or not it has to wait.
func (t *Tree[T]) Arrived(path Path, now mono.Time) {
	for _, step := range path {
		if c := t.callers[step.Gate]; c != nil {
			c.arrive(now)
		}
	}
}

// Ended records that a call on path has had an answer, and has its gates asked again.
func (t *Tree[T]) Ended(path Path, now mono.Time) {
	for _, step := range path {
		t.Touch(step.Gate)
		if c := t.callers[step.Gate]; c != nil {
			c.end(now)
		}
	}
}

// Lost removes the waiter of d, which has been denied or has expired.
func (t *Tree[T]) Lost(d Decision[T], now mono.Time) {
	w, g := d.Waiter, d.Gate
	if n := w.holder(); g == nil && n != nil {
		g = n.Gate
	}
	if c := w.Call; g != nil && c.Hurried() && !c.NoWait {
		t.callers.of(g, now).shedUntil = now.Add(max(leastShedding, 2*c.Latest.Sub(c.Arrived)))
	}
	t.Remove(w)
	t.Ended(w.path, now)
}

// Tidy forgets the gates at which no call has ended for long.
func (t *Tree[T]) Tidy(now mono.Time) {
	maps.DeleteFunc(t.callers, func(_ gate.Gate, c *callers) bool { return now.Sub(c.ended) > forgetAfter })
}
