package sched

// This file is the quotas of the calls that are refused together.

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

func groupKey(partition *quota, g *scope.Group) quotaKey {
	if g == nil {
		return inferredKey(partition, scopeLevel, scopeKey{role: restRole})
	}
	return inferredKey(partition, scopeLevel, scopeKey{role: groupRole, group: g})
}

// groupOf returns the quota of r at the scope level, or nil if it has none.
func (h *host) groupOf(r *Request, partition *quota, testing bool, now mono.Time) *quota {
	s := partition.scopes
	if s == nil || s.groups.Len() == 0 || !h.limits.InferScope {
		return nil
	}
	g := s.groups.Find(&r.Kind)
	if g == nil || testing {
		h.separateGroups(partition, now)
	}
	switch {
	case !s.groupsApart, r.Route != "":
		return nil
	case testing:
		return h.quota(inferredKey(partition, scopeLevel, scopeKey{role: testRole}), now)
	}
	return h.quota(groupKey(partition, g), now)
}

// separateGroups hands the partition's pacer down to its first group.
func (h *host) separateGroups(partition *quota, now mono.Time) {
	s := partition.scopes
	if s.groupsApart {
		return
	}
	s.groupsApart = true
	h.handDown(partition, h.quota(groupKey(partition, s.groups.First()), now), now)
	h.quota(groupKey(partition, nil), now).pacer = new(pace.New(now))
}

// uniteGroups undoes separateGroups, with the pacer of g or, for nil, of the rest.
func (h *host) uniteGroups(partition *quota, g *scope.Group, now mono.Time) {
	if h.restrains(partition, now) {
		return // it knows of a limit on every call
	}
	partition.scopes.groupsApart = false
	h.handDown(h.quota(groupKey(partition, g), now), partition, now)
	h.marked.add(h.existing(groupKey(partition, nil)))
}

// chooseTest takes in a new call, and lets it go although its group is held if
// that would show whether the group is too wide.
func (h *host) chooseTest(r *Request, partition *quota, now mono.Time) {
	if partition.scopes == nil || r.Route != "" || r.accepted {
		return
	}
	s := partition.scopes
	s.groups.Arrived(&r.Kind)
	g := s.groups.Find(&r.Kind)
	if g == nil {
		return
	}
	g.Hurry(r.Deadline)
	if !s.groups.WantsTest(g, &r.Kind, now) {
		return
	}
	if _, until := s.holds.Find(&r.Kind, now); until.After(now) {
		return
	}
	g.BeginTest(r.Deadline, now)
	h.separateGroups(partition, now)
	h.sortWaiting(partition, now)

	// A call of the same kind that is ahead of r has the better claim.
	var first *Ticket
	best := r
	for _, t := range h.existing(groupKey(partition, g)).appendWaiting(nil, freeMoves) {
		if t.request.Kind == r.Kind && t.request.outranks(best) {
			first, best = t, &t.request
		}
	}
	best.testing = true
	if first != nil {
		h.repath(first, now)
	}
}

// groupRefusal takes in a refusal of r that no reported quota explains.
func (h *host) groupRefusal(r *Request, partition *quota, sent mono.Time, res *Result) {
	s, now := partition.activateScopes(), res.At
	learner := cmp.Or(h.groupOf(r, partition, false, now), partition)
	change := s.groups.Refused(&scope.Refusal{
		Kind: r.Kind, Sent: sent, Heard: now, AtLeast: res.leastWait(), Pace: learner.pacer.LearnedPace(), Again: r.refusals > 0,
	})
	g := change.Group
	if s.groups.Len() > 1 || change.Trial {
		h.separateGroups(partition, now)
	}
	switch {
	case !s.groupsApart:
	case change.New:
		h.handDown(h.quota(groupKey(partition, nil), now), h.quota(groupKey(partition, g), now), now)
	case change.Undone:
		h.undoTrial(partition, change, now)
	case change.Widened:
		// What is left has yet to show that it is spared.
		h.quota(groupKey(partition, nil), now).pacer = new(pace.New(now))
	}
	h.followGroups(partition, change, now)
}

