package pace

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
)

const (
	// defaultSpread is the last share of a quota that is spent slowly, if its
	// reset is within spreadWithin. That leaves room for clients we cannot
	// see, and shows whether the quota refills before the reset.
	defaultSpread = 0.1
	spreadWithin  = time.Minute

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

// A meter follows one quota that the server reports. Its credit is the reported
// remainder less the calls in flight. When that runs out, it takes the quota
// for a window and waits for the reset, unless it has learned better: that the
// quota refills continuously (flow.go), that it comes back a window after it
// was spent (echo.go), or that others draw on it (crowd.go).
type meter struct {
	name, unit string
	limit      int64         // as stated; 0 if not
	longest    time.Duration // of the waits to its reset
	top        int64         // the most that it has been seen to hold

	current reading
	left    float64   // current.remaining, brought forward to at
	at      time.Time // which matters only for a flow
	reset   time.Time // when to look again if there is no credit
	mark    mark

	informed uint64    // calls up to this Seq were sent before the last lesson
	answered int64     // the cost of all calls admitted
	scouted  time.Time // when the first call after reset went, while it is out
	asked    bool      // reset comes from Retry-After, which beats all else
	yield    float64   // what the last reset brought
	guess    time.Duration
	misses   int8
	trusted  bool // it has been read on an admitted call
	news     bool // read since the fleet was last told

	flow  flow
	echo  echo
	crowd crowd
}

// A reading is the report that a meter goes by.
type reading struct {
	remaining int64
	sent      time.Time // of its call
	seen      uint64    // the latest call sent when it arrived
	sure      time.Time // if a window, it cannot have reset before this
	reset     time.Time // as stated
	grain     time.Duration
	window    time.Duration
}

// A mark is an earlier reading, against which the next independent one shows
// whether the quota has fallen or risen by more than our own calls explain.
type mark struct {
	reading
	answered int64
}

// need returns what a call costs here. One that does not say is taken to cost
// something, or it would be sent into an exhausted quota.
func (m *meter) need(cost limit.Cost) float64 {
	if n, ok := cost.Stated(m.unit); ok {
		return float64(n)
	}
	return 1
}

func (m *meter) pending(f *flight) float64 { return float64(f.pending.Of(m.unit, 1)) }

// level returns what the server has left at now, before the calls in flight.
func (m *meter) level(f *flight, now time.Time) float64 {
	if !m.predicts(f) {
		return m.left
	}
	return max(m.left, min(m.left+m.flow.rate*now.Sub(m.at).Seconds(), m.size()+m.pending(f)))
}

func (m *meter) size() float64 { return float64(max(m.top, m.limit, 1)) }

func (m *meter) credit(f *flight, now time.Time) float64 {
	return m.level(f, now)*m.crowd.portion(f) - m.pending(f)
}

func (m *meter) isWindow() bool { return !m.flow.known && !m.current.reset.IsZero() }

// predicts reports whether the refill can be counted on before it is reported.
func (m *meter) predicts(f *flight) bool {
	return m.flow.known && m.flow.rate > 0 && !m.crowd.present(f)
}

func (m *meter) next(w *Wait, f *flight, now time.Time, cost limit.Cost, spread float64) {
	need := m.need(cost)
	credit := m.credit(f, now)
	switch {
	case need == 0:
	case m.asked && credit < need:
		w.hold(m.reset, Quota)
	case m.predicts(f):
		m.nextInFlow(w, f, need)
	case m.flow.known && m.crowd.present(f):
		m.nextInCrowd(w, f, need)
	case credit >= need:
	case f.pending.Calls() == 0 && m.crowd.present(f) && m.crowd.worthAsking(m, f, need):
		// Less than a call is ours, but one at a time may still go.
	default:
		m.nextInWindow(w, f, need)
	}
	if pace := cmp.Or(m.spreadPace(f, now, spread), m.crowd.fairPace(m, f)); pace > 0 {
		w.ease(f.sent.Add(limit.Seconds(need/pace)), Quota)
	}
}

// nextInWindow is next for a window that has no credit.
func (m *meter) nextInWindow(w *Wait, f *flight, need float64) {
	echo := m.echo.due(m, f, need)
	due := limit.Sooner(echo, m.flow.trialDue(m, f))
	switch {
	case m.echo.sure() && !echo.Equal(m.reset):
		w.pace(echo, Quota)
	case !m.scouted.IsZero():
		w.ease(m.scouted.Add(max(scoutPatience, 2*f.minRTT)), Scout)
	case m.left < need && !m.current.reset.IsZero():
		w.hold(due, Quota)
	default:
		w.pace(due, Quota)
	}
}

// spreadPace returns the pace, in units a second, that makes the credit last
// until the reset, or 0 if it is not to be spread.
func (m *meter) spreadPace(f *flight, now time.Time, spread float64) float64 {
	if spread < 0 || m.current.reset.IsZero() || m.flow.known && !m.predicts(f) {
		return 0
	}
	credit, share := m.credit(f, now), m.crowd.portion(f)
	// From the last call rather than now, so that the gap does not shrink as it passes.
	horizon := m.current.reset.Sub(f.sent)
	reserve := spread * m.size()
	if spread == 0 {
		if !m.flow.known && (horizon > spreadWithin || m.echo.sure() || m.crowd.present(f)) {
			return 0
		}
		reserve = defaultSpread * m.size()
	}
	if credit > reserve*share {
		return 0
	}
	if m.flow.known {
		return m.flow.rate + max(0, credit)/max(horizon, f.rtt, 1).Seconds()
	}
	if horizon -= m.current.grain + f.minRTT; horizon <= 0 {
		return 0
	}
	return (max(0, credit) + 1) / horizon.Seconds()
}

// pace returns the ceiling in units a second that the meter sets now, or 0.
func (m *meter) pace(f *flight, now time.Time, spread float64) float64 {
	switch pace := m.spreadPace(f, now, spread); {
	case pace > 0:
		return pace
	case m.predicts(f) && m.credit(f, now) < 1+m.flow.margin(m, f):
		return m.flow.rate
	case m.flow.known && m.crowd.present(f):
		return m.crowd.paceAt(m, f, 1)
	}
	return 0
}

func (m *meter) sent(f *flight, c Call) {
	need := m.need(c.Cost)
	m.left, m.at = m.level(f, c.Sent), limit.Later(m.at, c.Sent)
	short := m.credit(f, c.Sent) < need
	m.flow.waited = short || m.credit(f, c.Sent) < need+1+m.flow.margin(m, f)
	early := short && !m.asked && !m.flow.known && c.Sent.Before(m.reset)
	echoed := (early || short && m.echo.sure()) && !c.Sent.Before(m.echo.due(m, f, need))
	if echoed {
		m.echo.early = c.Seq
	}
	m.echo.sent(m, c, need)
	m.asked = false
	m.crowd.throttled = m.flow.known && m.crowd.present(f) && m.crowd.paces(m, f, c, need)
	switch {
	case m.flow.known, echoed && m.echo.sure():
	case short && !m.scouted.IsZero() && !m.echo.sure():
		// The scout is slow rather than refused: expect what the last reset brought.
		m.left, m.scouted = max(m.left, m.yield), c.Sent
	case m.scouted.IsZero() && (short && m.left-m.pending(f) < need || !c.Sent.Before(m.reset) && !m.reset.IsZero()):
		m.scouted = c.Sent
		m.flow.trying = early && !echoed
	}
}

// read takes in the reading r from the answer to c. It reports whether the
// meter accounts for a refusal, so that no slower pace need be inferred from it.
func (m *meter) read(f *flight, c Call, now time.Time, a *Answer, r *dialect.Reading) (explained bool) {
	need := m.need(c.Cost)
	if r.Limit != m.limit && r.Limit > 0 {
		m.resize(r)
	}
	first := m.current.sent.IsZero()
	if a.Verdict == Admitted {
		m.answered += int64(need)
		m.trusted = true
	}
	if !r.Reset.IsZero() {
		m.longest = max(m.longest, r.Reset.Sub(now), r.Grain)
	}
	m.top, m.misses, m.news = max(m.top, r.Remaining), 0, true

	next := reading{r.Remaining, c.Sent, f.last, time.Time{}, r.Reset, r.Grain, r.Window}
	if !r.Reset.IsZero() {
		// A grain for the rounding, and half for the Date it may be reckoned from.
		next.sure = r.Reset.Add(-r.Grain*3/2 - now.Sub(c.Sent))
	}
	spentOut := a.Verdict == Refused && float64(r.Remaining) < need
	fresh := first || c.Seq > m.current.seen
	independent := !first && c.Seq > m.mark.seen
	scout := !m.scouted.IsZero() && !c.Sent.Before(m.scouted) || fresh && !m.scouted.IsZero()

	echoed := m.echo.answered(c, spentOut)
	if first || independent {
		m.echo.read(m, f, &next, now)
	}
	if first {
		m.flow.hint(m, r, now)
	}
	if first || spentOut && c.Seq > m.informed {
		m.informed = f.last
		if spentOut && !echoed {
			m.mistaken(f, c, first, scout)
		}
	} else if independent && a.Verdict == Admitted {
		m.crowd.compare(m, f, &next, now, need)
		m.flow.compare(m, f, &next, now, need, scout)
	}

	// A higher count is believed only from a call that was sent after the
	// current one was known; any other may have been counted before it.
	level, reported := m.level(f, now), float64(r.Remaining)
	if m.predicts(f) {
		reported += m.flow.rate * now.Sub(c.Sent).Seconds()
	}
	if fresh || reported <= level && m.current.sent.Sub(c.Sent) < overtaking {
		m.current, m.left, m.at = next, reported, now
		m.setReset(now, need, fresh)
		if scout {
			m.scouted, m.yield = time.Time{}, reported
		}
	}
	if first || independent {
		m.mark = mark{m.current, m.answered}
		m.mark.seen = f.last
	}
	m.obey(now, a)
	return spentOut && m.trusted && (m.isWindow() || m.flow.known) || spentOut && first
}

// resize starts afresh when the limit changes, since what was learned may have
// been of another quota.
func (m *meter) resize(r *dialect.Reading) {
	*m = meter{name: m.name, unit: m.unit, limit: r.Limit, trusted: m.trusted}
}

// mistaken learns from a refusal that the meter should have foreseen.
func (m *meter) mistaken(f *flight, c Call, first, scout bool) {
	switch {
	case first:
		if f.beforeLast == 0 && f.last == c.Seq {
			m.crowd.notice() // it is our only call, so someone else has spent it
		}
	case m.flow.known:
		m.flow.refused(m, f)
	case m.flow.trying:
		m.flow.failTrial()
	case !scout:
		m.crowd.notice()
	}
}

// setReset works out when to look again, should the credit run out.
func (m *meter) setReset(now time.Time, need float64, fresh bool) {
	r := &m.current
	switch {
	case r.reset.After(now):
		m.reset = r.reset
	case !r.reset.IsZero():
		// Rounded down, or stale: either way it tells only that it is near.
		m.reset = limit.Later(r.reset.Add(r.grain), now.Add(r.grain/4))
	case r.window > 0 && r.window <= maxGuess:
		m.reset = now.Add(r.window)
	default:
		if m.left >= need {
			m.guess = 0
		} else if fresh {
			m.guess = min(2*m.guess, maxGuess)
		}
		m.guess = max(m.guess, firstGuess)
		m.reset = now.Add(m.guess)
	}
}

// obey lets the Retry-After of a refusal beat the reset.
func (m *meter) obey(now time.Time, a *Answer) {
	if a.Verdict == Refused && a.Wait > 0 {
		m.reset, m.asked, m.scouted = now.Add(a.Wait), true, time.Time{}
	}
}

// missed takes in an answer to c that does not mention the quota.
func (m *meter) missed(c Call, now time.Time, a *Answer) {
	if a.Verdict != Refused {
		m.left -= m.need(c.Cost)
		m.answered += int64(m.need(c.Cost))
	}
	if a.Verdict == Admitted {
		m.misses++
		if m.left < 0 {
			m.misses = maxMissed // there was no credit, so it does not apply
		}
	}
	if !c.Sent.Before(m.scouted) {
		m.scouted = time.Time{}
	}
	m.obey(now, a)
}

func (m *meter) gone() bool { return m.misses >= maxMissed }
