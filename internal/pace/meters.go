package pace

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

// meters follows all the quotas that a server reports.
type meters struct{ all []meter }

func (ms *meters) empty() bool { return len(ms.all) == 0 }

// clone returns a copy of ms that shares nothing with it.
func (ms *meters) clone() meters {
	all := slices.Clone(ms.all)
	for i := range all {
		all[i].echo.log = all[i].echo.log.Clone()
	}
	return meters{all}
}

func (ms *meters) next(w *Wait, f *flight, now time.Time, d Demand, o *Options) {
	for i := range ms.all {
		ms.all[i].next(w, f, now, d.Cost, o.Spread)
	}
}

func (ms *meters) sent(f *flight, c Call) {
	for i := range ms.all {
		ms.all[i].sent(f, c)
	}
}

// followsReset reports whether c, just sent, is the first after a reported reset.
func (ms *meters) followsReset(c Call) bool {
	for i := range ms.all {
		if ms.all[i].scouted.Equal(c.Sent) {
			return true
		}
	}
	return false
}

// read takes in an answer, and reports whether a meter accounts for it being a
// refusal.
func (ms *meters) read(f *flight, c Call, now time.Time, a *Answer) (explained bool) {
	for _, r := range a.Readings {
		known := slices.ContainsFunc(ms.all, func(m meter) bool { return m.name == r.Name })
		if !known && len(ms.all) < dialect.MaxReadings {
			ms.all = append(ms.all, meter{name: r.Name, unit: r.Unit})
		}
	}
	for i := range ms.all {
		m := &ms.all[i]
		if j := slices.IndexFunc(a.Readings, func(r dialect.Reading) bool { return r.Name == m.name }); j >= 0 {
			explained = m.read(f, c, now, a, &a.Readings[j]) || explained
		} else {
			m.missed(c, now, a)
		}
	}
	ms.all = slices.DeleteFunc(ms.all, func(m meter) bool { return m.gone() })
	return explained
}

// describe adds the tightest quota to s.
func (ms *meters) describe(s *State, f *flight, now time.Time, o *Options) {
	tightest := 2.0
	for i := range ms.all {
		m := &ms.all[i]
		credit := max(0, m.credit(f, now))
		if share := credit / float64(max(1, m.top)); share < tightest {
			tightest, s.Unit, s.Remaining, s.Reset = share, m.unit, int64(credit), m.reset
		}
		if pace := m.pace(f, now, o.Spread); pace > 0 && (s.Pace == 0 || pace < s.Pace) {
			s.Pace, s.Cause = pace, Quota
		}
	}
}

// Fits reports whether every reported quota is large enough for cost.
func (p *Pacer) Fits(cost limit.Cost, o *Options) bool {
	return !o.Headers || !slices.ContainsFunc(p.meters.all, func(m meter) bool {
		n, _ := cost.Stated(m.unit)
		return m.limit > 0 && !m.varies && n > max(m.limit, m.top)
	})
}

// A Budget is what is left of a reported window.
type Budget struct {
	Name, Unit string
	Limit      int64 // 0 if not stated
	Remaining  int64
	Reset      time.Time
}

// Budgets returns the windows that have been read since it was last called. A
// quota that refills continuously has no budget: members take a share of it.
func (p *Pacer) Budgets(now time.Time, o *Options) []Budget {
	var budgets []Budget
	for i := range p.meters.all {
		m := &p.meters.all[i]
		if m.news && o.Headers && m.isWindow() && m.reset.After(now) {
			reset := limit.Sooner(m.reset, now.Add(min(o.Belief, limit.Forever)))
			budgets = append(budgets, Budget{m.name, m.unit, m.limit, int64(max(0, m.left)), reset})
		}
		m.news = false
	}
	return budgets
}

// JustSpent reports whether Budgets would tell of a window with nothing left.
func (p *Pacer) JustSpent() bool {
	return slices.ContainsFunc(p.meters.all, func(m meter) bool { return m.news && m.isWindow() && m.left < 1 })
}
