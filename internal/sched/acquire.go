package sched

// This file is a call's side of the wait. It runs on the call's goroutine.

import (
	"context"
	"errors"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/queue"
)

// A Caller runs the user's code for a waiting call, with no lock held.
type Caller interface {
	// Resolve brings the Request up to date with the current settings.
	Resolve() error

	// TakeNotices delivers those of the Request's host.
	TakeNotices()
}

// A Wait is the time that a call has spent in the queue.
type Wait struct {
	Took   time.Duration
	Reason gate.Reason // what held it last
}

// errMoved means that a call belongs to another host, or that its host is gone.
var errMoved = errors.New("polite: the call must find its queue again")

// Acquire returns once r may be sent. The error is a *Denial, the cause of the
// context's cancellation, or the Caller's.
func (s *Scheduler) Acquire(r *Request, c Caller) (p Permit, w Wait, err error) {
	for {
		a := s.enter(r)
		if a != nil {
			err = a.await(r, c)
			w = Wait{w.Took + a.wait.Took, a.wait.Reason}
			if err == nil {
				return Permit{a}, w, nil
			}
			if !errors.Is(err, errMoved) {
				return Permit{}, w, err
			}
		}
		if err := c.Resolve(); err != nil {
			return Permit{}, w, err
		}
	}
}

// enter begins an attempt of r. It returns nil if r is out of date.
func (s *Scheduler) enter(r *Request) (a *attempt) {
	s.tidy() // before the permit rather than after, or calls would bunch up behind it
	done := r.Context.Done()
	h := s.host(r.Host, r.Settings)
	h.do(func(now mono.Time) {
		h.adopt(r.Settings, now)
		if !h.dropped && h.settings == r.Settings {
			a = h.newAttempt(r, done, now)
			r.last = a
			h.arrive(a, now)
		}
	})
	return a
}

// await returns nil once a has been granted.
func (a *attempt) await(r *Request, c Caller) error {
	if a.decided == nil {
		return nil // it never had to wait
	}
	returned := false
	defer func() {
		if !returned { // the user's code has failed or panicked
			a.host.do(a.withdraw)
		}
	}()
	ctx := r.Context
	for {
		select {
		case <-a.decided:
			returned = true
			if a.err != nil && errors.Is(ctx.Err(), context.Canceled) {
				return context.Cause(ctx)
			}
			return a.err
		case <-a.done:
			a.end(errors.Is(ctx.Err(), context.DeadlineExceeded))
		case <-a.news:
			if err := a.catchUp(r, c); err != nil {
				return err
			}
		}
	}
}

// end acts on the end of a's context. If its permit came first, it is too late to
// give that back: the gap after it has begun.
func (a *attempt) end(expired bool) {
	a.host.do(func(now mono.Time) {
		switch {
		case a.state != waiting:
		case expired:
			a.host.lose(queue.Decision[*attempt]{Waiter: &a.waiter, Reason: gate.Deadline}, now)
		default:
			a.host.reject(a, context.Canceled, now)
		}
	})
}

// catchUp delivers notices, and follows an update. The call keeps its rank, unless
// it now belongs to another host.
func (a *attempt) catchUp(r *Request, c Caller) error {
	if err := c.Resolve(); err != nil {
		return err
	}
	h := a.host
	h.do(func(now mono.Time) {
		h.adopt(r.Settings, now)
		switch {
		case a.state != waiting || a.settings == h.settings:
		case r.Settings != h.settings: // updated again meanwhile, so there is more news
		case r.Host != h.key:
			h.reject(a, errMoved, now)
		default:
			h.follow(a, r, now)
		}
	})
	c.TakeNotices()
	return nil
}

// withdraw ends an attempt that its call will not collect.
func (a *attempt) withdraw(now mono.Time) {
	switch a.state {
	case waiting:
		a.host.reject(a, context.Canceled, now)
	case sent:
		a.host.abandon(a, now)
	case answered, over:
	}
}
