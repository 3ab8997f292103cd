package pace

import (
	"math"
	"slices"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// meters follows all the quotas that a server reports.
type meters struct {
	all       []meter
	lastRoute uint64 // of the latest call admitted; 0 before the first

	// A zero that nothing counted down to has been read since the last refusal.
	// One is believed, as another client may have spent the quota. More come from a cache.
	sawSuddenZero bool
}

func (ms *meters) empty() bool { return len(ms.all) == 0 }

// clone returns a copy of ms that shares nothing with it and has no call in flight.
func (ms *meters) clone() meters {
	clone := *ms
	clone.all = slices.Clone(ms.all)
	for i := range clone.all {
		m := &clone.all[i]
		m.expiry.log = m.expiry.log.Clone()
		m.coverage = m.coverage.clone()
		m.scoutSent = 0
	}
	return clone
}

func (ms *meters) next(w *Wait, f *flight, now mono.Time, d *Demand, o *Options) {
	for i := range ms.all {
		if m := &ms.all[i]; m.coverage.includes(d.Route) {
			m.next(w, f, now, m.charge(d.Cost, d.Reserve), o.Spread)
		}
	}
}

func (ms *meters) sent(f *flight, c *Call) {
	for i := range ms.all {
		m := &ms.all[i]
		ch := m.charge(c.Cost, c.Reserve)
		if m.coverage.includes(c.Route) {
			m.sent(f, c, ch)
		} else {
			m.coverage.exempt(f, c.Seq, int64(ch.cost))
		}
	}
}

// followsReset reports whether c, just sent, is the first after a reported reset.
func (ms *meters) followsReset(c *Call) bool {
	for i := range ms.all {
		if ms.all[i].scoutSent == c.Sent {
			return true
		}
	}
	return false
}

// read takes in an answer, and reports whether a meter accounts for it being a
// refusal.
func (ms *meters) read(f *flight, c *Call, now mono.Time, a *Answer) (explained bool) {
	if a.Admission == Refused {
		ms.sawSuddenZero = false
	}
	for i := range a.Readings {
		ms.add(f, c, &a.Readings[i])
	}
	for i := len(ms.all) - 1; i >= 0; i-- {
		m := &ms.all[i]
		m.coverage.answered(c.Seq)
		report := findReading(a.Readings, m.name)
		sudden := report != nil && ms.isSuddenZero(m, f, c, a, report)
		if report == nil || sudden && ms.sawSuddenZero {
			m.readAbsence(c, now, a)
			if m.obsolete(now) {
				ms.all = slices.Delete(ms.all, i, i+1)
			}
		} else {
			m.suspect = m.suspect || sudden
			explained = m.read(f, c, now, a, report) || explained
		}
		ms.sawSuddenZero = ms.sawSuddenZero || sudden
	}
	if a.served() {
		ms.lastRoute = c.Route
	}
	return explained
}

// served reports whether the call was admitted and did not fail. An error page
// often comes from a gateway that knows nothing of the quota.
func (a *Answer) served() bool { return a.Admission == Admitted && a.Fault == NoFault }

// add starts a meter for a quota that has none, if there is room.
func (ms *meters) add(f *flight, c *Call, report *dialect.Reading) {
	for i := range ms.all {
		if ms.all[i].name == report.Name {
			return
		}
	}
	if len(ms.all) == dialect.MaxReadings {
		return
	}
	m := meter{name: report.Name, unit: report.Unit, lastSent: f.sent}
	if ms.lastRoute != 0 && ms.lastRoute != c.Route {
		m.coverage.learn(ms.lastRoute, false)
	}
	ms.all = append(ms.all, m)
}

func findReading(readings []dialect.Reading, name string) *dialect.Reading {
	for i := range readings {
		if readings[i].Name == name {
			return &readings[i]
		}
	}
	return nil
}

// describe adds the tightest quota to s.
func (ms *meters) describe(s *State, f *flight, now mono.Time, o *Options) {
	tightest := 2.0
	for i := range ms.all {
		m := &ms.all[i]
		credit := max(0, m.credit(f, now))
		if share := credit / float64(max(1, m.most)); share < tightest {
			tightest, s.Unit, s.Remaining, s.Reset = share, m.unit, toCount(credit), m.reset
		}
		if pace := m.pace(f, now, o.Spread); pace > 0 && (s.Pace == 0 || pace < s.Pace) {
			s.Pace, s.Cause = pace, Quota
		}
	}
}

// toCount rounds an amount down to the range of a count. The greatest int64,
// which servers send for "no limit", is beyond that range as a float64.
func toCount(amount float64) int64 {
	if amount >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(max(0, amount))
}

// ProbeSpent is for when a call is about to be given up rather than wait. If it
// waits for a spent quota that may not be enforced, the next call is let through
// to find out, and ProbeSpent returns true: Next is then worth asking again.
func (p *Pacer) ProbeSpent(now mono.Time, d *Demand, o *Options) (accepted bool) {
	if !o.Headers || p.Probing() {
		return false
	}
	for i := range p.meters.all {
		m := &p.meters.all[i]
		if !m.coverage.includes(d.Route) || !m.overdraft.mayStart(now) || m.current.refused {
			continue
		}
		var w Wait
		m.next(&w, &p.flight, now, m.charge(d.Cost, 0), o.Spread)
		if w.Paced.After(now) {
			m.startOverdraft()
			accepted = true
		}
	}
	return accepted
}

// Fits reports whether every reported quota is large enough for cost.
func (p *Pacer) Fits(cost limit.Cost, o *Options) bool {
	if !o.Headers {
		return true
	}
	for i := range p.meters.all {
		m := &p.meters.all[i]
		if n, _ := cost.Stated(m.unit); n > max(m.limit, m.most) && m.capsEveryCall() {
			return false
		}
	}
	return true
}

// A Budget is what is left of a reported window.
type Budget struct {
	Name, Unit string
	Limit      int64 // 0 if not stated
	Remaining  int64
	Reset      mono.Time
}

// Budgets returns the windows that have been read since it was last called. A
// quota that refills continuously has no budget: members take a share of it.
func (p *Pacer) Budgets(now mono.Time, o *Options) []Budget {
	var budgets []Budget
	for i := range p.meters.all {
		m := &p.meters.all[i]
		if o.Headers && m.hasNewBudget() && m.reset.After(now) {
			reset := min(m.reset, now.Add(min(o.Belief, limit.Forever)))
			budgets = append(budgets, Budget{m.name, m.unit, m.limit, toCount(m.left), reset})
		}
		m.unshared = false
	}
	return budgets
}

// JustSpent reports whether Budgets would tell of a window with nothing left.
func (p *Pacer) JustSpent() bool {
	for i := range p.meters.all {
		if m := &p.meters.all[i]; m.left < 1 && m.hasNewBudget() {
			return true
		}
	}
	return false
}

// hasNewBudget reports whether a fleet has yet to hear of the meter's window. A
// budget binds every call of every member, so only a quota that does so has one.
func (m *meter) hasNewBudget() bool {
	return m.unshared && m.isWindow() && !m.overdraft.active && !m.coverage.partial()
}
