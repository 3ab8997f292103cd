package dialect

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// unknown stands for an amount that no header has stated.
const unknown = -1

// A slot tells apart the quotas of one family.
type slot struct {
	label string // a policy's name, or the window in "20:1"
	index int    // otherwise the place in a list, from 1
}

// A quota is a Reading in the making.
type quota struct {
	slot
	from                   name   // of the first header to mention it
	key                    string // that header
	limit, remaining, used int64
	window                 time.Duration
	reset                  moment
	unit                   string
	named                  bool // label is a name in its own right
	refills                bool
	zeroLimit              bool // stated as 0, rather than not at all
}

// fill adds what other knows. Where the two disagree, caution wins.
func (q *quota) fill(other *quota) {
	q.setRemaining(other.remaining)
	q.used = max(q.used, other.used)
	q.limit = cmp.Or(q.limit, other.limit)
	q.zeroLimit = q.zeroLimit || other.zeroLimit
	q.window = cmp.Or(q.window, other.window)
	q.unit = cmp.Or(q.unit, other.unit)
	q.reset = q.reset.or(other.reset)
}

// quotas are those of one response, in the order they were first mentioned.
type quotas []quota

// read takes in one header.
func (qs quotas) read(f *field, t *timeline) quotas {
	list := members{lines: f.lines}
	for list.next() {
		at := slot{index: list.index}
		q := qs.find(f.family, at)
		if q == nil && f.role >= roleWindow { // "Requests-Left" may go with a plain "Reset"
			q = qs.find(f.family+hash("requests"), at)
		}
		if q == nil && f.role == roleReset && len(qs) < maxQuotas {
			qs = append(qs, quota{slot: at, from: f.name, key: f.key, remaining: unknown, used: unknown})
			q = &qs[len(qs)-1]
		}
		switch {
		case q == nil && f.role >= roleWindow:
		case f.role == roleReset:
			q.reset = q.reset.or(parseMoment(list.text, f.tick(), t))
		case f.role == roleWindow:
			q.window = cmp.Or(q.window, parseWindow(list.text, f.tick()))
		case q != nil && f.role != rolePolicy && q.setAmount(f.role, list.text):
		default:
			qs = append(qs, quota{})
			q = &qs[len(qs)-1]
			q.slot, q.from, q.key, q.remaining, q.used = at, f.name, f.key, unknown, unknown
			if !q.setAmount(f.role, list.text) {
				q.parse(&list, t)
			}
			if earlier := qs[:len(qs)-1]; earlier.absorb(q) {
				qs = earlier
			}
		}
	}
	return qs
}

// absorb takes in what q says of quotas already known. It reports false if q
// is a new one, to be kept beside them.
func (qs quotas) absorb(q *quota) bool {
	role := q.from.role
	if len(q.label) > maxLabel || len(q.unit) > maxLabel {
		return true
	}
	if q.label == "" && (role == rolePolicy || role == roleLimit && q.index > 1) {
		qs.applyPolicy(q)
	}
	switch old := qs.find(q.from.family, q.slot); {
	case role == rolePolicy && (old == nil || q.label == ""):
	case old == nil:
		return len(qs) == maxQuotas
	case q.named && q.remaining != unknown && old.remaining != unknown:
		// One policy, several partitions: a reset goes with its own count.
		if q.remaining < old.remaining || q.remaining == old.remaining && q.reset.after > old.reset.after {
			*old = *q
		}
	default:
		old.fill(q)
	}
	return true
}

func (qs quotas) find(family uint64, s slot) *quota {
	for i := range qs {
		if q := &qs[i]; q.from.family == family && q.slot == s {
			return q
		}
	}
	return nil
}

// applyPolicy gives the window of a nameless policy, such as "20;w=1", to the
// quota that has its limit.
func (qs quotas) applyPolicy(policy *quota) {
	for i := range qs {
		q := &qs[i]
		if q.from.family == policy.from.family && q.limit == policy.limit && q.window == 0 {
			q.window = policy.window
		}
	}
}

