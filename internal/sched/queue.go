package sched

import (
	"container/heap"
	"container/list"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A queue is the calls waiting on one quota, as a heap with the next on top.
type queue struct {
	level   level
	tickets []*Ticket
	probing bool      // while set, calls that have probed least come first
	probers []*Ticket // the calls that have probed at all

	promoted *Ticket // the head, once it also stands in the queue above
	reason   Reason  // what last held the head
	timer    *time.Timer
	due      mono.Time // when timer fires; zero if it is stopped

	// These spare a walk along the queue.
	backlog limit.Tally
	lowest  int // no call has a lower priority
	pressed int // calls that have no more time for optional waits

	marked   bool          // it is among its host's markedQueues
	next     *quota        // there
	scouting *list.Element // of a provisional quota, in its host's namedBuckets
	stall    stall
}

func (q *queue) head() *Ticket { return q.tickets[0] }

func (q *queue) add(t *Ticket) {
	r := &t.request
	if len(q.tickets) == 0 || r.Priority < q.lowest {
		q.lowest = r.Priority
	}
	if r.probes > 0 {
		q.probers = append(q.probers, t)
	}
	if t.pressed {
		q.pressed++
	}
	q.backlog.Add(r.Cost)
	heap.Push(q, t)
}

func (q *queue) remove(t *Ticket) {
	heap.Remove(q, t.inQueue[q.level].index())
	q.backlog.Remove(t.request.Cost)
	if t.pressed {
		q.pressed--
	}
	if t.request.probes > 0 {
		q.probers = slices.DeleteFunc(q.probers, func(p *Ticket) bool { return p == t })
	}
	if q.promoted == t {
		q.promoted = nil
	}
}

// ahead returns the calls that are sure to go before r if it joins, or nil if
// that is not known. q may be nil.
func (q *queue) ahead(r *Request) *limit.Tally {
	if q == nil || r.retry || r.Priority > q.lowest {
		return nil
	}
	return &q.backlog
}

// setProbing makes probes rotate, so that one request that is always refused
// cannot hold up the rest, nor use up its attempts on their behalf.
func (q *queue) setProbing(probing bool) {
	if q.probing == probing {
		return
	}
	// The order of the other calls is the same either way.
	for _, t := range q.probers {
		heap.Remove(q, t.inQueue[q.level].index())
	}
	q.probing = probing
	for _, t := range q.probers {
		heap.Push(q, t)
	}
}

func (q *queue) Len() int { return len(q.tickets) }

func (q *queue) Less(i, j int) bool {
	a, b := &q.tickets[i].request, &q.tickets[j].request
	if q.probing && a.probes != b.probes {
		return a.probes < b.probes
	}
	return a.outranks(b)
}

func (r *Request) outranks(other *Request) bool {
	switch {
	case r.Priority != other.Priority:
		return r.Priority > other.Priority
	case r.retry != other.retry:
		return r.retry
	}
	return r.seq < other.seq
}

func (q *queue) Swap(i, j int) {
	q.tickets[i], q.tickets[j] = q.tickets[j], q.tickets[i]
	q.tickets[i].inQueue[q.level], q.tickets[j].inQueue[q.level] = positionOf(i), positionOf(j)
}

func (q *queue) Push(x any) {
	t := x.(*Ticket)
	t.inQueue[q.level] = positionOf(len(q.tickets))
	q.tickets = append(q.tickets, t)
}

func (q *queue) Pop() any {
	t := popLast(&q.tickets)
	t.inQueue[q.level] = absent
	return t
}

// deadlines is a heap of waiting calls, with the one that can wait least on top.
type deadlines struct {
	level   level
	tickets []*Ticket
}

// soonest returns the call that can wait least, or nil. d may be nil.
func (d *deadlines) soonest() *Ticket {
	if d == nil {
		return nil
	}
	return d.tickets[0]
}

func (q *quota) addDeadline(t *Ticket) {
	if q.deadlines == nil {
		q.deadlines = &deadlines{level: q.key.level}
	}
	heap.Push(q.deadlines, t)
}

func (q *quota) removeDeadline(t *Ticket) {
	heap.Remove(q.deadlines, t.inDeadlines[q.key.level].index())
	if q.deadlines.Len() == 0 {
		q.deadlines = nil
	}
}

func (d *deadlines) Len() int { return len(d.tickets) }

func (d *deadlines) Less(i, j int) bool {
	a, b := d.tickets[i], d.tickets[j]
	if a.request.NoWait != b.request.NoWait {
		return a.request.NoWait
	}
	return a.latest.Before(b.latest)
}

func (d *deadlines) Swap(i, j int) {
	d.tickets[i], d.tickets[j] = d.tickets[j], d.tickets[i]
	d.tickets[i].inDeadlines[d.level], d.tickets[j].inDeadlines[d.level] = positionOf(i), positionOf(j)
}

func (d *deadlines) Push(x any) {
	t := x.(*Ticket)
	t.inDeadlines[d.level] = positionOf(len(d.tickets))
	d.tickets = append(d.tickets, t)
}

func (d *deadlines) Pop() any {
	t := popLast(&d.tickets)
	t.inDeadlines[d.level] = absent
	return t
}

// A position is a ticket's index in a heap, counted from 1.
type position int32

const absent position = 0

func positionOf(index int) position { return position(index + 1) }

func (p position) index() int { return int(p) - 1 }

func popLast(tickets *[]*Ticket) *Ticket {
	last := len(*tickets) - 1
	t := (*tickets)[last]
	(*tickets)[last] = nil
	*tickets = (*tickets)[:last]
	return t
}

// markedQueues lists, by level, the quotas whose queues may be able to move.
type markedQueues struct{ first, last [levels]*quota }

func (m *markedQueues) add(q *quota) {
	if q == nil || q.queue == nil || q.queue.marked {
		return
	}
	l := q.key.level
	if m.first[l] == nil {
		m.first[l] = q
	} else {
		m.last[l].queue.next = q
	}
	m.last[l], q.queue.marked = q, true
}

func (m *markedQueues) addPath(p *path) {
	for _, q := range p {
		m.add(q)
	}
}

// take returns the narrowest, or nil. So a wide queue always chooses among all
// the calls that are ready for it.
func (m *markedQueues) take() *quota {
	for l, q := range &m.first {
		if q != nil {
			m.first[l], q.queue.next, q.queue.marked = q.queue.next, nil, false
			if m.first[l] == nil {
				m.last[l] = nil
			}
			return q
		}
	}
	return nil
}
