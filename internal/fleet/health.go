package fleet

// This file is how a host goes on when the store fails: on its own share of the
// rates, while the store is probed in the background.

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A failed store is tried again after firstProbeDelay, doubling to
	// maxProbeDelay. The first is short because the others may not have noticed a
	// brief failure, and are then taking the whole rate.
	firstProbeDelay = 50 * time.Millisecond
	maxProbeDelay   = time.Second

	// rejoinLead is how early a member that still keeps to its share asks for a
	// lease, so that the wait for its slot does not come out of that share.
	rejoinLead = 50 * time.Millisecond

	// probeRoute names the quota on which the store is tried. No route's pattern
	// lacks a slash, so the probe touches nothing that counts.
	probeRoute = "probe"
)

type storeState int8

const (
	up        storeState = iota
	down                 // calls go on their share, or fail if the client fails closed
	rejoining            // calls take leases again, and keep to their share as well
)

type probeState int8

const (
	resting  probeState = iota // the store is up, or no call has come since the last probe
	checking                   // a call has ended the rest, and what is known is old
	retrying                   // a probe is out, or on the agenda
)

// health is the state of the store, as one host sees it.
type health struct {
	state    storeState
	err      error     // why it is down
	answered mono.Time // when the latest exchange that it answered began
	rejoined mono.Time // when rejoining ends

	probe   probeState
	wanted  bool // a call has come since the last probe
	backoff gate.Backoff
}

func (h *health) divided() bool { return h.state != up }

// Err returns why the store is down, or nil if it is not.
func (c *Client) Err() error { return c.health.err }

// onLease reports whether the store decides the configured rates.
func (c *Client) onLease() bool { return c.health.state != down || c.settings.FailClosed }

// Hold makes a a gate: the wait for its configured rates, as far as this member
// keeps to them by itself.
func (a *Account) Hold(call *gate.Call, now mono.Time) gate.Hold {
	c := a.client
	due := a.rates.DueLeaving(call.Reserve, now, call.Ahead, call.Cost)
	switch {
	case !c.onLease():
		return gate.Sure(due, gate.Rate)
	case c.health.state == rejoining && !c.settings.FailClosed:
		return gate.Likely(min(due.Add(-rejoinLead), c.health.rejoined), gate.Rate)
	case call.Ahead != nil && call.Ahead.Calls() > 0:
		return gate.Sure(due, gate.Rate) // the fleet's others can only make it later
	}
	return gate.Hold{}
}

// applyShare gives a's rates the configured rules or, without the store, its share.
func (a *Account) applyShare(now mono.Time) {
	c, rules := a.client, a.rules
	if c.health.divided() && !c.settings.FailClosed {
		rules = limit.Divide(rules, cmp.Or(a.members, max(c.members, c.settings.Size)), c.batches)
	}
	a.rates.Apply(rules, now)
}

func (c *Client) applyShares(now mono.Time) {
	for a := range c.accounts {
		a.applyShare(now)
	}
	c.agenda.changed = true
}

// isMishap reports whether the failure of x says nothing of the store, which has
// answered a later request. One quota's second in a row is no accident.
func (c *Client) isMishap(x *Exchange) bool {
	return c.health.state != down && c.health.answered.After(x.began) && len(x.path) > 0 && !x.path[0].failed
}

func (c *Client) storeFailed(err error, now mono.Time) {
	h := &c.health
	was := h.state
	h.state, h.err = down, err
	if h.probe == resting {
		c.retryLater(now)
	}
	if was != down {
		c.applyShares(now)
	}
	if was == up && !c.settings.FailClosed {
		for a := range c.accounts {
			a.rates.Drain(now) // the fleet may just have used the burst
		}
	}
}

func (c *Client) storeAnswered(x *Exchange, now mono.Time) {
	h := &c.health
	h.answered = max(h.answered, x.began)
	if len(x.path) > 0 {
		h.backoff = gate.Backoff{} // a store that answers only probes is not well
	}
	if h.state != down {
		return
	}
	// Twice, since a client library may have a delay of its own to redial.
	h.state, h.err, h.rejoined = rejoining, nil, now.Add(2*(maxProbeDelay+c.settings.Timeout))
	c.agenda.at(h.rejoined, c.rejoin)
	c.agenda.changed = true

	// No lease would carry a hold that the store has missed: a held quota asks for none.
	for a := range c.accounts {
		if x := c.Report(Path{a}, now); x != nil {
			c.agenda.send(x)
		}
	}
}

func (c *Client) rejoin(now mono.Time) {
	if h := &c.health; h.state == rejoining && !now.Before(h.rejoined) {
		h.state = up
		c.applyShares(now)
	}
}

// wantStore notes that a call needs to know whether the store is still down.
func (c *Client) wantStore(now mono.Time) {
	h := &c.health
	if h.state != down {
		return
	}
	h.wanted = true
	if h.probe == resting {
		h.probe = checking
		c.probe(now)
	}
}

// probe finds out whether the store is back, unless nobody needs to know.
func (c *Client) probe(now mono.Time) {
	h := &c.health
	if h.state != down || !h.wanted && !c.agenda.waiting {
		h.probe = resting
		return
	}
	h.wanted = false
	id := c.host
	id.Route = probeRoute
	x := c.newExchange(nil, now)
	x.Request.Quotas = []Quota{{ID: id}}
	c.agenda.send(x)
}

func (c *Client) probeEnded(now mono.Time) {
	h := &c.health
	if h.probe == checking && c.settings.FailClosed {
		c.agenda.changed = true // calls have been waiting for it
	}
	h.probe = resting
	if h.state == down {
		c.retryLater(now)
	}
}

func (c *Client) retryLater(now mono.Time) {
	c.health.probe = retrying
	c.agenda.at(now.Add(c.health.backoff.Next(firstProbeDelay, maxProbeDelay)), c.probe)
}
