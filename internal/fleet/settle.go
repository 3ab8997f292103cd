package fleet

// This file is the corrections that the store has yet to hear of.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// reportDelay gathers settled costs, most of which then ride on a lease.
	// A pause that grows by less is not worth a report of its own either.
	reportDelay = 100 * time.Millisecond

	// maxSettlements is how many are kept apart before they are added together.
	maxSettlements = 16
)

// A settlement is a Settlement whose Age is counted from at, unless that is zero.
type settlement struct {
	Settlement
	at mono.Time
}

func (s *settlement) resembles(t settlement) bool {
	datedAlike := s.at.IsZero() == t.at.IsZero() && (s.Booking == 0) == (t.Booking == 0)
	return s.Unit == t.Unit && s.Unsent == t.Unsent && (s.N > 0) == (t.N > 0) && datedAlike
}

// settle notes a correction for the store. Two that are added together take the
// earlier time, with which a store gives back no more than it should.
func (a *Account) settle(s Settlement, at mono.Time) {
	if s.N == 0 {
		return
	}
	if s.N > 0 || len(a.settled) >= maxSettlements {
		for i := range slices.Backward(a.settled) {
			if old := &a.settled[i]; old.resembles(settlement{s, at}) {
				old.N, old.at, old.Booking = old.N+s.N, min(old.at, at), min(old.Booking, s.Booking)
				return
			}
		}
	}
	a.settled = append(a.settled, settlement{s, at})
}

// Correct notes that a call on p, charged at a time on the lease with this booking,
// cost extra more of a unit.
func (c *Client) Correct(p Path, charged mono.Time, booking int64, extra limit.Amount, now mono.Time) {
	if extra.N > 0 {
		charged, booking = 0, 0 // it is charged from now, as without a store
	}
	a := p[0]
	a.settle(Settlement{Unit: extra.Unit, N: extra.N, Booking: booking}, charged)
	if a.reporting || len(a.settled) == 0 {
		return
	}
	a.reporting = true
	c.agenda.at(now.Add(reportDelay), func(now mono.Time) {
		a.reporting = false
		c.sendSettled(p, now)
	})
}

// sendSettled tells the store of the corrections for p that no lease has carried.
func (c *Client) sendSettled(p Path, now mono.Time) {
	if len(p[0].settled) > 0 && c.health.state != down {
		c.agenda.send(c.withSettled(p, now))
	}
}

// withSettled is newExchange with the corrections for the calls that draw on p.
func (c *Client) withSettled(p Path, now mono.Time) *Exchange {
	x, a := c.newExchange(p, now), p[0]
	x.settled, a.settled = a.settled, nil
	for _, s := range x.settled {
		if !s.at.IsZero() {
			s.Age = now.Sub(s.at)
		}
		x.Request.Settled = append(x.Request.Settled, s.Settlement)
	}
	return x
}
