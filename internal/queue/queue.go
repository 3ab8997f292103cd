// Package queue decides which waiting call goes next, and which would wait in vain.
//
// A call waits under a [Path] of gates, from the widest to the narrowest. Paths
// that begin alike share their first nodes, so the queue is a tree, and the calls
// with one whole path form a line at a leaf:
//
//	total rates ─┬─ tenant a ─── pace ─── quota ─── a1 a2 a3
//	             └─ tenant b ─── pace ─┬─ quota 1 ─ b1 b3
//	                                   └─ quota 2 ─ b2
//
// Each node picks the best of the calls that its children offer, and offers that to
// its parent unless its own gate holds it. The call that reaches the root may go. So
// layered limits hold together exactly, and a blocked gate holds only the calls
// beneath it. Nothing is reserved for a waiting call, so one that leaves costs the
// others nothing. Nodes exist only while calls wait beneath them.
//
// Priority comes first everywhere. Then children take turns if their [Step] says so,
// and otherwise retries go before new calls, and older calls before newer. Under a
// gate at which a service is losing calls, the oldest would only just be served in
// time, and so would all after it; there the hurried calls go newest first, and take
// turns with the rest. The file callers.go tells a service from a job.
//
// The package has no lock, clock or timer, and cannot tell one gate from another.
// After any change, call [Tree.Next] until it has nothing more, and again at
// [Tree.WakeAt].
package queue

import (
	"iter"
	"slices"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Tree is the waiting calls of one host, each of which belongs to a T. The zero
// value is empty, and must not be copied once it is used.
type Tree[T any] struct {
	root    *node[T]                 // nil while no call waits
	nodes   map[gate.Gate][]*node[T] // a gate may stand under several parents
	changed nodeHeap[T, byDepth[T]]  // to be refreshed
	alarms  nodeHeap[T, byAlarm[T]]
	held    []*node[T]    // whose calls may be waiting in vain
	denials []Decision[T] // that Next is yet to return
	callers callersByGate
	counter uint64 // orders arrivals, turns and holds
}

// NewRank returns a [Waiter.Rank] behind every call so far.
func (t *Tree[T]) NewRank() uint64 {
	t.counter++
	return t.counter
}

// Clear reports whether a call on path would have nobody ahead of it at any gate.
func (t *Tree[T]) Clear(path Path) bool {
	for n, depth := t.root, 0; n != nil; depth++ {
		if n.ready.Len() > 0 || n.changed != absent {
			return false
		}
		if depth == len(path) {
			break
		}
		n = t.child(n, path[depth].Gate)
	}
	return true
}

func (t *Tree[T]) child(parent *node[T], g gate.Gate) *node[T] {
	for _, n := range t.nodes[g] {
		if n.parent == parent {
			return n
		}
	}
	return nil
}

// Add puts w in the queue, or moves it to another path. It keeps its rank.
func (t *Tree[T]) Add(w *Waiter[T], path Path, now mono.Time) {
	t.Remove(w)
	line := t.lineOf(path, w.Rank, now)
	hold := path.forecast(w.Call, line.ahead(w), now)
	w.leaf = &node[T]{parent: line.classOf(w), depth: line.depth + 2, waiter: w}
	w.line, w.path = line, path
	line.join(w)
	for n := w.leaf; n != nil; n = n.parent {
		n.members++
	}
	t.mark(w.leaf)
	t.denyIfVain(w, hold.Hold, hold.gate, now)
}

// lineOf returns the last node of path, making those that are new.
func (t *Tree[T]) lineOf(path Path, rank uint64, now mono.Time) *node[T] {
	if t.root == nil {
		t.root, t.nodes = new(node[T]), make(map[gate.Gate][]*node[T])
	}
	parent := t.root
	for _, step := range path {
		n := t.child(parent, step.Gate)
		if n == nil {
			n = &node[T]{Step: step, parent: parent, depth: parent.depth + 1, turn: rank}
			t.nodes[step.Gate] = append(t.nodes[step.Gate], n)
		}
		t.setShedding(n, parent.shedding || t.callers[step.Gate].shedding(now))
		parent = n
	}
	if parent.line == nil {
		parent.line = new(line[T])
	}
	for _, class := range parent.classes {
		t.setShedding(class, parent.shedding)
	}
	return parent
}

// setShedding changes the order among the children of n, which may be nil.
func (t *Tree[T]) setShedding(n *node[T], shedding bool) {
	if n == nil || n.shedding == shedding {
		return
	}
	n.shedding = shedding
	for _, child := range n.ready.nodes {
		t.mark(child)
	}
}

// Remove takes w out of the queue, if it is in it.
func (t *Tree[T]) Remove(w *Waiter[T]) {
	if w.leaf == nil {
		return
	}
	w.Reason = w.LastHeld()
	w.line.leave(w)
	for n := w.leaf; n != nil; n = n.parent {
		n.members--
	}
	t.mark(w.leaf)
	w.leaf, w.line = nil, nil
}

// Sent removes w, which has gone, and passes the turn on.
func (t *Tree[T]) Sent(w *Waiter[T]) {
	turn := t.NewRank()
	for n := w.leaf; n != nil; n = n.parent {
		n.turn, n.stall.since = turn, 0
	}
	t.Remove(w)
}

// Touch has a gate asked again, since its hold may have changed.
func (t *Tree[T]) Touch(g gate.Gate) {
	for _, n := range t.nodes[g] {
		t.mark(n)
	}
}

// Under returns the calls that wait under a gate, in no order.
func (t *Tree[T]) Under(g gate.Gate) []*Waiter[T] {
	var waiters []*Waiter[T]
	for _, n := range t.nodes[g] {
		waiters = slices.AppendSeq(waiters, n.waiters())
	}
	return waiters
}

// All returns the waiting calls, in no order. The tree must not change meanwhile.
func (t *Tree[T]) All() iter.Seq[*Waiter[T]] { return t.root.waiters() }

// Empty reports whether no call waits.
func (t *Tree[T]) Empty() bool { return t.root == nil || t.root.members == 0 }

// RetryAt returns the best guess at when w, which has been removed, could go were
// it to start again.
func (t *Tree[T]) RetryAt(w *Waiter[T], now mono.Time) mono.Time {
	var ahead *limit.Tally
	n := t.root
	for i := 0; i < len(w.path) && n != nil; i++ {
		n = t.child(n, w.path[i].Gate)
	}
	if n != nil {
		ahead = n.ahead(w)
	}
	return max(now, w.path.forecast(w.Call, ahead, now).Likely)
}
