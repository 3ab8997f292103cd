package sched

// This file is which quotas an answer speaks of.

import (
	"cmp"
	"slices"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// An attribution is where an answer belongs, which may not be where its call waited.
type attribution struct {
	path    path
	subject *quota       // whose readings they are; nil if there are none
	refuser *quota       // which a refusal holds; nil if it is none
	faulted *quota       // whose pacer learns from a fault
	before  pace.History // of that pacer, before it is told
	grouped bool         // the refusal has been given to a group

	// The fault's retry is outside the budget, which a job's opening burst may exceed.
	freeRetry bool
}

// attribute learns what it can of buckets and scopes from an answer to r.
func (p *Permit) attribute(r *Request, res *Result, readings []dialect.Reading, to *attribution) {
	h, refused := p.host, res.Outcome.holds()
	var bucket string
	if h.limits.Learning.Headers {
		bucket = h.learnBucket(r, res)
	} else {
		readings = nil
	}
	if res.Fault != pace.NoFault {
		p.attributeFault(r, res, to)
	}
	if !refused && bucket == "" && len(readings) == 0 {
		return
	}

	// A bucket or a counter takes a refusal only when it is the cause.
	isSpent := func(r dialect.Reading) bool { return r.Remaining <= 0 }
	byQuota := refused && (slices.ContainsFunc(readings, isSpent) || bucket != "" && res.Scope == dialect.ScopeBucket)
	global := res.Scope == dialect.ScopeGlobal
	if h.limits.InferScope && refused && !global && !byQuota && r.Route == "" && !to.grouped {
		to.grouped = true
		h.groupRefusal(r, p.path[partitionLevel], p.call.Sent, res)
	}
	if h.limits.InferScope && len(readings) > 0 {
		if s := p.path.base().ensureScopes(); refused || !s.counters.Expects(&r.Kind, bucket, readings) {
			h.count(r, &p.path, &scope.Report{Kind: r.Kind, Bucket: bucket, Sent: p.call.Sent, Heard: res.At, Admitted: !refused}, readings)
		}
	}
	if bucket != "" || to.path[bucketLevel] != nil || to.path.mayRegroup() {
		to.path[scopeLevel] = h.groupOf(r, p.path[partitionLevel], false, res.At)
		to.path[bucketLevel] = h.counterOf(r, &to.path, bucket, res.At)
	}
	to.subject = to.path.leaf()
	switch {
	case !refused:
	case global:
		to.refuser = p.path[partitionLevel]
	case byQuota:
		to.refuser = to.subject
	default:
		to.refuser = to.path.learner()
	}
}

// attributeFault finds the quota that is to learn from a fault.
func (p *Permit) attributeFault(r *Request, res *Result, to *attribution) {
	h, partition := p.host, p.path[partitionLevel]
	to.faulted = p.path.base()
	if h.limits.InferScope && r.Route == "" {
		if spreadsFault(r, partition, res) {
			to.grouped = true
			h.groupRefusal(r, partition, p.call.Sent, res)
		}
		to.faulted = cmp.Or(h.groupOf(r, partition, false, res.At), partition)
	}
	to.before = to.faulted.pacer.History()
	to.freeRetry = res.Fault == pace.Unavailable && to.faulted.pacer.Explains503(r.shape, &h.limits.Learning)
}

// faultWasRefusal reports whether the pacer, once told of a fault, took it for a refusal.
func (to *attribution) faultWasRefusal() bool {
	return to.faulted != nil && to.faulted.pacer.History().Refused != to.before.Refused
}

// tellPacers tells the answer to the pacers that were charged for the call, and
// to those that it has turned out to concern. It reports whether r's queue is held.
func (p *Permit) tellPacers(r *Request, res *Result, readings []dialect.Reading, to *attribution) (held bool) {
	for l, pacer := range &p.pacers {
		if pacer != nil {
			held = p.tellPacer(p.path[l], pacer, r, res, readings, to) || held
		}
	}
	if to.subject == nil && to.faulted == nil {
		return held
	}
	concerned := &[...]*quota{to.subject, to.refuser, to.faulted}
	for i, q := range concerned {
		if q != nil && !slices.Contains(p.pacers[:], q.pacer) && !slices.Contains(concerned[:i], q) {
			q.pacer.Adopt(&p.call, p.host.seq)
			held = p.tellPacer(q, q.pacer, r, res, readings, to) || held
		}
	}
	return held
}

// tellPacer tells its part of the answer to a pacer that q has, or had.
func (p *Permit) tellPacer(q *quota, pacer *pace.Pacer, r *Request, res *Result, readings []dialect.Reading, to *attribution) (held bool) {
	var a pace.Answer
	if to.subject != nil && pacer == to.subject.pacer {
		a.Readings = readings
	}
	if to.faulted != nil && pacer == to.faulted.pacer {
		a.Fault = res.Fault
		a.Repeat = r.refusedForItself(to.before)
	}
	if to.refuser != nil && pacer == to.refuser.pacer {
		return p.tellRefusal(to.refuser, r, res, &a)
	}
	limitJudged := res.Outcome != NoResponse && res.Outcome != Incurable
	if limitJudged && to.passed(q, pacer) {
		a.Admission = pace.Admitted
	}
	return p.host.tell(q, pacer, &p.call, res.At, &a)
}

// passed reports whether a call that got a response was let through by the limit
// of a pacer, which q had when the call was sent.
func (to *attribution) passed(q *quota, pacer *pace.Pacer) bool {
	if to.refuser != nil {
		return q.key.level > to.refuser.key.level && q.pacer == pacer
	}
	if to.faulted != nil && q.key.level == scopeLevel {
		return pacer == to.faulted.pacer
	}
	wrongBucket := q.key.level == bucketLevel && to.subject != nil && to.subject.pacer != pacer
	return !wrongBucket || q.key.scope.role == unseenRole
}

// tellRefusal tells q that it has refused r, and reports whether it is now held.
func (p *Permit) tellRefusal(q *quota, r *Request, res *Result, a *pace.Answer) (held bool) {
	a.Admission, a.Shed = pace.Refused, res.Shed
	a.Wait, a.AtLeast = WithJitter(res.Wait), res.leastWait()
	a.Repeat = r.refusedForItself(q.pacer.History())
	held = p.host.tell(q, q.pacer, &p.call, res.At, a)
	r.noteRefusal(q.pacer.History())
	if held && a.Repeat {
		// First in the queue, it would stop it again, or meet the same bad slot.
		r.retry, r.seq = false, 0
	}
	if res.Scope == dialect.ScopeGlobal {
		p.host.noteWidePause(q)
	}
	return held
}

// tell passes an answer to a pacer of q's, and reports whether that holds the queue.
func (h *host) tell(q *quota, pacer *pace.Pacer, c *pace.Call, now mono.Time, a *pace.Answer) (held bool) {
	held = pacer.Answered(c, now, a, &h.limits.Learning, holdLength)
	if h.settings.Notices && pacer == q.pacer {
		h.notePace(q)
	}
	return held
}

// tellScopes takes in what depends on how the pacers have taken an answer to r.
func (p *Permit) tellScopes(r *Request, res *Result, to *attribution, held bool) {
	h, partition, now := p.host, p.path[partitionLevel], res.At
	restrained := to.faulted != nil && held || to.faultWasRefusal()
	if restrained && !to.grouped && r.Route == "" {
		h.groupFault(r, partition, p.call.Sent, res)
	}
	if !to.path.mayRegroup() && to.refuser == nil {
		return
	}
	switch {
	case to.refuser != nil && held && res.Wait > 0:
		s := partition.activateScopes()
		until := min(now.Add(min(res.Wait, limit.Forever)), to.refuser.pacer.PausedUntil(&h.limits.Learning))
		s.holds.Add(&r.Kind, until, now)
		s.heldUntil = max(s.heldUntil, until)
	case res.Outcome == Answered && partition.scopes != nil:
		h.groupAdmission(r, &p.path, p.call.Sent, now)
	}
	if h.fleet != nil && to.refuser != nil && held {
		h.shareHold(r, to, now)
	}
	r.testing = false
	for _, q := range [...]*quota{to.subject, to.refuser} {
		if q != nil && q.inferred() {
			h.keepWhileHeld(q, now)
		}
	}
	if to.subject != nil && to.subject.queue != nil {
		h.sortUnseen(to.subject, p.path.base().scopes, r, now)
	}
}
