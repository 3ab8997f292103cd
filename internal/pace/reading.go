package pace

// This file is how a meter takes in what the server reports.

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

const (
	// firstGuess is the wait for an exhausted quota that names neither a reset
	// nor a short window. It doubles while that finds nothing, up to maxGuess.
	firstGuess = 2 * time.Second
	maxGuess   = time.Minute

	// overtaking is how much later than another a call can be sent and yet be
	// counted first, on any network worth pacing on.
	overtaking = 50 * time.Millisecond

	// nearlyFullShare of a fixed window is seen left in it, however slow the answers.
	nearlyFullShare = 0.75

	// ampleCalls is more calls than it takes to learn how a quota behaves.
	ampleCalls = 1000

	// maxAbsences is how many answers in a row may leave a quota out before it
	// is forgotten.
	maxAbsences = 100
)

// A reading is one report of a quota.
type reading struct {
	remaining   int64
	sent, heard mono.Time // its call's start and end
	latestSeq   uint64    // of the calls sent before it arrived
	reset       mono.Time // as stated; zero if not
	grain       time.Duration
	window      time.Duration
	refused     bool
}

// earliestReset returns the time before which a window cannot have reset. It
// allows a grain for the rounding, half for the Date, and the answer's delay.
func (r *reading) earliestReset() mono.Time {
	if r.reset.IsZero() {
		return r.reset
	}
	return r.reset.Add(-r.grain*3/2 - r.heard.Sub(r.sent))
}

// A checkpoint is an earlier reading. Against it, one from a call that was sent
// after it arrived shows whether the quota has moved by more than our calls explain.
type checkpoint struct {
	reading
	admitted int64
}

// spent returns the cost of our calls that were admitted since the checkpoint.
func (m *meter) spent() float64 { return float64(m.admitted - m.previous.admitted) }

// read takes in the report from the answer to c. It reports whether the meter
// accounts for a refusal, so that no slower pace need be inferred from it.
func (m *meter) read(f *flight, c *Call, now mono.Time, a *Answer, report *dialect.Reading) (explained bool) {
	if report.Limit != m.limit && report.Limit > 0 {
		m.changeLimit(report.Limit)
	}
	ch := m.charge(c.Cost, c.Reserve)
	empty := float64(report.Remaining) < ch.cost
	r := reading{report.Remaining, c.Sent, now, f.last, report.Reset, report.Grain, report.Window, empty && a.Admission == Refused}
	if a.Admission == Admitted && m.staysAmple(f, &r, ch) {
		m.readAmple(c, &r, ch)
		return false
	}
	m.noteReading(c, a, &r, ch)

	first := m.current.sent.IsZero()
	contradicts := m.suspect && !empty && m.current.sent.Sub(r.sent) < overtaking
	fresh := first || contradicts || c.Seq > m.current.latestSeq || r.sent.Sub(m.current.sent) >= overtaking
	independent := first || c.Seq > m.previous.latestSeq
	scout := !m.scoutSent.IsZero() && (fresh || !c.Sent.Before(m.scoutSent))

	unenforced := m.judgeEnforcement(f, c, a, &r, ch, fresh)
	// A call that took from the reserve would have been refused without one.
	tookReserve := float64(r.remaining) < ch.reserve && float64(m.previous.remaining-r.remaining) >= m.spent()
	early := m.expiry.answered(c.Seq, r.refused || tookReserve)
	if a.Admission == Refused {
		m.expiry.log.Remove(c.Sent, int64(ch.cost))
	}
	if independent {
		m.measureWindow(f, &r)
	}
	switch {
	case first:
		m.readFirst(f, c, &r, report.Refills)
	case unenforced, m.suspect:
		m.refill.restartBaseline()
	case r.refused && m.retriesBeforeReset(&r, a.Wait):
		m.learnedSeq = f.last
		m.startRefill(m.nominalRate())
	case r.refused && c.Seq > m.learnedSeq:
		m.learnedSeq, m.wholeness = f.last, min(m.wholeness, 0)
		if !early {
			m.learnFromRefusal(f, &r, ch, scout)
		}
	case tookReserve && scout && m.refillCheck.running:
		m.refillCheck.fail()
	case independent && a.Admission == Admitted:
		m.measureSharing(f, &r, ch)
		m.measureRefill(f, &r, ch, scout)
	}

	if fresh || m.supersedes(f, &r) {
		m.believe(f, &r, ch, fresh)
		m.suspect = m.suspect && empty && !r.refused
		if scout {
			m.scoutSent = 0
		}
	}
	if independent || contradicts {
		m.previous = checkpoint{m.current, m.admitted}
		m.previous.latestSeq = f.last
	}
	m.obeyRetryAfter(now, a)
	understood := first || m.seenAdmitted && (m.isWindow() || m.refill.known)
	return r.refused && understood && !unenforced
}

