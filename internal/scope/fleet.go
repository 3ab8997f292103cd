package scope

// This file is what a Router tells the other members of a fleet, and hears from
// them. A store knows nothing of kinds, so it is told a pause or a quota only if
// that covers every call, and narrow holds by their names.

import (
	"github.com/polite/polite/internal/meter"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// Pacer returns the one that stands for the whole Router: that of its only group
// while no call is known to be spared, and otherwise that of the rest.
func (r *Router) Pacer() *pace.Pacer {
	if all := r.groups.all; len(all) == 1 && all[0].pacer.id == (ID{}) {
		return all[0].pacer.Pacer
	}
	return r.groups.rest.Pacer
}

// Meter returns that of a named bucket, or with "" the Router's own. It is nil if
// there is none, or if the server counts the bucket's calls in several counters.
func (r *Router) Meter(bucket string) *meter.Meter {
	q := r.quotas.byKey[quotaKey{bucket: bucket}]
	if q == nil || r.quotas.counters.Divided() && bucket == "" {
		return nil
	}
	return q.meter
}

// Meter returns the one that rt's calls draw on.
func (rt Route) Meter() *meter.Meter { return rt.quota.meter }

// PausedUntil returns the end of the pause that covers all of the Router's calls.
func (r *Router) PausedUntil() mono.Time {
	until := r.groups.rest.PausedUntil()
	for _, g := range r.groups.all {
		if g.wide() {
			until = max(until, g.pacer.PausedUntil())
		}
	}
	if q := r.quotas.byKey[quotaKey{}]; r.Meter("") != nil && q.pacer != nil && !q.meter.Partial() {
		until = max(until, q.pacer.PausedUntil())
	}
	return until
}

// wide reports whether calls have been refused whatever their path and
// credential, and none is known to be spared.
func (g *group) wide() bool {
	p := g.pattern()
	oneCaller := p.fixed.has(credential) && p.values[credential] != 0
	return !p.fixed.has(firstSegment) && !oneCaller && g.pacer.id == ID{}
}

// NarrowHold returns the hold on c, which has just been refused, if that lasts
// beyond PausedUntil.
func (r *Router) NarrowHold(c *Call, now mono.Time) (name string, until mono.Time, ok bool) {
	covered := c.Kind.anyID()
	if q := r.quotas.find(c, now); q.pacer != nil {
		until = q.pacer.PausedUntil()
	}
	if g := r.groups.find(&c.Kind); g != nil && g.pacer.PausedUntil().After(until) {
		covered, until = c.Kind.exact().only(^(g.anyRare | g.anyCommon)), g.pacer.PausedUntil()
	}
	return covered.name().String(), until, until.After(max(now, r.PausedUntil()))
}

// HearHold takes in a narrow hold that another member has met. Waiting calls find
// it as they are about to go.
func (r *Router) HearHold(name string, until mono.Time) {
	if n, ok := ParseName(name); ok && r.options.Scopes {
		r.holds.add(n, until)
		r.heldUntil = max(r.heldUntil, until)
	}
}
