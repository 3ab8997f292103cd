package sched

// This file is how calls move through the queues.
//
// A host's quotas form a tree, and each has a queue. A call waits in the queue of
// its narrowest quota. When it is at the head and that quota is ready, it also
// joins the queue of the next wider one, and so on; at the top it is charged to
// all of them in one step. So layered limits hold together exactly, and a
// blocked quota holds up only the calls that draw on it.
//
// Nothing is reserved for a waiting call, so one that leaves costs the others
// nothing. There is no goroutine: whoever changes something marks the queues
// that it affects and calls advance, and a queue that waits for a time has a timer.

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/mono"
)

// maxLag is the most lateness that the queue makes up for. Timers run about a
// millisecond late, which would otherwise cap any rate near a thousand a second.
const maxLag = 10 * time.Millisecond

func (h *host) enter(r *Request, permit *Permit, now mono.Time) (*Ticket, error) {
	isNew := r.id == 0
	if r.seq == 0 {
		h.seq++
		r.seq = h.seq
	}
	if isNew {
		r.id, r.shape = r.seq, match.Shape(r.Method, r.Path)
	}
	if h.fleet != nil {
		h.noteCost(r.Cost)
		h.updateStore(now)
	}
	var p path
	h.addConfigured(r, &p, now)
	switch {
	case h.limits.InferScope && p.mayRegroup():
		h.updateScopes(r, &p, now)
		h.resolvePath(r, &p, now)
	case h.buckets.changes > 0:
		h.addLearned(r, &p, now)
	}
	h.pin(&p)
	r.noteQuota(&p)
	if isNew {
		p.noteArrival(now)
	}
	if due, ok := h.free(r, &p, now); ok {
		h.grant(r, &p, due, now, r.retry, permit)
		return nil, nil
	}

	r.yieldIfFailing(&p)
	t := h.newTicket(r, p, now)
	h.probeSpent(t, now)
	if denial := h.denial(t, p.leaf().queue.ahead(r), now); denial != nil {
		p.noteMissed(denial.Reason, now)
		h.unpin(&p)
		h.advance(now)
		return nil, denial
	}
	h.enqueue(t)
	h.advance(now)
	switch {
	case t.state != waiting:
	case r.NoWait && !h.awaitsStore(t):
		h.giveUp(t, NoWait, now)
	case !r.accepted && int(t.path.home().waiting) > h.limits.MaxQueue:
		t.path.noteMissed(QueueFull, now)
		h.reject(t, &Denial{Reason: QueueFull})
	default:
		return t, nil
	}
	h.advance(now)
	return nil, t.collect(permit)
}

// free reports whether r can go at once, and since when.
func (h *host) free(r *Request, p *path, now mono.Time) (due mono.Time, ok bool) {
	for _, q := range p {
		if q == nil {
			continue
		}
		hold := h.holdOn(q, r, p, r.NoWait, now)
		if q.queue != nil || hold.blocks(now) {
			return due, false
		}
		due = max(due, hold.until)
	}
	return due, (r.Cost == nil || h.affords(r, p)) && (h.fleet == nil || h.leased(r, p, now))
}

// enqueue puts t, whose path is pinned, in the queue of its narrowest quota.
func (h *host) enqueue(t *Ticket) {
	h.waiting++
	t.path.home().waiting++
	for _, q := range t.path {
		if q != nil && t.hasLimit() {
			q.addDeadline(t)
		}
	}
	h.join(t.path.leaf(), t)
}

func (h *host) join(q *quota, t *Ticket) {
	if q.queue == nil {
		q.queue = &queue{level: q.key.level, probing: q.pacer.Probing()}
	}
	q.queue.add(t)
	h.marked.add(q)
}

// dequeue undoes enqueue.
func (h *host) dequeue(t *Ticket) {
	h.waiting--
	t.path.home().waiting--
	for _, q := range t.path {
		if q != nil && t.hasLimit() {
			q.removeDeadline(t)
		}
	}
	h.withdraw(t, 0)
}

// withdraw takes t out of the queues of every level from l up.
func (h *host) withdraw(t *Ticket, l level) {
	for _, q := range t.path[l:] {
		if q != nil && t.inQueue[q.key.level] != absent {
			q.queue.remove(t)
			h.marked.add(q)
		}
	}
}

// advance steps the marked queues until none can move.
func (h *host) advance(now mono.Time) {
	for q := h.marked.take(); q != nil; q = h.marked.take() {
		h.step(q, now)
	}
}

