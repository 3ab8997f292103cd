package sched

// This file is the call to the store, and when to give up on it.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/mono"
)

const (
	// maxStoreCalls is how many requests the store is given at once. At a round
	// trip of 50 ms that is 5,000 a second, about all that one Redis can take.
	maxStoreCalls = 256

	// A request is lost, not queued, once the store has answered one that it got
	// this many timeouts later.
	lostAfter = 2

	// Opening a connection to Redis with TLS takes seven round trips, so the
	// default timeout stretches to one more, within reason.
	tripsToConnect = 8
	maxStretched   = time.Second

	// maxExtensions bounds how often a request gets more time because this
	// process was too busy to notice an answer.
	maxExtensions = 4
)

var errStuck = errors.New("earlier requests have yet to return")

// storeCalls is the requests of all hosts to the store. Those of a burst wait
// their turn, here and in the store, and that is no failure: the timeout is for
// how long the store may answer none of them. The zero value is ready to use.
type storeCalls struct {
	once  sync.Once
	slots chan struct{}

	mu       sync.Mutex
	progress storeProgress
}

type storeProgress struct {
	answered mono.Time     // when the store last did
	newest   mono.Time     // when it got the latest request that it has answered
	quickest time.Duration // of its answers
}

type storeAnswer struct {
	reply fleet.Reply
	err   error
}

// call sends x. It gives up even on a store that ignores its context, and counts
// such a call in stuck until it ends. No host's lock may be held.
func (c *storeCalls) call(x *fleet.Exchange, stuck *atomic.Int32) (fleet.Reply, error) {
	c.once.Do(func() { c.slots = make(chan struct{}, maxStoreCalls) })
	w := storeWatch{calls: c, timeout: x.Settings.Timeout, stretch: x.Settings.Stretch, made: mono.Now()}
	w.start()
	defer w.timer.Stop()
	if !w.takeSlot() {
		return fleet.Reply{}, w.err()
	}
	defer func() { <-c.slots }()

	w.sent = mono.Now()
	x.Begin(w.sent, mono.Lead())
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	answer := make(chan storeAnswer, 1)
	go func() {
		reply, err := x.Settings.Store(ctx, x.Request)
		if err == nil {
			c.noteAnswer(w.sent)
		}
		answer <- storeAnswer{reply, err}
	}()
	for {
		select {
		case a := <-answer:
			return a.reply, a.err
		case <-w.timer.C:
		}
		if len(answer) == 0 && !w.renew() {
			stuck.Add(1)
			go func() {
				<-answer
				stuck.Add(-1)
			}()
			return fleet.Reply{}, w.err()
		}
	}
}

func (c *storeCalls) noteAnswer(sent mono.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, now := &c.progress, mono.Now()
	if took := now.Sub(sent); p.answered.IsZero() || took < p.quickest {
		p.quickest = took
	}
	p.answered, p.newest = now, max(p.newest, sent)
}

func (c *storeCalls) progressSoFar() storeProgress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress
}

// A storeWatch times one request.
type storeWatch struct {
	calls   *storeCalls
	timeout time.Duration
	stretch bool
	made    mono.Time
	sent    mono.Time // zero until the store has it

	timer      *time.Timer
	due        mono.Time
	extensions int
}

func (w *storeWatch) start() {
	w.timer, w.due = time.NewTimer(w.timeout), w.made.Add(w.timeout)
}

func (w *storeWatch) takeSlot() bool {
	for {
		select {
		case w.calls.slots <- struct{}{}:
			return true
		case <-w.timer.C:
			if !w.renew() {
				return false
			}
		}
	}
}

// renew sets the timer that has fired again, unless it is time to give up.
func (w *storeWatch) renew() bool {
	now := mono.Now()
	p := w.calls.progressSoFar()
	if w.stretch {
		w.timeout = max(w.timeout, min(tripsToConnect*p.quickest, maxStretched))
	}
	due := max(w.made, p.answered).Add(w.timeout)
	lost := !w.sent.IsZero() && p.newest.Sub(w.sent)/lostAfter >= w.timeout
	if lost || !due.After(now) {
		// An answer may be waiting to be read, just as the timer was.
		busy := now.Sub(w.due) > w.timeout/8
		if !busy || w.extensions == maxExtensions {
			return false
		}
		w.extensions++
		due = now.Add(w.timeout / 2)
	}
	w.due = due
	w.timer.Reset(due.Sub(now))
	return true
}

func (w *storeWatch) err() error { return fmt.Errorf("no answer in %v", w.timeout) }
