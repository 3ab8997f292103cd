package sched

import (
	"context"
	"errors"
	"time"

	"github.com/polite/polite/internal/mono"
)

// optionalShare is the part of its time, as a divisor, that a call gives to
// waits that are optional: for a scout, or to spread a quota.
const optionalShare = 4

type ticketState int8

const (
	waiting ticketState = iota
	decided             // given a permit, or an error
	collected
)

// A Ticket is a call's place in the queue. Only that call may use it.
type Ticket struct {
	request     Request
	host        *host
	path        path
	inQueue     [levels]position
	inDeadlines [levels]position
	changes     uint32 // to the host's buckets, when path was worked out
	wake        chan struct{}
	done        <-chan struct{} // its context's

	arrived mono.Time
	latest  mono.Time // for sending it; zero if it has no deadline
	pressed bool      // it has no more time for optional waits

	state  ticketState
	reason Reason // what held it last
	permit Permit
	err    error
}

func (h *host) newTicket(r *Request, p path, now mono.Time) *Ticket {
	return &Ticket{
		request: *r,
		host:    h,
		path:    p,
		changes: h.buckets.changes,
		wake:    make(chan struct{}, 1),
		done:    r.Context.Done(),
		arrived: now,
		latest:  h.durations.latest(r, now),
	}
}

// hasLimit reports whether there is a limit to how long t can wait.
func (t *Ticket) hasLimit() bool { return !t.latest.IsZero() || t.request.NoWait }

// stale reports whether t has yet to catch up with an update. It keeps its place
// in every queue meanwhile.
func (t *Ticket) stale() bool { return t.request.Settings != t.host.settings }

func (t *Ticket) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

func (t *Ticket) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

func (t *Ticket) decide(err error) {
	t.state, t.err = decided, err
	t.signal()
}

func (t *Ticket) collect(p *Permit) error {
	t.state = collected
	if t.err == nil {
		*p = t.permit
	}
	return t.err
}

// ErrNotices means that a waiting call should deliver its host's notices.
var ErrNotices = errors.New("polite: notices to deliver")

// Wait blocks until p is filled in, or the wait ends with a *Denial or the cause
// of the context's cancellation. With two errors the call keeps its place and
// must wait again: ErrNotices, and ErrStale, after which it calls Move.
func (t *Ticket) Wait(p *Permit) error {
	for {
		var alarm <-chan time.Time
		if at := t.nextAlarm(); !at.IsZero() {
			alarm = time.After(at.Sub(mono.Now()))
		}
		rang := false
		select {
		case <-t.wake:
		case <-t.done:
		case <-alarm:
			rang = true
		}
		cause := context.Cause(t.request.Context) // not under the lock: a context is the user's code
		expired := errors.Is(t.request.Context.Err(), context.DeadlineExceeded)

		t.host.mu.Lock()
		t.react(rang, expired, cause)
		over, err := t.outcome(p)
		t.host.mu.Unlock()
		if over {
			return err
		}
	}
}

// nextAlarm returns when t's optional waits end, and after that when its whole
// wait does. It is zero for never.
func (t *Ticket) nextAlarm() mono.Time {
	switch {
	case t.request.NoWait:
		return t.storeAlarm()
	case t.latest.IsZero() || t.pressed:
		return t.latest
	}
	return t.arrived.Add(t.latest.Sub(t.arrived) / optionalShare)
}

// react acts on t's alarm and on the end of its context. If its permit came
// first, it is too late to give that back: the gap after it has begun.
func (t *Ticket) react(rang, expired bool, cause error) {
	h, now := t.host, mono.Now()
	switch {
	case t.state != waiting:
		return
	case expired, rang && t.pressed:
		h.giveUp(t, Deadline, now)
	case cause != nil:
		h.reject(t, cause)
	case rang && t.request.NoWait:
		h.giveUp(t, NoWait, now)
	case rang:
		t.pressed = true
		for l, q := range t.path {
			if t.inQueue[l] != absent {
				q.queue.pressed++
				h.marked.add(q)
			}
		}
	}
	h.advance(now)
}

func (t *Ticket) outcome(p *Permit) (over bool, err error) {
	switch {
	case t.state == decided:
		return true, t.collect(p)
	case t.stale():
		return true, ErrStale
	case t.host.notices.any.Load():
		return true, ErrNotices
	}
	return false, nil
}

// Move brings t up to date with r, keeping its rank. If r now belongs to another
// host, t leaves the queue, Move returns false, and r is to enter again.
func (t *Ticket) Move(r *Request) bool {
	h := t.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	h.adopt(r.Settings, now)
	switch {
	case t.state != waiting, r.Settings != h.settings: // updated again meanwhile
		t.signal()
		return true
	case r.Host != h.key:
		h.reject(t, ErrStale)
		h.advance(now)
		r.seq, r.accepted = 0, true
		return false
	}
	p := h.pathOf(r, now)
	h.pin(&p)
	h.dequeue(t)
	h.unpin(&t.path)
	t.request, t.path, t.changes = *r, p, h.buckets.changes
	h.enqueue(t)
	if denial := h.denial(t, nil, now); denial != nil {
		h.reject(t, denial)
	}
	h.advance(now)
	return true
}

// Leave ends t, however far it got. It notes in r what was learned of the call,
// and returns how long it waited and what held it last.
func (t *Ticket) Leave(r *Request) (waited time.Duration, reason Reason) {
	h := t.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	// A panic in the user's code leaves it in either of these states.
	switch {
	case t.state == waiting:
		h.reject(t, ErrStale)
	case t.state == decided && t.err == nil:
		t.permit.abandon(now)
	}
	h.advance(now)
	r.noteQuota(&t.path)
	return now.Sub(t.arrived), t.reason
}
