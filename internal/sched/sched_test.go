package sched

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const sec = time.Second

// A rig is a Scheduler, and the settings that its callers resolve to.
type rig struct {
	*testing.T
	Scheduler
	began time.Time

	mu      sync.Mutex
	current *Settings
}

func onceASecond() []limit.Rule { return []limit.Rule{{N: 1, Per: sec}} }

func under(t *testing.T, l Limits, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, began: time.Now(), current: new(Settings)}
		r.update(l)
		test(r)
	})
}

func (r *rig) update(l Limits) {
	if l.MaxInFlight == 0 {
		l.MaxInFlight = math.MaxInt
	}
	l.MaxQueue = 100
	l.Learning = gate.Options{MaxPause: 5 * time.Minute, Belief: time.Hour, MinBackoff: sec, MaxBackoff: time.Minute}
	r.mu.Lock()
	s := &Settings{Version: r.current.Version + 1, LimitsOf: func(string) *Limits { return &l }, Notices: true}
	r.current = s
	r.mu.Unlock()
	r.Update(s)
	synctest.Wait()
}

type caller struct {
	rig *rig
	Request
	resolved func() error
	notices  []Notice
}

func (r *rig) caller(host, route string) *caller {
	c := &caller{rig: r, Request: Request{Context: r.Context(), Host: host, Route: route}, resolved: func() error { return nil }}
	require.NoError(r, c.Resolve())
	return c
}

func (c *caller) Resolve() error {
	c.rig.mu.Lock()
	c.Settings = c.rig.current
	c.rig.mu.Unlock()
	return c.resolved()
}

func (c *caller) TakeNotices() { c.notices = append(c.notices, c.rig.TakeNotices(c.Host)...) }

func (c *caller) acquire() (Permit, Wait, error) { return c.rig.Acquire(&c.Request, c) }

// attempt makes one, and returns when it was sent.
func (c *caller) attempt(a gate.Answer) time.Duration {
	p, _, err := c.acquire()
	require.NoError(c.rig, err)
	a.At = mono.Now()
	p.Done(a, false)
	return time.Since(c.rig.began)
}

var served = gate.Answer{Outcome: gate.Served}

func TestWaitIsMeasuredAndAnnounced(t *testing.T) {
	under(t, Limits{Rules: []limit.Rule{{N: 1, Per: time.Minute}}}, func(r *rig) {
		r.caller("a", "").attempt(served)
		c := r.caller("a", "")
		_, wait, err := c.acquire()
		require.NoError(r, err)
		assert.Equal(r, Wait{time.Minute, gate.Rate}, wait)
		assert.Equal(r, []Notice{{Kind: NoticeHold, Quota: QuotaID{Host: "a"}, Reason: gate.Rate, Until: mono.Now()}}, c.notices)
	})
}

func TestOnlyAGlobalRefusalReachesBeyondItsRoute(t *testing.T) {
	for scope, held := range map[dialect.Scope]time.Duration{dialect.Unscoped: 0, dialect.ScopeGlobal: 10 * sec} {
		under(t, Limits{}, func(r *rig) {
			r.caller("a", "/x").attempt(gate.Answer{Outcome: gate.Refused, Wait: 10 * sec, Scope: scope})
			assert.Equal(r, held, r.caller("a", "/y").attempt(served).Truncate(sec))
		})
	}
}

func TestWaitBindsItsCallAlthoughNoGateHoldsIt(t *testing.T) {
	under(t, Limits{}, func(r *rig) {
		c := r.caller("a", "")
		c.attempt(gate.Answer{Outcome: gate.Failed, Fault: gate.Broken, Wait: 3 * sec})
		assert.Zero(r, r.caller("a", "").attempt(served))
		assert.Equal(r, 3*sec, c.attempt(served))
	})
}

func TestEveryEndOfAPermitFreesItsSlot(t *testing.T) {
	for name, end := range map[string]func(Permit){
		"done":      func(p Permit) { p.Done(served, false); p.Abandon() },
		"released":  func(p Permit) { p.Done(served, true); p.Release() },
		"canceled":  func(p Permit) { p.Cancel(); p.Abandon() },
		"abandoned": Permit.Abandon,
	} {
		under(t, Limits{MaxInFlight: 1}, func(r *rig) {
			p, _, err := r.caller("a", "").acquire()
			require.NoError(r, err)
			time.AfterFunc(sec, func() { end(p) })
			assert.Equal(r, sec, r.caller("a", "").attempt(served), name)
			assert.Zero(r, r.States()[0].InFlight, name)
		})
	}
}

func TestCallLeavesTheQueueWhenItsCallerFails(t *testing.T) {
	failure := errors.New("no settings")
	under(t, Limits{Rules: onceASecond()}, func(r *rig) {
		r.caller("a", "").attempt(served)
		c := r.caller("a", "")
		c.resolved = func() error { return failure }
		time.AfterFunc(sec/2, func() { r.update(Limits{Rules: onceASecond()}) })
		_, _, err := c.acquire()
		assert.Same(r, failure, err)
		assert.Zero(r, r.States()[0].Waiting)
	})
}

func TestUpdateMovesAWaitingCallToAnotherHost(t *testing.T) {
	under(t, Limits{Rules: onceASecond()}, func(r *rig) {
		r.caller("a", "").attempt(served)
		c := r.caller("a", "")
		c.resolved = func() error { c.Host = GroupPrefix + "g"; return nil }
		time.AfterFunc(sec/2, func() { r.update(Limits{Rules: onceASecond()}) })
		assert.Equal(r, sec/2, c.attempt(served))
		assert.Equal(r, QuotaID{Group: "g"}, c.QuotaID())
	})
}

func TestCancellationEndsTheWaitWithItsCause(t *testing.T) {
	cause := errors.New("no longer wanted")
	under(t, Limits{Rules: onceASecond()}, func(r *rig) {
		r.caller("a", "").attempt(served)
		c := r.caller("a", "")
		ctx, cancel := context.WithCancelCause(r.Context())
		c.Context = ctx
		time.AfterFunc(sec/2, func() { cancel(cause) })
		_, _, err := c.acquire()
		assert.Same(r, cause, err)
	})
}

func TestIdleHostIsDropped(t *testing.T) {
	under(t, Limits{}, func(r *rig) {
		r.caller("idle", "/x").attempt(served)
		r.caller("held", "").attempt(gate.Answer{Outcome: gate.Refused, Wait: 10 * time.Minute})
		time.Sleep(idleAfter)
		r.caller("new", "").attempt(served)
		assert.Nil(r, r.find("idle"))
		assert.NotNil(r, r.find("held"))
		assert.EqualValues(r, 2, r.quotas.Load())
	})
}
