package pace

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// background is the share of refusals that is put down to chance before any test.
	// At this share it takes three in a row to close the way.
	background = 0.035

	// While calls are being lost, a probe costs only a call that would be lost anyway.
	// So the next comes within half the time that the pause has lasted, and within this.
	losingProbeEvery = 7500 * time.Millisecond
)

// refused takes in a call that the server turned away with "not now".
func (p *Pacer) refused(c *gate.Call, a *gate.Answer) gate.Advice {
	h, s, now := &p.history, &p.search, a.At
	learn := p.opts.Refusals && !a.Explained
	at := h.settle(c, refused, now)
	row, first := h.row(at)
	s.uncount(c)
	if c.Seq == p.pause.probe && c.Sent.Before(p.pause.stated) {
		p.waitsHold = true
	}
	capped := p.ceiling.calls > 0
	if learn && p.ceiling.explains(h, at, now) && capped && !p.pause.on() && !longRow(row, background) {
		s.sharing.changed(Turned)
		s.retestAt = now // any pace was learned from the same refusals, and is not needed
		return gate.Advice{Held: a.Wait == 0}
	}

	usual, tolerated := p.chances(c, a, learn)
	closes := p.pause.cause == refused || longRow(row, usual)
	switch {
	case !learn:
	case s.counted(c, first):
		if closes {
			s.reopen()
		}
	case closes || h.exceeds(tolerated, &s.current, at):
		s.stop(c, a, row)
	}
	if !closes {
		return gate.Advice{}
	}
	s.closedUntil(c.Sent.Add(a.LeastWait()))
	p.pause.extend(c, a, refused, h.latest, p.shortestBackoff(), p.longestBackoff(a), p.opts)
	return gate.Advice{Held: true}
}

// chances returns the share of refusals that holds no other call, and the share
// that slows none.
func (p *Pacer) chances(c *gate.Call, a *gate.Answer, learn bool) (usual, tolerated float64) {
	s := &p.search
	tolerated = s.tolerance.at(a.At)
	// A named wait is taken to be for all calls, unless that would cost them dearly
	// or has been wrong before.
	doubted := learn && (c.Hurried() || s.chance.found)
	forAll := (a.Wait > 0 || a.Spent()) && !doubted
	if forAll || !p.routes.anyServed() {
		return tolerated, tolerated
	}
	usual = max(tolerated, background, s.chance.hazard())
	// Under a pace, learned or configured, each refusal counts. So it does in a fleet,
	// whose members each see too few to tell.
	if s.paceAt(a.At) == 0 && c.Scout && !s.current.shared {
		tolerated = max(tolerated, background)
	}
	return usual, tolerated
}

// shortestBackoff returns the time to the first probe. Under a slow pace, that need be
// no sooner than a few calls would have gone.
func (p *Pacer) shortestBackoff() time.Duration {
	least := p.opts.MinBackoff
	if p.search.before.pace == 0 {
		return least
	}
	return max(least, min(limit.Seconds(4/p.search.before.pace), 8*least))
}

// longestBackoff returns the longest time to the next probe, if a names no wait.
func (p *Pacer) longestBackoff(a *gate.Answer) time.Duration {
	switch {
	case a.Fault == gate.Bare503:
		return outageProbeEvery
	case p.Losing(a.At):
		return min(losingProbeEvery, a.At.Sub(p.pause.began)/2)
	}
	return limit.Forever
}

// bare503 tells the 503s of a limiter such as nginx's from those of an outage: calls
// are admitted between them.
type bare503 struct {
	latest mono.Time // zero once a later call has been admitted
	eased  mono.Time // when that last happened
}

func (b *bare503) met(now mono.Time) { b.latest = now }

func (b *bare503) admitted(c *gate.Call, now mono.Time) {
	if !b.latest.IsZero() && !c.Sent.Before(b.latest) {
		*b = bare503{eased: now}
	}
}

// limitsWith503 reports whether a bare 503 for c is to be taken for a refusal.
func (p *Pacer) limitsWith503(c *gate.Call, now mono.Time) bool {
	return p.opts.Refusals && p.pause.cause != failed && p.routes.proven(c.Route) && now.Sub(p.bare503.eased) < memory
}
