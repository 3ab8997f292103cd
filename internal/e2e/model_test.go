package e2e

// The model test plays random scenarios in virtual time against the rules in
// model_rules_test.go. Its seed is fixed. To search further:
//
//	go test ./internal/e2e -run Model -rapid.seed=$RANDOM -rapid.checks=20000

import (
	"flag"
	"fmt"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/polite/polite"
)

func TestModelCalm(t *testing.T)   { modelCheck(t, true) }
func TestModelStormy(t *testing.T) { modelCheck(t, false) }

func modelCheck(t *testing.T, calm bool) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		t.Cleanup(func() { require.NoError(t, seed.Set("0")) })
	}
	rapid.Check(t, func(t *rapid.T) {
		modelRun(t, modelDraw(t, calm), calm, func(play func()) { rapid.SyncTest(t, func(*rapid.T) { play() }) })
	})
}

// modelRun fails t if s, played inside bubble, breaks a rule.
func modelRun(t rapid.TB, s modelScenario, calm bool, bubble func(play func())) {
	// A timer is seen by the goroutine that it starts. The count is the whole
	// process's, so only a leak that comes back is ours.
	for range 3 {
		w := &modelWorld{config: &s.Config, calm: calm, ledger: modelLedger{}}
		bubble(func() { w.play(s.Steps) })
		if w.broken != "" {
			t.Log(strings.Join(w.log, "\n"))
			t.Fatal(w.broken)
		}
		if !w.timerFired {
			return
		}
	}
	t.Fatal("a timer was left running after the last call")
}

// modelHorizon is longer than any scenario takes at the slowest pace.
const modelHorizon = 30 * 24 * time.Hour

// A modelWorld is a Transport, its callers and its server.
type modelWorld struct {
	transport  *polite.Transport
	calm       bool
	callers    sync.WaitGroup
	began      time.Time
	timerFired bool

	mu         sync.Mutex
	config     *modelConfig
	tick       int  // counts the moments at which everything had come to rest
	checked    int  // the tick of the last checkOrder
	updated    int  // the tick of the last Update
	regrouped  int  // and of the last that moved calls between quotas
	overloaded bool // a call with a deadline has not been served
	calls      []*modelCall
	bodies     []*modelBody
	ledger     modelLedger
	pauses     []modelPause
	log        []string
	broken     string // the first rule that was
}

func (w *modelWorld) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%v: ", time.Since(w.began))+fmt.Sprintf(format, args...))
}

func (w *modelWorld) check(ok bool, format string, args ...any) {
	if !ok && w.broken == "" {
		w.broken = fmt.Sprintf(format, args...)
		w.logf("BROKEN: %s", w.broken)
	}
}

func (w *modelWorld) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// rest lets everything happen that can happen at this instant.
func (w *modelWorld) rest() {
	synctest.Wait()
	w.locked(func() {
		w.tick++
		w.checkOrder()
		if w.calm {
			w.checkNoneIdles()
		}
	})
}

func (w *modelWorld) play(steps []modelStep) {
	w.began, w.tick = time.Now(), 1
	w.logf("settings %+v", *w.config)
	var err error
	if w.transport, err = polite.New(w.settings(w.config)); err != nil {
		w.check(false, "New: %v", err)
		return
	}
	for _, step := range steps {
		time.Sleep(step.Sleep)
		w.rest()
		for _, spec := range step.Start {
			w.start(spec)
		}
		switch {
		case step.Cancel != nil:
			w.cancel(*step.Cancel)
		case step.Settle != nil:
			w.settle(*step.Settle)
		case step.Update != nil:
			w.update(step.Update)
		case step.Poke:
			w.poke()
		}
	}
	w.drain()
}

// pick returns the nth of the calls that suit, counting round, or nil.
func (w *modelWorld) pick(n int, suits func(*modelCall) bool) *modelCall {
	w.mu.Lock()
	defer w.mu.Unlock()
	calls := slices.DeleteFunc(slices.Clone(w.calls), func(c *modelCall) bool { return !suits(c) })
	if len(calls) == 0 {
		return nil
	}
	return calls[n%len(calls)]
}

