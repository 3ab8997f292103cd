// Package limit is the arithmetic of configured rates: given what was spent,
// when may the next call go? It takes the time as an argument and never waits.
// Only a fixed window reads the clock, to see whether that has been set.
package limit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// Kind is how a Rule counts.
type Kind int

// The kinds of Rule.
const (
	Bucket Kind = iota
	Sliding
	Fixed
)

// A Rule allows N of Unit in each Per.
type Rule struct {
	N     int64
	Per   time.Duration
	Burst int64 // for a Bucket; 0 and 1 both mean evenly spaced
	Unit  string
	Kind  Kind

	// A Fixed window may follow the calendar of a Zone, which is UTC if empty.
	// One of Months has a Per of that many times [LongestMonth].
	Months int
	Zone   string
}

// PerSecond returns the rule's long-run rate.
func (r Rule) PerSecond() float64 { return float64(r.N) / r.Per.Seconds() }

// A counter keeps the account of one Rule.
type counter interface {
	// due returns the earliest time for spending n once ahead has been spent.
	due(r Rule, now mono.Time, ahead, n int64) mono.Time
	// spend records n as spent at now by a call that was due at slot.
	spend(r Rule, slot, now mono.Time, n int64)
	// refund gives back n of what was spent at then.
	refund(r Rule, then, now mono.Time, n int64)
	// used returns how much of the allowance is spent.
	used(r Rule, now mono.Time) int64
}

type account struct {
	rule Rule
	counter
}

// A Set is rules that hold together. The zero Set allows everything.
type Set struct{ accounts []account }

// Apply replaces the rules. What was spent under the old ones stays spent, so
// a change of settings is never a way to a fresh burst.
func (s *Set) Apply(rules []Rule, now mono.Time) {
	old := s.accounts
	s.accounts = make([]account, len(rules))
	// Closest matches first, so that a new rule cannot take a kept one's account.
	for _, alike := range []func(a, b Rule) bool{
		func(a, b Rule) bool { return a == b },
		func(a, b Rule) bool { return a.Unit == b.Unit && a.Per == b.Per },
		func(a, b Rule) bool { return a.Unit == b.Unit },
	} {
		for i, r := range rules {
			j := slices.IndexFunc(old, func(a account) bool { return alike(a.rule, r) })
			if j >= 0 && s.accounts[i].counter == nil {
				s.accounts[i] = old[j].under(r, now)
				old = slices.Delete(old, j, j+1)
			}
		}
	}
	for i, r := range rules {
		if s.accounts[i].counter == nil {
			s.accounts[i] = open(r)
		}
	}
}

func open(r Rule) account {
	switch r.Kind {
	case Sliding:
		return account{r, new(sliding)}
	case Fixed:
		return account{r, &wallFixed{lead: mono.Lead}}
	}
	return account{r, newBucket(r)}
}

// under carries an account over to another rule.
func (a account) under(r Rule, now mono.Time) account {
	if a.rule.Kind == r.Kind && (r.Kind != Fixed || a.rule.hasWindowsOf(r)) {
		if b, ok := a.counter.(*bucket); ok && a.rule != r {
			b.retune(r, now)
		}
		return account{r, a.counter}
	}
	next := open(r)
	if used := min(a.used(a.rule, now), r.capacity()); used > 0 {
		next.spend(r, now, now, used)
	}
	return next
}

// capacity is the most that can be spent at once without debt.
func (r Rule) capacity() int64 {
	if r.Kind == Bucket {
		return max(1, r.Burst)
	}
	return r.N
}

// roundingError keeps a product that should be whole from being rounded the wrong way.
const roundingError = 1e-6

// reserved returns how much a call that spends n must leave, to keep a share of
// the capacity. One too large for the rest may go when nothing is spent.
func (r Rule) reserved(share float64, n int64) int64 {
	kept := int64(share*float64(r.capacity()) + roundingError)
	return max(0, min(kept, r.capacity()-n))
}

// Fits reports whether c can ever go under rules. A bucket admits any cost and
// has it paid off by waiting; a window cannot hold more than its N.
func Fits(rules []Rule, c Cost) bool {
	return !slices.ContainsFunc(rules, func(r Rule) bool { return r.Kind != Bucket && c.Of(r.Unit) > r.N })
}

// Due returns the earliest time at which c may go behind the calls in ahead,
// which may be nil. A time in the past says since when it could have gone.
func (s *Set) Due(now mono.Time, ahead *Tally, c Cost) mono.Time {
	return s.DueLeaving(0, now, ahead, c)
}

// DueLeaving is Due for a call that must leave a share of each window and burst.
func (s *Set) DueLeaving(share float64, now mono.Time, ahead *Tally, c Cost) mono.Time {
	var due mono.Time
	for _, a := range s.accounts {
		n, before := c.Of(a.rule.Unit), int64(0)
		if ahead != nil {
			before = ahead.Of(a.rule.Unit, Cost(nil).Of(a.rule.Unit))
		}
		if n > 0 {
			due = max(due, a.due(a.rule, now, before, n+a.rule.reserved(share, n)))
		}
	}
	return due
}

