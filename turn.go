package polite

import (
	"net/http"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/pace"
)

// A turn is leave to send one attempt, charged to every quota of its path.
type turn struct {
	pace.Call
	host    *host
	path    path
	open    bool // the quotas are yet to hear how it went
	probe   bool
	version uint64 // of the settings that it was charged under

	roundTrip time.Duration // the quota's usual one, known once it is answered
}

// grant charges c to its pinned path and fills in its turn.
func (h *host) grant(c *claim, p *path, due, now time.Time, queued bool, t *turn) {
	h.seq++
	*t = turn{Call: pace.Call{Seq: h.seq, Sent: now, Cost: c.cost, Queued: queued, Route: c.routeHash, ID: c.id}, host: h, path: *p, open: true, version: h.version}
	slot := h.slot(due, now)
	if h.fleet != nil {
		h.spendLease(c, p, now)
	}
	for _, q := range p {
		if q != nil {
			t.probe = q.charge(t.Call, slot, h.leaseWait(p)) || t.probe
		}
	}
	if !c.accepted {
		p[partitionLevel].faults.earn()
	}
}

// charge records a call that was due at slot, and reports whether it is a probe.
func (q *quota) charge(c pace.Call, slot time.Time, waited time.Duration) (probe bool) {
	q.rates.Spend(slot, c.Sent, c.Cost)
	q.inFlight++
	return q.pacer.Sent(c, q.pacer.Backdate(slot, waited))
}

// now is time.Now at half the cost, since it reads the monotonic clock alone.
func (t *turn) now() time.Time { return t.Sent.Add(time.Since(t.Sent)) }

// tellQuota passes the attempt's outcome to its quotas, and ends its turn.
func (c *call) tellQuota(readings []dialect.Reading) {
	t, o := &c.turn, &c.outcome
	counted := c.policy.MaxInFlight != noCap && hasBody(c.resp)
	told := c.report(readings, counted)
	if counted {
		h, p := t.host, t.path
		afterBody(c.resp, func() { h.land(&p) })
	}
	if c.host.fleet != nil {
		c.tellFleet(told)
	}
	c.emit(EventAttempt, o.at.Sub(t.Sent), "")
	if o.holds() {
		c.emit(EventRefusal, o.resumeAt.Sub(o.at), "")
	}
}

// report is tellQuota's part under the lock. With bodyOpen, the call stays in
// flight until land. It returns the quotas that it told.
func (c *call) report(readings []dialect.Reading, bodyOpen bool) path {
	t, o, h := &c.turn, &c.outcome, c.turn.host
	h.mu.Lock()
	defer h.mu.Unlock()
	t.open = false
	learned := h.learned

	// The response speaks of the bucket it names, or else of the narrowest
	// quota that the user has set apart.
	told := t.path
	subject := told.above(bucketLevel)
	if h.policy.learning.Headers && c.resp != nil && (o.signals.Bucket != "" || h.learned > 0 && o.class == answered) {
		if bucket := h.learnBucket(&c.claim, o.signals.Bucket, o.at); bucket != nil {
			subject, c.bucket = bucket, bucket.key.bucket
			if guessed := told[bucketLevel]; guessed != bucket {
				if guessed != nil {
					guessed.pacer.Answered(t.Call, o.at, pace.Answer{}, &h.policy.learning, nil)
				}
				bucket.pacer.Adopt(t.Call, h.seq)
				told[bucketLevel] = bucket
			}
		}
	}
	var refuser *quota
	if o.holds() {
		refuser = o.refuser(&told, subject)
	}
	for _, q := range told {
		if q != nil {
			c.answer(q, subject, refuser, readings)
		}
	}

	if o.class == refused {
		t.refund(time.Now()) // not o.at, since the body may have been read meanwhile
	}

	now := o.at
	t.roundTrip = told[partitionLevel].pacer.RoundTrip()
	if !bodyOpen {
		h.landLocked(&t.path)
	}
	if h.scouting != nil && h.learned != learned {
		h.wakeScouting(time.Now())
	}
	var todo worklist
	todo.addPath(&t.path)
	todo.add(told[bucketLevel])
	if len(todo) > 0 {
		now = time.Now()
		h.run(todo, now)
	}
	if o.class != answered || c.policy.CheckRetry != nil {
		o.resumeAt, o.hopeless = h.earliest(&c.claim, &told, nil, now)
	}
	return told
}