// complete works out what was left unsaid.
func (q *quota) complete() {
	switch {
	case q.used == unknown:
	case q.remaining == unknown && q.limit > 0:
		q.remaining = max(q.limit-q.used, 0)
	case q.remaining != unknown && q.limit == 0:
		q.limit = max(q.used+q.remaining, 0)
	}
	q.window = cmp.Or(q.window, q.from.window)
	q.unit = cmp.Or(q.unit, q.from.unit.String())
	q.refills = q.refills || q.from.has(refilling)

	// Azure's resets have come in both seconds and milliseconds, unmarked. The
	// time that the bucket needs to fill tells which, a thousand to one. A
	// reset of 1 could be a rounded-up second whatever that time is.
	if q.from.has(refilling) && q.reset.bare && q.reset.after > time.Second && q.window > 0 && q.limit > 0 {
		filling := q.window.Seconds() * float64(q.limit-q.remaining) / float64(q.limit)
		if q.reset.after.Seconds() > 500*filling {
			q.reset = moment{after: q.reset.after / 1000, grain: time.Millisecond}
		}
	}
}

// isVoid reports whether q has a limit of 0. That is how Tyk and Brave Search say
// that there is no such quota, and how Okta marks a refusal for concurrency.
func (q *quota) isVoid() bool { return q.zeroLimit && q.limit == 0 && q.remaining == 0 }

// restates reports whether q is other again, in a second dialect. Only a quota
// with nothing to its name can be: two others may be equal by chance.
func (q *quota) restates(other *quota) bool {
	return !q.from.has(qualified) && q.label == "" &&
		q.limit == other.limit && q.remaining == other.remaining && q.unit == other.unit &&
		(q.window == 0 || other.window == 0 || q.window == other.window) &&
		(other.window == 0 || q.reset.absolute || q.reset.after-q.reset.grain <= other.window)
}

// merge folds q into a quota that is the same one, and reports whether it
// found any. The more specific name survives: Kong's plain family follows
// whichever window is the tightest.
func (qs quotas) merge(q *quota) bool {
	for i := range qs {
		switch old := &qs[i]; {
		case q.restates(old):
			old.fill(q)
			return true
		case old.restates(q):
			q.fill(old)
			*old = *q
			return true
		}
	}
	return false
}

func (q *quota) name() string {
	switch {
	case q.named && q.label != "":
		return q.label
	case q.index > 1:
		return q.key + "#" + strconv.Itoa(q.index)
	}
	return q.key + q.label
}

// report returns the tightest quotas, and the time until the latest reset of
// those that do not say how much is left. It overwrites qs.
func (qs quotas) report(t *timeline) (readings []Reading, loneReset time.Duration) {
	anySized := slices.ContainsFunc(qs, func(q quota) bool { return q.limit > 0 })
	kept := qs[:0]
	for i := range qs {
		q := &qs[i]
		q.complete()
		switch {
		case strings.HasPrefix(q.unit, "concurren"):
		case q.isVoid() && anySized: // a refusal is by one of those
		case q.isVoid(), q.remaining == unknown:
			loneReset = max(loneReset, t.local(q.reset).after)
		case !kept.merge(q):
			kept = append(kept, *q)
		}
	}
	slices.SortStableFunc(kept, func(a, b quota) int { return cmp.Compare(a.remaining, b.remaining) })
	for i := 0; i < len(kept) && len(readings) < MaxReadings; i++ {
		q := &kept[i]
		r := Reading{Name: q.name(), Unit: q.unit, Limit: q.limit, Remaining: q.remaining, Window: q.window, Refills: q.refills}
		if reset := t.local(q.reset); reset.stated() {
			r.Reset, r.Grain = t.now.Add(reset.after), reset.grain
		}
		if !slices.ContainsFunc(readings, func(old Reading) bool { return old.Name == r.Name }) {
			readings = append(readings, r)
		}
	}
	return readings, loneReset
}
