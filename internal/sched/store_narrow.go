package sched

// This file keeps a reported quota that counts only some calls from holding all
// of a fleet's. A store knows nothing of kinds.

import (
	"math"

	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// unseenRoute stands for a route that has not been called.
const unseenRoute = math.MaxUint64

// withdrawNarrowWindows keeps the store from charging r, and holding it, for a
// window that has turned out not to count every call.
func (x *exchange) withdrawNarrowWindows(r *Request, now mono.Time) {
	for _, q := range x.quotas {
		if q.account.HasWindows() && (q.countedApart() || x.host.exempt(q.pacer, r.shape, now)) {
			q.account.WithdrawWindows()
		}
	}
}

func (q *quota) countedApart() bool {
	return q.scopes != nil && q.scopes.countersApart && q.scopes.counters.Divided()
}

// exempt reports whether a route is spared by a quota that others report. A call
// that must leave all of a quota is held by any that covers it.
func (h *host) exempt(p *pace.Pacer, route uint64, now mono.Time) bool {
	due := func(route uint64) mono.Time {
		return p.Next(now, &pace.Demand{Route: route, Reserve: 1}, &h.limits.Learning).Paced
	}
	return due(route).Before(due(0))
}

// sharedPause returns the end of q's pause, if that is to hold every call of the
// fleet. One that a spent quota of a few routes explains is not.
func (h *host) sharedPause(q *quota, now mono.Time) mono.Time {
	until := h.widePause(q, now)
	inferred := h.limits.InferScope && q.scopes != nil && !q.scopes.wideUntil.After(now)
	if !until.After(now) || !inferred || q.key.level != partitionLevel {
		return until
	}
	quotas := q.pacer.QuotasOnly()
	if quotas.State(now, &h.limits.Learning).Remaining == 0 && h.exempt(&quotas, unseenRoute, now) {
		return 0
	}
	return until
}
