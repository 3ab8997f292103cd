package politefile

// This file decides a lease, by the rules that package storetest holds every store to.

import (
	"slices"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/limit"
)

// lateParts says that late calls may cost a sliding window one part in this many.
const lateParts = 40

// A decision is a request in the course of being answered.
type decision struct {
	*request
	records []*record // of its quotas
	now     instant
}

// answer applies the request to the records of its quotas, which are nil if the
// file has none.
func (r *request) answer(records map[key]*record, now instant) polite.Lease {
	d := decision{request: r, now: now}
	for _, q := range r.quotas {
		isNew := records[q.key] == nil
		if isNew {
			records[q.key] = newRecord(now)
		}
		rec := records[q.key]
		rec.age(now)
		rec.changed = rec.changed || !rec.knowsAll(q, r.member, now)
		rec.hear(r, q, now, isNew)
		d.records = append(d.records, rec)
	}

	lease := d.decide()
	lease.Stamp, lease.Holds = int64(now), d.holds()
	expected := now // a member that cannot wait so long is not expected back
	if lease.Paused || lease.Wait <= r.maxWait {
		expected += lease.Wait
	}
	for i, rec := range d.records {
		lease.Members = append(lease.Members, int(rec.memberCount(now)))
		lease.Spent = append(lease.Spent, rec.spent(r.quotas[i].rates, now))
		lease.Paces, lease.Searches = append(lease.Paces, rec.Pace), append(lease.Searches, rec.Search.shared(now))
		if rec.changed || expected > now {
			rec.expect(r.member, expected, now)
		}
	}
	return lease
}

func (d *decision) holds() map[string]time.Duration {
	holds := map[string]time.Duration{}
	for _, rec := range d.records {
		for scope, end := range rec.Holds {
			holds[scope] = max(holds[scope], end-d.now)
		}
	}
	if len(holds) == 0 {
		return nil
	}
	return holds
}

func (d *decision) decide() polite.Lease {
	if held := d.heldUntil(); held > d.now {
		return polite.Lease{Wait: held - d.now, Paused: true}
	}
	if d.calls == 0 {
		return polite.Lease{}
	}
	if reset := d.reportedDue(); reset > d.now {
		return polite.Lease{Wait: reset - d.now, Reason: "quota"}
	}
	s := d.schedule()
	if s.start-d.now > d.maxWait {
		return polite.Lease{Wait: s.start - d.now}
	}
	calls, p := d.size(s.start), d.pacing()
	if p.gap > 0 {
		calls = min(calls, max(1, int64(d.span/p.gap)))
	}
	if lease, ok := d.awaitPace(p, calls); ok {
		return lease
	}

	// Urgent calls could not get past a booking that waits for room above the reserve.
	if s.spare-d.now > d.span {
		return d.giveTurn(s.scarcest, s.spare-d.span, calls)
	}

	// A booking for later than the widest quota is free would shut the other routes
	// out until then. The member gets a turn instead, and comes back for it early
	// by the widest quota's backlog. One that has to ask early may.
	if lag := s.start - s.widest; lag > d.early {
		backForTurn := slices.ContainsFunc(s.slowest.Turns, d.owns) && lag <= d.span
		if !backForTurn {
			return d.giveTurn(s.slowest, d.now+lag, calls)
		}
	}
	return d.grant(s.start, calls, p)
}

func (d *decision) heldUntil() (held instant) {
	for _, rec := range d.records {
		held = max(held, rec.heldUntil(d.cost))
	}
	return held
}

// reportedDue returns when the windows that the server reports have more than their reserve.
func (d *decision) reportedDue() (due instant) {
	for _, rec := range d.records {
		for _, w := range rec.Windows {
			if each := d.cost[w.Unit]; each > 0 && w.Left < each+d.kept(w.Limit, w.Unit) {
				due = max(due, w.Reset)
			}
		}
	}
	return due
}

// binding returns the rates of a record that the calls must keep to.
func (d *decision) binding(rec *record) []*rate {
	return slices.DeleteFunc(slices.Clone(rec.Rates), func(r *rate) bool {
		return !r.obeyed(d.now) || d.cost[r.Unit] == 0
	})
}

// A schedule says when configured rates let the first call go.
type schedule struct {
	start   instant // by all of them
	slowest *record

	spare    instant // by those that keep a reserve
	scarcest *record

	widest instant // by those of the widest quota that has any
}

func (d *decision) schedule() schedule {
	s := schedule{start: d.now, spare: d.now, widest: d.now}
	for _, rec := range d.records {
		rates, ahead := d.binding(rec), d.callsAhead(rec)
		if len(rates) > 0 {
			s.widest = d.now
		}
		for _, r := range rates {
			each, keep := d.cost[r.Unit], d.kept(r.Capacity(), r.Unit)
			due := d.now + ticks(withoutNoise(r.Due(d.now, ahead*each, each, keep)-d.now))
			s.widest = max(s.widest, due)
			if due > s.start {
				s.start, s.slowest = due, rec
			}
			if keep > 0 && due > s.spare {
				s.spare, s.scarcest = due, rec
			}
		}
	}
	return s
}

// withoutNoise drops the few nanoseconds by which a bucket's arithmetic may be out.
func withoutNoise(d time.Duration) time.Duration { return d.Round(tick / 10) }