// staysAmple reports whether r counts down a large window that is nearly full.
// There is time to learn how that behaves, so the usual answer is spared the work.
func (m *meter) staysAmple(f *flight, r *reading, ch charge) bool {
	left := float64(r.remaining)
	plenty := left >= nearlyFullShare*m.size() && left >= ampleCalls*ch.cost
	return plenty && r.remaining < m.current.remaining && m.scoutSent.IsZero() && !m.refill.known && !m.sharing.active(f)
}

// readAmple is read for a quota that stays ample. The reset stays as it was: the
// first call after it is read in full.
func (m *meter) readAmple(c *Call, r *reading, ch charge) {
	m.admitted += int64(ch.cost)
	m.current, m.left, m.leftAt, m.nearlyFull = *r, float64(r.remaining), r.heard, r.heard
	m.absences, m.unshared = 0, true
	m.coverage.learn(c.Route, true)
}

// changeLimit forgets how the quota behaves, which may have been true of another.
func (m *meter) changeLimit(to int64) {
	*m = meter{
		name: m.name, unit: m.unit, limit: to, lastSent: m.lastSent,
		suspect: m.suspect, limitVaries: m.limit > 0, seenAdmitted: m.seenAdmitted,
		coverage: m.coverage, overdraft: m.overdraft,
	}
}

// noteReading takes in what is true of a reading however old it is.
func (m *meter) noteReading(c *Call, a *Answer, r *reading, ch charge) {
	if a.Admission == Admitted {
		m.admitted += int64(ch.cost)
		m.seenAdmitted = true
	}
	if !r.reset.IsZero() {
		m.longest = max(m.longest, r.reset.Sub(r.heard), r.grain)
	}
	m.most = max(m.most, r.remaining)
	if float64(r.remaining)+ch.cost >= nearlyFullShare*m.size() || m.nearlyFull.IsZero() {
		m.nearlyFull = r.heard
	}
	m.absences, m.unshared = 0, true
	m.coverage.learn(c.Route, true)
}

// readFirst learns what it can from a first reading.
func (m *meter) readFirst(f *flight, c *Call, r *reading, refills bool) {
	m.learnedSeq = f.last
	if refills && !r.reset.IsZero() {
		m.refill = refill{known: true, bucket: true, rate: m.statedRate(r)}
	}
	if r.refused && f.beforeLast == 0 && f.last == c.Seq {
		m.sharing.confirm() // it was our only call, so someone else has spent it
	}
}

// learnFromRefusal learns from a refusal that the meter should have foreseen.
func (m *meter) learnFromRefusal(f *flight, r *reading, ch charge, scout bool) {
	switch {
	case m.refill.known:
		m.refusedInRefill(f)
	case m.refillCheck.running:
		m.refillCheck.fail()
	case m.sharing.active(f) && m.slides(r):
		// Every client would wake for each call that expires. An even pace avoids that.
		m.startRefill(m.nominalRate())
	case !scout:
		m.sharing.confirm()
		m.sharing.all /= rateCut // our share was less than it seemed
	case r.reset.After(m.current.reset.Add(r.grain / 2)):
		// A new window with nothing in it yet, as a sliding counter's begins.
		m.planRefillCheck(r, ch, false)
		m.resetLag = m.refillCheck.after
	}
}

