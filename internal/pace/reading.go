package pace

// This file is how a meter takes in what the server reports.

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

const (
	// firstGuess is the wait for an exhausted quota that names neither a reset
	// nor a short window. It doubles while that finds nothing, up to maxGuess.
	firstGuess = 2 * time.Second
	maxGuess   = time.Minute

	// overtaking is how much later than another a call can be sent and yet be
	// counted first, on any network worth pacing on.
	overtaking = 50 * time.Millisecond

	// maxMissed is how many answers in a row may leave a quota out before it is
	// forgotten. Some APIs report a quota on some routes only.
	maxMissed = 100
)

// A reading is one report of a quota.
type reading struct {
	remaining   int64
	sent, heard time.Time // its call's start and end
	seen        uint64    // the latest call sent when it arrived
	reset       time.Time // as stated; zero if not
	grain       time.Duration
	window      time.Duration
}

// sure returns the time before which a window cannot have reset. It allows a
// grain for the rounding, half for the Date, and the time that the answer took.
func (r *reading) sure() time.Time {
	if r.reset.IsZero() {
		return r.reset
	}
	return r.reset.Add(-r.grain*3/2 - r.heard.Sub(r.sent))
}

// A mark is an earlier reading. Against it, one from a call that was sent after
// it arrived shows whether the quota has moved by more than our calls explain.
type mark struct {
	reading
	answered int64
}

// read takes in the report from the answer to c. It reports whether the meter
// accounts for a refusal, so that no slower pace need be inferred from it.
func (m *meter) read(f *flight, c Call, now time.Time, a *Answer, report *dialect.Reading) (explained bool) {
	if report.Limit != m.limit && report.Limit > 0 {
		// What was learned may have been of another quota.
		*m = meter{name: m.name, unit: m.unit, limit: report.Limit, trusted: m.trusted, varies: m.limit > 0}
	}
	r := reading{report.Remaining, c.Sent, now, f.last, report.Reset, report.Grain, report.Window}
	need := m.need(c.Cost)
	if a.Verdict == Admitted {
		m.answered, m.trusted = m.answered+int64(need), true
	}
	if !r.reset.IsZero() {
		m.longest = max(m.longest, r.reset.Sub(now), r.grain)
	}
	m.top, m.misses, m.news = max(m.top, r.remaining), 0, true

	first := m.current.sent.IsZero()
	fresh, independent := first || c.Seq > m.current.seen, first || c.Seq > m.mark.seen
	scout := !m.scouted.IsZero() && (fresh || !c.Sent.Before(m.scouted))
	spentOut := a.Verdict == Refused && float64(r.remaining) < need

	echoed := m.echo.answered(c, spentOut)
	if independent {
		m.echo.read(m, f, &r)
	}
	switch {
	case first:
		m.meet(f, c, &r, report.Refills, spentOut)
	case spentOut && c.Seq > m.informed:
		if m.informed = f.last; !echoed {
			m.mistaken(f, &r, need, scout)
		}
	case independent && a.Verdict == Admitted:
		m.crowd.compare(m, f, &r, need)
		m.flow.compare(m, f, &r, need, scout)
	}

	if m.believe(f, &r, need, fresh) && scout {
		m.scouted, m.yield = time.Time{}, m.left
	}
	if independent {
		m.mark = mark{m.current, m.answered}
		m.mark.seen = f.last
	}
	m.obey(now, a)
	return spentOut && (first || m.trusted && (m.isWindow() || m.flow.known))
}

// meet learns what it can from a first reading.
func (m *meter) meet(f *flight, c Call, r *reading, refills, spentOut bool) {
	m.informed = f.last
	if refills && !r.reset.IsZero() {
		m.flow = flow{known: true, bucket: true, rate: m.statedRate(r)}
	}
	if spentOut && f.beforeLast == 0 && f.last == c.Seq {
		m.crowd.clash() // it was our only call, so someone else has spent it
	}
}

// mistaken learns from a refusal that the meter should have foreseen.
func (m *meter) mistaken(f *flight, r *reading, need float64, scout bool) {
	switch {
	case m.flow.known:
		m.flow.refused(m, f)
	case m.trial.trying:
		m.trial.fail()
	case !scout:
		m.crowd.clash()
	case r.reset.After(m.current.reset.Add(r.grain / 2)):
		// A new window with nothing in it yet, as a sliding counter's begins.
		m.trial.consider(m, r, need, false)
		m.late = m.trial.after
	}
}

// believe makes r the current reading, unless it may be older. A higher count
// is believed only from a fresh call, sent after the current one was known; any
// other may have been counted before it.
func (m *meter) believe(f *flight, r *reading, need float64, fresh bool) bool {
	left := float64(r.remaining)
	if m.predicts(f) {
		left += m.flow.rate * r.heard.Sub(r.sent).Seconds()
	}
	if !fresh && (left > m.level(f, r.heard) || m.current.sent.Sub(r.sent) >= overtaking) {
		return false
	}
	m.current, m.left, m.at, m.asked = *r, left, r.heard, false

	switch now := r.heard; {
	case r.reset.After(now):
		m.reset = r.reset.Add(m.late)
	case !r.reset.IsZero():
		// Rounded down, or stale: either way it tells only that it is near.
		m.reset = limit.Later(r.reset.Add(r.grain), now.Add(r.grain/4))
	case r.window > 0 && r.window <= maxGuess:
		m.reset = now.Add(r.window)
	default:
		if left >= need {
			m.guess = 0
		} else if fresh {
			m.guess = min(2*m.guess, maxGuess)
		}
		m.guess = max(m.guess, firstGuess)
		m.reset = now.Add(m.guess)
	}
	return true
}

// obey lets the Retry-After of a refusal beat the reset.
func (m *meter) obey(now time.Time, a *Answer) {
	if a.Verdict == Refused && a.Wait > 0 {
		m.reset, m.asked, m.scouted = now.Add(a.Wait), true, time.Time{}
	}
}

// missed takes in an answer to c that does not mention the quota.
func (m *meter) missed(c Call, now time.Time, a *Answer) {
	if need := m.need(c.Cost); a.Verdict != Refused {
		m.left, m.answered = m.left-need, m.answered+int64(need)
	}
	if a.Verdict == Admitted {
		if m.misses++; m.left < 0 {
			m.misses = maxMissed // there was no credit, so it does not apply
		}
	}
	if !c.Sent.Before(m.scouted) {
		m.scouted = time.Time{}
	}
	m.obey(now, a)
}

func (m *meter) gone() bool { return m.misses >= maxMissed }
