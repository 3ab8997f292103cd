package sched

// This file is what is sent to the store, and what comes of it.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/mono"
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
		if q != nil && !q.inferred() {
			x.quotas = append(x.quotas, q)
		}
	}
	return x
}

// reports takes the news of x's quotas.
func (x *exchange) reports(now mono.Time) []fleet.Report {
	learning := &x.host.limits.Learning
	reports := make([]fleet.Report, len(x.quotas))
	for i, q := range x.quotas {
		r := fleet.Report{Account: q.account, ID: quotaID(x.host.key, q.key), Spent: q.rates.Used(now), PausedUntil: x.host.sharedPause(q, now)}
		r.Holds = q.takeUntoldHolds(now)
		r.Pace = q.pacer.PaceToShare()
		for _, b := range q.pacer.Budgets(now, learning) {
			r.Reported = append(r.Reported, fleet.Window{Name: b.Name, Unit: b.Unit, Limit: b.Limit, Remaining: b.Remaining, Reset: b.Reset.Sub(now)})
		}
		reports[i] = r
	}
	return reports
}

// run sends the request and acts on the reply. No lock may be held.
func (x *exchange) run() {
	for x != nil {
		x = x.runOnce()
	}
}

// runOnce returns the exchange that has to follow x at once, if any.
func (x *exchange) runOnce() (next *exchange) {
	h := x.host
	reply, err := h.table.storeCalls.call(x.Exchange, &h.fleet.stuck)

	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	effects := h.fleet.Apply(x.Exchange, reply, err, now)
	for _, q := range x.path {
		if q != nil && q.inferred() {
			q.pacer.SharedBy(x.quotas[0].account.Members())
		}
	}
	for _, q := range x.quotas {
		q.pacer.SharedBy(q.account.Members())
	}
	next = x.exchangeHolds(effects.Holds, err, now)
	for i, pace := range effects.Paces {
		if q := x.quotas[i]; pace > 0 && h.limits.Learning.Refusals && q.pacer.LearnedPace() == 0 {
			q.pacer.StartAt(pace, now)
			q.account.StartedAt(q.pacer.LearnedPace())
		}
	}
	if !effects.Lapses.IsZero() {
		h.settleAfter(effects.Lapses.Sub(now)+fleet.ReportDelay, x.path, x.quotas[0].account.GiveBackLapsed)
	}
	if !effects.PausedUntil.IsZero() {
		h.pauseAll(x.quotas[0], effects.PausedUntil, now)
	}
	h.followStore(effects)
	h.marked.addPath(&x.path)
	h.advance(now)
	h.rejectUnwilling(x.quotas[0], now)
	h.unpin(&x.path)
	return next
}

// runFor sends x on behalf of r. It waits for that, so that the others know as
// soon as the caller does, even if the process then ends; but most of r's time
// is for its response.
func (x *exchange) runFor(r *Request) {
	patience := x.Settings.Timeout
	if !r.Deadline.IsZero() {
		patience = min(patience, r.Deadline.Sub(mono.Now())/optionalShare)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		x.run()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	case <-r.Context.Done():
	}
}

// followStore acts on a change in the store's health.
func (h *host) followStore(e fleet.Effects) {
	if e.ProbeAfter > 0 {
		time.AfterFunc(e.ProbeAfter, h.probeStore)
	}
	if !e.Changed {
		return
	}
	notice := Notice{Kind: NoticeStoreDown, Quota: quotaID(h.key, quotaKey{}), Err: h.fleet.Err()}
	if notice.Err == nil {
		notice.Kind = NoticeStoreUp
	}
	h.notify(notice)
	go h.refreshAll()
}

// refreshAll brings every quota up to date with the store's state. It lets go of
// the lock after each, since a host may have very many.
func (h *host) refreshAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for q := range h.quotas() {
		h.refresh(q, mono.Now())
		h.mu.Unlock()
		h.mu.Lock()
	}
}

func (h *host) refresh(q *quota, now mono.Time) {
	h.applyRates(q, now)
	if h.fleet.Refresh(q.account) {
		q.rates.Drain(now)
	}
	// No lease would carry a hold that the store has missed: a held quota asks for none.
	var p path
	p[q.key.level] = q
	if x := h.holdReport(&p, now); x != nil {
		go x.run()
	}
	h.marked.add(q)
	h.advance(now)
	h.rejectUnwilling(q, now)
}

// probeStore finds out whether the store is back, unless nobody needs to know.
func (h *host) probeStore() {
	h.mu.Lock()
	defer h.mu.Unlock()
	x := h.fleet.ContinueProbing(quotaID(h.key, quotaKey{}), h.waiting > 0, mono.Now())
	if x == nil {
		return
	}
	if h.fleet.stuck.Load() < maxStuck {
		h.mu.Unlock()
		reply, err := h.table.storeCalls.call(x, &h.fleet.stuck)
		h.mu.Lock()
		h.followStore(h.fleet.Apply(x, reply, err, mono.Now()))
	}
	after, awaited := h.fleet.EndProbe()
	if after > 0 {
		time.AfterFunc(after, h.probeStore)
	}
	if awaited {
		go h.refreshAll()
	}
}

// reportCorrection tells the store, soon, that p's call, charged at the time
// given, cost extra more of unit.
func (p *Permit) reportCorrection(charged mono.Time, unit string, extra int64) {
	h, account := p.host, p.path.own().account
	if h.fleet == nil || extra == 0 || !account.Correct(charged, p.booking, unit, extra) {
		return
	}
	h.settleAfter(fleet.ReportDelay, p.path, func(mono.Time) bool { return account.EndDelay() })
}

// settleAfter sends the store the corrections for p after a delay, if there is
// a need by then.
func (h *host) settleAfter(delay time.Duration, p path, needed func(now mono.Time) bool) {
	time.AfterFunc(delay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		now := mono.Now()
		if needed(now) && h.fleet.Err() == nil {
			x := h.newExchange(&p)
			x.Exchange = h.fleet.TellSettled(x.reports(now), now)
			go x.run()
		}
	})
}

// holdReport returns the exchange that tells the store of a hold on p, or nil.
func (h *host) holdReport(p *path, now mono.Time) *exchange {
	if h.fleet.Err() != nil || !slices.ContainsFunc(p[:], func(q *quota) bool { return h.untold(q, now) }) {
		return nil
	}
	x := h.newExchange(p)
	x.Exchange = h.fleet.Tell(x.reports(now), now)
	return x
}

// untold reports whether the server holds calls of q, which may be nil, and the store does not know.
func (h *host) untold(q *quota, now mono.Time) bool {
	if q == nil || q.provisional() || q.inferred() {
		return false
	}
	return !q.account.Knows(h.sharedPause(q, now), now) || q.hasUntoldHolds() || q.pacer.JustSpent() || h.firstCountUntold(q, now)
}

// firstCountUntold reports whether the store needs the server's first count on q
// to keep a reserve. It would ride on the next lease, but a run may make one call.
func (h *host) firstCountUntold(q *quota, now mono.Time) bool {
	return h.limits.Reserve > 0 && q.account.AnsweredOnce() && q.pacer.State(now, &h.limits.Learning).Remaining >= 0
}