// Spend records c as sent at now. It was due at slot, which is earlier only if
// a timer ran late.
func (s *Set) Spend(slot, now mono.Time, c Cost) {
	for _, a := range s.accounts {
		if n := c.Of(a.rule.Unit); n > 0 {
			a.spend(a.rule, slot, now, n)
		}
	}
}

// Settle corrects a call sent at then that cost extra more of unit than was
// recorded, or less if extra is negative.
func (s *Set) Settle(then, now mono.Time, unit string, extra int64) {
	for _, a := range s.accounts {
		switch {
		case a.rule.Unit != unit:
		case extra > 0:
			a.spend(a.rule, now, now, extra)
		case extra < 0:
			a.refund(a.rule, then, now, -extra)
		}
	}
}

// Cancel takes back n of unit from a call sent at then that the server never
// charged. Unlike Settle, it leaves no more room than if it had not been sent.
func (s *Set) Cancel(then, now mono.Time, unit string, n int64) {
	for _, a := range s.accounts {
		if a.rule.Unit != unit {
			continue
		}
		back := n
		if b, ok := a.counter.(*bucket); ok {
			back = b.stillHolds(a.rule, then, n)
		}
		a.refund(a.rule, then, now, back)
	}
}

// Spent reports whether a fresh Set would allow more than s does.
func (s *Set) Spent(now mono.Time) bool {
	return slices.ContainsFunc(s.accounts, func(a account) bool { return a.used(a.rule, now) > 0 })
}

// Used returns how much of each rule's allowance is spent.
func (s *Set) Used(now mono.Time) []int64 {
	used := make([]int64, len(s.accounts))
	for i, a := range s.accounts {
		used[i] = a.used(a.rule, now)
	}
	return used
}

// A Balance is what is left of a window.
type Balance struct {
	Unit      string
	Remaining int64
	Reset     mono.Time // when more comes; zero if nothing is spent
}

// Lapses returns when a window no longer counts what was spent at a time.
func (r Rule) Lapses(at mono.Time) mono.Time {
	if r.Kind == Fixed {
		return r.windows().end(at)
	}
	return at.Add(r.Per)
}

// Tightest returns the window with the least share left, if there is a window.
func (s *Set) Tightest(now mono.Time) (b Balance, ok bool) {
	least := math.Inf(1)
	for _, a := range s.accounts {
		if a.rule.Kind == Bucket {
			continue
		}
		left := max(0, a.rule.N-a.used(a.rule, now))
		if share := float64(left) / float64(a.rule.N); share < least {
			least, b, ok = share, Balance{Unit: a.rule.Unit, Remaining: left}, true
			if left < a.rule.N {
				b.Reset = a.due(a.rule, now, 0, left+1)
			}
		}
	}
	return b, ok
}

// Drain leaves every bucket empty, neither with a burst nor in debt.
func (s *Set) Drain(now mono.Time) {
	for i, a := range s.accounts {
		if a.rule.Kind == Bucket {
			s.accounts[i] = open(a.rule)
			s.accounts[i].spend(a.rule, now, now, a.rule.capacity())
		}
	}
}

// Divide returns one of n equal shares of rules. A window whose share might be
// too small for a single call becomes an even pace. With batches, a call may
// count as several requests.
func Divide(rules []Rule, n int, batches bool) []Rule {
	shares := slices.Clone(rules)
	for i := range shares {
		switch r := &shares[i]; {
		case n == 1:
		case r.Kind != Bucket && r.Unit == Requests && r.N >= int64(n) && !batches:
			r.N /= int64(n)
		default:
			*r = Rule{N: r.N, Per: Seconds(r.Per.Seconds() * float64(n)), Burst: r.Burst / int64(n), Unit: r.Unit}
		}
	}
	return shares
}

// Pace returns the lowest rate in requests a second, or 0 for none. A window sets
// no pace until it is spent, so it counts only if there is no bucket.
func (s *Set) Pace() float64 {
	var bucket, window float64
	for _, a := range s.accounts {
		lowest := &window
		if a.rule.Kind == Bucket {
			lowest = &bucket
		}
		if r := a.rule.PerSecond(); a.rule.Unit == Requests && (*lowest == 0 || r < *lowest) {
			*lowest = r
		}
	}
	return cmp.Or(bucket, window)
}

// Forever stands for any wait too long to matter. It is short enough that a
// few of them add up without overflow.
const Forever = 50 * 365 * 24 * time.Hour

// Seconds converts s to a Duration between -Forever and Forever.
func Seconds(s float64) time.Duration {
	return time.Duration(math.Round(max(-float64(Forever), min(s*1e9, float64(Forever)))))
}
