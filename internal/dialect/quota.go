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
}

// fill adds what other knows. Where the two disagree, caution wins.
func (q *quota) fill(other *quota) {
	if other.remaining != unknown && (q.remaining == unknown || other.remaining < q.remaining) {
		q.remaining = other.remaining
	}
	q.used = max(q.used, other.used)
	q.limit = cmp.Or(q.limit, other.limit)
	q.window = cmp.Or(q.window, other.window)
	q.unit = cmp.Or(q.unit, other.unit)
	q.reset = q.reset.or(other.reset)
}

// quotas are those of one response, in the order they were first mentioned.
type quotas []quota

// read takes in one header.
func (qs quotas) read(f *field, now time.Time) quotas {
	for list := (members{lines: f.lines}); list.next(); {
		q := quota{slot: slot{index: list.index}, from: f.name, key: f.key, remaining: unknown, used: unknown}
		switch f.role {
		case roleReset:
			q.reset = parseMoment(list.text, f.tick(), now)
		case roleWindow:
			q.window = parseWindow(list.text, f.tick())
		default:
			q.parse(&list, now)
		}
		qs = qs.add(&q)
	}
	return qs
}

// parse reads one member of a list: items and parameters between semicolons.
func (q *quota) parse(list *members, now time.Time) {
	for rest, first := list.text, true; rest != ""; first = false {
		var item string
		item, rest = cut(rest, ';')
		key, value := cut(item, '=')
		if value == "" {
			q.parseItem(item, first)
			continue
		}
		if first { // "limit=20, remaining=3": the members of a line make one quota
			q.index = list.line
		}
		q.parseParam(strings.ToLower(key), unquote(trim(value)), now)
	}
	// A proposed revision of the IETF draft renames t to w.
	if q.named && q.from.role == roleLimit && !q.reset.stated() && q.window > 0 {
		q.reset, q.window = moment{after: q.window, grain: time.Second}, 0
	}
}

func (q *quota) parseItem(item string, first bool) {
	_, rest := digits(item)
	amount := item[:len(item)-len(rest)]
	switch {
	case amount == "":
		// Hugging Face puts the algorithm's name before the policy's.
		if first || q.named && strings.HasPrefix(item, `"`) {
			q.slot, q.named = slot{label: unquote(item)}, true
		}
	case !first:
	case strings.HasPrefix(rest, ":"): // Riot's "20:1"
		q.slot, q.window = slot{label: rest}, parseWindow(rest[1:], time.Second)
		if q.window > 0 {
			q.setAmount(amount)
		}
	case strings.HasPrefix(rest, "/") && q.from.rate: // "100/min"
		q.window = parseWindow(rest[1:], time.Second)
		q.setAmount(amount)
	case strings.HasPrefix(rest, "/"): // Shopify's leaky bucket
		q.refills = q.setUsage(item)
	default:
		q.setAmount(item)
	}
}

// setAmount takes a number whose meaning is in the header's name.
func (q *quota) setAmount(s string) {
	switch n, ok := parseCount(s); {
	case !ok:
	case q.from.role == roleRemaining:
		q.remaining = n
	case q.from.role == roleUsed:
		q.used = n
	default:
		q.limit = n
	}
}

// setUsage takes "used/limit", and reports whether s was that.
func (q *quota) setUsage(s string) bool {
	s, _, _ = strings.Cut(s, "(") // Salesforce adds "(appName=...)"
	before, after, _ := strings.Cut(s, "/")
	used, ok := parseCount(trim(before))
	limit, _ := parseCount(trim(after))
	if !ok || limit == 0 || q.from.role == roleRemaining || q.used != unknown && limit-used >= q.limit-q.used {
		return false
	}
	q.used, q.limit = used, limit
	return true
}