// refund gives back what a refused or unsent attempt would have spent on the
// work itself. It still counts as a request.
func (t *turn) refund(now time.Time) {
	for _, a := range t.Cost {
		if a.Unit == limit.Requests || t.version != t.host.version {
			continue
		}
		for _, q := range t.path {
			if q != nil {
				q.rates.Cancel(t.Sent, now, a.Unit, a.N)
			}
		}
		t.host.settleSent(&t.path, t.Sent, a.Unit, -a.N)
		t.Cost = t.Cost.With(a.Unit, 0)
	}
}

// settle corrects by extra what the turn's rates were charged at the time given.
func (t *turn) settle(charged, now time.Time, unit string, extra int64) {
	for _, q := range t.path {
		if q != nil {
			q.rates.Settle(charged, now, unit, extra)
		}
	}
	t.host.settleSent(&t.path, charged, unit, extra)
}

// refuser returns the quota that a refusal holds. A named bucket takes it only
// when it is the cause; otherwise the limit that was hit lies above.
func (o *outcome) refuser(p *path, subject *quota) *quota {
	switch {
	case o.signals.Scope == dialect.ScopeGlobal:
		return p[partitionLevel]
	case subject.key.level == bucketLevel && o.signals.Scope != dialect.ScopeBucket && !o.exhausted:
		return p[partitionLevel]
	}
	return subject
}

// answer tells q what the outcome means for it.
func (c *call) answer(q, subject, refuser *quota, readings []dialect.Reading) {
	o := &c.outcome
	var a pace.Answer
	if q == subject {
		a.Readings, a.Fault = readings, c.fault()
	}
	switch {
	case q == refuser:
		a.Verdict = pace.Refused
		a.Wait, a.AtLeast = withJitter(o.signals.Wait), max(0, o.signals.Wait-o.signals.WaitGrain)
		a.Repeat = c.refusedForItself(q.pacer.History())
		c.refusals++
		if c.turn.probe {
			c.probes++
		}
	case c.resp != nil && (refuser == nil || q.key.level > refuser.key.level):
		a.Verdict = pace.Admitted
	}
	held := q.pacer.Answered(c.turn.Call, o.at, a, &c.turn.host.policy.learning, backoffDelay)
	if q == refuser {
		o.alone, o.yields, c.history = !held, held && a.Repeat, q.pacer.History()
	}
	if held && a.Fault != pace.NoFault {
		o.outage = true
		if c.turn.probe {
			c.probes++
		}
	}
}

func (c *call) fault() pace.Fault {
	switch {
	case c.outcome.class != fault || c.outcome.declined || c.ctx.Err() != nil:
		return pace.NoFault
	case c.resp != nil && c.resp.StatusCode == http.StatusServiceUnavailable:
		return pace.Unavailable
	}
	return pace.Broken
}

// refusedForItself reports whether the call, refused again, is the cause rather
// than the pace: others have been admitted since its last refusal, and either
// none was refused or it has had more than its share of bad luck.
func (c *call) refusedForItself(now pace.History) bool {
	const badLuck = 3
	return c.refusals > 0 && now.Admitted != c.history.Admitted && (now.Refused == c.history.Refused || c.refusals >= badLuck)
}

// land ends the flight of a call whose response body stayed open.
func (h *host) land(p *path) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.landLocked(p)
	h.advancePath(p, time.Now())
}

func (h *host) landLocked(p *path) {
	for _, q := range p {
		if q != nil {
			q.inFlight--
		}
	}
	h.unpin(p)
}

// waive ends a turn in which nothing was sent.
func (t *turn) waive() {
	t.host.mu.Lock()
	t.refund(time.Now())
	t.host.mu.Unlock()
	t.abandon()
}

// abandon ends a turn that has no outcome, as after a panic.
func (t *turn) abandon() {
	if !t.open {
		return
	}
	t.open = false
	h := t.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for _, q := range t.path {
		if q != nil {
			q.pacer.Answered(t.Call, now, pace.Answer{}, &h.policy.learning, nil)
		}
	}
	h.landLocked(&t.path)
	h.advancePath(&t.path, now)
}

func (t *turn) spendFaultBudget() bool {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	return t.path[partitionLevel].faults.spend()
}
