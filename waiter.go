package polite

import (
	"context"
	"errors"
	"time"
)

const notInLine = -1

// courtesyShare is the part of its time, as a divisor, that a call gives to
// waits that are only a courtesy: for a scout, or to spread a quota.
const courtesyShare = 4

type waitState int8

const (
	waiting  waitState = iota
	outdated           // waiting, under settings that have been replaced
	settled            // given its turn, or an error
	collected
)

// A waiter is a call in the queue. Its methods that lock the host are called by
// the call's goroutine; all else happens under that lock.
type waiter struct {
	claim
	host    *host
	path    path
	index   [levels]int // in each line
	learned uint32      // host.learned when path was worked out
	wake    chan struct{}
	done    <-chan struct{} // its context's

	arrived time.Time
	latest  time.Time // for sending it; zero if it has no deadline
	hurried bool      // it has no more time for courtesies

	state  waitState
	reason Reason // what held it last
	turn   turn
	err    error
}

func newWaiter(h *host, c *claim, p path, now time.Time) *waiter {
	return &waiter{
		claim:   *c,
		host:    h,
		path:    p,
		index:   [levels]int{notInLine, notInLine, notInLine, notInLine},
		learned: h.learned,
		wake:    make(chan struct{}, 1),
		done:    c.ctx.Done(),
		arrived: now,
		latest:  c.latest(now, p[partitionLevel].pacer.RoundTrip()),
	}
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *waiter) ended() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (w *waiter) settle(err error) {
	w.state, w.err = settled, err
	w.signal()
}

// nextAlarm returns when to call ring, or zero for never.
func (w *waiter) nextAlarm() time.Time {
	if w.latest.IsZero() || w.hurried {
		return w.latest
	}
	return w.arrived.Add(w.latest.Sub(w.arrived) / courtesyShare)
}

// ring first puts an end to w's courtesies, and the second time to its wait.
func (w *waiter) ring() {
	h := w.host
	h.mu.Lock()
	defer h.mu.Unlock()
	switch now := time.Now(); {
	case w.state != waiting:
	case w.hurried:
		h.dismiss(w, &WaitError{RetryAt: h.forecast(w, now), reason: reasonDeadline}, now)
	default:
		w.hurried = true
		for l, q := range w.path {
			if w.index[l] != notInLine {
				q.line.hurried++
			}
		}
		h.advancePath(&w.path, now)
	}
}

// cancel ends w's wait because ctx has ended. If its turn came first, it is
// too late to give back: the gap after it has begun.
func (w *waiter) cancel(ctx context.Context) {
	err, expired := context.Cause(ctx), errors.Is(ctx.Err(), context.DeadlineExceeded)
	h := w.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if w.state != waiting {
		return
	}
	if expired {
		err = &WaitError{RetryAt: h.forecast(w, now), reason: reasonDeadline}
	}
	h.dismiss(w, err, now)
}

// collect returns w's state and, once it is settled, its turn or its error.
func (w *waiter) collect(t *turn) (waitState, error) {
	w.host.mu.Lock()
	defer w.host.mu.Unlock()
	switch {
	case w.state == settled:
		if w.state = collected; w.err == nil {
			*t = w.turn
		}
		return settled, w.err
	case w.settings.version != w.host.version:
		return outdated, nil
	}
	return waiting, nil
}

// follow brings w up to date with c, keeping its rank. If c now belongs to
// another host, w leaves the queue and follow returns false.
func (w *waiter) follow(c *claim) bool {
	h := w.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.adopt(c.settings, now)
	switch {
	case w.state != waiting:
		return true
	case c.settings.version != h.version:
		w.signal() // updated again meanwhile
		return true
	case c.hostKey != h.key:
		h.dismiss(w, errStale, now)
		return false
	}
	old, p := w.path, h.pathOf(c, now)
	h.pin(&p)
	h.unseat(w)
	h.unpin(&old)
	w.claim, w.path, w.learned = *c, p, h.learned
	p.home().waiting++
	p.leaf().join(w)
	if err := h.obstacle(w, now); err != nil {
		h.turnAway(w, err)
	}
	var todo worklist
	todo.addPath(&old)
	todo.addPath(&p)
	h.run(todo, now)
	return true
}

// leave takes w out of the queue if a panic has left it there.
func (w *waiter) leave() {
	h := w.host
	h.mu.Lock()
	if w.state == waiting {
		h.dismiss(w, errStale, time.Now())
	}
	uncollected := w.state == settled
	h.mu.Unlock()
	if uncollected {
		w.turn.abandon()
	}
}
