package sched

import (
	"iter"
	"slices"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// A level says which setting a quota stands for, from the narrowest up.
type level int8

const (
	routeLevel     level = iota // one of Policy.Routes
	partitionLevel              // one partition, or the host if it has none
	totalLevel                  // Policy.TotalRates
	levels
)

// quotaKey tells a host's quotas apart. Names narrower than the level are empty.
type quotaKey struct {
	level     level
	partition string // a digest
	route     string
}

// A quota is the gate of something that the user has set apart.
type quota struct {
	host   *host
	key    quotaKey
	rates  limit.Set
	router *scope.Router // for the calls whose narrowest quota this is; nil until one comes
	pause  *pace.Pacer   // nil until the server has held all of its calls at once

	account *fleet.Account // nil without a Store
	paced   *fleet.Account // nil until some of its calls go at the fleet's pace
	buckets bucketAccounts

	routesHeld mono.Time // see routed

	used     mono.Time // when a call last left it
	users    int32     // calls waiting or in flight, which keep it from being forgotten
	inFlight int32
	retries  retryBudget
}

// Hold implements gate.Gate.
func (q *quota) Hold(c *gate.Call, now mono.Time) gate.Hold {
	h := q.host
	if !limit.Fits(h.limits.rulesFor(q.key), c.Cost) {
		return gate.Deny(gate.TooCostly)
	}
	var hold gate.Hold
	if q.account != nil {
		hold = q.account.Hold(c, now)
	} else {
		hold = gate.Sure(q.rates.DueLeaving(c.Reserve, now, c.Ahead, c.Cost), gate.Rate)
	}
	if q.pause != nil {
		hold = hold.And(q.pause.Hold(c, now))
	}
	if q.key.level == partitionLevel && int(q.inFlight) >= h.limits.MaxInFlight {
		hold = hold.And(gate.Full(gate.InFlight))
	}
	return hold
}

func (q *quota) learners() *scope.Router {
	if q.router == nil {
		q.router = scope.NewRouter(&q.host.options, &q.host.buckets, q.key.level == routeLevel)
	}
	return q.router
}

func (q *quota) pauser() *pace.Pacer {
	if q.pause == nil {
		q.pause = pace.New(&q.host.options)
	}
	return q.pause
}

// applyRules gives q its configured rates or, without the store, its share of them.
func (q *quota) applyRules(now mono.Time) {
	if rules := q.host.limits.rulesFor(q.key); q.host.store != nil {
		q.configure(rules, now)
	} else {
		q.rates.Apply(rules, now)
	}
	q.host.queue.Touch(q)
}

// routed is the gate above a partition's configured routes. They have learners of their
// own, and hear through it of a refusal that is taken for the whole host's.
type routed struct{ partition *quota }

func (r routed) Hold(*gate.Call, mono.Time) gate.Hold {
	return gate.Told(r.partition.routesHeld, gate.Pause)
}

// unrouted is the gate, always open, of a partition's calls that have no configured
// route. It stands beside the routes, so that its scopes take turns only with each other.
type unrouted struct{ partition *quota }

func (unrouted) Hold(*gate.Call, mono.Time) gate.Hold { return gate.Hold{} }

// quotas are those that a call draws on, by level; nil where it has none.
type quotas [levels]*quota

// base returns the narrowest.
func (qs quotas) base() *quota {
	if q := qs[routeLevel]; q != nil {
		return q
	}
	return qs[partitionLevel]
}

func (qs quotas) all() iter.Seq[*quota] {
	return func(yield func(*quota) bool) {
		for _, q := range qs {
			if q != nil && !yield(q) {
				return
			}
		}
	}
}

// quotasOf returns those that the settings give r, making any that are new.
func (h *host) quotasOf(r *Request, now mono.Time) (qs quotas) {
	qs[partitionLevel] = h.quota(quotaKey{level: partitionLevel, partition: r.Partition}, now)
	if r.Route != "" {
		qs[routeLevel] = h.quota(quotaKey{level: routeLevel, partition: r.Partition, route: r.Route}, now)
	}
	if len(h.limits.TotalRules) > 0 {
		qs[totalLevel] = h.quota(quotaKey{level: totalLevel}, now)
	}
	return qs
}

// quota returns the quota for k, making it if it is new.
func (h *host) quota(k quotaKey, now mono.Time) *quota {
	q := h.quotas[k]
	if q != nil && !q.expired(now) {
		return q
	}
	if q == nil {
		h.table.quotas.Add(1)
	}
	q = &quota{host: h, key: k, used: now}
	h.quotas[k] = q
	q.applyRules(now)
	return q
}

// pin keeps the quotas while a call is using them.
func (qs quotas) pin() {
	for q := range qs.all() {
		q.users++
	}
}

func (qs quotas) unpin(now mono.Time) {
	for q := range qs.all() {
		q.users, q.used = q.users-1, now
	}
}

// rulesFor returns the configured rates of a quota.
func (l *Limits) rulesFor(k quotaKey) []limit.Rule {
	switch k.level {
	case routeLevel:
		return l.RouteRules[k.route]
	case partitionLevel:
		return l.Rules
	}
	return l.TotalRules
}

// scouts reports whether the first call on a route, or on none, goes alone. Where the
// user has given a pace, that is the one to start at; a window sets none.
func (l *Limits) scouts(route string) bool {
	isPace := func(r limit.Rule) bool { return r.Kind == limit.Bucket }
	return l.Learning.Headers && !slices.ContainsFunc(l.Rules, isPace) && !slices.ContainsFunc(l.RouteRules[route], isPace)
}

// pace returns the slowest that is configured for requests on a route, or 0.
func (l *Limits) pace(route string) (slowest float64) {
	for _, rules := range [][]limit.Rule{l.Rules, l.RouteRules[route]} {
		for _, r := range rules {
			if r.Kind == limit.Bucket && r.Unit == limit.Requests && (slowest == 0 || r.PerSecond() < slowest) {
				slowest = r.PerSecond()
			}
		}
	}
	return slowest
}
