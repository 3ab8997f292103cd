package pace

// This file is how one Pacer passes the reported quotas on to another.

// QuotasOnly returns a Pacer that knows what p knows of reported quotas, and
// nothing of refusals. Like a clone, it has no call in flight.
func (p *Pacer) QuotasOnly() Pacer {
	clone := p.Clone()
	return Pacer{flight: clone.flight, meters: clone.meters}
}

// ForgetQuotas drops what p knows of reported quotas.
func (p *Pacer) ForgetQuotas() { p.meters = meters{} }
