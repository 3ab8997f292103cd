package sched

// This file is the quotas of the calls that a server counts together.

import (
	"cmp"
	"slices"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// counterKey returns the key of a counter below the learner of p, in the bucket
// of that name or in none.
func counterKey(p *path, bucket string, c scope.Counter) quotaKey {
	k := inferredKey(p.base(), bucketLevel, scopeKey{role: counterRole, group: p.learner().key.scope.group, counter: c})
	if k.bucket = bucket; bucket != "" && c == (scope.Counter{}) {
		k.scope.role = notInferred
	}
	return k
}

// counterOf returns the quota of r at the bucket level, or nil if it has none.
// bucket is what the server calls it, if anything.
func (h *host) counterOf(r *Request, p *path, bucket string, now mono.Time) *quota {
	s := p.base().scopes
	switch {
	case s != nil && h.limits.InferScope && (s.countersApart || bucket != ""):
		return h.counter(counterKey(p, bucket, s.counters.Find(&r.Kind, bucket != "")), now)
	case bucket != "":
		return h.counter(counterKey(p, bucket, scope.Counter{}), now)
	}
	return nil
}

// counter returns the quota for k. A group's starts from what is known outside it.
func (h *host) counter(k quotaKey, now mono.Time) *quota {
	if k.scope.group == nil || h.existing(k) != nil {
		return h.quota(k, now)
	}
	q := h.quota(k, now)
	k.scope.group = nil
	if outside := h.existing(k); outside != nil {
		q.pacer = new(outside.pacer.Clone())
	}
	return q
}

// separateUnseen sets r apart if a quota would hold it that it is not known to draw on.
func (h *host) separateUnseen(r *Request, p *path, bucket string, now mono.Time) {
	s := p.base().scopes
	if !s.counters.Unseen(&r.Kind, bucket != "") {
		return
	}
	q := p[bucketLevel]
	if q == nil {
		q = p.learner()
	}
	if !h.quotaHolds(q, r, now) {
		return
	}
	if bucket == "" {
		h.separateCounters(p.base(), now)
	}
	s.lastUnseen = now
	p[bucketLevel] = h.quota(unseenKey(p, bucket, s.counters.Find(&r.Kind, bucket != "")), now)
}

func unseenKey(p *path, bucket string, c scope.Counter) quotaKey {
	k := counterKey(p, bucket, c)
	k.scope.role = unseenRole
	return k
}

// quotaHolds reports whether a reported quota makes calls wait on q. It asks
// without r's route, since r would have to queue behind those that are held.
func (h *host) quotaHolds(q *quota, r *Request, now mono.Time) bool {
	d := h.limits.demandOf(r)
	d.Route = 0
	w := q.pacer.Next(now, &d, &h.limits.Learning)
	return w.Eased.After(now) && (w.Cause == pace.Quota || q.pacer.State(now, &h.limits.Learning).Remaining == 0)
}

// learnersOf returns the quotas whose pacers learn from the calls of base.
func (h *host) learnersOf(base *quota, now mono.Time) []*quota {
	s := base.scopes
	if !s.groupsApart {
		return []*quota{base}
	}
	learners := []*quota{h.quota(groupKey(base, nil), now)}
	for g := range s.groups.All() {
		learners = append(learners, h.quota(groupKey(base, g), now))
	}
	return learners
}

// usualCounterKey returns the key of the counter that all of a learner's calls
// draw on at first.
func usualCounterKey(learner *quota) quotaKey {
	return inferredKey(learner, bucketLevel, scopeKey{role: counterRole, group: learner.key.scope.group})
}

// keepsRefusals reports whether the refusals that q's pacer knows of cover all
// of q's calls, whatever their counters.
func keepsRefusals(q *quota) bool {
	return q.key.level == routeLevel || q.key.scope.group != nil || q.scopes != nil && q.scopes.groups.Len() > 0
}

// separateCounters hands what is known of reported quotas down to the usual counter.
func (h *host) separateCounters(base *quota, now mono.Time) {
	if base.scopes.countersApart {
		return
	}
	base.scopes.countersApart = true
	for _, learner := range h.learnersOf(base, now) {
		usual := h.quota(usualCounterKey(learner), now)
		if !keepsRefusals(learner) {
			h.handDown(learner, usual, now)
			continue
		}
		usual.pacer = new(learner.pacer.QuotasOnly())
		learner.pacer.ForgetQuotas()
		h.marked.add(learner)
		h.keepWhileHeld(usual, now)
	}
}

// lapseCounters undoes separateCounters once there is no more call for it.
func (h *host) lapseCounters(base *quota, now mono.Time) {
	s := base.scopes
	if !s.countersApart || s.counters.Divided() || s.groups.Len() > 0 || h.restrains(base, now) || now.Sub(s.lastUnseen) < scopeLapse {
		return
	}
	s.countersApart = false
	h.handDown(h.quota(usualCounterKey(base), now), base, now)
}

// count takes in the readings of an answer to r, whose path was p.
func (h *host) count(r *Request, p *path, report *scope.Report, readings []dialect.Reading) {
	base, now := p.base(), report.Heard
	s := base.ensureScopes()
	change := s.counters.Read(report, readings)
	if change == (scope.Recount{}) {
		return
	}
	s.activated = true
	current := path{routeLevel: p[routeLevel], partitionLevel: p[partitionLevel]}
	current[scopeLevel] = h.groupOf(r, p[partitionLevel], false, now)
	if change.Split {
		h.splitCounter(&current, report.Bucket, change, now)
	}
	if change.Merged {
		h.notifyScope(NoticeForget, counterKey(&current, report.Bucket, change.From))
	}
	if change.NewUser {
		s.unsorted = true
		counter := s.counters.Find(&r.Kind, report.Bucket != "")
		if unseen := h.existing(unseenKey(&current, report.Bucket, counter)); unseen != nil {
			unseen.pacer = new(pace.New(now)) // those left have yet to show that they are spared
			h.marked.add(unseen)
		}
	}
}

// sortUnseen looks for unseen kinds among the calls that wait for q, once a
// reported quota holds them. Later ones are noticed as they arrive.
func (h *host) sortUnseen(q *quota, s *scopes, r *Request, now mono.Time) {
	if s != nil && s.unsorted && h.quotaHolds(q, r, now) {
		s.unsorted = false
		h.sortWaiting(q, now)
	}
}

// splitCounter passes a counter's pacer to the one that its last reading was of.
func (h *host) splitCounter(p *path, bucket string, change scope.Recount, now mono.Time) {
	if bucket == "" {
		h.separateCounters(p.base(), now)
	}
	from := h.counter(counterKey(p, bucket, change.From), now)
	if change.To != change.From {
		h.handDown(from, h.quota(counterKey(p, bucket, change.To), now), now)
	}
	h.sortWaiting(from, now)
	if change.New != (scope.Counter{}) {
		h.notifyScope(NoticeLearn, counterKey(p, bucket, change.New))
	}
}

// trimCounters forgets the less recently used half of the inferred counters
// that hold no call.
func (h *host) trimCounters(now mono.Time) {
	var idle []*quota
	for _, q := range h.others {
		if q.inferred() && q.worth(h.limits, now) <= recent {
			idle = append(idle, q)
		}
	}
	slices.SortFunc(idle, func(a, b *quota) int { return cmp.Compare(a.pacer.LastUsed(), b.pacer.LastUsed()) })
	for _, q := range idle[:max(0, len(idle)-maxCounters/2)] {
		h.forget(q)
	}
	h.trimAt = len(h.others) * 3 / 2
}
