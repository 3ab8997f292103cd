package queue

import "container/heap"

// A position is a node's index in a heap, counted from 1.
type position int32

const absent position = 0

// An order is one way to keep nodes in a heap.
type order[T any] interface {
	less(a, b *node[T]) bool
	position(n *node[T]) *position
}

type (
	byRank[T any]    struct{}
	bySoonest[T any] struct{}
	byDepth[T any]   struct{}
	byAlarm[T any]   struct{}
)

func (byRank[T]) less(a, b *node[T]) bool  { return a.rank.before(b.rank) }
func (byDepth[T]) less(a, b *node[T]) bool { return a.depth > b.depth }
func (byAlarm[T]) less(a, b *node[T]) bool { return a.alarm.Before(b.alarm) }
func (bySoonest[T]) less(a, b *node[T]) bool {
	return a.soonest != nil && (b.soonest == nil || a.soonest.sooner(b.soonest))
}

func (byRank[T]) position(n *node[T]) *position    { return &n.inReady }
func (bySoonest[T]) position(n *node[T]) *position { return &n.inChildren }
func (byDepth[T]) position(n *node[T]) *position   { return &n.changed }
func (byAlarm[T]) position(n *node[T]) *position   { return &n.inAlarms }

// A nodeHeap has the least node, by O, on top.
type nodeHeap[T any, O order[T]] struct {
	order O
	nodes []*node[T]
}

// top returns the least node, or nil.
func (h *nodeHeap[T, O]) top() *node[T] {
	if len(h.nodes) == 0 {
		return nil
	}
	return h.nodes[0]
}

// set puts n in its place if it is to be a member, and otherwise takes it out.
func (h *nodeHeap[T, O]) set(n *node[T], member bool) {
	switch at := *h.order.position(n); {
	case member && at == absent:
		heap.Push(h, n)
	case member:
		heap.Fix(h, int(at)-1)
	case at != absent:
		heap.Remove(h, int(at)-1)
	}
}

func (h *nodeHeap[T, O]) Len() int { return len(h.nodes) }

func (h *nodeHeap[T, O]) Less(i, j int) bool { return h.order.less(h.nodes[i], h.nodes[j]) }

func (h *nodeHeap[T, O]) Swap(i, j int) {
	h.nodes[i], h.nodes[j] = h.nodes[j], h.nodes[i]
	*h.order.position(h.nodes[i]), *h.order.position(h.nodes[j]) = position(i+1), position(j+1)
}

func (h *nodeHeap[T, O]) Push(x any) {
	n := x.(*node[T])
	h.nodes = append(h.nodes, n)
	*h.order.position(n) = position(len(h.nodes))
}

func (h *nodeHeap[T, O]) Pop() any {
	last := len(h.nodes) - 1
	n := h.nodes[last]
	h.nodes[last], h.nodes = nil, h.nodes[:last]
	*h.order.position(n) = absent
	return n
}
