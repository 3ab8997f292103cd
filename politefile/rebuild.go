package politefile

// This file makes up for a record that has been lost, from what its members know.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

// rebuild takes in the counts of a member that the record has forgotten. The first
// one back is taken to be typical, and each later one corrects that. A record that
// was restored from a copy has some of those counts already.
func (rec *record) rebuild(q quota, span time.Duration, restored bool, now instant) {
	spent := slices.ContainsFunc(q.rates, func(s statedRate) bool { return s.spent+s.fleetSpent > 0 })
	if !spent && now-q.stamp >= keep {
		return // it has merely expired
	}
	first, wasMissing := !rec.Recovered, rec.Missing > 0
	rec.Recovered, rec.Missing = true, max(0, rec.Missing-1)
	if first {
		rec.Missing = q.members - 1
	}
	for _, stated := range q.rates {
		r := rec.rate(stated.Rule)
		extra := stated.spent
		switch {
		case first && r.Kind == limit.Bucket:
			r.assumeEmpty(q.members-1, span, now)
			continue
		case first:
			r.assumed, r.summed, r.known = &stated.spent, new(int64), 0
			if restored {
				r.known = r.Used(now)
			}
			extra *= q.members
		case r.assumed == nil:
			continue
		case wasMissing:
			extra -= *r.assumed
		}
		r.recount(extra, stated.fleetSpent, rec.Born, now)
	}
}

// assumeEmpty is for a bucket of which no member can tell how much is left, and
// on which each of the others may hold a lease.
func (r *rate) assumeEmpty(others int64, span time.Duration, now instant) {
	if r.Unit == limit.Requests {
		span = max(span, r.Refill(1))
	}
	leased := limit.Seconds(float64(others) * span.Seconds())
	r.Full = max(r.Full, r.fullIfEmptyAt(now)+leased)
}

// recount charges a window the greater of two estimates of what was lost: the sum of
// the members' own counts, which changes by extra, and the most that one of them knew
// the fleet to have spent.
func (r *rate) recount(extra, fleetSpent int64, born, now instant) {
	if r.summed == nil {
		r.summed = new(r.Used(now))
	}
	before := max(*r.summed, r.known)
	*r.summed, r.known = *r.summed+extra, max(r.known, fleetSpent)
	switch change := max(*r.summed, r.known) - before; {
	case change > 0:
		r.Spend(now, change)
	case change < 0:
		r.Refund(born, now, -change)
	}
}