func (w *modelWorld) cancel(n int) {
	c := w.pick(n, func(c *modelCall) bool { return !c.returned })
	if c == nil {
		return
	}
	w.locked(func() {
		w.logf("call %d is canceled", c.id)
		c.canceled = true
	})
	c.cancel()
	w.rest()
	w.locked(func() { w.check(!c.queued(), "call %d still waits after being canceled", c.id) })
}

func (w *modelWorld) settleTokens(c *modelCall, a *modelAttempt, extra int) {
	for _, account := range w.ledger.accounts(w.config, a.config.scopes(&c.modelCallSpec)...) {
		if account.Rate.Unit == "tokens" {
			account.settle(a, time.Now(), extra)
		}
	}
}

func (w *modelWorld) settle(s modelSettle) {
	// Only a recent call: the quota of an older one may have been forgotten.
	c := w.pick(s.Call, func(c *modelCall) bool {
		return c.resp != nil && c.Tokens > 0 && time.Since(c.attempts[len(c.attempts)-1].at) < time.Minute
	})
	if c == nil {
		return
	}
	w.locked(func() {
		w.logf("call %d is settled at %d tokens", c.id, s.Tokens)
		last := c.attempts[len(c.attempts)-1]
		extra := s.Tokens - c.Tokens
		if last.refunded {
			extra = s.Tokens
		}
		if extra < 0 && last.tick < w.updated {
			return // nothing is given back across an Update
		}
		w.settleTokens(c, last, extra)
		c.Tokens, last.refunded = s.Tokens, false
	})
	func() {
		defer w.survive(c)
		polite.SettleCost(c.resp, "tokens", s.Tokens)
	}()
	w.rest()
}

func (w *modelWorld) update(c *modelConfig) {
	w.locked(func() {
		w.logf("settings %+v", *c)
		w.tick++
		w.updated = w.tick
		old := w.config
		if c.Grouped != old.Grouped || c.Partitioned != old.Partitioned || len(c.Routes) != len(old.Routes) || c.Learning != old.Learning {
			w.regrouped = w.tick
		}
		w.config = c
		w.ledger.keepOnly(c)
	})
	err := w.transport.Update(w.settings(c))
	w.locked(func() { w.check(err == nil, "Update: %v", err) })
	w.rest()
}

// poke makes every waiting call look again at what holds it. If one can go,
// and not because another has left, its wake-up had been lost. A call that costs
// nothing may only have moved to a line whose turn it is.
func (w *modelWorld) poke() {
	before := make(map[*modelCall]int) // attempts of the calls in progress
	w.locked(func() {
		for _, c := range w.calls {
			if !c.returned {
				before[c] = len(c.attempts)
			}
		}
	})
	w.update(w.config)
	w.locked(func() {
		went, left := false, false
		for c, attempts := range before {
			went = went || len(c.attempts) > attempts && c.Requests > 0
			left = left || len(c.attempts) == attempts && c.returned
		}
		w.check(!went || left, "a call was left waiting although it could go")
	})
}

// drain waits for every call to return, and looks for what they left behind.
func (w *modelWorld) drain() {
	for nap := 10 * msec; time.Since(w.began) < modelHorizon; nap += nap / 4 {
		if w.pick(0, func(c *modelCall) bool { return !c.returned }) == nil {
			break
		}
		time.Sleep(nap)
		w.rest()
	}
	for _, c := range w.calls {
		w.locked(func() { w.check(c.returned, "call %d never returns", c.id) })
		if !c.returned {
			c.cancel()
		}
	}
	w.callers.Wait()
	synctest.Wait()
	for _, q := range w.transport.Snapshot() {
		w.check(q.Waiting == 0 && q.InFlight == 0, "a place or a slot has leaked: %+v", q)
	}
	for _, b := range w.bodies {
		w.check(b.closed.Load(), "%s was not closed", b.name)
		_ = b.Close()
	}

	before := modelGoroutinesCreated()
	time.Sleep(modelHorizon)
	w.timerFired = modelGoroutinesCreated() != before
	w.check(len(w.transport.Snapshot()) == 0, "quotas are never forgotten: %+v", w.transport.Snapshot())
	// synctest itself fails if a goroutine is left.
}

func modelGoroutinesCreated() uint64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