// levelAtArrival returns what r leaves at the time that it was heard.
func (m *meter) levelAtArrival(f *flight, r *reading) float64 {
	if !m.predicts(f) {
		return float64(r.remaining)
	}
	return float64(r.remaining) + m.refill.rate*r.heard.Sub(r.sent).Seconds()
}

// supersedes reports whether r, whose call was sent before the current reading
// arrived, was counted after it. One that shows more left may not have been.
func (m *meter) supersedes(f *flight, r *reading) bool {
	return m.levelAtArrival(f, r) <= m.level(f, r.heard) && m.current.sent.Sub(r.sent) < overtaking
}

// inSameWindow reports whether r counts down the current window, with a reset
// that is later only by as much as it can be wrong.
func (m *meter) inSameWindow(r *reading) bool {
	countsDown := m.isWindow() && !m.retryAfter && r.remaining < m.current.remaining
	return countsDown && r.reset.After(m.reset) && m.reset.After(r.heard) && r.earliestReset().Before(m.reset)
}

// believe makes r the current reading.
func (m *meter) believe(f *flight, r *reading, ch charge, fresh bool) {
	now, sameWindow := r.heard, m.inSameWindow(r)
	m.current, m.left, m.leftAt, m.retryAfter = *r, m.levelAtArrival(f, r), now, false

	switch {
	case sameWindow: // rounding and slow answers only ever make a reset later
	case r.reset.After(now):
		m.reset = r.reset.Add(m.resetLag)
	case !r.reset.IsZero():
		// Rounded down, or stale: either way it tells only that it is near.
		m.reset = max(r.reset.Add(r.grain), now.Add(r.grain/4))
	case r.window > 0 && r.window <= maxGuess:
		m.reset = now.Add(r.window)
	default:
		if m.left >= ch.total() {
			m.guess = 0
		} else if fresh {
			m.guess = min(2*m.guess, maxGuess)
		}
		m.guess = max(m.guess, firstGuess)
		m.reset = now.Add(m.guess)
	}
}

// obeyRetryAfter lets the wait that a refusal names beat the reset.
func (m *meter) obeyRetryAfter(now mono.Time, a *Answer) {
	if a.Admission == Refused && a.Wait > 0 {
		m.reset, m.retryAfter, m.scoutSent = now.Add(a.Wait), true, 0
	}
}

// readAbsence takes in an answer to c that does not mention the quota.
func (m *meter) readAbsence(c *Call, now mono.Time, a *Answer) {
	if a.served() {
		m.coverage.learn(c.Route, false)
	}
	if m.coverage.includes(c.Route) {
		m.chargeUnreported(c, now, a)
	} else if c.Sent == m.scoutSent {
		m.scoutSent = 0
	}
}

// chargeUnreported is readAbsence for a call that draws on the quota.
func (m *meter) chargeUnreported(c *Call, now mono.Time, a *Answer) {
	if a.Admission != Refused {
		cost := m.charge(c.Cost, 0).cost
		m.left -= cost
		m.admitted += int64(cost)
	}
	if a.served() {
		m.absences++
		if m.left < 0 && now.Before(m.reset) {
			m.servedWithoutCredit(c.Seq, now)
		}
	}
	if !c.Sent.Before(m.scoutSent) {
		m.scoutSent = 0
	}
	m.obeyRetryAfter(now, a)
}

// obsolete reports whether the server has stopped reporting the quota, or the
// routes that report it are no longer called.
func (m *meter) obsolete(now mono.Time) bool {
	overrun := m.absences > 0 && m.left < 0 && !now.Before(m.reset)
	unused := m.coverage.partial() && now.Sub(max(m.reset, m.lastSent)) > overdraftRest
	return m.current.sent.IsZero() || m.absences >= maxAbsences || overrun || unused
}
