package polite

// This file is the queue: who goes next, and when.
//
// A host's quotas form a tree, and each has a line. A call waits in the line of
// its narrowest quota. When it is at the head and that quota is ready, it also
// joins the line of the next wider one, and so on; at the top it is charged to
// all of them in one step. So layered limits hold together exactly, and a
// blocked quota holds up only the calls that draw on it.
//
// Nothing is reserved for a waiting call, so one that leaves costs the others
// nothing. There is no goroutine: whoever changes something moves the lines on,
// and a line that waits for a time has a timer.

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

// maxLag is the most lateness that the queue makes up for. Timers run about a
// millisecond late, which would otherwise cap any rate near a thousand a second.
const maxLag = 10 * time.Millisecond

// errStale sends a call back to look up its settings and its host again.
var errStale = errors.New("polite: settings changed")

// enter gives c its turn if nothing stands in the way. Otherwise it returns c's
// place in line, or the reason why waiting would be no use.
func (h *host) enter(c *claim, t *turn) (*waiter, error) {
	h.mu.Lock()
	now := time.Now()
	if h.table.untidy(now) {
		// Before the turn rather than after, or turns would bunch up behind it.
		h.mu.Unlock()
		h.table.tidy()
		h.mu.Lock()
		now = time.Now()
	}
	w, err := h.enterLocked(c, t, now)
	h.mu.Unlock()
	return w, err
}

func (h *host) enterLocked(c *claim, t *turn, now time.Time) (*waiter, error) {
	h.adopt(h.table.settings.Load(), now)
	if h.dropped || h.version != c.settings.version {
		return nil, errStale
	}
	h.noteCost(c.cost, now)
	p := h.pathOf(c, now)
	h.pin(&p)
	if c.seq == 0 {
		h.seq++
		c.seq, c.id = h.seq, cmp.Or(c.id, h.seq)
	}
	if due, ok := h.clear(c, &p, now); ok && (c.cost == nil || h.affords(c, &p)) && h.leased(c, &p, now) {
		h.grant(c, &p, due, now, c.retry, t)
		return nil, nil
	}

	w := newWaiter(h, c, p, now)
	h.seat(w, now)
	if w.state == waiting && c.noWait && !h.awaitsStore(w) {
		h.dismiss(w, &WaitError{RetryAt: h.forecast(w, now), reason: reasonNoWait}, now)
	}
	if w.state == waiting && !c.accepted && int(w.path.home().waiting) > h.policy.MaxQueue {
		h.dismiss(w, ErrQueueFull, now)
	}
	if w.state == waiting {
		return w, nil
	}
	if w.err == nil {
		*t = w.turn
	}
	return nil, w.err
}

// clear reports whether c can go at once, and since when.
func (h *host) clear(c *claim, p *path, now time.Time) (due time.Time, ok bool) {
	for _, q := range p {
		if q == nil {
			continue
		}
		hold := h.holdOn(q, c, now, c.noWait)
		if q.line != nil || hold.blocks(now) {
			return due, false
		}
		due = limit.Later(due, hold.until)
	}
	return due, true
}

// seat puts w in line on its pinned path, unless it is plain that it would
// wait in vain.
func (h *host) seat(w *waiter, now time.Time) {
	w.path.home().waiting++
	if err := h.obstacle(w, now); err != nil {
		h.dismiss(w, err, now)
		return
	}
	leaf := w.path.leaf()
	leaf.join(w)
	h.advance(leaf, now)
}

func (q *quota) join(w *waiter) {
	if q.line == nil {
		q.line = &line{level: q.key.level, probing: q.pacer.Probing()}
	}
	q.line.add(w)
}

// withdraw takes w out of the lines of every level from l up.
func (w *waiter) withdraw(l level) {
	for _, q := range w.path[l:] {
		if q != nil && w.index[q.key.level] != notInLine {
			q.line.remove(w)
		}
	}
}

// unseat takes w out of the queue. The lines it was in are yet to be moved on.
func (h *host) unseat(w *waiter) {
	w.withdraw(bucketLevel)
	w.path.home().waiting--
}

// dismiss ends w's wait with err.
func (h *host) dismiss(w *waiter, err error, now time.Time) {
	h.turnAway(w, err)
	h.advancePath(&w.path, now)
}

func (h *host) turnAway(w *waiter, err error) {
	h.unseat(w)
	h.unpin(&w.path)
	w.settle(err)
}

// advancePath moves on the lines of p, and all that depend on them.
func (h *host) advancePath(p *path, now time.Time) {
	var todo worklist
	todo.addPath(p)
	h.run(todo, now)
}

func (h *host) advance(q *quota, now time.Time) {
	var todo worklist
	todo.add(q)
	h.run(todo, now)
}

// A worklist is the quotas whose lines may be able to move.
type worklist []*quota

func (l *worklist) add(q *quota) {
	if q != nil && q.line != nil && !slices.Contains(*l, q) {
		*l = append(*l, q)
	}
}

func (l *worklist) addPath(p *path) {
	for _, q := range p {
		l.add(q)
	}
}

