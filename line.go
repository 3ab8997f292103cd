package polite

import (
	"container/heap"
	"time"

	"github.com/polite/polite/internal/limit"
)

// rank is a call's place in any line.
type rank struct {
	priority int
	retry    bool
	probes   int    // times it was refused as a probe
	seq      uint64 // order of first arrival
}

// A line is the calls waiting on one quota, as a heap with the next on top.
type line struct {
	level   level
	waiters []*waiter
	probing bool // while set, calls that have probed least come first

	sentUp *waiter // the head, once it also stands in the line above
	reason Reason  // what last held the head
	timer  *time.Timer
	due    time.Time // when timer fires; zero if it is stopped

	// Bounds that spare a walk along the line. They only tighten as it empties.
	backlog limit.Tally
	lowest  int       // no call has a lower priority
	soonest time.Time // no call must be sent before this; zero if none has a deadline
	culled  time.Time // the hold for which the lines below were last culled
	probers int       // calls with probes > 0
	hurried int       // calls that have no more time for courtesies
}

func (l *line) head() *waiter { return l.waiters[0] }

func (l *line) add(w *waiter) {
	if len(l.waiters) == 0 || w.priority < l.lowest {
		l.lowest = w.priority
	}
	l.noteDeadline(w)
	l.count(w, 1)
	l.backlog.Add(w.cost)
	heap.Push(l, w)
}

func (l *line) remove(w *waiter) {
	heap.Remove(l, w.index[l.level])
	l.count(w, -1)
	l.backlog.Remove(w.cost)
	if l.sentUp == w {
		l.sentUp = nil
	}
}

func (l *line) count(w *waiter, sign int) {
	if w.probes > 0 {
		l.probers += sign
	}
	if w.hurried {
		l.hurried += sign
	}
}

func (l *line) noteDeadline(w *waiter) {
	if !w.latest.IsZero() && (l.soonest.IsZero() || w.latest.Before(l.soonest)) {
		l.soonest = w.latest
	}
}

// doomsSome reports whether a hold until then may outlast a call's deadline.
func (l *line) doomsSome(until time.Time) bool {
	return !l.soonest.IsZero() && !until.Before(l.soonest)
}

// below returns the narrower lines that have sent a call up to l, and those
// that have sent one up to them.
func (l *line) below() []*line {
	var lines []*line
	for _, w := range l.waiters {
		if child := w.path.below(l.level); child != nil {
			lines = append(append(lines, child.line), child.line.below()...)
		}
	}
	return lines
}

// ahead returns the calls that are sure to go before a newcomer of rank r, or
// nil if that is not known.
func (l *line) ahead(r rank) *limit.Tally {
	if l == nil || r.retry || r.priority > l.lowest {
		return nil
	}
	return &l.backlog
}

// setProbing makes probes rotate, so that one request that is always refused
// cannot hold up the rest, nor use up its attempts on their behalf.
func (l *line) setProbing(probing bool) {
	if l.probing != probing {
		if l.probing = probing; l.probers > 0 {
			heap.Init(l)
		}
	}
}

func (l *line) Len() int { return len(l.waiters) }

func (l *line) Less(i, j int) bool {
	a, b := l.waiters[i], l.waiters[j]
	switch {
	case l.probing && a.probes != b.probes:
		return a.probes < b.probes
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.retry != b.retry:
		return a.retry
	}
	return a.seq < b.seq
}

func (l *line) Swap(i, j int) {
	l.waiters[i], l.waiters[j] = l.waiters[j], l.waiters[i]
	l.waiters[i].index[l.level], l.waiters[j].index[l.level] = i, j
}

func (l *line) Push(x any) {
	w := x.(*waiter)
	w.index[l.level] = len(l.waiters)
	l.waiters = append(l.waiters, w)
}

func (l *line) Pop() any {
	last := len(l.waiters) - 1
	w := l.waiters[last]
	l.waiters[last], l.waiters = nil, l.waiters[:last]
	w.index[l.level] = notInLine
	return w
}
