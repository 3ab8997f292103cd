package sched

// This file is where the scopes that package scope infers stand in the tree.
//
// While all the calls of a partition are alike, its own pacer learns from all of
// them, and there are no inferred quotas. When a call turns up that a refusal or
// a spent quota may not cover, that pacer is handed down to a quota for the calls
// that it does cover, and the others get a new one, whose scout finds out.

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

const (
	// A scope lapses once it has held no call for scopeLapse. That is looked
	// into every lapseCheck.
	scopeLapse = time.Minute
	lapseCheck = 10 * time.Second

	// freeMoves is how many waiting calls may be sorted into their scopes at any
	// time. Each arrival pays for one more, so the work does not grow with the queue.
	freeMoves = 256

	// maxCounters is how many quotas a host may have before its least used
	// inferred counters are forgotten.
	maxCounters = 4096
)

// A role says what an inferred quota is for.
type role int8

const (
	notInferred role = iota
	groupRole        // the calls of a group
	restRole         // the calls of none
	testRole         // a call that goes although its group is held
	holdRole         // calls under a wait that their other quotas do not know of
	counterRole      // the calls of a counter
	unseenRole       // calls that its counter would hold, but may not count
)

// scopeKey is the part of a quotaKey that is inferred. A bucket is kept once for
// each group, or a held call at its head would hold up the others.
type scopeKey struct {
	role    role
	group   *scope.Group
	counter scope.Counter
	hold    scope.Name
}

// name returns the key's text for QuotaID.Scope.
func (k *scopeKey) name() string {
	var own string
	switch k.role {
	case notInferred, groupRole:
	case restRole:
		own = "rest"
	case testRole:
		own = "test"
	case holdRole:
		own = k.hold.String()
	case counterRole:
		own = cmp.Or(k.counter.Name().String(), "usual")
	case unseenRole:
		own = cmp.Or(k.counter.Name().String(), "usual") + "/test"
	}
	switch {
	case k.group == nil:
		return own
	case own == "":
		return k.group.Name().String()
	}
	return k.group.Name().String() + "/" + own
}

// scopes is what has been inferred of the calls of a partition or a route. Only
// a partition has groups and holds: the user has said what a route's refusal covers.
type scopes struct {
	activated bool

	groups      scope.Groups
	groupsApart bool // if not, there is one group at most, and it has the partition's pacer
	holds       scope.Holds
	faulted     mono.Time // when a group last took in a fault

	counters      scope.Counters
	countersApart bool      // if not, there is one counter, and it has no quota of its own
	lastUnseen    mono.Time // when an unseen kind was last set apart
	unsorted      bool      // calls may be waiting that are now unseen on their counter

	heldUntil mono.Time // the end of the longest hold on any inferred quota
	wideUntil mono.Time // the end of a pause that is known to cover every call
	checked   mono.Time // for lapses
	shared    sharedHolds
}

func (q *quota) inferred() bool { return q.key.scope.role != notInferred || q.key.scope.group != nil }

func (q *quota) ensureScopes() *scopes {
	if q.scopes == nil {
		q.scopes = new(scopes)
	}
	return q.scopes
}

func (q *quota) activateScopes() *scopes {
	q.ensureScopes().activated = true
	return q.scopes
}

// base returns the narrowest quota that the user has set apart.
func (p *path) base() *quota {
	if q := p[routeLevel]; q != nil {
		return q
	}
	return p.above(routeLevel)
}

// learner returns the quota whose pacer learns from p's calls, but for what a
// bucket or a counter does.
func (p *path) learner() *quota {
	if q := p[scopeLevel]; q != nil && q.key.scope.role != holdRole {
		return q
	}
	return p.base()
}

// mayRegroup reports whether the calls of p can belong to an inferred scope.
func (p *path) mayRegroup() bool {
	return p[partitionLevel].scopes.active() || p[routeLevel] != nil && p[routeLevel].scopes.active()
}

// active reports whether there has been a refusal, or a reported quota that was
// low or contradictory. Until then a call's kind does not matter. s may be nil.
func (s *scopes) active() bool { return s != nil && s.activated }

// inferredKey returns the key of a quota below base.
func inferredKey(base *quota, l level, k scopeKey) quotaKey {
	return quotaKey{level: l, partition: base.key.partition, route: base.key.route, scope: k}
}

// handDown gives the pacer of one quota to another, and the first a new one.
func (h *host) handDown(from, to *quota, now mono.Time) {
	to.pacer, from.pacer = from.pacer, new(pace.New(now))
	to.paced, from.paced = from.paced, false
	if s := from.scopes; s != nil && s.wideUntil.After(now) {
		from.pacer.Pause(s.wideUntil, now)
	}
	h.marked.add(from)
	h.marked.add(to)
	h.keepWhileHeld(to, now)
}

