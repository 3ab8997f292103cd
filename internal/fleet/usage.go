package fleet

import (
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A usage is what the whole fleet had spent of each of some rules at a time.
type usage struct {
	rules []limit.Rule
	spent []int
	at    mono.Time
	lead  time.Duration // as mono.Lead, at that time
}

func (u *usage) lapses(rule limit.Rule, lead time.Duration) mono.Time {
	if rule.Kind == limit.Fixed { // it goes by the wall clock
		return rule.Lapses(u.at.Add(u.lead)).Add(-lead)
	}
	return rule.Lapses(u.at)
}

// Tightest returns the configured window with the least share left when the store
// last answered, among those that have not passed since. lead is as mono.Lead,
// and a may be nil.
func (a *Account) Tightest(now mono.Time, lead time.Duration) (b limit.Balance, ok bool) {
	if a == nil || len(a.usage.spent) != len(a.rules) || !slices.Equal(a.usage.rules, a.rules) {
		return b, false
	}
	least := math.Inf(1)
	for i, rule := range a.rules {
		spent, passes := int64(a.usage.spent[i]), a.usage.lapses(rule, lead)
		share := float64(max(0, rule.N-spent)) / float64(rule.N)
		if spent <= 0 || !now.Before(passes) || share >= least {
			continue
		}
		least, b, ok = share, limit.Balance{Unit: rule.Unit, Remaining: max(0, rule.N-spent)}, true
		if rule.Kind == limit.Fixed {
			b.Reset = passes
		}
	}
	return b, ok
}
