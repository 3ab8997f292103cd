package politefile

// This file is how a member's news changes a record.

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/limit"
)

const (
	// grain is how close two resets are if they are one, rounded differently.
	grain = 1500 * time.Millisecond

	// A record with nothing new is not written again within rewrite. One that is
	// older than a member knows it to be by twice that has been restored from a copy.
	rewrite = 500 * time.Millisecond

	maxOtherRates = 32
	maxWindows    = 16
	maxHolds      = 64
)

// knowsAll reports whether q can add nothing to the record but that the member is
// still there, which it was a moment ago.
func (rec *record) knowsAll(q quota, member string, now instant) bool {
	counts := len(rec.Rates) > 0 || len(rec.Windows) > 0 || len(q.rates) > 0
	recent := min(rec.Written, rec.Members[member]) > now-rewrite
	return recent && !counts && !q.hasNews()
}

// hear takes in all that a request says of one quota.
func (rec *record) hear(r *request, q quota, now instant, isNew bool) {
	restored := max(rec.Written, rec.Peak) < q.stamp-2*rewrite
	if restored {
		rec.Born, rec.Recovered, rec.Missing = now, false, 0
		clear(rec.Members)
		isNew = true
	}
	forgotten := q.stamp > 0 && (isNew || q.stamp < rec.Born)

	rec.adopt(q, r.member, now)
	if _, known := rec.Members[r.member]; !known {
		if forgotten {
			rec.rebuild(q, r.span, restored, now)
		}
		if len(rec.Members) < maxMembers {
			rec.Members[r.member] = now
		}
	}
	for _, s := range r.settled {
		rec.settle(s, now, forgotten)
	}

	if q.pause > 0 {
		rec.Pause = max(rec.Pause, now+q.pause)
	}
	for _, count := range q.reported {
		rec.report(count, now)
	}
	for _, name := range q.withdrawn {
		if w := rec.Windows[name]; w != nil {
			w.Withdrawn, w.Limit, w.Left, w.Lowest = true, 0, maxCapacity, maxCapacity
		}
	}
	for scope, left := range q.holds {
		rec.hold(scope, now+left)
	}
	if q.pace > 0 {
		rec.Pace, rec.PaceLapses = q.pace, now+paceLife
	}
	rec.hearSearch(q.search, now)
}

// rate returns the account of a rule, or nil.
func (rec *record) rate(rule limit.Rule) *rate {
	for _, r := range rec.Rates {
		if r.Rule == rule {
			return r
		}
	}
	return nil
}

// adopt enters the member's rates. Each distinct rate has its own account, all are
// charged, and all that some member states are obeyed: so while settings differ,
// the strictest hold.
func (rec *record) adopt(q quota, member string, now instant) {
	others := slices.DeleteFunc(slices.Clone(rec.Rates), func(r *rate) bool { return q.states(r.Rule) })
	for _, stated := range q.rates {
		r := rec.rate(stated.Rule)
		if r == nil {
			r = newRate(stated.Rule, others, now)
			rec.Rates = append(rec.Rates, r)
		}
		r.by, r.wanted = member, max(r.wanted, now)
	}
	for _, r := range others {
		if r.by == member {
			r.by = "" // its settings have changed
		}
	}
	if len(others) > maxOtherRates {
		oldest := slices.MinFunc(others, func(a, b *rate) int { return cmp.Compare(a.wanted, b.wanted) })
		rec.Rates = slices.DeleteFunc(rec.Rates, func(r *rate) bool { return r == oldest })
	}
}

// newRate opens an account with what was spent under the rates that it replaces.
func newRate(rule limit.Rule, replaced []*rate, now instant) *rate {
	r := &rate{Ledger: limit.Ledger{Rule: rule}, wanted: now, owed: now}
	var used int64
	for _, old := range replaced {
		if old.Unit == r.Unit {
			used = max(used, old.Used(now))
		}
	}
	if used > 0 {
		r.Spend(now, min(used, r.Capacity()))
	}
	return r
}

// settle applies a correction. With counted, the member's own count of its
// windows has been taken, which includes it.
func (rec *record) settle(s polite.Settlement, now instant, counted bool) {
	n, charged := int64(s.N), cmp.Or(instant(s.Booking), now-s.Age)
	for _, r := range rec.Rates {
		isBucket := r.Kind == limit.Bucket
		switch {
		case r.Unit != s.Unit, counted && !isBucket:
		case n > 0:
			r.chargeLate(now, s.Age, n)
		case isBucket && (s.Unsent || counted):
		default:
			r.Refund(charged, now, -n)
		}
	}
	// What was spent beyond a lease shows in the server's next count.
	for _, w := range rec.Windows {
		if w.Unit == s.Unit && n < 0 && charged >= w.Opened {
			w.Left = min(w.Left-n, w.Lowest)
		}
	}
}

// report takes in a server's count. Within one window it keeps the lower, since
// the server has yet to see the calls that are leased or in flight.
func (rec *record) report(count polite.ReportedQuota, now instant) {
	w, reset := rec.Windows[count.Name], now+count.Reset
	remaining := min(int64(count.Remaining), maxCapacity)
	switch {
	case w == nil && len(rec.Windows) >= maxWindows:
		return
	case w != nil && w.Guessed && !w.Withdrawn:
		w.Guessed, w.Reset = false, reset
	case w == nil, reset > w.Reset+grain:
		w = &window{Unit: count.Unit, Left: remaining, Lowest: remaining, Opened: now, Reset: reset}
		rec.Windows[count.Name] = w
	case reset < w.Reset-grain, w.Withdrawn:
		return // it is of the window before, or counts only some calls
	}
	w.Limit, w.Reset = clamp(int64(count.Limit), 0, maxCapacity), min(w.Reset, reset)
	w.Left, w.Lowest = min(w.Left, remaining), min(w.Lowest, remaining)
}

// hold keeps a pause for one scope, in place of the one that ends soonest if need be.
func (rec *record) hold(scope string, end instant) {
	rec.Holds[scope] = max(rec.Holds[scope], end)
	if len(rec.Holds) > maxHolds {
		scopes := slices.Collect(maps.Keys(rec.Holds))
		soonest := slices.MinFunc(scopes, func(a, b string) int { return cmp.Compare(rec.Holds[a], rec.Holds[b]) })
		delete(rec.Holds, soonest)
	}
}