// step does the one thing that the head of q's queue is ready for.
func (h *host) step(q *quota, now mono.Time) {
	queue := q.queue
	if queue.Len() == 0 {
		h.setTimer(q, 0, now)
		h.buckets.unwatchScout(q)
		q.queue = nil
		return
	}
	if !queue.due.IsZero() && now.After(queue.due) {
		h.lag, h.laggedAt = min(now.Sub(queue.due), maxLag), now
	}
	if h.fleet != nil {
		h.updateStore(now)
	}
	queue.setProbing(q.pacer.Probing())
	t := queue.head()
	if queue.promoted != t {
		h.demote(queue) // it has been overtaken
	}
	if h.repath(t, now) {
		return // even if it is not ready, or those who reach its new queue first would overtake it
	}
	if t.ended() {
		return // it has been woken, and will move the queue on
	}
	if hold := h.holdOnHead(q, now); hold.blocks(now) {
		h.block(q, hold, now)
		return
	}

	h.setTimer(q, 0, now)
	queue.stall.since = 0
	t.reason = cmp.Or(t.reason, queue.reason)
	switch above := t.path.above(queue.level); {
	case above != nil && queue.promoted == nil:
		queue.promoted = t
		h.join(above, t)
	case above == nil && !t.stale():
		h.release(t, now)
	}
}

func (h *host) holdOnHead(q *quota, now mono.Time) hold {
	t := q.queue.head()
	return h.holdOn(q, &t.request, &t.path, q.queue.pressed > 0 || t.request.NoWait, now)
}

// block leaves q's queue waiting for the end of hold.
func (h *host) block(q *quota, hold hold, now mono.Time) {
	h.demote(q.queue)
	q.queue.head().reason, q.queue.reason = hold.reason, hold.reason
	if q.provisional() {
		h.buckets.watchScout(q)
	}
	if h.rejectExpired(q, now) {
		h.marked.add(q)
		return
	}
	wakeAt := hold.until
	if h.settings.Notices {
		wakeAt = h.watchStall(q, hold, now)
	}
	h.setTimer(q, wakeAt, now)
}

// demote takes back the call that q has sent to the queues above.
func (h *host) demote(q *queue) {
	if t := q.promoted; t != nil {
		q.promoted = nil
		h.withdraw(t, q.level+1)
	}
}

// release lets t, which heads every queue of its path, go.
func (h *host) release(t *Ticket, now mono.Time) {
	var due mono.Time
	for _, q := range t.path {
		if q == nil {
			continue
		}
		hold := h.holdOn(q, &t.request, &t.path, q.queue.pressed > 0 || t.request.NoWait, now)
		if hold.blocks(now) {
			h.marked.add(q) // it was ready when it promoted t, and will now take it back
			return
		}
		due = max(due, hold.until)
	}
	if !h.leased(&t.request, &t.path, now) {
		h.marked.addPath(&t.path)
		h.askLease(t, now)
		return
	}
	h.dequeue(t)
	h.grant(&t.request, &t.path, due, now, true, &t.permit)
	t.decide(nil)
}

// setTimer has q's queue moved on at due, or stops its timer if that is not ahead.
func (h *host) setTimer(q *quota, due, now mono.Time) {
	queue := q.queue
	if !due.After(now) {
		due = 0
	}
	switch {
	case due == queue.due:
	case due.IsZero():
		queue.timer.Stop()
	case queue.timer == nil:
		queue.timer = time.AfterFunc(due.Sub(now), func() { h.onTimer(q, queue) })
	default:
		queue.timer.Reset(due.Sub(now))
	}
	queue.due = due
}

func (h *host) onTimer(q *quota, queue *queue) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	if queue.due.After(now) {
		queue.due = 0 // the timer has fired, so it must be set again
	}
	h.marked.add(q)
	h.advance(now)
}

// takeSlot returns the time from which to count the gap after a call that could
// have gone at due. It is earlier than now only while the queue is making up
// for a late timer: time in which no call was waiting is not made up.
func (h *host) takeSlot(due, now mono.Time) mono.Time {
	if h.lag == 0 || now.Sub(h.laggedAt) > maxLag {
		h.lag = 0
		return now
	}
	slot := max(due, now.Add(-h.lag))
	h.lag, h.laggedAt = now.Sub(slot), now
	return slot
}