// groupFault takes in a fault that has held or slowed calls, as an outage and
// nginx's limit do.
func (h *host) groupFault(r *Request, partition *quota, sent mono.Time, res *Result) {
	h.groupRefusal(r, partition, sent, res)
	partition.scopes.faulted = res.At
}

// spreadsFault reports whether a fault of r goes with those that a group has just
// had, and so widens it. The rest's pacer is too new to know an outage.
func spreadsFault(r *Request, partition *quota, res *Result) bool {
	const lately = 3 * time.Second
	s := partition.scopes
	return s != nil && s.groupsApart && res.At.Sub(s.faulted) < lately && s.groups.Find(&r.Kind) == nil
}

// undoTrial goes back to one pace for the kinds that a trial had set apart. It takes
// a new pacer, since one that has seen only some of the calls would guess far too low.
func (h *host) undoTrial(partition *quota, change scope.Change, now mono.Time) {
	q := h.quota(groupKey(partition, change.Group), now)
	q.pacer = new(pace.New(now))
	q.pacer.StartAt(change.Pace, now)
	h.marked.add(q)
	for _, dropped := range change.Dropped {
		h.marked.add(h.existing(groupKey(partition, dropped)))
	}
}

// groupAdmission takes in an answer to r that was no refusal.
func (h *host) groupAdmission(r *Request, p *path, sent, now mono.Time) {
	partition := p[partitionLevel]
	s := partition.scopes
	if q := p[scopeLevel]; q != nil && q.key.scope.role == testRole {
		h.followGroups(partition, s.groups.TestAdmitted(&r.Kind, sent), now)
	}
	s.groups.Admitted(&r.Kind, sent)
	if change := s.groups.ReviewTrials(&r.Kind, now); change.Undone {
		h.undoTrial(partition, change, now)
	}
	h.announceGroups(partition)
}

// followGroups brings the quotas and their queues into line with a change.
func (h *host) followGroups(partition *quota, change scope.Change, now mono.Time) {
	s, g := partition.scopes, change.Group
	if !change.New && !change.Widened && !change.Shrunk {
		return
	}
	if !s.groupsApart {
		h.sortWaiting(partition, now)
		return
	}
	q := h.quota(groupKey(partition, g), now)
	q.scopeName = q.key.scope.name()
	for _, part := range change.Parts {
		h.quota(groupKey(partition, part), now).pacer = new(q.pacer.Clone())
	}
	rest := h.quota(groupKey(partition, nil), now)
	if change.New || change.Widened {
		h.sortWaiting(rest, now)
	}
	if change.New || change.Shrunk {
		h.sortWaiting(q, now)
	}
	if change.Widened && !change.Shrunk && s.groups.Len() == 1 && !g.Proven() && rest.waiting == 0 {
		h.uniteGroups(partition, g, now)
	}
}

func (h *host) announceGroups(partition *quota) {
	for _, g := range partition.scopes.groups.TakeProven() {
		h.notifyScope(NoticeLearn, groupKey(partition, g))
	}
}

// lapseGroups drops the groups that no longer hold or slow any call.
func (h *host) lapseGroups(partition *quota, now mono.Time) {
	s := partition.scopes
	for g := range s.groups.All() {
		q := partition
		if s.groupsApart {
			q = h.existing(groupKey(partition, g))
		}
		needed := q != nil && !q.expired(h.limits, now) && h.restrains(q, now)
		if needed || now.Sub(g.LastRefused()) < scopeLapse {
			continue
		}
		s.groups.Drop(g)
		h.marked.add(q)
		if g.Proven() {
			h.notifyScope(NoticeForget, groupKey(partition, g))
		}
	}
	if s.groupsApart && s.groups.Len() == 0 {
		h.uniteGroups(partition, nil, now)
		s.groupsApart = false
	}
}

func (h *host) restrains(q *quota, now mono.Time) bool {
	return q.pacer.Restrains(now, &h.limits.Learning)
}