// owns reports whether t is the turn of these calls. A member has one turn for its
// urgent calls, and another for those that leave a reserve.
func (d *decision) owns(t turn) bool { return t.Member == d.member && t.Yields == d.yields() }

func (d *decision) yields() bool { return d.reserve > 0 }

// callsAhead returns the calls of the turns that come before this member's.
func (d *decision) callsAhead(rec *record) (calls int64) {
	for _, t := range rec.Turns {
		if d.owns(t) {
			break
		}
		if outranked := t.Yields && !d.yields(); !outranked {
			calls += t.Calls
		}
	}
	return calls
}

// giveTurn keeps the member's place on a record until it is back at a time.
func (d *decision) giveTurn(rec *record, at instant, calls int64) polite.Lease {
	t := turn{Member: d.member, Yields: d.yields(), At: at, Calls: calls, Span: d.span}
	if i := slices.IndexFunc(rec.Turns, d.owns); i >= 0 {
		rec.Turns[i] = t
	} else if len(rec.Turns) < maxMembers {
		rec.Turns = append(rec.Turns, t)
	}
	return polite.Lease{Wait: at - d.now}
}

// size returns how many calls a lease from start may have: a span of each rate, or
// half of the member's share of what can go at once.
func (d *decision) size(start instant) int64 {
	calls := d.calls
	for _, rec := range d.records {
		parts := 2 * rec.memberCount(d.now)
		for _, r := range d.binding(rec) {
			free := r.Capacity() - r.Used(start) - d.kept(r.Capacity(), r.Unit)
			inSpan := int64(min(float64(r.N)*float64(d.span)/float64(r.Per), maxCapacity))
			amount := max(inSpan, free/parts)
			if r.Kind != limit.Bucket {
				amount = min(amount, free)
			}
			calls = min(calls, amount/d.cost[r.Unit])
		}
		for _, w := range rec.Windows {
			if each := d.cost[w.Unit]; each > 0 {
				calls = min(calls, (w.Left-d.kept(w.Limit, w.Unit))/each/parts)
			}
		}
	}
	return max(1, calls)
}

// grant books calls from start on.
func (d *decision) grant(start instant, calls int64, p pacing) polite.Lease {
	var reason polite.Reason
	if p.record != nil {
		if p.PaceDue >= start {
			start, reason = p.PaceDue, polite.ReasonLearned
		}
		p.PaceDue = start + time.Duration(calls)*p.gap
	}
	gap, grace, cutOff := p.gap, d.span, limit.Forever
	for _, rec := range d.records {
		for _, r := range d.binding(rec) {
			switch r.Kind {
			case limit.Bucket:
				gap = max(gap, d.gapOn(r, start, calls))
			case limit.Fixed:
				_, ends := r.Window(start)
				cutOff = min(cutOff, ends-start)
			case limit.Sliding:
				grace = min(grace, max(minSpan, r.Per/lateParts))
			}
		}
	}
	wait := start - d.now
	grace += min(wait/100, time.Second) // after a long wait, a late timer should not cost another
	valid := min(cutOff, time.Duration(calls-1)*gap+grace).Truncate(tick)

	for _, rec := range d.records {
		d.charge(rec, start, valid, calls)
		rec.Turns = slices.DeleteFunc(rec.Turns, d.owns)
	}
	return polite.Lease{Calls: int(calls), Wait: wait, Gap: gap, Valid: valid, Reason: reason, Booking: int64(start)}
}

// gapOn returns how far apart a bucket needs the calls to be.
func (d *decision) gapOn(r *rate, start instant, calls int64) time.Duration {
	if calls == 1 {
		return 0
	}
	each, gaps := d.cost[r.Unit], time.Duration(calls-1)
	last := r.Due(d.bookedFrom(r, start, calls), (calls-1)*each, each, d.kept(r.Capacity(), r.Unit))
	return (max(0, withoutNoise(last-start)) + gaps - 1) / gaps
}

// bookedFrom returns the time from which a bucket is charged for a lease.
func (d *decision) bookedFrom(r *rate, start instant, calls int64) instant {
	each, idle := d.cost[r.Unit], start-r.Full
	switch {
	case idle <= 0, idle > minSpan:
		return start
	case r.Full >= d.now && r.Refill(each) <= minSpan/2:
		// No hole is left in a fast bucket's schedule for another quota's sake.
		return r.Full
	}
	// A busy member asks a little after its last call. The lease makes up for that,
	// or a high rate would lose a round trip in every span.
	return start - min(idle, r.Refill((calls-1)*each)/5)
}

func (d *decision) charge(rec *record, start instant, valid time.Duration, calls int64) {
	for _, r := range rec.Rates {
		switch n := calls * d.cost[r.Unit]; {
		case n == 0:
		case r.Kind == limit.Sliding:
			r.Spend(start+valid, n) // the latest that they can go
		case r.Kind == limit.Fixed:
			r.Spend(start, n)
		case r.obeyed(d.now):
			r.Spend(d.bookedFrom(r, start, calls), n)
		default:
			r.chargePaced(start, start, n)
		}
	}
	for _, w := range rec.Windows {
		if start < w.Reset {
			w.Left -= calls * d.cost[w.Unit]
		}
	}
}