// keepWhileHeld keeps what has been inferred of q for as long as q is held.
func (h *host) keepWhileHeld(q *quota, now mono.Time) {
	held := q.heldUntil(&pace.Demand{}, h.limits, now)
	if !held.After(now) {
		return
	}
	for _, k := range [...]quotaKey{
		{level: partitionLevel, partition: q.key.partition},
		{level: routeLevel, partition: q.key.partition, route: q.key.route},
	} {
		if base := h.existing(k); base != nil && base.scopes != nil {
			base.scopes.heldUntil = max(base.scopes.heldUntil, held)
		}
	}
}

// pauseAll holds every call of q, whatever is inferred meanwhile.
func (h *host) pauseAll(q *quota, until, now mono.Time) {
	q.pacer.Pause(until, now)
	h.noteWidePause(q)
}

func (h *host) noteWidePause(q *quota) {
	if h.limits.InferScope && q.key.level > scopeLevel {
		q.ensureScopes().wideUntil = q.pacer.PausedUntil(&h.limits.Learning)
	}
}

// resolvePath works out the learned quotas of p afresh. That may hand pacers on,
// and so may the calls that it sets moving, so it goes on until nothing moves.
func (h *host) resolvePath(r *Request, p *path, now mono.Time) {
	for moving := true; moving; {
		h.advance(now)
		p[bucketLevel], p[scopeLevel] = nil, nil
		h.addLearned(r, p, now)
		moving = h.marked.first != [levels]*quota{}
	}
}

// applyHolds sets r apart if it is under a wait that no quota of p enforces.
func (h *host) applyHolds(r *Request, p *path, now mono.Time) {
	// The calls stay together after the wait, so that one probes for all.
	const probeWithin = 5 * time.Second
	s := p[partitionLevel].scopes
	if !s.holds.Any(now.Add(-probeWithin)) {
		return
	}
	name, until := s.holds.Find(&r.Kind, now)
	key := inferredKey(p.base(), scopeLevel, scopeKey{role: holdRole, hold: name})
	if !until.After(now) {
		key.scope.hold, _ = s.holds.Find(&r.Kind, now.Add(-probeWithin))
		if key.scope.hold == (scope.Name{}) || p[scopeLevel] != nil || p[bucketLevel] != nil {
			return
		}
		if q := h.existing(key); q != nil && q.pacer.Probing() {
			p[scopeLevel] = q
		}
		return
	}
	enforces := func(q *quota) bool { return q != nil && !q.pacer.PausedUntil(&h.limits.Learning).Before(until) }
	if slices.ContainsFunc(p[:], enforces) {
		return
	}
	q := h.quota(key, now)
	if !enforces(q) {
		q.pacer.Pause(until, now)
	}
	p[bucketLevel], p[scopeLevel] = nil, q
}

// sortWaiting moves the calls that wait for q to where they now belong. Any
// that it leaves are moved as they come to the head.
func (h *host) sortWaiting(q *quota, now mono.Time) {
	tickets := q.appendWaiting(nil, freeMoves+int(min(h.seq-h.sortedAt, uint64(h.waiting))))
	if len(tickets) > freeMoves {
		h.sortedAt = h.seq
	}
	for _, t := range tickets {
		h.repath(t, now)
	}
}

// appendWaiting appends calls that stand in q's queue or behind one that does,
// until there are most. q may be nil.
func (q *quota) appendWaiting(tickets []*Ticket, most int) []*Ticket {
	if q == nil || q.queue == nil {
		return tickets
	}
	for _, t := range q.queue.tickets {
		switch below := t.path.below(q.key.level); {
		case len(tickets) >= most:
			return tickets
		case below == nil:
			tickets = append(tickets, t)
		default:
			tickets = below.appendWaiting(tickets, most)
		}
	}
	return tickets
}

// updateScopes does what is due to the scopes of p, a base path, as r arrives.
func (h *host) updateScopes(r *Request, p *path, now mono.Time) {
	if len(h.others) > max(maxCounters, h.trimAt) {
		h.trimCounters(now)
	}
	h.lapse(p[routeLevel], now)
	h.lapse(p[partitionLevel], now)
	h.chooseTest(r, p[partitionLevel], now)
}

func (h *host) lapse(base *quota, now mono.Time) {
	if base == nil || base.scopes == nil || now.Sub(base.scopes.checked) < lapseCheck {
		return
	}
	base.scopes.checked = now
	h.lapseCounters(base, now)
	h.lapseGroups(base, now)
}

// notifyScope announces that the calls of q have, or no longer have, a limit of their own.
func (h *host) notifyScope(kind NoticeKind, key quotaKey) {
	if h.settings.Notices {
		id := quotaID(h.key, key)
		id.Scope = key.scope.name()
		h.notify(Notice{Kind: kind, Quota: id, Reason: Scope})
	}
}