// run steps lines until none can move. Narrow ones go first, so that a wide
// one always chooses among all the calls that are ready for it.
func (h *host) run(todo worklist, now time.Time) {
	for len(todo) > 0 {
		i := 0
		for j, q := range todo {
			if q.key.level < todo[i].key.level {
				i = j
			}
		}
		q := todo[i]
		todo = slices.Delete(todo, i, i+1)
		h.step(q, now, &todo)
	}
}

// step does the one thing that the head of q's line is ready for.
func (h *host) step(q *quota, now time.Time, todo *worklist) {
	l := q.line
	if l.Len() == 0 {
		l.setTimer(h, q, time.Time{}, now)
		q.line = nil
		return
	}
	if !l.due.IsZero() && now.After(l.due) {
		h.lag, h.laggedAt = min(now.Sub(l.due), maxLag), now
	}
	l.setProbing(q.pacer.Probing())
	w := l.head()
	if l.sentUp != w {
		l.recall(todo) // it has been overtaken
	}
	if h.rebucket(w, now, todo) {
		return // even if it is not ready, or those who reach its new line first would overtake it
	}
	if w.ended() {
		return // it has been woken, and will move the line on
	}

	hold := h.holdOn(q, &w.claim, now, l.hurried > 0 || w.noWait)
	if hold.blocks(now) {
		l.recall(todo)
		w.reason, l.reason = hold.reason, hold.reason
		l.setTimer(h, q, hold.until, now)
		if q.provisional() && !slices.Contains(h.scouting, q) {
			h.scouting = append(slices.DeleteFunc(h.scouting, func(q *quota) bool { return q.line == nil }), q)
		}
		h.cull(q, now, todo)
		return
	}
	l.setTimer(h, q, time.Time{}, now)
	if w.reason == "" {
		w.reason = l.reason
	}
	if above := w.path.above(l.level); above != nil {
		if l.sentUp == nil {
			l.sentUp = w
			above.join(w)
			todo.add(above)
		}
		return
	}
	// After an Update it keeps its place in every line until it has caught up.
	if w.settings.version == h.version {
		h.release(w, now, todo)
	}
}

// recall takes back the call that l has sent up.
func (l *line) recall(todo *worklist) {
	if w := l.sentUp; w != nil {
		l.sentUp = nil
		w.withdraw(l.level + 1)
		for _, q := range w.path[l.level+1:] {
			todo.add(q)
		}
	}
}

// release lets w, which heads every line of its path, go.
func (h *host) release(w *waiter, now time.Time, todo *worklist) {
	var due time.Time
	for _, q := range w.path {
		if q == nil {
			continue
		}
		hold := h.holdOn(q, &w.claim, now, q.line.hurried > 0 || w.noWait)
		if hold.blocks(now) {
			todo.add(q) // it was ready when it sent w up, and will now recall it
			return
		}
		due = limit.Later(due, hold.until)
	}
	todo.addPath(&w.path)
	if !h.leased(&w.claim, &w.path, now) {
		h.askLease(w, now)
		return
	}
	h.unseat(w)
	h.grant(&w.claim, &w.path, due, now, true, &w.turn)
	w.settle(nil)
}

// rebucket moves w if its route has turned out to belong to another bucket.
func (h *host) rebucket(w *waiter, now time.Time, todo *worklist) (moved bool) {
	if w.learned == h.learned {
		return false
	}
	w.learned = h.learned
	p := h.pathOf(&w.claim, now)
	if p == w.path {
		return false
	}
	h.pin(&p)
	h.unseat(w)
	h.unpin(&w.path)
	todo.addPath(&w.path)
	w.path = p
	p.home().waiting++
	p.leaf().join(w)
	todo.add(p.leaf())
	return true
}

// wakeScouting moves on the calls that wait to learn their bucket, which the
// answer to another route's scout may have told.
func (h *host) wakeScouting(now time.Time) {
	scouting := h.scouting
	h.scouting = nil
	for _, q := range scouting {
		h.advance(q, now)
	}
}

// setTimer has the line moved on at due, or stops its timer if that is not ahead.
func (l *line) setTimer(h *host, q *quota, due, now time.Time) {
	if !due.After(now) {
		due = time.Time{}
	}
	switch {
	case due.Equal(l.due):
	case due.IsZero():
		l.timer.Stop()
	case l.timer == nil:
		l.timer = time.AfterFunc(due.Sub(now), func() { h.wake(q, l) })
	default:
		l.timer.Reset(due.Sub(now))
	}
	l.due = due
}

func (h *host) wake(q *quota, l *line) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if l.due.After(now) {
		l.due = time.Time{} // the timer has fired, so it must be set again
	}
	h.advance(q, now)
}

// slot returns the time from which to count the gap after a call that could
// have gone at due. It is earlier than now only while the queue is making up
// for a late timer: time in which no call was waiting is not made up.
func (h *host) slot(due, now time.Time) time.Time {
	if h.lag == 0 || now.Sub(h.laggedAt) > maxLag {
		h.lag = 0
		return now
	}
	slot := limit.Later(due, now.Add(-h.lag))
	h.lag, h.laggedAt = now.Sub(slot), now
	return slot
}