func (q *quota) parseParam(key, value string, now time.Time) {
	n, ok := parseCount(value)
	switch key {
	case "r", "a", "remaining":
		if ok {
			q.remaining = n
		}
	case "q", "limit", "total":
		q.limit = cmp.Or(n, q.limit)
	case "t", "reset", "resets":
		q.reset = parseMoment(value, time.Second, now)
	case "w", "window":
		q.window = parseWindow(value, time.Second)
	case "qu":
		if q.unit = strings.ToLower(value); q.unit == "requests" || q.unit == "request" {
			q.unit = ""
		}
	default:
		if strings.HasSuffix(key, "usage") && q.setUsage(value) { // Salesforce
			q.slot, q.named = slot{label: key}, true
		}
	}
}

// add takes in what one member of a header said.
func (qs quotas) add(q *quota) quotas {
	f := &q.from
	if len(q.label) > maxLabel || len(q.unit) > maxLabel {
		return qs
	}
	if q.label == "" && q.window > 0 && (f.role == rolePolicy || f.role == roleLimit && q.index > 1) {
		qs.applyPolicy(q)
	}
	if f.role == rolePolicy && q.label == "" {
		return qs
	}
	old := qs.find(f.family, q.slot)
	if old == nil && f.role >= roleWindow { // "Requests-Left" may go with a plain "Reset"
		old = qs.find(f.family+hash([]byte("requests")), q.slot)
	}
	switch {
	case old == nil:
		if f.role <= roleLimit && len(qs) < maxQuotas {
			return append(qs, *q)
		}
	case q.named && q.remaining != unknown && old.remaining != unknown:
		// One policy, several partitions: a reset goes with its own count.
		if q.remaining < old.remaining || q.remaining == old.remaining && q.reset.after > old.reset.after {
			*old = *q
		}
	default:
		old.fill(q)
	}
	return qs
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

// settle works out what was left unsaid, and reports whether q is a Reading.
func (q *quota) settle() bool {
	switch {
	case q.used == unknown:
	case q.remaining == unknown && q.limit > 0:
		q.remaining = max(q.limit-q.used, 0)
	case q.remaining != unknown && q.limit == 0:
		q.limit = max(q.used+q.remaining, 0)
	}
	q.window = cmp.Or(q.window, q.from.window)
	q.unit = cmp.Or(q.unit, q.from.unit.String())
	q.refills = q.refills || q.from.refills

	// Azure's resets have come in both seconds and milliseconds, unmarked. The
	// time that the bucket needs to fill tells which, a thousand to one. A
	// reset of 1 could be a rounded-up second whatever that time is.
	if q.from.refills && q.reset.bare && q.reset.after > time.Second && q.window > 0 && q.limit > 0 {
		filling := q.window.Seconds() * float64(q.limit-q.remaining) / float64(q.limit)
		if q.reset.after.Seconds() > 500*filling {
			q.reset = moment{after: q.reset.after / 1000, grain: time.Millisecond}
		}
	}
	return q.remaining != unknown && !strings.HasPrefix(q.unit, "concurren")
}

// restates reports whether q is other again, in a second dialect. Only a quota
// with nothing to its name can be: two others may be equal by chance.
func (q *quota) restates(other *quota) bool {
	return !q.from.qualified && q.label == "" &&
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

// readings appends the tightest quotas to buf.
func (qs quotas) readings(t *timeline, buf []Reading) []Reading {
	kept := qs[:0]
	for i := range qs {
		if q := &qs[i]; q.settle() && !kept.merge(q) {
			kept = append(kept, *q)
		}
	}
	if len(kept) > 1 {
		slices.SortStableFunc(kept, func(a, b quota) int { return cmp.Compare(a.remaining, b.remaining) })
	}
	for i := 0; i < len(kept) && len(buf) < MaxReadings; i++ {
		q := &kept[i]
		r := Reading{Name: q.name(), Unit: q.unit, Limit: q.limit, Remaining: q.remaining, Window: q.window, Refills: q.refills}
		if reset := t.local(q.reset); reset.stated() {
			r.Reset, r.Grain = t.now.Add(reset.after), reset.grain
		}
		if !slices.ContainsFunc(buf, func(old Reading) bool { return old.Name == r.Name }) {
			buf = append(buf, r)
		}
	}
	return buf
}
