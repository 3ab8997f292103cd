package pace

// This file is what it takes to divide a Pacer's calls among several.

import "github.com/polite/polite/internal/mono"

// Restrains reports whether what p has learned from refusals and faults still
// limits any call.
func (p *Pacer) Restrains(now mono.Time, o *Options) bool {
	return p.Probing() || p.inferred.limits() || p.PausedUntil(o).After(now)
}

// QuotasOnly returns a Pacer that knows what p knows of reported quotas, and
// nothing of refusals. Like a clone, it has no call in flight.
func (p *Pacer) QuotasOnly() Pacer {
	clone := p.Clone()
	return Pacer{flight: clone.flight, meters: clone.meters}
}

// ForgetQuotas drops what p knows of reported quotas.
func (p *Pacer) ForgetQuotas() { p.meters = meters{} }
