package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// outageProbeEvery is the longest time between probes in an outage, and so
	// how soon its end is noticed.
	outageProbeEvery = 1500 * time.Millisecond

	// Failures are in a row while at least outageShare of the calls sent from the
	// first to the last have failed. They come back sooner than the calls between
	// them that are served, and not quite in order.
	outageShare = 0.75

	// On a host that fails many calls anyway, a row must also be unusual times as
	// long as those, up to longestUsualRow, that ended within as many probes.
	unusual         = 3
	longestUsualRow = 16
)

// An outage is a row of failures. Once it has enough different calls, on routes
// that were served before, it holds all routes but those that have yet to fail,
// and lets one probe through at a time.
type outage struct {
	first, last uint64 // Seq of the failures
	failures    int
	calls       []uint64 // the different ones that count, by ID

	began     mono.Time // the hold; zero if there is none yet
	nextProbe mono.Time
	probed    mono.Time     // when the latest probe went, while it is out
	failRTT   time.Duration // how long the latest failure took to come
	probes    int
}

func (o *outage) down() bool { return o != nil && !o.began.IsZero() }

func (o *outage) clone() *outage {
	if o = copyOf(o); o != nil {
		o.calls, o.probed = slices.Clone(o.calls), 0
	}
	return o
}

// continues reports whether a failure of c is in a row with those before.
func (o *outage) continues(f *flight, c *Call) bool {
	if o == nil {
		return false
	}
	spanned := f.between(o.first, max(o.last, c.Seq))
	return o.down() || float64(o.failures+1) >= outageShare*spanned
}

// failed takes in a fault, or a refusal that sheds load, and reports whether an
// outage holds the call.
func (p *Pacer) failed(c *Call, now mono.Time, a *Answer, opts *Options, backoff func(int) time.Duration) (held bool) {
	counts := p.routes.wasServed(c.Route)
	p.routes.failed(c.Route, a.Fault == Unavailable)
	if opts.OutageAfter <= 0 {
		p.outage = nil
		return false
	}
	if !p.outage.continues(&p.flight, c) {
		p.outage = &outage{first: c.Seq}
	}
	o := p.outage
	o.first, o.last = min(o.first, c.Seq), max(o.last, c.Seq)
	o.failures++
	if !o.down() {
		if counts && len(o.calls) < opts.OutageAfter && !slices.Contains(o.calls, c.ID) {
			o.calls = append(o.calls, c.ID)
		}
		if len(o.calls) < opts.OutageAfter || float32(o.failures) < unusual*p.usualRow {
			return false
		}
		o.began = now
	}
	if now.Sub(o.began) >= opts.MaxPause {
		p.outage, p.routes = nil, routeHealth{} // as a host that has never answered
		return false
	}
	o.failRTT = now.Sub(c.Sent)
	if o.probes == 0 || c.Sent == o.probed {
		o.probes++
		o.probed, o.nextProbe = 0, now.Add(min(backoff(o.probes), outageProbeEvery))
	}
	o.nextProbe = max(o.nextProbe, now.Add(min(a.Wait, opts.MaxPause)))
	return true
}

// probeOutage takes in a call that the outage held, and reports whether it is a probe.
func (p *Pacer) probeOutage(c *Call) bool {
	o := p.outage
	failsWithin := max(answerWait, 2*o.failRTT)
	if !o.probed.IsZero() && c.Sent.Sub(o.probed) >= failsWithin && failsWithin < outageProbeEvery {
		p.endOutage(c.Sent) // the last probe would have failed by now
		return false
	}
	o.probed, o.nextProbe = c.Sent, c.Sent.Add(min(failsWithin, outageProbeEvery))
	return true
}

func (p *Pacer) endOutage(now mono.Time) {
	if p.outage.down() {
		p.hold.widen(now)
	}
	p.outage = nil
}

// served takes in a call that did not fail.
func (p *Pacer) served(c *Call, now mono.Time) {
	if p.outage != nil && c.Seq < p.outage.first {
		return // it was let in before the failures began
	}
	p.usualRow -= p.usualRow / minRegain
	if o := p.outage; o != nil && o.probes <= unusual {
		p.usualRow = max(p.usualRow, float32(min(o.failures, longestUsualRow)))
	}
	p.endOutage(now)
	if p.routes.served(c.Route) {
		p.infer().eased = now
	}
}

// limitsWith503 reports whether a bare 503 to c is taken for a refusal. It is
// where such 503s have lately come and gone on one route, as nginx's do.
func (p *Pacer) limitsWith503(c *Call, now mono.Time) bool {
	in := p.inferred
	if in == nil || in.eased.IsZero() || p.outage.down() || p.routes.broken(c.Route) {
		return false
	}
	return in.limits() || now.Sub(in.eased) < memory
}

// Explains503 reports whether bare 503s on route will soon prove to be a limit, an
// outage or a broken endpoint, as they do where calls were being served.
func (p *Pacer) Explains503(route uint64, o *Options) bool {
	return o.Refusals && o.OutageAfter > 0 && p.routes.wasServed(route)
}

// Failing reports whether calls on route are the ones that the queue is held
// for. Others should go ahead of them.
func (p *Pacer) Failing(route uint64) bool { return p.Probing() && p.routes.failing(route) }
