package queue

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// optionalShare is the part of its time, as a divisor, that a call gives to
// optional holds.
const optionalShare = 4

// A Waiter is a call's place in the queue. After changing a field of one that
// waits, add it again. Only Frozen may be set without that.
type Waiter[T any] struct {
	Owner    T
	Call     *gate.Call
	Priority int
	Retry    bool   // it goes ahead of first attempts
	Rank     uint64 // from Tree.NewRank

	NotBefore mono.Time     // it goes no sooner, whatever its gates say
	Limit     mono.Time     // when it is lost; zero for never
	MaxPause  time.Duration // the longest that it waits on the server's word

	// Frozen keeps its place, and so holds those behind it, but nothing is decided for it.
	Frozen bool

	// Reason is what held it last, once it has been removed.
	Reason gate.Reason

	path      Path
	leaf      *node[T] // nil unless it waits
	line      *node[T]
	cost      limit.Cost // as counted in the line's backlog
	pressed   bool       // it has no more time for optional holds
	lingering bool       // it cannot go in time, but waits until its limit all the same
	early     bool       // it has reached the root before NotBefore
}

// LastHeld returns the reason of the latest hold on w's path, if there has been one.
func (w *Waiter[T]) LastHeld() gate.Reason {
	if n := w.holder(); n != nil {
		return n.heldFor
	}
	return w.Reason
}

// holder returns the node that has held w's line last, or nil.
func (w *Waiter[T]) holder() *node[T] {
	var last *node[T]
	for n := w.leaf; n != nil; n = n.parent {
		if n.heldAt > 0 && (last == nil || n.heldAt > last.heldAt) {
			last = n
		}
	}
	return last
}

// pressedAt returns when w's optional holds end, or zero if they never do.
func (w *Waiter[T]) pressedAt() mono.Time {
	c := w.Call
	switch {
	case c.NoWait:
		return c.Arrived
	case c.Latest.IsZero():
		return 0
	}
	return c.Arrived.Add(c.Latest.Sub(c.Arrived) / optionalShare)
}

// canBeDoomed reports whether a hold, if only it is long enough, ends w's wait early.
func (w *Waiter[T]) canBeDoomed() bool {
	return w.Call.NoWait || !w.Call.Latest.IsZero() && !w.lingering
}

// sooner reports whether w can wait less than o.
func (w *Waiter[T]) sooner(o *Waiter[T]) bool {
	if w.Call.NoWait != o.Call.NoWait {
		return w.Call.NoWait
	}
	return w.Call.Latest.Before(o.Call.Latest)
}

// A line is what the last node of a path knows of its calls without a walk along them.
type line[T any] struct {
	classes [2]*node[T] // the patient calls and the hurried ones; nil if there are none
	backlog limit.Tally
	lowest  int    // no call has a lower priority
	newest  uint64 // or a later rank
	pressed int    // calls
}

// classOf returns the child of n, a line, that w belongs under.
func (n *node[T]) classOf(w *Waiter[T]) *node[T] {
	i := 0
	if w.Call.Hurried() {
		i = 1
	}
	if n.classes[i] == nil {
		n.classes[i] = &node[T]{parent: n, depth: n.depth + 1, turn: w.Rank, shedding: n.shedding}
	}
	return n.classes[i]
}

func (l *line[T]) join(w *Waiter[T]) {
	if l.backlog.Calls() == 0 || w.Priority < l.lowest {
		l.lowest = w.Priority
	}
	l.newest = max(l.newest, w.Rank)
	w.cost, w.pressed = w.Call.Cost, false
	l.backlog.Add(w.cost)
}

func (l *line[T]) leave(w *Waiter[T]) {
	l.backlog.Remove(w.cost)
	if w.pressed {
		l.pressed--
	}
}

// ahead returns the calls of n, a line, that are sure to go before w if it joins,
// or nil if there are none or that is not known.
func (n *node[T]) ahead(w *Waiter[T]) *limit.Tally {
	if n.line == nil || n.backlog.Calls() == 0 || n.shedding || w.Retry || w.Priority > n.lowest || w.Rank < n.newest {
		return nil
	}
	return &n.backlog
}
