package sched

import (
	"sync"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Charge is the cost of a call that has ended, which may still be corrected.
// It is safe for concurrent use.
type Charge struct {
	mu      sync.Mutex // taken before a host's
	attempt attempt    // only what says where and when it was charged

	added   limit.Amount // the latest that settling added
	addedAt mono.Time
}

// Charge returns what p was charged. It is for after Done.
func (p Permit) Charge() *Charge {
	a := p.attempt
	return &Charge{attempt: attempt{host: a.host, settings: a.settings, call: a.call, quotas: a.quotas, route: a.route, booking: a.booking}}
}

// Settle corrects the cost in unit to n.
func (c *Charge) Settle(unit string, n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := &c.attempt
	for settled := false; !settled; {
		h := a.host
		h.do(func(now mono.Time) {
			// The host may have been forgotten during a long response.
			if settled = !h.dropped || n <= a.call.Cost.Of(unit); settled {
				c.settle(unit, n, now)
			} else {
				a.host = h.table.host(h.key, h.settings)
			}
		})
	}
}

func (c *Charge) settle(unit string, n int64, now mono.Time) {
	a := &c.attempt
	h, extra := a.host, n-a.call.Cost.Of(unit)
	switch {
	case extra > 0:
		for q := range a.quotas.all() { // and so may its quotas
			a.quotas[q.key.level] = h.quota(q.key, now)
		}
		c.added, c.addedAt = limit.Amount{Unit: unit, N: extra}, now
	case a.settings != h.settings:
		return // today's rates may never have been charged for it
	case c.added.Unit == unit:
		// That was charged when it was added, so it is given back first.
		back := min(-extra, c.added.N)
		h.correct(a, c.addedAt, unit, -back, now)
		c.added.N -= back
		extra += back
	}
	h.correct(a, a.call.Sent, unit, extra, now)
	a.call.Cost = a.call.Cost.With(unit, n)
}

// correct changes by extra what a's rates were charged at the time given.
func (h *host) correct(a *attempt, charged mono.Time, unit string, extra int64, now mono.Time) {
	for q := range a.quotas.all() {
		q.rates.Settle(charged, now, unit, extra)
		h.queue.Touch(q)
	}
	h.storeCorrect(a, charged, limit.Amount{Unit: unit, N: extra}, now)
}
