package polite

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/pace"
)

// A level is a quota's place in its host's tree, from the narrowest up. Every
// call draws on one quota at the partition level, and on at most one at each
// of the others.
type level int8

const (
	bucketLevel    level = iota // a bucket that the server has named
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
}

// A path is the quotas that a call draws on, by level; nil where it has none.
type path [levels]*quota

// leaf returns the narrowest quota, in whose line the call starts.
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

// home returns the narrowest quota that will outlast the call.
func (p *path) home() *quota {
	if q := p.leaf(); !q.provisional() {
		return q
	}
	return p.above(bucketLevel)
}

// bucketName returns the name of the path's bucket, if it has a known one.
func (p *path) bucketName() string {
	if q := p[bucketLevel]; q != nil && !q.provisional() {
		return q.key.bucket
	}
	return ""
}

// A quota is the state of one limit-bearing thing. Its host's lock guards it.
type quota struct {
	key   quotaKey
	rates limit.Set
	pacer pace.Pacer
	line  *line  // nil while no call waits
	share *share // nil without a Store

	users    int32 // calls waiting or in flight, which keep it from being forgotten
	waiting  int32 // calls for which this is home, wherever they stand in line
	inFlight int32
	faults   faultBudget
}

// provisional reports whether q stands in for a bucket not yet known.
func (q *quota) provisional() bool { return q.key.bucket != "" && q.key.bucket[0] == unknownBucket }

// rulesFor returns the configured rates of a quota.
func (p *policy) rulesFor(k quotaKey) []limit.Rule {
	switch k.level {
	case routeLevel:
		return p.routeRules[k.route]
	case partitionLevel:
		return p.rules
	case totalLevel:
		return p.totalRules
	}
	return nil
}

// scouts reports whether a quota's first call goes alone. Where the user has
// given a rate, that is the pace to start at.
func (p *policy) scouts(k quotaKey) bool {
	switch {
	case !p.learning.Headers || k.level == totalLevel:
		return false
	case k.level == bucketLevel:
		return true
	}
	return len(p.rules) == 0 && len(p.rulesFor(k)) == 0
}

// A hold is what keeps a call from going, on one quota or on a whole path.
type hold struct {
	until  time.Time
	reason Reason
	full   bool // it ends when a call in flight or the store answers, not at a time
}

func (h *hold) extend(until time.Time, reason Reason) {
	if until.After(h.until) {
		h.until, h.reason = until, reason
	}
}

func (h *hold) blocks(now time.Time) bool { return h.full || h.until.After(now) }

// holdOn returns what keeps c from going first on q. With hurry, waits that
// are only a courtesy are left out.
func (h *host) holdOn(q *quota, c *claim, now time.Time, hurry bool) hold {
	var hold hold
	p := h.policy
	if !h.onLease() {
		hold.extend(q.rates.Due(now, nil, c.cost), reasonRate)
	}
	w := q.pacer.Next(now, pace.Demand{Cost: c.cost, Route: c.routeHash, Scout: p.scouts(q.key)}, &p.learning)
	if hurry {
		w.Eased = w.Paced
	}
	hold.extend(w.Eased, reasonOf(w.Cause))
	if w.Full {
		hold.full, hold.reason = true, reasonLearned
	}
	if q.key.level == partitionLevel && int(q.inFlight) >= p.MaxInFlight {
		hold.full, hold.reason = true, reasonInFlight
	}
	h.leaseHold(&hold, q, c, now)
	return hold
}

// heldUntil returns the time before which the server is known to take no call
// of this cost.
func (q *quota) heldUntil(cost limit.Cost, p *policy, now time.Time) time.Time {
	return q.pacer.Next(now, pace.Demand{Cost: cost}, &p.learning).Held
}

// digest stands in for a secret wherever one must be told from another. It is
// the same in every process, so that a fleet can share a partition's quota.
func digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	var text [32]byte
	hex.Encode(text[:], sum[:len(text)/2])
	return string(text[:])
}
