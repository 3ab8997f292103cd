package queue

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A Verdict is what the queue has decided of a waiter.
type Verdict int8

// The values of Verdict.
const (
	Go      Verdict = iota + 1 // no gate holds it, and no call is ahead of it
	Denied                     // it would wait in vain, for the Decision's Reason
	Expired                    // it has reached its Limit
	Stalled                    // it heads a long wait, which has not been announced
)

// A Decision is a verdict on one waiter, which is still in the queue.
type Decision[T any] struct {
	Waiter  *Waiter[T]
	Verdict Verdict
	Reason  gate.Reason
	Gate    gate.Gate // that holds it, unless it may go; nil if none is known

	// At is since when it could have gone, or the end of a stall if that is known.
	At mono.Time

	leaf *node[T] // of a denial, which lapses if the waiter moves
}

// Next returns a decision, if one is due. After Go the caller must send or remove the
// waiter, or touch a gate that now holds it. One that is denied or has expired is to
// be lost, or added again.
func (t *Tree[T]) Next(now mono.Time) (d Decision[T], ok bool) {
	for {
		t.settle(now)
		if t.root != nil && t.root.head != nil && !t.root.head.Frozen {
			if d, ok = t.confirm(t.root.head, now); ok {
				return d, true
			}
			continue
		}
		// Only now, since a call that can go does, however little time it has.
		switch {
		case len(t.denials) > 0:
			d = pop(&t.denials)
			if w := d.Waiter; w.leaf == d.leaf && !w.Frozen {
				return d, true
			}
		case len(t.held) > 0:
			if d, ok = t.review(pop(&t.held), now); ok {
				return d, true
			}
		default:
			t.denials, t.held = nil, nil
			return Decision[T]{}, false
		}
	}
}

func pop[E any](list *[]E) E {
	first := (*list)[0]
	*list = (*list)[1:]
	return first
}

// WakeAt returns when Next may have more, or zero if only a change can bring that.
func (t *Tree[T]) WakeAt() mono.Time {
	if n := t.alarms.top(); n != nil {
		return n.alarm
	}
	return 0
}

// confirm asks w's gates once more, since time may have passed while a wider one held it.
func (t *Tree[T]) confirm(w *Waiter[T], now mono.Time) (d Decision[T], ok bool) {
	if w.NotBefore.After(now) {
		w.early = true
		t.mark(w.leaf)
		return d, false
	}
	d = Decision[T]{Waiter: w, Verdict: Go}
	for n := w.line; n.Gate != nil; n = n.parent {
		hold := n.holdOn(w, now)
		if hold.Blocks(now) {
			t.mark(n)
			return d, false
		}
		d.At = max(d.At, hold.Until)
	}
	return d, true
}

// review looks for calls that n's gate dooms, and returns a stall if there is one to
// announce. It asks only about the head and the call that can wait least: any other
// takes the place of one of those, or has its own alarm.
func (t *Tree[T]) review(n *node[T], now mono.Time) (d Decision[T], ok bool) {
	if n.members == 0 {
		return d, false
	}
	blocked := n.head != nil && n.hold.Blocks(now)
	if w := n.soonest; w != nil {
		hold := n.holdOn(w, now)
		if blocked && w.Call.NoWait {
			hold = hold.And(n.hold) // it stands behind the head
		}
		if t.denyIfVain(w, hold, n.Gate, now) {
			return d, false
		}
	}
	if !blocked || t.denyIfVain(n.head, n.hold, n.Gate, now) {
		return d, false
	}
	until, isNews := n.stall.note(n.hold, now)
	return Decision[T]{Waiter: n.head, Verdict: Stalled, Reason: n.hold.Reason, Gate: n.Gate, At: until}, isNews
}

// denyIfVain has w denied, or left to linger, if it would wait in vain for a hold of
// g's. It reports whether it did either.
func (t *Tree[T]) denyIfVain(w *Waiter[T], hold gate.Hold, g gate.Gate, now mono.Time) bool {
	c, tooLong := w.Call, hold.Outlasts(w.MaxPause, now)
	tooLate := !c.Latest.IsZero() && hold.Sure.After(now) && !hold.Sure.Before(c.Latest)
	var reason gate.Reason
	switch {
	case w.Frozen:
		return false
	case hold.Denial != "" && hold.Denial != gate.MaxPause:
		reason = hold.Denial
	case c.NoWait && hold.Pressed().Blocks(now) && hold.Reason != gate.Store: // only the store is waited for
		reason = gate.NoWait
	case tooLate && tooLong:
		reason = gate.Deadline
	case tooLong:
		reason = gate.MaxPause
	case !tooLate || w.lingering:
		return false
	case t.callers.of(g, now).mayEndEarly():
		reason = gate.Deadline
	default:
		w.lingering = true
		t.mark(w.leaf)
		return true
	}
	t.denials = append(t.denials, Decision[T]{Waiter: w, Verdict: Denied, Reason: reason, Gate: g, leaf: w.leaf})
	return true
}

// longWait is the shortest wait that is announced.
const longWait = 5 * time.Second

// A stall is a time in which no call passes a node.
type stall struct {
	since  mono.Time   // zero while calls pass
	reason gate.Reason // as last announced
	until  mono.Time   // likewise
}

// due returns when a hold of unknown length becomes a long one, or zero if it has
// been announced.
func (s *stall) due(hold gate.Hold, now mono.Time) mono.Time {
	switch {
	case s.reason == hold.Reason: // as often as a slot is freed would be too often
		return 0
	case s.since.IsZero():
		return now.Add(longWait)
	}
	return s.since.Add(longWait)
}

// note takes in a hold, and returns its end, if known, and whether to announce it.
func (s *stall) note(hold gate.Hold, now mono.Time) (until mono.Time, isNews bool) {
	if s.since.IsZero() {
		s.since = now
	}
	if hold.Until.After(now) && !hold.Full {
		until = hold.Until
		isNews = until.Sub(s.since) >= longWait && until.Sub(s.until) >= longWait
	} else {
		isNews = s.reason != hold.Reason && now.Sub(s.since) >= longWait
	}
	if isNews {
		s.reason, s.until = hold.Reason, max(s.until, until)
	}
	return until, isNews
}
