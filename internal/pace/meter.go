package pace

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/limit"
)

// defaultSpread is the last share of a quota that is spent slowly, if its reset
// is within spreadWithin. That leaves room for clients we cannot see, and shows
// whether the quota refills before the reset.
const (
	defaultSpread = 0.1
	spreadWithin  = time.Minute
)

// A meter follows one quota that the server reports. Its credit is the reported
// remainder less the calls in flight. When that runs out, it takes the quota
// for a window and waits for the reset, unless it has learned better: that the
// quota refills continuously (flow.go), that it comes back a window after it
// was spent (echo.go), or that others draw on it (crowd.go).
type meter struct {
	name, unit string
	limit      int64         // as stated; 0 if not
	top        int64         // the greatest remainder seen
	longest    time.Duration // the longest wait to a reset seen

	current reading
	left    float64       // current.remaining, brought forward to at
	at      time.Time     // which matters only for a flow
	reset   time.Time     // when to look again if there is no credit
	asked   bool          // reset comes from Retry-After, which beats all else
	late    time.Duration // how long after its stated reset there is anything to have
	guess   time.Duration

	scouted time.Time // when the first call after a reset went, while it is out
	yield   float64   // what the last reset brought

	mark     mark
	answered int64  // the cost of all calls admitted
	informed uint64 // calls up to this Seq were sent before the last lesson
	misses   int8   // answers in a row that left the quota out
	varies   bool   // its limit has changed, as it does from one model to another
	trusted  bool   // it has been read on an admitted call
	news     bool   // read since the fleet was last told

	flow  flow
	trial trial
	echo  echo
	crowd crowd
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

func (m *meter) size() float64 { return float64(max(m.top, m.limit, 1)) }

// level returns what the server has left at now, before the calls in flight.
func (m *meter) level(f *flight, now time.Time) float64 {
	if !m.predicts(f) {
		return m.left
	}
	return max(m.left, min(m.left+m.flow.rate*now.Sub(m.at).Seconds(), m.size()+m.pending(f)))
}

func (m *meter) credit(f *flight, now time.Time) float64 {
	return m.level(f, now)*m.crowd.portion(f) - m.pending(f)
}

func (m *meter) isWindow() bool { return !m.flow.known && !m.current.reset.IsZero() }

// predicts reports whether the refill can be counted on before it is reported.
func (m *meter) predicts(f *flight) bool {
	return m.flow.known && m.flow.rate > 0 && !m.crowd.present(f)
}

func (m *meter) isSharedFlow(f *flight) bool { return m.flow.known && m.crowd.present(f) }

// next adds the meter's waits for a call of this cost.
func (m *meter) next(w *Wait, f *flight, now time.Time, cost limit.Cost, spread float64) {
	need, credit := m.need(cost), m.credit(f, now)
	switch {
	case need == 0:
		return
	case m.asked && credit < need:
		w.hold(m.reset, Quota)
	case m.predicts(f):
		m.nextInFlow(w, f, need)
	case m.isSharedFlow(f):
		m.nextInCrowd(w, f, need)
	case credit < need && !m.crowd.worthAsking(m, f, need):
		m.nextInWindow(w, f, need)
	}
	// By the credit as of the last news, so that a wait does not depend on when it is asked for.
	if pace := m.easedPace(f, m.credit(f, m.at), spread); pace > 0 {
		w.ease(f.sent.Add(limit.Seconds(need/pace)), Quota)
	}
}

// nextInWindow is next for a window that has no credit.
func (m *meter) nextInWindow(w *Wait, f *flight, need float64) {
	echo := m.echo.due(m, f, need)
	due := limit.Sooner(echo, m.trial.due(m, f))
	switch {
	case m.echo.sure() && !echo.Equal(m.reset):
		w.pace(echo, Quota)
	case !m.scouted.IsZero():
		w.ease(m.scouted.Add(max(scoutPatience, 2*f.minRTT)), Scout)
	case m.left < need && !m.current.reset.IsZero():
		w.hold(due, Quota)
	default:
		w.pace(due, Quota) // a guess, or the calls in flight may yet cost less
	}
}

// easedPace returns the pace, in units a second, that courtesy sets; 0 for none.
func (m *meter) easedPace(f *flight, credit, spread float64) float64 {
	if spread < 0 || m.current.reset.IsZero() {
		return 0
	}
	return cmp.Or(m.spreadPace(f, credit, spread), m.crowd.fairPace(m, f))
}

// spreadPace returns the pace that makes the credit last until the reset, or 0
// if it is not to be spread.
func (m *meter) spreadPace(f *flight, credit, spread float64) float64 {
	if credit > cmp.Or(spread, defaultSpread)*m.size()*m.crowd.portion(f) {
		return 0
	}
	// From the last call rather than now, so that the gap does not shrink as it passes.
	horizon := m.current.reset.Sub(f.sent)
	switch {
	case m.predicts(f):
		return m.flow.rate + max(0, credit)/max(horizon, f.rtt, time.Millisecond).Seconds()
	case m.flow.known:
		return 0
	case spread == 0 && (horizon > spreadWithin || m.echo.sure() || m.crowd.present(f)):
		// In a sliding window each delay would recur; in a crowd, others take the rest.
		return 0
	}
	if horizon -= m.current.grain + f.minRTT; horizon <= 0 {
		return 0
	}
	return (max(0, credit) + 1) / horizon.Seconds()
}

// pace returns the ceiling in units a second that the meter sets now, or 0.
func (m *meter) pace(f *flight, now time.Time, spread float64) float64 {
	credit := m.credit(f, now)
	switch {
	case m.isSharedFlow(f):
		return m.crowd.paceAt(m, f, 1)
	case m.predicts(f) && credit < 1+m.flow.margin(m, f):
		return m.flow.rate
	}
	return m.easedPace(f, credit, spread)
}

// sent notes on what grounds c went, so that its answer can bear them out.
func (m *meter) sent(f *flight, c Call) {
	need := m.need(c.Cost)
	m.left, m.at = m.level(f, c.Sent), limit.Later(m.at, c.Sent)
	if m.flow.known {
		m.flow.waited = m.credit(f, c.Sent) < need+1+m.flow.margin(m, f)
		m.crowd.throttled = m.crowd.present(f) && m.crowd.paces(m, f, c, need)
	} else {
		m.sentInWindow(f, c, need)
	}
	m.echo.sent(m, c, need)
	m.asked = false
}

func (m *meter) sentInWindow(f *flight, c Call, need float64) {
	short, reset := m.credit(f, c.Sent) < need, !c.Sent.Before(m.reset)
	early := short && !reset && !m.asked
	echoed := (early || short && m.echo.sure()) && !c.Sent.Before(m.echo.due(m, f, need))
	if echoed {
		m.echo.early = c.Seq
	}
	switch {
	case echoed && m.echo.sure():
	case m.scouted.IsZero() && (reset || m.left-m.pending(f) < need || early && !c.Sent.Before(m.trial.due(m, f))):
		m.scouted, m.trial.trying = c.Sent, early && !echoed
	case !m.scouted.IsZero() && short && !m.echo.sure():
		// The scout is slow rather than refused: expect what the last reset brought.
		m.left, m.scouted = max(m.left, m.yield), c.Sent
	}
}
