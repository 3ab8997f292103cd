package sched

// This file gives each quota its account with the store, and lets that consult the
// quota's learners.

import (
	"maps"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/meter"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// fewBuckets is how many accounts of named buckets a quota keeps without looking
// whether its Router still knows them.
const fewBuckets = 64

// bucketAccounts are those of the buckets that the server has named within a quota.
type bucketAccounts struct {
	byName map[string]*fleet.Account
	kept   int // by the last look
}

// configure gives q's account the rules, opening it if need be.
func (q *quota) configure(rules []limit.Rule, now mono.Time) {
	s := q.host.store
	s.settings = q.host.settings.Fleet
	if q.account == nil {
		q.account = s.Open(q.id(scope.ID{}), rules, &q.rates, &learner{quota: q})
	}
	q.account.Configure(rules, now)
}

func (q *quota) bucketAccount(name string) *fleet.Account {
	b := &q.buckets
	if a := b.byName[name]; a != nil {
		return a
	}
	if len(b.byName) >= max(fewBuckets, 2*b.kept) {
		maps.DeleteFunc(b.byName, func(name string, _ *fleet.Account) bool { return q.router.Meter(name) == nil })
		b.kept = len(b.byName)
	}
	if b.byName == nil {
		b.byName = map[string]*fleet.Account{}
	}
	b.byName[name] = q.host.store.Open(q.id(scope.ID{Bucket: name}), nil, new(limit.Set), &learner{quota: q, bucket: name})
	return b.byName[name]
}

// accountsOn returns those that a draws on if it takes route.
func (a *attempt) accountsOn(route scope.Route) (p fleet.Path) {
	if bucket := route.ID().Bucket; bucket != "" {
		p = append(p, a.quotas.base().bucketAccount(bucket))
	} else if route.Shared() {
		p = append(p, a.quotas.base().pacedAccount())
	}
	for q := range a.quotas.all() {
		p = append(p, q.account)
	}
	return p
}

// accounts yields all of the host's.
func (h *host) accounts(yield func(*fleet.Account) bool) {
	for _, q := range h.quotas {
		if !yield(q.account) || q.paced != nil && !yield(q.paced) {
			return
		}
		for _, a := range q.buckets.byName {
			if !yield(a) {
				return
			}
		}
	}
}

// A learner is the fleet.Learner of a quota, or of a named bucket within it.
type learner struct {
	*quota
	bucket  string
	counted bool // the store has had a count from the server
}

// meter returns the one that counts all of l's calls, or nil.
func (l *learner) meter() *meter.Meter {
	if l.router == nil {
		return nil
	}
	return l.router.Meter(l.bucket)
}

func (l *learner) Belief(now mono.Time) (b fleet.Belief) {
	m := l.meter()
	if b.Partial = m == nil || m.Partial(); !b.Partial {
		// The store needs the first count to keep a reserve, and a run may make one call.
		b.Urgent = m.JustSpent() || l.host.limits.Reserve > 0 && !l.counted && m.State(now).Counted
	}
	if p := l.sharedPacer(); p != nil {
		b.Turned, b.Urgent = p.Change() >= pace.Turned, b.Urgent || p.Change() == pace.Stopped
	}
	if l.bucket == "" && l.router != nil {
		b.PausedUntil = l.router.PausedUntil()
	}
	if l.bucket == "" && l.pause != nil {
		b.PausedUntil = max(b.PausedUntil, l.pause.PausedUntil())
	}
	return b
}

func (l *learner) TakeWindows(now mono.Time) (windows []fleet.Window) {
	m := l.meter()
	if m == nil {
		return nil
	}
	l.counted = l.counted || m.State(now).Counted
	for _, b := range m.Budgets(now) {
		windows = append(windows, fleet.Window{Name: b.Name, Unit: b.Unit, Limit: b.Limit, Remaining: b.Remaining, Reset: b.Reset.Sub(now)})
	}
	return windows
}

func (l *learner) Hear(h fleet.Hearsay, now mono.Time) {
	if l.bucket != "" || l.router == nil {
		return
	}
	if h.Search != nil {
		l.hearSearch(h.Search, now)
	}
	believed := now.Add(min(l.host.options.Belief, limit.Forever))
	for _, hold := range h.Holds {
		l.router.HearHold(hold.Scope, min(hold.Until, believed))
	}
	if h.PausedUntil.After(now) {
		// The lease holds every call until then. This has one go first afterwards.
		p := l.router.Pacer()
		p.Pause(h.PausedUntil, now)
		l.host.queue.Touch(p)
	}
}
