package e2e

// This file is what must always be true in the model test. The world's lock is
// held throughout.

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/polite/polite"
)

// checkSend judges an attempt as it reaches the server, and charges it.
func (w *modelWorld) checkSend(c *modelCall, a *modelAttempt) {
	spec := &c.modelCallSpec
	scopes := w.config.scopes(spec)
	for _, account := range w.ledger.accounts(w.config, scopes...) {
		w.check(account.charge(a, a.at, c.cost(account.Rate.Unit)), "call %d exceeds %+v", c.id, account.modelLimit)
	}
	w.check(!w.full(w.config.home(spec)), "call %d exceeds MaxInFlight", c.id)
	for _, p := range w.pauses {
		during := a.at.After(p.from) && a.at.Before(p.until) && (p.kind == "" || p.kind == c.kind()) && (p.only == nil || p.only == c)
		w.check(!during || !slices.Contains(scopes, p.scope), "call %d is sent during the pause of %+v", c.id, p.scope)
	}

	if len(c.attempts) > 0 {
		w.check(!c.NoRetry && !c.NoWait, "call %d is retried against its wish", c.id)
		// A key that is not relied on is replaced once two answers to it are alike.
		mayChange := !c.OwnKey && c.config.Keys != polite.KeysTrusted && len(c.attempts) >= 2
		w.check(mayChange || a.key == c.attempts[0].key, "call %d changed its key", c.id)
		return
	}
	w.check(!c.NoWait || a.at.Equal(c.started), "call %d waited against its wish", c.id)
	keyed := c.OwnKey || c.Method == http.MethodPost && (c.config.Keys == polite.KeysTrusted || c.config.Keys != polite.KeysOff && c.Body != modelNoBody)
	w.check(keyed == (a.key != ""), "call %d has the key %q", c.id, a.key)
	for _, other := range w.calls {
		w.check(a.key == "" || len(other.attempts) == 0 || other.attempts[0].key != a.key, "calls %d and %d share a key", c.id, other.id)
	}
}

// full reports whether MaxInFlight leaves no room on a quota.
func (w *modelWorld) full(scope modelScope) bool {
	flying := 0
	for _, c := range w.calls {
		// A response counts only until its call's context ends.
		expired := c.Timeout > 0 && time.Since(c.started) >= c.Timeout
		abandoned := c.canceled || expired
		for _, a := range c.attempts {
			if a.flying && !abandoned && a.config.home(&c.modelCallSpec) == scope {
				flying++
			}
		}
	}
	return w.config.MaxInFlight > 0 && flying >= w.config.MaxInFlight
}

// checkReturn judges what a caller got.
func (w *modelWorld) checkReturn(c *modelCall, resp *http.Response, err error) {
	_, waitErr := errors.AsType[*polite.WaitError](err)
	unsent := waitErr || errors.Is(err, polite.ErrQueueFull) || errors.Is(err, polite.ErrCostTooHigh)
	w.overloaded = w.overloaded || c.Timeout > 0 && (resp == nil || resp.StatusCode != http.StatusOK)
	w.check((resp == nil) != (err == nil), "call %d got %v and %v", c.id, resp, err)
	if len(c.attempts) == 0 {
		w.check(unsent || c.canceled && errors.Is(err, context.Canceled), "call %d was not sent, and got %v", c.id, err)
		w.check(!c.NoWait || time.Since(c.started) == 0, "call %d waited against its wish", c.id)
		w.check(c.Timeout == 0 || time.Since(c.started) <= c.Timeout, "call %d waited past its deadline", c.id)
		w.check(c.Timeout > 0 || !errors.Is(err, context.DeadlineExceeded), "call %d has no deadline, and got %v", c.id, err)
		w.check(w.config.MaxQueue > 0 || !errors.Is(err, polite.ErrQueueFull), "call %d found a long queue full", c.id)
		w.check(errors.Is(err, polite.ErrCostTooHigh) == w.tooCostly(c), "call %d got %v for its cost", c.id, err)
		return
	}
	last := c.attempts[len(c.attempts)-1]
	if resp == nil {
		w.check(last.err != nil && errors.Is(err, last.err), "call %d got %v, not its last outcome", c.id, err)
		return
	}
	w.check(resp.StatusCode == last.status, "call %d got %d, not its last outcome", c.id, resp.StatusCode)
	w.check(polite.StatsOf(resp).Attempts == len(c.attempts), "call %d has the stats %+v", c.id, polite.StatsOf(resp))
}

// tooCostly reports whether a window could never hold c's cost.
func (w *modelWorld) tooCostly(c *modelCall) bool {
	return slices.ContainsFunc(w.ledger.accounts(w.config, w.config.scopes(&c.modelCallSpec)...), func(a *modelAccount) bool {
		return a.Rate.Window != 0 && c.cost(a.Rate.Unit) > a.Rate.N
	})
}

// checkOrder finds calls that were overtaken by an equal or lesser one. Calls
// are compared while the same quotas have governed both. Once calls are being lost
// for want of time, those with deadlines have no order.
func (w *modelWorld) checkOrder() {
	for _, b := range w.calls {
		if len(b.attempts) == 0 || b.attempts[0].tick < w.checked {
			continue
		}
		for _, a := range w.calls {
			alike := a.Host == b.Host && a.Tenant == b.Tenant && a.Method == b.Method && a.Path == b.Path
			outranks := cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.id, a.id)) > 0
			settled := min(a.tick, b.tick) > w.regrouped
			shed := a.Priority == b.Priority && max(a.Timeout, b.Timeout) > 0 && w.overloaded
			w.check(!alike || !outranks || !settled || shed || !a.queued() || a.tick >= b.attempts[0].tick, "call %d overtook call %d", b.id, a.id)
		}
	}
	w.checked = w.tick
}

// checkNoneIdles requires a reason for every wait: on one of its quotas, the call
// or another in the same line is held by a limit, or may be awaiting a scout.
// It is only for calm scenarios.
func (w *modelWorld) checkNoneIdles() {
	now := time.Now()
	var blocked []modelScope
	for _, c := range w.calls {
		spec := &c.modelCallSpec
		if c.returned {
			continue
		}
		if n := len(c.attempts); n > 0 && !c.attempts[n-1].answered {
			if w.config.Learning != polite.LearnOff {
				blocked = append(blocked, w.config.home(spec))
			}
			continue
		}
		for _, account := range w.ledger.accounts(w.config, w.config.scopes(spec)...) {
			if account.blocks(now, c.cost(account.Rate.Unit)) {
				blocked = append(blocked, account.Scope)
			}
		}
	}
	for _, c := range w.calls {
		spec := &c.modelCallSpec
		if c.queued() && !w.full(w.config.home(spec)) {
			held := slices.ContainsFunc(w.config.scopes(spec), func(s modelScope) bool { return slices.Contains(blocked, s) })
			w.check(held, "call %d waits for nothing", c.id)
		}
	}
}

// queued reports whether c is waiting for its first turn.
func (c *modelCall) queued() bool { return !c.returned && len(c.attempts) == 0 }
