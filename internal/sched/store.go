package sched

// This file is all that talks to the store.

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/fleet"
)

// maxStuck is how many calls to the store may hang before probes stop.
const maxStuck = 16

// An exchange is a round trip to the store, with the quotas that it concerns.
type exchange struct {
	*fleet.Exchange
	host   *host
	path   path
	quotas []*quota // as in the request
}

// newExchange pins p's quotas until the exchange has run.
func (h *host) newExchange(p *path) *exchange {
	h.pin(p)
	x := &exchange{host: h, path: *p}
	for _, q := range p[p.own().key.level:] {
		if q != nil {
			x.quotas = append(x.quotas, q)
		}
	}
	return x
}

// reports takes the news of x's quotas.
func (x *exchange) reports(now time.Time) []fleet.Report {
	learning := &x.host.limits.Learning
	reports := make([]fleet.Report, len(x.quotas))
	for i, q := range x.quotas {
		r := fleet.Report{Account: q.account, ID: quotaID(x.host.key, q.key), Spent: q.rates.Used(now), PausedUntil: q.pacer.PausedUntil(learning)}
		for _, b := range q.pacer.Budgets(now, learning) {
			r.Reported = append(r.Reported, fleet.Window{Name: b.Name, Unit: b.Unit, Limit: b.Limit, Remaining: b.Remaining, Reset: b.Reset.Sub(now)})
		}
		reports[i] = r
	}
	return reports
}

// run sends the request and acts on the reply. No lock may be held.
func (x *exchange) run() {
	h := x.host
	reply, err := h.fleet.call(x.Exchange)

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	effects := h.fleet.Apply(x.Exchange, reply, err, now)
	for _, q := range x.quotas {
		q.pacer.SharedBy(q.account.Members())
	}
	if !effects.PausedUntil.IsZero() {
		x.quotas[0].pacer.Pause(effects.PausedUntil, now)
	}
	h.followStore(effects, now)
	h.marked.addPath(&x.path)
	h.advance(now)
	h.rejectUnwilling(x.quotas[0], now)
	h.unpin(&x.path)
}

// call gives up on a store at the timeout, even one that ignores its context.
// It needs no lock.
func (s *sharedHost) call(x *fleet.Exchange) (fleet.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), x.Settings.Timeout)
	defer cancel()
	var reply fleet.Reply
	var ended atomic.Bool // by whichever side is first
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = x.Settings.Store(ctx, x.Request)
		if ended.Swap(true) {
			s.stuck.Add(-1)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-ctx.Done():
	}
	if ended.Swap(true) {
		err := <-done
		return reply, err
	}
	s.stuck.Add(1)
	return fleet.Reply{}, fmt.Errorf("no answer in %v", x.Settings.Timeout)
}

// followStore acts on a change in the store's health.
func (h *host) followStore(e fleet.Effects, now time.Time) {
	if e.ProbeAfter > 0 {
		time.AfterFunc(e.ProbeAfter, h.probeStore)
	}
	if e.Divided && !h.fleet.FailClosed {
		h.applyAllRates(now)
		for q := range h.quotas() {
			q.rates.Drain(now) // the fleet may just have used the burst
		}
	}
	if !e.Changed {
		return
	}
	notice := Notice{Kind: NoticeStoreDown, Quota: quotaID(h.key, quotaKey{}), Err: h.fleet.Err()}
	if notice.Err == nil {
		notice.Kind = NoticeStoreUp
		go h.reportHolds(slices.DeleteFunc(slices.Collect(h.quotas()), func(q *quota) bool { return !h.untold(q, now) }))
	}
	h.notify(notice)
	h.advanceAll(now)
}

// probeStore finds out whether the store is back, unless nobody needs to know.
func (h *host) probeStore() {
	h.mu.Lock()
	defer h.mu.Unlock()
	x := h.fleet.ContinueProbing(quotaID(h.key, quotaKey{}), h.waiting > 0)
	if x == nil {
		return
	}
	if h.fleet.stuck.Load() < maxStuck {
		h.mu.Unlock()
		reply, err := h.fleet.call(x)
		h.mu.Lock()
		now := time.Now()
		h.followStore(h.fleet.Apply(x, reply, err, now), now)
	}
	after, awaited := h.fleet.EndProbe()
	if after > 0 {
		time.AfterFunc(after, h.probeStore)
	}
	if awaited {
		h.advanceAll(time.Now())
	}
}

// reportCorrection tells the store, soon, that a call sent at sent cost extra
// more of unit.
func (h *host) reportCorrection(p *path, sent time.Time, unit string, extra int64) {
	if h.fleet == nil || extra == 0 || !p.own().account.Correct(sent, unit, extra) {
		return
	}
	path := *p
	time.AfterFunc(fleet.ReportDelay, func() {
		h.report(func(now time.Time) *exchange {
			if !path.own().account.EndDelay() || h.fleet.Err() != nil {
				return nil
			}
			x := h.newExchange(&path)
			x.Exchange = h.fleet.TellSettled(x.reports(now), now)
			return x
		})
	})
}

// report takes the lock, and sends the exchange that prepare returns, if any.
func (h *host) report(prepare func(now time.Time) *exchange) {
	h.mu.Lock()
	x := prepare(time.Now())
	h.mu.Unlock()
	if x != nil {
		x.run()
	}
}

// holdReport returns the exchange that tells the store of a hold on p, or nil.
func (h *host) holdReport(p *path, now time.Time) *exchange {
	if h.fleet.Err() != nil || !slices.ContainsFunc(p[:], func(q *quota) bool { return h.untold(q, now) }) {
		return nil
	}
	x := h.newExchange(p)
	x.Exchange = h.fleet.Tell(x.reports(now), now)
	return x
}

// untold reports whether the server holds q, which may be nil, and the store does not know.
func (h *host) untold(q *quota, now time.Time) bool {
	if q == nil || q.provisional() {
		return false
	}
	return !q.account.Knows(q.pacer.PausedUntil(&h.limits.Learning), now) || q.pacer.JustSpent()
}

// reportHolds tells the store of holds that no lease would carry, since a
// quota that is held asks for none.
func (h *host) reportHolds(quotas []*quota) {
	for _, q := range quotas {
		var p path
		p[q.key.level] = q
		h.report(func(now time.Time) *exchange { return h.holdReport(&p, now) })
	}
}
