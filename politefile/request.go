package politefile

// This file copies a LeaseRequest, which may be answered after its caller has
// given up, and bounds its numbers so that no sum of them overflows.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/limit"
)

const (
	// tick is the grain of the store's clock.
	tick = time.Microsecond

	// A lease covers between minSpan and maxSpan of a rate.
	minSpan = 25 * time.Millisecond
	maxSpan = time.Second

	maxCalls    = 1 << 20
	maxAmount   = math.MaxInt32
	maxCapacity = 1 << 53
)

// A key names a quota in the file, and gives away nothing about it.
type key [16]byte

func keyOf(id polite.QuotaID) key {
	total := ""
	if id.Total {
		total = "total"
	}
	var text []byte
	for _, part := range []string{id.Host, id.Group, id.Partition, id.Route, id.Bucket, id.Scope, total} {
		text = fmt.Appendf(text, "%d:%s", len(part), part)
	}
	sum := sha256.Sum256(text)
	return key(sum[:])
}

type request struct {
	member  string
	quotas  []quota
	calls   int64
	cost    map[string]int64
	maxWait time.Duration
	early   time.Duration // the member asks up to this long before it needs a lease
	span    time.Duration
	reserve float64
	settled []polite.Settlement
}

// A quota is what a request says of one of its quotas.
type quota struct {
	key       key
	rates     []statedRate
	pause     time.Duration
	holds     map[string]time.Duration
	pace      float64
	search    polite.SharedSearch
	reported  []polite.ReportedQuota
	withdrawn []string
	stamp     time.Duration
	members   int64
}

type statedRate struct {
	limit.Rule
	spent      int64 // by the member's own count
	fleetSpent int64 // when it last heard
}

func newRequest(req polite.LeaseRequest) (*request, error) {
	if len(req.Quotas) == 0 {
		return nil, errors.New("a request names no quota")
	}
	r := &request{
		member:  req.Member,
		calls:   int64(clamp(req.Calls, 0, maxCalls)),
		cost:    make(map[string]int64, len(req.Cost)),
		maxWait: ticks(req.MaxWait),
		early:   min(ticks(req.Span), maxSpan),
		span:    clamp(ticks(req.Span), minSpan, maxSpan),
		reserve: clamp(finite(req.Reserve), 0, 1),
	}
	for unit, n := range req.Cost {
		r.cost[unit] = int64(clamp(n, 0, maxAmount))
	}
	for _, s := range req.Settled {
		s.N, s.Age = clamp(s.N, -maxAmount, maxAmount), ticks(s.Age)
		r.settled = append(r.settled, s)
	}
	for _, shared := range req.Quotas {
		q, err := newQuota(shared)
		if err != nil {
			return nil, err
		}
		r.quotas = append(r.quotas, q)
	}
	return r, nil
}

func newQuota(shared polite.SharedQuota) (quota, error) {
	q := quota{
		key:       keyOf(shared.Quota),
		pause:     ticks(shared.Pause),
		holds:     map[string]time.Duration{},
		pace:      finite(shared.Pace),
		search:    shared.Search,
		withdrawn: slices.Clone(shared.Withdrawn),
		stamp:     time.Duration(shared.Stamp),
		members:   int64(clamp(shared.Members, 1, maxMembers)),
	}
	for i, rate := range shared.Rates {
		rule, ok := ruleOf(rate)
		if !ok {
			return q, fmt.Errorf("%#v is not a valid rate", rate)
		}
		stated := statedRate{Rule: rule}
		if i < len(shared.Spent) {
			stated.spent = int64(clamp(shared.Spent[i], 0, maxAmount))
		}
		if i < len(shared.FleetSpent) {
			stated.fleetSpent = int64(clamp(shared.FleetSpent[i], 0, maxAmount))
		}
		q.rates = append(q.rates, stated)
	}
	for scope, left := range shared.Holds {
		if scope != "" && left > 0 {
			q.holds[scope] = ticks(left)
		}
	}
	for _, w := range shared.Reported {
		w.Reset = ticks(w.Reset)
		q.reported = append(q.reported, w)
	}
	return q, nil
}

// ruleOf returns the one form of a rate, by which members' rates are compared.
func ruleOf(r polite.Rate) (rule limit.Rule, ok bool) {
	rule = limit.Rule{N: min(int64(r.N), maxCapacity), Per: ticks(r.Per), Unit: r.Unit, Months: r.Months}
	if r.Months > 0 {
		rule.Per = time.Duration(r.Months) * limit.LongestMonth
	}
	if r.Zone != limit.UTC {
		rule.Zone = r.Zone
	}
	switch r.Window {
	case 0:
		rule.Kind, rule.Burst = limit.Bucket, clamp(int64(r.Burst), 1, maxCapacity)
	case polite.SlidingWindow:
		rule.Kind = limit.Sliding
	case polite.FixedWindow:
		rule.Kind = limit.Fixed
	default:
		return rule, false
	}
	return rule, r.N > 0 && rule.Per > 0 && rule.CheckCalendar() == nil
}

// delay corrects r's times for its being answered later than it was made.
func (r *request) delay(by time.Duration) {
	r.maxWait = max(0, r.maxWait-by)
	for i := range r.quotas {
		q := &r.quotas[i]
		q.pause = max(0, q.pause-by)
		for scope := range q.holds {
			q.holds[scope] -= by
		}
		maps.DeleteFunc(q.holds, func(_ string, left time.Duration) bool { return left <= 0 })
		for j := range q.reported {
			q.reported[j].Reset -= by
		}
		q.reported = slices.DeleteFunc(q.reported, func(w polite.ReportedQuota) bool { return w.Reset < 0 })
	}
	for i := range r.settled {
		if s := &r.settled[i]; s.N < 0 || s.Age > 0 {
			s.Age += by
		}
	}
}

// hasNews reports whether r tells of something that must not be lost.
func (r *request) hasNews() bool {
	charges := slices.ContainsFunc(r.settled, func(s polite.Settlement) bool { return s.N > 0 })
	return charges || slices.ContainsFunc(r.quotas, quota.hasNews)
}

// hasNews reports whether q passes on something that the server said.
func (q quota) hasNews() bool {
	return q.pause > 0 || q.pace > 0 || q.search != polite.SharedSearch{} || len(q.holds) > 0 || len(q.reported) > 0 || len(q.withdrawn) > 0
}

func (q quota) states(rule limit.Rule) bool {
	return slices.ContainsFunc(q.rates, func(s statedRate) bool { return s.Rule == rule })
}

// kept returns how much of a capacity the calls must leave. One call always fits.
func (r *request) kept(capacity int64, unit string) int64 {
	const roundingError = 1e-9
	return clamp(int64(r.reserve*float64(capacity)+roundingError), 0, max(0, capacity-r.cost[unit]))
}

// ticks rounds up, so that no period or pause comes out shorter.
func ticks(d time.Duration) time.Duration {
	return (clamp(d, 0, limit.Forever) + tick - 1).Truncate(tick)
}

func clamp[T ~int | ~int64 | ~float64](x, least, most T) T { return max(least, min(x, most)) }

func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}
