package meter

import (
	"slices"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Meter is a gate that holds calls by the quotas that answers have reported.
type Meter struct {
	opts   *gate.Options
	flight flight
	quotas []*quota

	lastRoute uint64 // of the latest call served; 0 before the first

	// A zero that nothing counted down to has been read since the last refusal.
	// One is believed, as another client may have spent the quota. More come from a cache.
	sawSuddenZero bool
}

// New returns a Meter that knows nothing.
func New(o *gate.Options) *Meter { return &Meter{opts: o} }

// Clone returns a Meter that knows what m knows, shares nothing with it, and has no
// call in flight.
func (m *Meter) Clone() *Meter {
	clone := *m
	clone.flight.calls, clone.quotas = limit.Tally{}, nil
	for _, original := range m.quotas {
		q := *original
		q.flight = &clone.flight
		q.coverage, q.log.calls, q.window = q.coverage.clone(), q.log.calls.Clone(), window{}
		clone.quotas = append(clone.quotas, &q)
	}
	return &clone
}

// Narrow records that m has been told of several counters, and from now on follows one.
// It forgets what it made of their mixed readings.
func (m *Meter) Narrow() {
	for _, q := range m.quotas {
		q.others, q.shared, q.log.failures = others{}, sharedRefill{}, 0
		if !q.signs.stated {
			q.signs, q.refill = signs{}, refill{}
		}
	}
}

// followed returns the quotas, unless the settings say to ignore them.
func (m *Meter) followed() []*quota {
	if !m.opts.Headers {
		return nil
	}
	return m.quotas
}

// Hold returns what keeps c from going next.
func (m *Meter) Hold(c *gate.Call, now mono.Time) gate.Hold {
	var h gate.Hold
	f := &m.flight
	if c.Scout && f.heard.IsZero() && f.calls.Calls() > 0 {
		h = gate.Optional(f.began.Add(refusalWithin), gate.Scout)
	}
	for _, q := range m.followed() {
		if q.tooCostly(c) {
			return gate.Deny(gate.TooCostly)
		}
		ch := q.charge(c)
		if ch.cost == 0 || !q.coverage.includes(c.Route) {
			continue
		}
		h = h.And(q.hold(ch, now, m.opts.Spread))
	}
	h = guessNoLater(h, f.lastUsed().Add(m.opts.MaxPause))

	// What the server said stands until it is tested, since that is what a call would face.
	tested := f.lastUsed().Add(min(m.opts.Belief, limit.Forever))
	if !tested.After(now) {
		return gate.Hold{}
	}
	h.Likely, h.Until = min(h.Likely, tested), min(h.Until, tested)
	return h
}

// guessNoLater returns h with all that is not sure ending by t.
func guessNoLater(h gate.Hold, t mono.Time) gate.Hold {
	t = max(t, h.Sure)
	h.Likely, h.Until = min(h.Likely, t), min(h.Until, t)
	return h
}

// Charge records that c is being sent.
func (m *Meter) Charge(c *gate.Call) {
	for _, q := range m.quotas {
		if q.coverage.includes(c.Route) {
			q.sent(c)
		} else {
			q.coverage.exempt(c.Seq, toInt(q.charge(c).cost))
		}
	}
	m.flight.add(c, c.Seq)
}

// Adopt records c, which is in flight and was charged to another Meter. So may
// any other call have been, up to the one whose Seq is latestSeq.
func (m *Meter) Adopt(c *gate.Call, latestSeq uint64) { m.flight.add(c, latestSeq) }

// Answered records the end of c, once for every Charge or Adopt. It reports
// whether a quota accounts for a refusal, so that no pace need be inferred from it.
func (m *Meter) Answered(c *gate.Call, a *gate.Answer) (explained bool) {
	m.flight.end(c, a)
	for _, q := range m.quotas {
		q.coverage.answered(c.Seq)
	}
	if !m.opts.Headers {
		return false
	}
	if a.Outcome.Refusal() {
		m.sawSuddenZero = false
	}
	for _, report := range a.Readings {
		m.follow(c, &report)
	}
	for _, q := range slices.Backward(m.quotas) {
		i := slices.IndexFunc(a.Readings, func(r dialect.Reading) bool { return r.Name == q.name })
		sudden := i >= 0 && served(a) && m.isSuddenZero(q, c, &a.Readings[i])
		if i < 0 || sudden && m.sawSuddenZero {
			q.readAbsence(c, a)
		} else {
			explained = q.read(c, a, &a.Readings[i], sudden) || explained
		}
		m.sawSuddenZero = m.sawSuddenZero || sudden
	}
	m.quotas = slices.DeleteFunc(m.quotas, func(q *quota) bool { return q.obsolete(a.At) })
	if served(a) {
		m.lastRoute = c.Route
	}
	return explained
}

// follow starts a quota for a report that has none, if there is room.
func (m *Meter) follow(c *gate.Call, report *dialect.Reading) {
	known := slices.ContainsFunc(m.quotas, func(q *quota) bool { return q.name == report.Name })
	if known || len(m.quotas) == dialect.MaxReadings {
		return
	}
	q := &quota{name: report.Name, unit: report.Unit, flight: &m.flight, opts: m.opts, count: count{lastSent: m.flight.sent}}
	if m.lastRoute != 0 && m.lastRoute != c.Route {
		q.coverage.learn(m.lastRoute, false)
	}
	m.quotas = append(m.quotas, q)
}

// isSuddenZero reports whether a call that was served says that nothing is left of
// a quota that answers had not mentioned, or that had too much for the calls we
// know of to use up.
func (m *Meter) isSuddenZero(q *quota, c *gate.Call, report *dialect.Reading) bool {
	v := q.view()
	switch {
	case report.Remaining > 0 || report.Limit == 1:
		return false
	case v.latest.sent.IsZero():
		return m.lastRoute != 0
	case v.shared:
		return false
	}
	unexplained := v.spare(charge{cost: q.charge(c).cost})
	return unexplained > v.size()/2 || unexplained > 0 && m.sawSuddenZero
}

// Arrived is told of a call that is about to wait, or to be denied. If a spent
// quota that may not be enforced would fail it, the next call is let through to
// find out, and Arrived reports that holds have changed.
func (m *Meter) Arrived(c *gate.Call, now mono.Time) (changed bool) {
	if c.NoWait {
		return false
	}
	for _, q := range m.followed() {
		v, ch := q.view(), charge{cost: q.charge(c).cost}
		if ch.cost == 0 || !q.coverage.includes(c.Route) || v.latest.refused {
			continue
		}
		h := q.creditHold(v, ch, now)
		tooLate := !c.Latest.IsZero() && h.Likely.After(now) && !h.Likely.Before(c.Latest)
		if tooLate || h.Told.Sub(now) > m.opts.MaxPause {
			changed = q.doubt(now) || changed
		}
	}
	return changed
}

// Missed records that c was lost for want of time.
func (m *Meter) Missed(c *gate.Call, now mono.Time) {
	for _, q := range m.followed() {
		if q.coverage.includes(c.Route) {
			q.lost(c, now)
		}
	}
}

// State returns the tightest quota, and the slowest pace that any sets.
func (m *Meter) State(now mono.Time) gate.State {
	var s gate.State
	var tightest float64
	for _, q := range m.followed() {
		v := q.view()
		credit := max(0, q.credit(v, now))
		if share := credit / max(1, v.most); share < tightest || !s.Counted {
			tightest, s.Counted, s.Unit, s.Remaining, s.Reset = share, true, q.unit, toInt(credit), v.reset
		}
		s = s.And(gate.State{Pace: q.pace(v, now, m.opts.Spread)})
	}
	if s.Pace > 0 {
		s.Reason = gate.Quota
	}
	return s
}
