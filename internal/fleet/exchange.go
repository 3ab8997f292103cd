package fleet

// This file is a round trip to the store, and what comes of it.

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// An Exchange is one round trip to the store.
type Exchange struct {
	Request  Request
	Settings Settings

	path    Path // as in the request; empty for a probe
	settled []settlement
	began   mono.Time
	lead    time.Duration // as mono.Lead, by then
	epoch   uint32

	// If it asks for a lease.
	leases    *leases
	ahead     bool // no call waits for that yet
	tentative bool // the call can wait for longer than the request says
}

// IsProbe reports whether x only tries a store that is down.
func (x *Exchange) IsProbe() bool { return len(x.path) == 0 }

// Begin notes that the request goes out only now. It needs no lock.
func (x *Exchange) Begin(now mono.Time, lead time.Duration) {
	x.Request.delay(now.Sub(x.began))
	x.began, x.lead = now, lead
}

// newExchange returns one that tells the news of p's quotas.
func (c *Client) newExchange(p Path, now mono.Time) *Exchange {
	x := &Exchange{Settings: *c.settings, path: p, began: now, epoch: c.epoch}
	x.Request = Request{Member: c.settings.Member, Span: c.span()}
	for _, a := range p {
		x.Request.Quotas = append(x.Request.Quotas, a.takeNews(now))
	}
	return x
}

// Report returns the exchange that tells the store of what cannot wait for the
// next lease on p, or nil. It is to be asked after each answer from the server.
func (c *Client) Report(p Path, now mono.Time) *Exchange {
	for _, a := range p {
		if c.health.state != down && a.hasUrgentNews(now) {
			return c.newExchange(p, now)
		}
	}
	return nil
}

// Apply takes in the store's answer to x, and returns the gates that it may have changed.
func (c *Client) Apply(x *Exchange, r Reply, err error, now mono.Time) []gate.Gate {
	if x.leases != nil {
		x.leases.asking = false
	}
	if err != nil {
		c.fail(x, err, now)
	} else {
		c.succeed(x, r, now)
	}
	if x.IsProbe() {
		c.probeEnded(now)
		return nil
	}
	return []gate.Gate{x.path[0].Lease()}
}

func (c *Client) succeed(x *Exchange, r Reply, now mono.Time) {
	c.noteRoundTrip(now.Sub(x.began))
	for i, a := range x.path {
		a.stamp, a.failed = r.Stamp, false
		if i < len(r.Spent) {
			a.usage = usage{x.Request.Quotas[i].Rules, r.Spent[i], x.began, x.lead}
		}
		// Just after an outage, the store has yet to hear from the others.
		if i < len(r.Members) && (!c.health.divided() || r.Members[i] > a.members) {
			a.members = max(1, r.Members[i])
			c.members = a.members
		}
		a.hear(x, i, r, now)
	}
	c.storeAnswered(x, now)
	if x.leases != nil {
		c.takeLease(x, r, now)
	}
}

func (c *Client) fail(x *Exchange, err error, now mono.Time) {
	mishap := c.isMishap(x)

	// A store that failed to answer may have taken the request in all the same, so
	// only what is safe to tell twice is kept.
	for i, a := range x.path {
		a.failed = true
		a.told.forget(x.Request.Quotas[i])
	}
	for _, s := range x.settled {
		if s.N > 0 {
			x.path[0].settle(s.Settlement, s.at)
		}
	}
	if mishap {
		return
	}
	if x.leases != nil {
		x.missLease()
	}
	c.storeFailed(err, now)
}
