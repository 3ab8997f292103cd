package sched

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// A level is a quota's place in its host's tree, from the narrowest up. Every
// call draws on one quota at the partition level, and on at most one at each
// of the others.
type level int8

const (
	bucketLevel    level = iota // a bucket that the server has named, or an inferred counter
	scopeLevel                  // calls that are inferred to be refused together
	routeLevel                  // one of Policy.Routes
	partitionLevel              // one partition, or the host if it has none
	totalLevel                  // Policy.TotalRates
	levels
)

// quotaKey tells a host's quotas apart. Names narrower than the level are empty.
type quotaKey struct {
	level     level
	partition string // a digest
	route     string
	bucket    string
	scope     scopeKey
}

// A path is the quotas that a call draws on, by level; nil where it has none.
type path [levels]*quota

// leaf returns the narrowest quota, in whose queue the call starts.
func (p *path) leaf() *quota { return p.above(-1) }

// above returns the next quota wider than l, or nil.
func (p *path) above(l level) *quota {
	for _, q := range p[l+1:] {
		if q != nil {
			return q
		}
	}
	return nil
}

// below returns the next quota narrower than l, or nil.
func (p *path) below(l level) *quota {
	for _, q := range slices.Backward(p[:l]) {
		if q != nil {
			return q
		}
	}
	return nil
}

// home returns the narrowest quota that will outlast the call, which counts as
// waiting there.
func (p *path) home() *quota {
	if q := p.leaf(); !q.provisional() {
		return q
	}
	return p.above(bucketLevel)
}

// own returns the narrowest quota that other processes know of too. The call
// takes its lease there.
func (p *path) own() *quota {
	if q := p[bucketLevel]; q != nil && !q.provisional() && !q.inferred() {
		return q
	}
	return p.base()
}

// A quota is the state of one limit-bearing thing.
type quota struct {
	key       quotaKey
	rates     limit.Set
	pacer     *pace.Pacer    // may be handed to another quota
	scopes    *scopes        // of a partition or a route, once it has shown a limit
	scopeName string         // of an inferred quota
	queue     *queue         // nil while no call stands in it
	deadlines *deadlines     // of all waiting calls that draw on it; nil if none
	account   *fleet.Account // nil without a Store

	users    int32 // calls waiting or in flight, which keep it from being forgotten
	waiting  int32 // calls whose home this is, wherever they stand
	inFlight int32
	retries  retryBudget
	paced    bool // a learned pace has been announced
}

// rulesFor returns the configured rates of a quota.
func (l *Limits) rulesFor(k quotaKey) []limit.Rule {
	switch k.level {
	case routeLevel:
		return l.RouteRules[k.route]
	case partitionLevel:
		return l.Rules
	case totalLevel:
		return l.TotalRules
	}
	return nil
}

// scouts reports whether a quota's first call goes alone. Where the user has
// given a pace, that is the one to start at; a window sets none.
func (l *Limits) scouts(k quotaKey) bool {
	switch {
	case k.level == scopeLevel:
		return true
	case !l.Learning.Headers || k.level == totalLevel:
		return false
	case k.level == bucketLevel:
		return true
	}
	isPace := func(r limit.Rule) bool { return r.Kind == limit.Bucket }
	return !slices.ContainsFunc(l.Rules, isPace) && !slices.ContainsFunc(l.rulesFor(k), isPace)
}

// demandOf returns what r asks of each of its quotas.
func (l *Limits) demandOf(r *Request) pace.Demand {
	return pace.Demand{Cost: r.Cost, Route: r.shape, Reserve: l.reserveFor(r)}
}

// reserveFor returns the share of each quota that r must leave.
func (l *Limits) reserveFor(r *Request) float64 {
	if r.Priority > 0 {
		return 0
	}
	return l.Reserve
}

// A hold is what keeps a call from going.
type hold struct {
	until  mono.Time
	reason Reason
	open   bool // it ends when a call in flight or the store answers, not at a time
}

func (h *hold) extend(until mono.Time, reason Reason) {
	if until.After(h.until) {
		h.until, h.reason = until, reason
	}
}

func (h *hold) blocks(now mono.Time) bool { return h.open || h.until.After(now) }

// holdOn returns what keeps r, whose path is p, from going first on q. If it is
// pressed for time, the waits that are optional are left out.
func (h *host) holdOn(q *quota, r *Request, p *path, pressed bool, now mono.Time) hold {
	var hold hold
	if !h.onLease() {
		hold.extend(q.rates.DueLeaving(h.limits.reserveFor(r), now, nil, r.Cost), Rate)
	}
	if !q.pacer.Calm(now) {
		h.addLearnedHold(&hold, q, r, pressed, now)
	}
	if q.key.level == partitionLevel && int(q.inFlight) >= h.limits.MaxInFlight {
		hold.open, hold.reason = true, InFlight
	}
	if h.fleet != nil {
		h.addStoreHold(&hold, q, r, p, now)
	}
	return hold
}

// addLearnedHold adds the wait that q's pacer sets for r.
func (h *host) addLearnedHold(hold *hold, q *quota, r *Request, pressed bool, now mono.Time) {
	d := h.limits.demandOf(r)
	d.Scout = q.pacer.Unanswered() && h.limits.scouts(q.key)
	w := q.pacer.Next(now, &d, &h.limits.Learning)
	if pressed {
		w.Eased = w.Paced
	}
	hold.extend(w.Eased, reasonOf(w.Cause))
	if w.Full {
		hold.open, hold.reason = true, Learned
	}
}

// heldUntil returns the time before which the server is known not to meet d.
func (q *quota) heldUntil(d *pace.Demand, l *Limits, now mono.Time) mono.Time {
	return q.pacer.Next(now, d, &l.Learning).Held
}

// Digest stands in for a secret wherever one must be told from another. It is
// the same in every process, so that a fleet can share a partition's quota.
func Digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	var text [32]byte
	hex.Encode(text[:], sum[:len(text)/2])
	return string(text[:])
}
