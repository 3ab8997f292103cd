package fleet

// This file is what the whole fleet has spent of the configured windows.

import (
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A member that waits for a window checks in after one part in checkInParts of the
	// wait, but no sooner than minCheckIn. A host's accounts do so checkInGap apart.
	checkInParts = 200
	minCheckIn   = 5 * time.Second
	checkInGap   = 10 * time.Millisecond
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

// fleetSpent returns what the fleet had spent of each configured window when the
// store last answered, or 0 if that has passed since. It is nil if nothing is known.
func (a *Account) fleetSpent(now mono.Time, lead time.Duration) []int {
	if len(a.usage.spent) != len(a.rules) || !slices.Equal(a.usage.rules, a.rules) {
		return nil
	}
	spent := slices.Clone(a.usage.spent)
	for i, rule := range a.rules {
		if !now.Before(a.usage.lapses(rule, lead)) {
			spent[i] = 0
		}
	}
	return spent
}

// Tightest returns the configured window of which the fleet has the least share left.
// lead is as mono.Lead, and a may be nil.
func (a *Account) Tightest(now mono.Time, lead time.Duration) (b limit.Balance, ok bool) {
	if a == nil {
		return b, false
	}
	least := math.Inf(1)
	for i, spent := range a.fleetSpent(now, lead) {
		rule := a.rules[i]
		left := max(0, rule.N-int64(spent))
		share := float64(left) / float64(rule.N)
		if spent <= 0 || share >= least {
			continue
		}
		least, b, ok = share, limit.Balance{Unit: rule.Unit, Remaining: left}, true
		if rule.Kind == limit.Fixed {
			b.Reset = a.usage.lapses(rule, lead)
		}
	}
	return b, ok
}

// checkInUntil keeps telling the store what p's windows have spent, while calls wait
// for them. Otherwise a store that has lost its record would give a newcomer all of
// a window, while those who know better sleep.
func (c *Client) checkInUntil(end mono.Time, p Path, now mono.Time) {
	a := p[0]
	counted := slices.ContainsFunc(p, func(a *Account) bool {
		return slices.ContainsFunc(a.usage.spent, func(n int) bool { return n > 0 })
	})
	at := max(now.Add(max(minCheckIn, end.Sub(now)/checkInParts)), c.checkedIn.Add(checkInGap))
	if a.checkingIn || !counted || !at.Before(end) {
		return
	}
	a.checkingIn, c.checkedIn = true, min(at, max(c.checkedIn, now).Add(checkInGap))
	c.agenda.at(at, func(now mono.Time) {
		a.checkingIn = false
		if !c.agenda.waiting {
			return
		}
		if c.health.state != down {
			c.agenda.send(c.newExchange(p, now))
		}
		c.checkInUntil(end, p, now)
	})
}
