package meter

// This file is how a quota takes in an answer.

import (
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// maxAbsences is how many answers in a row may leave a quota out before it is forgotten.
const maxAbsences = 100

// read takes in the report from the answer to c, and learns nothing lasting from
// one that is suspect. It reports whether the quota accounts for a refusal.
func (q *quota) read(c *gate.Call, a *gate.Answer, report *dialect.Reading, suspect bool) (explained bool) {
	if report.Limit > 0 && float64(report.Limit) != q.count.limit {
		q.changeLimit(float64(report.Limit))
	}
	r := q.count.note(c, a, report, q.charge(c), q.flight.last)
	q.seenAdmitted, q.absences, q.untold = q.seenAdmitted || a.Outcome.Admitted(), 0, true
	q.coverage.learn(c.Route, true)

	v := q.view()
	first, follows := v.latest.sent.IsZero(), v.follows(&r)
	s := step{from: &q.checkpoint, to: &r, scout: q.window.isScout(&r, follows)}
	foreseen := r.refused && q.enforcement.doubted
	unenforced := q.enforcement.read(v, &r, follows)
	foreseen = q.log.read(v, &s) || foreseen
	switch {
	case first:
		q.readFirst(&r, report.Refills)
	case unenforced, suspect:
		q.refill.skip()
	case r.refused:
		q.readRefusal(v, &s, a, foreseen)
	case a.Outcome.Admitted():
		q.readAdmission(v, &s)
	}

	// Of calls that were sent together, the one that leaves least was counted last.
	gained := q.refill.rate * r.sent.Sub(v.latest.sent).Seconds()
	if follows || v.latest.sent.Sub(r.sent) < overtaking && r.remaining <= v.left+gained {
		q.count.believe(&r, follows)
		if s.scout {
			q.window = window{}
		}
	}
	q.refill.follow(q.view())
	if s.independent() && !suspect {
		q.checkpoint = v.latest
		q.checkpoint.admitted, q.checkpoint.latestSeq = r.admitted, r.latestSeq
	}
	q.obey(a)
	understood := first || q.seenAdmitted && (!v.latest.reset.IsZero() || q.signs.shape != windowed)
	return r.refused && understood && !unenforced && q.state(q.view()) != unreadable
}

func (q *quota) readFirst(r *reading, refills bool) {
	q.blamedSeq = r.latestSeq
	if refills && !r.reset.IsZero() {
		q.signs.shape, q.signs.stated, q.refill.rate = bucket, true, q.count.fillRate(r)
	}
	if r.refused && q.flight.beforeLast == 0 && r.latestSeq == r.seq {
		q.others.refused() // it was our only call, so someone else has spent it
	}
}

// readRefusal blames one thing for each round of refusals: a call that was sent as
// a test, the shape, other clients, or the rate.
func (q *quota) readRefusal(v view, s *step, a *gate.Answer, foreseen bool) {
	q.signs.refused(v, s, a.Wait)
	switch {
	case q.signs.shape != v.shape:
		q.reshape(v.shape, s)
	case s.to.seq <= q.blamedSeq:
		return
	case foreseen, v.shape == windowed && s.scout:
	case v.shape == windowed:
		if v.shared || s.fellBeyondOurs(v) {
			q.others.overreached()
		}
	case v.shared:
		q.others.refused()
		q.shared.refused()
	case v.brief(): // rounding hides too much to accuse others
		q.refill.refused()
	case v.share < loneShare, q.refill.refused():
		q.others.refused()
	}
	q.blamedSeq = s.to.latestSeq
}

func (q *quota) readAdmission(v view, s *step) {
	q.signs.admitted(v, s.to)
	if s.independent() {
		q.others.measure(v, s, q.refill.rate, q.capacity(v, s.to))
		v.shared, v.share = q.view().shared, q.view().share
		if v.shape != windowed {
			q.refill.measure(v, s)
		}
		if v.shape != windowed && v.shared {
			q.shared.steer(v, s.to, q.capacity(v, s.to))
		} else {
			q.shared = sharedRefill{}
		}
		q.signs.stepped(v, s, q.log.usable(), q.refill.stopped)
	}
	q.reshape(v.shape, s)
}

// reshape starts or ends the refill, if s has shown that the quota is not what it was
// taken for.
func (q *quota) reshape(was shape, s *step) {
	v := q.view()
	switch {
	case v.shape == windowed:
		q.refill, q.shared = refill{}, sharedRefill{}
	case was == windowed:
		q.refill, q.window = newRefill(v, s, q.length()), window{}
	}
}

// capacity estimates the whole refill, ours and others', in units a second.
func (q *quota) capacity(v view, r *reading) float64 {
	switch {
	case v.shape == windowed:
		return 0
	case v.longest == 0 || v.limit == 0:
		return q.refill.rate
	case v.shape == bucket:
		return max(q.refill.rate, v.fillRate(r))
	}
	return v.size() / q.length().Seconds()
}

// changeLimit forgets how the quota behaves, which may have been true of another.
func (q *quota) changeLimit(to float64) {
	*q = quota{
		name: q.name, unit: q.unit, flight: q.flight, opts: q.opts, count: count{limit: to, lastSent: q.count.lastSent},
		coverage: q.coverage, enforcement: q.enforcement,
		limitVaries: q.count.limit > 0, seenAdmitted: q.seenAdmitted,
	}
}

// obey takes in the wait that a refusal names.
func (q *quota) obey(a *gate.Answer) {
	if a.Outcome.Refusal() && a.Wait > 0 {
		q.count.obey(a.At.Add(a.Wait))
		q.window = window{}
	}
}

// readAbsence takes in an answer to c that does not mention the quota.
func (q *quota) readAbsence(c *gate.Call, a *gate.Answer) {
	if served(a) {
		q.coverage.learn(c.Route, false)
	}
	if !q.coverage.includes(c.Route) {
		if c.Sent == q.window.scout {
			q.window = window{}
		}
		return
	}
	if !a.Outcome.Refusal() {
		q.count.deduct(q.charge(c).cost)
	}
	if served(a) {
		q.absences++
		if q.count.left < 0 && a.At.Before(q.count.reset) {
			q.enforcement.served(c.Seq)
			q.doubt(a.At)
		}
	}
	q.window.answered(c.Sent)
	q.obey(a)
}

// doubt stops believing that the quota is enforced, unless it has lately refused a call.
func (q *quota) doubt(now mono.Time) (changed bool) {
	if !q.enforcement.mayDoubt(now) {
		return false
	}
	q.enforcement.doubt(q.view())
	q.log.vouch(0) // or it would be blamed for a refusal
	return true
}

// obsolete reports whether the server has stopped reporting the quota, or the
// routes that report it are no longer called.
func (q *quota) obsolete(now mono.Time) bool {
	n := &q.count
	overrun := q.absences > 0 && n.left < 0 && !now.Before(n.reset)
	unused := q.coverage.partial() && now.Sub(max(n.reset, n.lastSent)) > believeFor
	return n.latest.sent.IsZero() || q.absences >= maxAbsences || overrun || unused
}
