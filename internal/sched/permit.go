package sched

import (
	"sync"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// A Permit is leave to send one attempt, charged to every quota of its path.
// The zero Permit is closed.
type Permit struct {
	call     pace.Call
	host     *host
	path     path
	pacers   [levels]*pace.Pacer // that were charged, whichever quotas have them now
	settings *Settings           // that it was charged under
	booking  int64               // of its lease from the store
	open     bool                // the quotas are yet to hear how it went
	probe    bool

	freeRetry bool // its fault does not draw on the retry budget
}

// grant charges r to its pinned path and fills in its permit.
func (h *host) grant(r *Request, p *path, due, now mono.Time, queued bool, permit *Permit) {
	h.seq++
	*permit = Permit{}
	permit.host, permit.path, permit.settings, permit.open = h, *p, h.settings, true
	c := &permit.call
	c.Seq, c.Sent, c.Queued, c.Waiting = h.seq, now, queued, p.home().waiting
	c.ID, c.Route, c.Cost, c.Reserve = r.id, r.shape, r.Cost, h.limits.reserveFor(r)
	slot := h.takeSlot(due, now)
	var backlog time.Duration
	if h.fleet != nil {
		account, shared := p.own().account, h.callOf(r)
		permit.booking = h.fleet.Spend(account, shared, now)
		backlog = h.fleet.Backlog(account, shared)
	}
	for l, q := range p {
		if q == nil {
			continue
		}
		permit.pacers[l] = q.pacer
		q.rates.Spend(slot, now, r.Cost)
		q.inFlight++
		probe := q.pacer.Sent(c, q.pacer.Backdate(slot, backlog))
		permit.probe = permit.probe || probe
	}
	if !r.accepted {
		p[partitionLevel].retries.earn(h.limits.RetryBudget)
	}
	if h.fleet != nil {
		h.askAhead(r, p, now)
	}
}

// Sent returns when the permit was given.
func (p *Permit) Sent() mono.Time { return p.call.Sent }

// Clock returns what is known of the host's clock. It needs no lock.
func (p *Permit) Clock() *dialect.Clock { return &p.host.clock }

// Habits returns what is known of the host's way of refusing. It needs no lock.
func (p *Permit) Habits() *classify.Habits { return &p.host.habits }

// Release ends the flight of a call whose Result had BodyOpen.
func (p *Permit) Release() {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	p.endFlight()
	p.host.advance(mono.Now())
}

func (p *Permit) endFlight() {
	for _, q := range &p.path {
		if q != nil {
			q.inFlight--
			p.host.unpinQuota(q)
			p.host.marked.add(q)
		}
	}
}

// Cancel ends a permit on which nothing was sent.
func (p *Permit) Cancel() {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	now := mono.Now()
	p.refund(now)
	p.abandon(now)
	p.host.advance(now)
}

// Abandon ends a permit that is still open and has no result, as after a panic.
func (p *Permit) Abandon() {
	if !p.open {
		return
	}
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	now := mono.Now()
	p.abandon(now)
	p.host.advance(now)
}

func (p *Permit) abandon(now mono.Time) {
	p.open = false
	for _, pacer := range p.pacers {
		if pacer != nil {
			pacer.Answered(&p.call, now, &pace.Answer{}, &p.host.limits.Learning, nil)
		}
	}
	p.endFlight()
}

// refund gives back what a refused or unsent attempt would have spent on the
// work itself. It still counts as a request.
func (p *Permit) refund(now mono.Time) {
	if p.settings != p.host.settings {
		return // today's rates may never have been charged for it
	}
	for _, a := range p.call.Cost {
		if a.Unit == limit.Requests {
			continue
		}
		for _, q := range p.path {
			if q != nil {
				q.rates.Cancel(p.call.Sent, now, a.Unit, a.N)
			}
		}
		p.reportCorrection(p.call.Sent, a.Unit, -a.N)
		p.call.Cost = p.call.Cost.With(a.Unit, 0)
	}
}

// SpendRetry takes a retry after a fault out of the budget, if there is one left.
func (p *Permit) SpendRetry() bool {
	if p.freeRetry {
		return true
	}
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.path[partitionLevel].retries.spend(p.host.limits.RetryBudget)
}

// A Charge is the cost of a call that has ended, which may still be corrected.
// It is safe for concurrent use.
type Charge struct {
	mu     sync.Mutex // taken before a host's
	permit Permit

	// The latest amount that settling added.
	addedUnit string
	added     int64
	addedAt   mono.Time
}

// Charge returns what p was charged.
func (p *Permit) Charge() *Charge { return &Charge{permit: *p} }

// Settle corrects the cost in unit to n.
func (c *Charge) Settle(unit string, n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.permit
	extra := n - p.call.Cost.Of(unit)

	// The host and its quotas may have been forgotten during a long response.
	p.host.mu.Lock()
	for extra > 0 && p.host.dropped {
		old, settings := p.host, p.host.settings
		old.mu.Unlock()
		p.host = old.table.host(old.key, settings)
		p.host.mu.Lock()
	}
	h, now := p.host, mono.Now()
	defer h.mu.Unlock()
	h.adopt(h.table.settings.Load(), now)

	switch {
	case extra > 0:
		p.renewPath(now)
		c.addedUnit, c.added, c.addedAt = unit, extra, now
	case p.settings != h.settings:
		return // today's rates may never have been charged for it
	case c.addedUnit == unit:
		// That was charged when it was added, so it is given back first.
		back := min(-extra, c.added)
		p.correct(c.addedAt, now, unit, -back)
		c.added -= back
		extra += back
	}
	p.correct(p.call.Sent, now, unit, extra)
	p.call.Cost = p.call.Cost.With(unit, n)
	h.marked.addPath(&p.path)
	h.advance(now)
}

func (p *Permit) renewPath(now mono.Time) {
	for l, q := range p.path {
		if q != nil && !q.provisional() {
			p.path[l] = p.host.quota(q.key, now)
		}
	}
}

// correct changes by extra what the rates were charged at the time given.
func (p *Permit) correct(charged, now mono.Time, unit string, extra int64) {
	for _, q := range p.path {
		if q != nil {
			q.rates.Settle(charged, now, unit, extra)
		}
	}
	p.reportCorrection(charged, unit, extra)
}
