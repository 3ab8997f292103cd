package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
)

// outageProbeEvery is the longest time between probes in an outage, and so how
// soon its end is noticed.
const outageProbeEvery = 1500 * time.Millisecond

// An outage is the evidence for one: the latest row of faults.
type outage struct {
	calls  []uint64 // the IDs of those on routes that have worked, up to OutageAfter
	latest uint64   // Seq
}

// begins takes in a fault, and reports whether it makes an outage. That takes so many
// different calls, in a row too long for the faults that the server usually has.
func (o *outage) begins(h *history, c *gate.Call, at attempt, proven bool, after int) bool {
	row, first := h.row(at)
	if first > o.latest {
		o.calls = nil
	}
	o.latest = max(o.latest, c.Seq)
	if proven && len(o.calls) < after && !slices.Contains(o.calls, c.ID) {
		o.calls = append(o.calls, c.ID)
	}
	return len(o.calls) >= after && row >= after && longRow(row, h.hazard(failed, first))
}

// failed takes in a fault, or a refusal that has nothing to do with our pace.
func (p *Pacer) failed(c *gate.Call, a *gate.Answer) gate.Advice {
	h, o, now := &p.history, p.opts, a.At
	at := h.settle(c, failed, now)
	proven := p.routes.proven(c.Route)
	p.routes.failed(c.Route, c.Seq)
	var advice gate.Advice
	if a.Fault == gate.Bare503 {
		p.bare503.met(now)
		p.search.uncount(c)
		advice.Unbudgeted = o.Refusals && o.OutageAfter > 0 && proven
	}
	switch {
	case o.Refusals && p.ceiling.explains(h, at, now) && !p.pause.on():
		advice.Held = true
	case o.OutageAfter <= 0, p.pause.cause == refused:
	case p.pause.on() && p.outlasted():
		p.pause, p.routes, p.outage = pause{}, routes{}, outage{} // as a host that has never answered
	case p.pause.on(), p.outage.begins(h, c, at, proven, o.OutageAfter):
		p.pause.extend(c, a, failed, h.latest, o.MinBackoff, outageProbeEvery, o)
		p.pause.until = min(p.pause.until, now.Add(o.MaxPause))
		advice.Held = true
	}
	return advice
}
