package meter

// This file is what a Meter tells the other members of a fleet, and hears from them.

import (
	"slices"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Budget is what is left of a reported window.
type Budget struct {
	Name, Unit string
	Limit      int64 // 0 if not stated
	Remaining  int64
	Reset      mono.Time
}

// SharedBy records how many processes draw on the quotas through a store.
func (m *Meter) SharedBy(members int) { m.flight.members = members }

// Budgets returns the windows that have been read since it was last called. A
// quota that refills continuously has no budget: members take a share of it.
func (m *Meter) Budgets(now mono.Time) []Budget {
	var budgets []Budget
	for _, q := range m.quotas {
		if m.opts.Headers && q.hasNewBudget() && q.count.reset.After(now) {
			reset := min(q.count.reset, now.Add(min(m.opts.Belief, limit.Forever)))
			budgets = append(budgets, Budget{q.name, q.unit, toInt(q.count.limit), toInt(q.count.left), reset})
		}
		q.untold = false
	}
	return budgets
}

// JustSpent reports whether Budgets would tell of a window with nothing left.
func (m *Meter) JustSpent() bool {
	return slices.ContainsFunc(m.quotas, func(q *quota) bool { return q.count.left < 1 && q.hasNewBudget() })
}

// Partial reports whether some route is known not to draw on some quota.
func (m *Meter) Partial() bool {
	return slices.ContainsFunc(m.quotas, func(q *quota) bool { return q.coverage.partial() })
}

// hasNewBudget reports whether a fleet has yet to hear of the window. A budget
// binds every call of every member, so only a quota that does so has one.
func (q *quota) hasNewBudget() bool {
	isWindow := q.signs.shape == windowed && !q.count.latest.reset.IsZero()
	return q.untold && isWindow && !q.enforcement.doubted && !q.coverage.partial()
}
