package polite

import (
	"context"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/pace"
)

// A host is the quotas of one host or group, and the lock that guards them.
type host struct {
	key   string
	table *table
	clock dialect.Clock

	fleet *fleet // nil without a Store

	mu      sync.Mutex
	version uint64 // of the settings that policy comes from
	policy  *policy
	main    *quota // the usual, only quota: kept out of the map to spare it
	others  map[quotaKey]*quota
	seq     uint64 // numbers arrivals and attempts
	dropped bool   // from the table; a call that finds this looks again

	buckets  match.Buckets
	learned  uint32   // counts changes to buckets
	scouting []*quota // provisional ones, whose calls wait for a scout

	lag      time.Duration // how far behind schedule a late timer left the queue
	laggedAt time.Time
}

func newHost(key string, t *table, s *settings) *host {
	h := &host{key: key, table: t, version: s.version, policy: s.policyOf(key)}
	if s.fleet.store != nil {
		h.fleet = &fleet{fleetSettings: s.fleet}
	}
	return h
}

// A claim is what a call asks of a host.
type claim struct {
	settings *settings
	policy   *policy
	hostKey  string

	partition    string
	route        string
	method, path string
	routeHash    uint64
	id           uint64 // the order of its first arrival

	rank
	cost     limit.Cost
	deadline time.Time
	write    bool
	noWait   bool
	accepted bool // it has been in a queue, so MaxQueue no longer applies
	ctx      context.Context
}

// unknownBucket begins the name of a provisional quota. No header holds it.
const unknownBucket = '\x00'

// pathOf returns the quotas that c draws on, making those that are new.
func (h *host) pathOf(c *claim, now time.Time) (p path) {
	p[partitionLevel] = h.quota(quotaKey{level: partitionLevel, partition: c.partition}, now)
	if c.route != "" {
		p[routeLevel] = h.quota(quotaKey{level: routeLevel, partition: c.partition, route: c.route}, now)
	}
	if len(h.policy.totalRules) > 0 {
		p[totalLevel] = h.quota(quotaKey{level: totalLevel}, now)
	}
	if h.learned > 0 && h.policy.learning.Headers {
		p[bucketLevel] = h.bucketOf(c, now)
	}
	return p
}

// bucketOf returns the quota of the named bucket that c is known to draw on.
// For a new route it is a provisional one, which lets a scout ask first.
func (h *host) bucketOf(c *claim, now time.Time) *quota {
	name := h.buckets.Find(c.method, c.path)
	if name == noBucket {
		return nil
	}
	if name == "" {
		name = string(unknownBucket) + digest(c.method+" "+c.path)
	}
	return h.quota(quotaKey{bucketLevel, c.partition, c.route, name}, now)
}

// noBucket is remembered for a route whose responses name no bucket.
const noBucket = "\x00"

// learnBucket records the bucket that a response named, or that it named none,
// and returns its quota.
func (h *host) learnBucket(c *claim, name string, now time.Time) *quota {
	if name == "" {
		if h.learned > 0 && h.buckets.Find(c.method, c.path) == "" {
			h.buckets.Learn(c.method, c.path, noBucket)
			h.learned++
		}
		return nil
	}
	if resource := dialect.Resource(c.path); resource != "" {
		name += resourceMark + digest(resource)
	}
	if h.buckets.Learn(c.method, c.path, name) {
		h.learned = max(1, h.learned+1)
	}
	return h.quota(quotaKey{bucketLevel, c.partition, c.route, name}, now)
}

// resourceMark joins a bucket's name to the digest of the resource it is for.
const resourceMark = "#"

// quota returns the quota for k, making it if it is new.
func (h *host) quota(k quotaKey, now time.Time) *quota {
	isMain := k.level == partitionLevel && k.partition == ""
	q := h.main
	if !isMain {
		q = h.others[k]
	}
	if q != nil && !q.expired(h.policy, now) {
		return q
	}
	if q == nil {
		h.table.quotas.Add(1)
	}
	k.bucket = strings.Clone(k.bucket) // so as not to pin a response's headers
	q = &quota{key: k, pacer: pace.New(now)}
	h.applyRates(q, now)
	switch {
	case isMain:
		h.main = q
	case h.others == nil:
		h.others = map[quotaKey]*quota{k: q}
	default:
		h.others[k] = q
	}
	return q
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
		if q == nil {
			continue
		}
		if q.users--; q.users == 0 && q.provisional() {
			h.forget(q)
		}
	}
}

func (h *host) update(s *settings) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.adopt(s, time.Now())
}

// adopt brings the host up to s, unless it is there already. Waiting calls stay
// where they are, but none goes until it has checked that it belongs there.
func (h *host) adopt(s *settings, now time.Time) {
	if s.version <= h.version {
		return
	}
	h.version, h.policy = s.version, s.policyOf(h.key)
	if h.fleet != nil {
		h.fleet.fleetSettings = s.fleet
	}
	for q := range h.quotas() {
		h.applyRates(q, now)
		if q.line != nil {
			for _, w := range q.line.waiters {
				w.signal()
			}
		}
	}
}
