package queue

import (
	"iter"
	"math"
	"slices"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A node is the root, a gate, a class of calls in a line, or one waiter. All but
// its counts and its turn are worked out by refresh, from its children.
type node[T any] struct {
	Step                // zero unless it is a gate
	*line[T]            // nil unless some path ends here
	waiter   *Waiter[T] // nil unless it is a leaf
	parent   *node[T]
	depth    int

	members  int    // waiters beneath it
	turn     uint64 // its place in the round
	shedding bool   // a service is losing calls here or above

	children nodeHeap[T, bySoonest[T]] // all of them
	ready    nodeHeap[T, byRank[T]]    // those that offer a call

	head    *Waiter[T] // the best of the calls on offer, or nil
	rank    rank       // that it has among its siblings
	soonest *Waiter[T] // the call beneath that can wait least, or nil if none can be doomed
	hold    gate.Hold  // on head
	alarm   mono.Time  // when to refresh it

	heldFor gate.Reason // what held a call here last
	heldAt  uint64      // and when, by the tree's counter
	stall   stall

	// Its positions in the heaps.
	inChildren, inReady, changed, inAlarms position
}

// A rank orders siblings.
type rank struct {
	priority int
	retry    bool
	order    uint64
}

func (r rank) before(o rank) bool {
	switch {
	case r.priority != o.priority:
		return r.priority > o.priority
	case r.retry != o.retry:
		return r.retry
	}
	return r.order < o.order
}

func (n *node[T]) rankOf(w *Waiter[T]) rank {
	switch {
	case n.waiter != nil && n.parent.shedding && w.Call.Hurried():
		return rank{w.Priority, w.Retry, math.MaxUint64 - w.Rank}
	case n.waiter == nil && (n.TakesTurns || n.parent.shedding):
		return rank{priority: w.Priority, order: n.turn}
	}
	return rank{w.Priority, w.Retry, w.Rank}
}

func (t *Tree[T]) mark(n *node[T]) { t.changed.set(n, true) }

// settle refreshes the nodes that have changed or whose time has come. The deepest
// go first, so that a node always chooses among all the calls that are ready for it.
func (t *Tree[T]) settle(now mono.Time) {
	for n := t.alarms.top(); n != nil && !n.alarm.After(now); n = t.alarms.top() {
		t.alarms.set(n, false)
		t.mark(n)
	}
	for n := t.changed.top(); n != nil; n = t.changed.top() {
		t.changed.set(n, false)
		t.refresh(n, now)
	}
}

func (t *Tree[T]) refresh(n *node[T], now mono.Time) {
	switch {
	case n.members == 0:
		t.drop(n)
	case n.waiter != nil:
		t.refreshLeaf(n, now)
	default:
		t.refreshBranch(n, now)
	}
	t.alarms.set(n, n.alarm.After(now))
	if n.parent == nil {
		return
	}
	offers := n.head != nil && !n.hold.Blocks(now)
	if offers {
		n.rank = n.rankOf(n.head)
	}
	n.parent.ready.set(n, offers)
	n.parent.children.set(n, n.members > 0)
	t.mark(n.parent)
}

func (t *Tree[T]) drop(n *node[T]) {
	n.head, n.soonest, n.alarm = nil, nil, 0
	switch {
	case n.parent == nil:
		t.root, t.nodes = nil, nil // a map never shrinks
	case n.Gate != nil:
		t.nodes[n.Gate] = slices.DeleteFunc(t.nodes[n.Gate], func(other *node[T]) bool { return other == n })
		if len(t.nodes[n.Gate]) == 0 {
			delete(t.nodes, n.Gate)
		}
	case n.waiter == nil:
		n.parent.classes[slices.Index(n.parent.classes[:], n)] = nil
	}
}

// refreshLeaf acts on the times in a waiter's life, and sets the alarm for the next.
func (t *Tree[T]) refreshLeaf(n *node[T], now mono.Time) {
	w := n.waiter
	pressedAt := w.pressedAt()
	if !w.pressed && !pressedAt.IsZero() && !pressedAt.After(now) {
		w.pressed = true
		w.line.pressed++
	}
	if !w.Limit.IsZero() && !w.Limit.After(now) {
		t.denials = append(t.denials, Decision[T]{Waiter: w, Verdict: Expired, leaf: n})
	}
	n.head, n.soonest, n.hold, n.alarm = w, nil, gate.Hold{}, 0
	if w.canBeDoomed() {
		n.soonest = w
	}
	if w.early {
		t.setHold(n, gate.Sure(w.NotBefore, gate.Pause), now)
	}
	for _, at := range [...]mono.Time{pressedAt, w.Limit, n.hold.Until} {
		if at.After(now) && (n.alarm.IsZero() || at.Before(n.alarm)) {
			n.alarm = at
		}
	}
}

func (t *Tree[T]) refreshBranch(n *node[T], now mono.Time) {
	n.head, n.soonest, n.hold = nil, n.children.top().soonest, gate.Hold{}
	if best := n.ready.top(); best != nil {
		n.head = best.head
	}
	if n.Gate == nil {
		return
	}
	if n.head != nil {
		t.setHold(n, n.holdOn(n.head, now), now)
	}
	n.alarm = n.hold.Until
	if n.hold.Full && !n.alarm.After(now) {
		n.alarm = n.stall.due(n.hold, now)
	}
	if n.head == nil || n.hold.Blocks(now) {
		t.held = append(t.held, n)
	}
}

func (t *Tree[T]) setHold(n *node[T], hold gate.Hold, now mono.Time) {
	n.hold = hold
	if hold.Blocks(now) && hold.Reason != "" {
		n.heldFor, n.heldAt = hold.Reason, t.NewRank()
	}
}

// holdOn asks n's gate about w. A courtesy that w shows would cost those behind it
// their time as well, so it ends once one is pressed: any in w's line, or the one beneath n
// that can wait least.
func (n *node[T]) holdOn(w *Waiter[T], now mono.Time) gate.Hold {
	hold := n.Gate.Hold(w.Call, now)
	if w.line.pressed > 0 || n.soonest != nil && n.soonest.pressed {
		return hold.Pressed()
	}
	return hold
}

// waiters returns those beneath n, which may be nil.
func (n *node[T]) waiters() iter.Seq[*Waiter[T]] {
	return func(yield func(*Waiter[T]) bool) {
		if n != nil {
			n.walk(yield)
		}
	}
}

func (n *node[T]) walk(yield func(*Waiter[T]) bool) bool {
	if n.waiter != nil {
		return n.members == 0 || yield(n.waiter)
	}
	for _, child := range n.children.nodes {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}
