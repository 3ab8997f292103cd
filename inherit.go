package polite

import (
	"cmp"
	"time"
)

// inherit fills the zero fields of p, Group aside, from d.
func (p Policy) inherit(d Policy) Policy {
	if p.Rates == nil {
		p.Rates = d.Rates
	}
	if p.Routes == nil {
		p.Routes = d.Routes
	}
	if p.Costs == nil {
		p.Costs = d.Costs
	}
	if p.SafeRetry == nil {
		p.SafeRetry = d.SafeRetry
	}
	if p.Partition == nil {
		p.Partition = d.Partition
	}
	if p.TotalRates == nil {
		p.TotalRates = d.TotalRates
	}
	if p.RefusalStatuses == nil {
		p.RefusalStatuses = d.RefusalStatuses
	}
	if p.Refused == nil {
		p.Refused = d.Refused
	}
	if p.CheckRetry == nil {
		p.CheckRetry = d.CheckRetry
	}
	p.MaxInFlight = cmp.Or(p.MaxInFlight, d.MaxInFlight)
	p.MaxQueue = cmp.Or(p.MaxQueue, d.MaxQueue)
	p.MaxPause = cmp.Or(p.MaxPause, d.MaxPause)
	p.MaxWait = cmp.Or(p.MaxWait, d.MaxWait)
	bounds := p.backoff().or(d.backoff())
	p.MinBackoff, p.MaxBackoff = bounds.least, bounds.most
	p.Learning = cmp.Or(p.Learning, d.Learning)
	p.Spread = cmp.Or(p.Spread, d.Spread)
	p.Reserve = cmp.Or(p.Reserve, d.Reserve)
	p.Scope = cmp.Or(p.Scope, d.Scope)
	p.OutageAfter = cmp.Or(p.OutageAfter, d.OutageAfter)
	p.RetryBudget = cmp.Or(p.RetryBudget, d.RetryBudget)
	p.Bodies = cmp.Or(p.Bodies, d.Bodies)
	p.MaxAttempts = cmp.Or(p.MaxAttempts, d.MaxAttempts)
	p.MaxFaults = cmp.Or(p.MaxFaults, d.MaxFaults)
	p.AttemptTimeout = cmp.Or(p.AttemptTimeout, d.AttemptTimeout)
	p.Keys = cmp.Or(p.Keys, d.Keys)
	p.KeyHeader = cmp.Or(p.KeyHeader, d.KeyHeader)
	return p
}

// backoffBounds are a least and a greatest backoff. Zero means not given.
type backoffBounds struct{ least, most time.Duration }

func (p Policy) backoff() backoffBounds { return backoffBounds{p.MinBackoff, p.MaxBackoff} }

// or fills in b from other, as far as the bound that b gives allows.
func (b backoffBounds) or(other backoffBounds) backoffBounds {
	if b.most > 0 {
		other.least = min(other.least, b.most)
	}
	if other.most > 0 {
		other.most = max(other.most, b.least)
	}
	return backoffBounds{cmp.Or(b.least, other.least), cmp.Or(b.most, other.most)}
}
