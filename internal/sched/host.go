package sched

import (
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// A host is the quotas of one host or group, and the lock that guards them.
type host struct {
	key    string
	table  *Scheduler
	clock  dialect.Clock
	habits classify.Habits
	fleet  *sharedHost // nil without a Store

	mu       sync.Mutex
	settings *Settings
	limits   *Limits
	main     *quota // the usual, only quota: kept out of the map to spare it
	others   map[quotaKey]*quota
	seq      uint64 // numbers arrivals and attempts
	waiting  int    // calls
	dropped  bool   // from the table; a call that finds this looks again

	sortedAt uint64 // seq when many waiting calls were last sorted into scopes
	trimAt   int    // how many others there may be before idle counters are forgotten

	buckets   namedBuckets
	durations durations
	notices   notices
	marked    markedQueues

	lag      time.Duration // how far behind schedule a late timer left the queue
	laggedAt mono.Time
}

func newHost(key string, table *Scheduler, s *Settings) *host {
	h := &host{key: key, table: table, settings: s, limits: s.LimitsOf(key)}
	if s.Fleet.Store != nil {
		h.fleet = &sharedHost{Host: fleet.Host{Settings: s.Fleet}}
	}
	return h
}

// pathOf returns the quotas that r draws on, making those that are new.
func (h *host) pathOf(r *Request, now mono.Time) (p path) {
	h.addConfigured(r, &p, now)
	h.addLearned(r, &p, now)
	return p
}

// addConfigured puts in p the quotas that the settings give r.
func (h *host) addConfigured(r *Request, p *path, now mono.Time) {
	p[partitionLevel] = h.main
	if r.Partition != "" || h.main == nil || h.main.expired(h.limits, now) {
		p[partitionLevel] = h.quota(quotaKey{level: partitionLevel, partition: r.Partition}, now)
	}
	if r.Route != "" {
		p[routeLevel] = h.quota(quotaKey{level: routeLevel, partition: r.Partition, route: r.Route}, now)
	}
	if len(h.limits.TotalRules) > 0 {
		p[totalLevel] = h.quota(quotaKey{level: totalLevel}, now)
	}
}

// addLearned adds to them those that the server's answers have shown.
func (h *host) addLearned(r *Request, p *path, now mono.Time) {
	inferring := h.limits.InferScope && p.mayRegroup()
	if inferring {
		p[scopeLevel] = h.groupOf(r, p[partitionLevel], r.testing, now)
	}
	if h.limits.Learning.Headers && (inferring || h.buckets.changes > 0) {
		h.findBucket(r, p, now)
	}
	if inferring && p[partitionLevel].scopes != nil {
		h.applyHolds(r, p, now)
	}
}

// existing returns the quota for k, or nil.
func (h *host) existing(k quotaKey) *quota {
	if k.isMain() {
		return h.main
	}
	return h.others[k]
}

func (k *quotaKey) isMain() bool { return k.level == partitionLevel && k.partition == "" }

// quota returns the quota for k, making it if it is new.
func (h *host) quota(k quotaKey, now mono.Time) *quota {
	q := h.existing(k)
	if q != nil && !q.expired(h.limits, now) {
		return q
	}
	if q == nil {
		h.table.quotas.Add(1)
	}
	k.bucket = strings.Clone(k.bucket) // so as not to pin a response's headers
	q = &quota{key: k, pacer: new(pace.New(now)), scopeName: k.scope.name()}
	h.applyRates(q, now)
	switch {
	case k.isMain():
		h.main = q
	case h.others == nil:
		h.others = map[quotaKey]*quota{k: q}
	default:
		h.others[k] = q
	}
	return q
}

// applyRates gives q its configured rates or, without the store, its share.
func (h *host) applyRates(q *quota, now mono.Time) {
	rules := h.limits.rulesFor(q.key)
	if h.fleet != nil {
		rules = h.shareOf(q, rules)
	}
	q.rates.Apply(rules, now)
}

func (h *host) quotas() iter.Seq[*quota] {
	return func(yield func(*quota) bool) {
		if h.main != nil && !yield(h.main) {
			return
		}
		for _, q := range h.others {
			if !yield(q) {
				return
			}
		}
	}
}

func (h *host) forget(q *quota) {
	switch q {
	case h.main:
		h.main = nil
	case h.others[q.key]:
		delete(h.others, q.key)
	default:
		return
	}
	h.table.quotas.Add(-1)
}

// pin keeps a path's quotas while a call is using them.
func (h *host) pin(p *path) {
	for _, q := range p {
		if q != nil {
			q.users++
		}
	}
}

func (h *host) unpin(p *path) {
	for _, q := range p {
		if q != nil {
			h.unpinQuota(q)
		}
	}
}

func (h *host) unpinQuota(q *quota) {
	q.users--
	if q.users == 0 && q.provisional() {
		h.forget(q)
	}
}

// adopt brings the host up to s, which may be nil or old. Waiting calls stay
// where they are, but none goes until it has checked that it belongs there.
func (h *host) adopt(s *Settings, now mono.Time) {
	if s != nil && s.Version > h.settings.Version {
		h.apply(s, now)
	}
}

func (h *host) apply(s *Settings, now mono.Time) {
	h.settings, h.limits = s, s.LimitsOf(h.key)
	if h.fleet != nil {
		h.fleet.Settings = s.Fleet
	}
	for q := range h.quotas() {
		h.applyRates(q, now)
		if q.queue != nil {
			for _, t := range q.queue.tickets {
				t.signal()
			}
		}
	}
}
