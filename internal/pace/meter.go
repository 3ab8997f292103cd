package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// defaultSpread is the last share of a quota that is spent slowly, if its
	// reset is within spreadWithin. That leaves room for clients we cannot see,
	// and shows whether the quota refills before the reset.
	defaultSpread = 0.1
	spreadWithin  = time.Minute

	// refusalWithin is how soon a refusal comes. A call that has been out for
	// longer was most likely admitted, and is slow work.
	refusalWithin = 500 * time.Millisecond
)

// A meter follows one quota that the server reports. Its credit is the reported
// remainder less the calls in flight. When that runs out, it takes the quota
// for a window and waits for the reset, unless one of its parts knows better.
type meter struct {
	name, unit string
	limit      int64         // as stated; 0 if not
	most       int64         // the greatest remainder seen
	longest    time.Duration // the longest wait to a reset seen

	current    reading
	left       float64       // current.remaining, brought forward to leftAt
	leftAt     mono.Time     // which matters only if the quota refills
	reset      mono.Time     // when to look again if there is no credit
	retryAfter bool          // reset comes from Retry-After, which beats all else
	resetLag   time.Duration // how long after its stated reset there is anything to have
	guess      time.Duration // the wait if no reset is stated

	lastSent   mono.Time // of a call that it was charged for
	scoutSent  mono.Time // of the first call after a reset, while that is out
	nearlyFull mono.Time // when it last had that much left
	wholeness  int8      // positive if resets have lately brought all of the quota back, negative if only part

	previous   checkpoint
	admitted   int64  // the cost of all calls admitted
	learnedSeq uint64 // calls up to this Seq were sent before the last refusal was learned from
	absences   int32  // admitted calls in a row whose answers left the quota out

	suspect      bool // current is a zero that nothing counted down to
	limitVaries  bool // as it does from one model to another
	seenAdmitted bool // it has been read on an admitted call
	unshared     bool // it has been read since the fleet was last told

	refill      refill      // it refills continuously
	refillCheck refillCheck // it may do, although it looks like a window
	expiry      expiry      // what a call spent comes back a window later
	sharing     sharing     // other clients draw on it
	coverage    coverage    // only some routes draw on it
	overdraft   overdraft   // it is not enforced
}

// A charge is what one call asks of one quota.
type charge struct {
	cost    float64
	reserve float64 // what must be left after it
}

func (ch charge) total() float64 { return ch.cost + ch.reserve }

// charge takes a call that states no cost to cost something, or it would be sent
// into an exhausted quota. No reserve keeps a call from a quota that is full.
func (m *meter) charge(cost limit.Cost, reserve float64) charge {
	ch := charge{cost: 1}
	if n, ok := cost.Stated(m.unit); ok {
		ch.cost = float64(n)
	}
	if reserve > 0 {
		const roundingError = 1e-9
		ch.reserve = max(0, min(math.Floor(reserve*m.size()+roundingError), m.size()-ch.cost))
	}
	return ch
}

// pending returns the cost of the calls in flight that draw on the quota.
func (m *meter) pending(f *flight) float64 {
	return float64(max(0, f.pending.Of(m.unit, 1)-m.coverage.exemptCost))
}

// pendingCalls returns how many they are.
func (m *meter) pendingCalls(f *flight) int {
	return max(0, f.pending.Calls()-len(m.coverage.exemptCalls))
}

func (m *meter) size() float64 { return float64(max(m.most, m.limit, 1)) }

// level returns what the server has left at now, before the calls in flight.
func (m *meter) level(f *flight, now mono.Time) float64 {
	if !m.predicts(f) {
		return m.left
	}
	refilled := m.left + m.refill.rate*now.Sub(m.leftAt).Seconds()
	return max(m.left, min(refilled, m.size()+m.pending(f)))
}

func (m *meter) credit(f *flight, now mono.Time) float64 {
	return m.level(f, now)*m.sharing.portion(f) - m.pending(f)
}

// spare returns the credit above the reserve of ch.
func (m *meter) spare(f *flight, now mono.Time, ch charge) float64 {
	return (m.level(f, now)-ch.reserve)*m.sharing.portion(f) - m.pending(f)
}

func (m *meter) isWindow() bool { return !m.refill.known && !m.current.reset.IsZero() }

// predicts reports whether the refill can be counted on before it is reported.
func (m *meter) predicts(f *flight) bool {
	return m.refill.known && m.refill.rate > 0 && !m.sharing.active(f)
}

func (m *meter) sharesRefill(f *flight) bool { return m.refill.known && m.sharing.active(f) }

// capsEveryCall reports whether a call that costs more than the limit is sure to be refused.
func (m *meter) capsEveryCall() bool {
	return m.limit > 0 && !m.limitVaries && !m.overdraft.active && !m.coverage.partial()
}

// isAmple reports whether so much is left that no rule can hold a call. That is
// the usual case, and is worth telling quickly.
func (m *meter) isAmple(f *flight, ch charge, spread float64) bool {
	spare := m.left - m.pending(f) - ch.total()
	return spare > m.size()*spread && spare > m.size()*maxMargin && !m.sharing.active(f)
}

// next adds the meter's waits for a call.
func (m *meter) next(w *Wait, f *flight, now mono.Time, ch charge, spread float64) {
	if m.isAmple(f, ch, spread) {
		return
	}
	short := m.spare(f, now, ch) < ch.cost
	switch {
	case ch.cost == 0:
		return
	case m.overdraft.active:
		m.nextOverdrawn(w, f, now, ch)
		return
	case m.retryAfter && short:
		w.hold(m.reset, Quota)
	case m.predicts(f):
		m.nextInRefill(w, f, ch)
	case m.sharesRefill(f):
		m.nextInSharedRefill(w, f, ch)
	case short && !m.othersLeaveEnough(f, ch):
		m.nextInWindow(w, f, ch)
	}
	if ch.reserve > 0 && spread == 0 {
		return // the reserve leaves the room that the default spread would
	}
	// By the credit as of leftAt, so that a wait does not depend on when it is asked for.
	if pace := m.easedPace(f, m.spare(f, m.leftAt, ch), spread); pace > 0 {
		w.ease(m.lastSent.Add(limit.Seconds(ch.cost/pace)), Quota)
	}
}

// nextInWindow is next for a window that has no credit.
func (m *meter) nextInWindow(w *Wait, f *flight, ch charge) {
	expires := m.expiryDue(f, ch)
	due := min(expires, m.refillCheckDue(f)).Add(m.reserveRecovery(ch))
	switch {
	case m.expiry.proven() && expires != m.reset:
		w.pace(expires, Quota)
	case !m.scoutSent.IsZero():
		w.pace(m.scoutSent.Add(m.scoutWait(f)), Scout)
	case m.left < ch.total() && !m.current.reset.IsZero():
		w.hold(due, Quota)
	default:
		w.pace(due, Quota) // a guess, or the calls in flight may yet cost less
	}
}

// scoutWait returns how long calls wait for the answer to the first after a reset.
// Only that can help once a whole quota has been sent, or if resets bring less.
func (m *meter) scoutWait(f *flight) time.Duration {
	if m.left >= m.size() || m.wholeness < 0 {
		return max(refusalWithin, 2*f.rtt)
	}
	return max(refusalWithin, 2*f.minRTT)
}

// reserveRecovery returns how long after the reset a reserve that has been drawn
// on is back, in a window that comes back bit by bit. Without that wait, the
// call that follows each reset would take whatever came back.
func (m *meter) reserveRecovery(ch charge) time.Duration {
	if m.left >= ch.reserve || m.wholeness >= 0 {
		return 0
	}
	return limit.Seconds(m.longest.Seconds() * (ch.reserve - m.left) / m.size())
}

// easedPace returns the pace, in units a second, that courtesy sets; 0 for none.
func (m *meter) easedPace(f *flight, credit, spread float64) float64 {
	if spread < 0 || m.current.reset.IsZero() {
		return 0
	}
	return cmp.Or(m.spreadPace(f, credit, spread), m.fairPace(f))
}

// spreadPace returns the pace that makes the credit last until the reset, or 0
// if it is not to be spread.
func (m *meter) spreadPace(f *flight, credit, spread float64) float64 {
	if credit > cmp.Or(spread, defaultSpread)*m.size()*m.sharing.portion(f) {
		return 0
	}
	// From the last call rather than now, so that the gap does not shrink as it passes.
	horizon := m.current.reset.Sub(m.lastSent)
	// In a sliding window each delay would recur; of a shared one, others take the rest.
	wasteful := horizon > spreadWithin || m.expiry.proven() || m.sharing.active(f)
	switch {
	case m.predicts(f):
		return m.refill.rate + max(0, credit)/max(horizon, f.rtt, time.Millisecond).Seconds()
	case m.refill.known, spread == 0 && wasteful:
		return 0
	}
	horizon -= m.current.grain + f.minRTT
	if horizon <= 0 {
		return 0
	}
	return (max(0, credit) + 1) / horizon.Seconds()
}

// pace returns the ceiling in units a second that the meter sets now, or 0.
func (m *meter) pace(f *flight, now mono.Time, spread float64) float64 {
	credit := m.credit(f, now)
	switch {
	case m.overdraft.active:
		return 0
	case m.sharesRefill(f):
		return m.sharedPace(f, charge{cost: 1})
	case m.predicts(f) && credit < 1+m.margin(f):
		return m.refill.rate
	}
	return m.easedPace(f, credit, spread)
}

// sent notes on what grounds c went, so that its answer can bear them out.
func (m *meter) sent(f *flight, c *Call, ch charge) {
	if m.refill.known {
		m.left, m.leftAt = m.level(f, c.Sent), max(m.leftAt, c.Sent)
	}
	switch {
	case m.overdraft.active:
		m.sentOverdrawn(f, c, ch)
	case m.refill.known:
		m.refill.waited = m.spare(f, c.Sent, ch) < ch.cost+1+m.margin(f)
		m.sharing.throttled = m.sharing.active(f) && m.timedBySharedPace(f, c, ch)
	case !c.Sent.Before(m.reset) || !m.isAmple(f, ch, 0):
		m.sentInWindow(f, c, ch)
	}
	m.logCall(c.Sent, ch.cost)
	m.lastSent, m.retryAfter = c.Sent, false
}

func (m *meter) sentInWindow(f *flight, c *Call, ch charge) {
	short := m.spare(f, c.Sent, ch) < ch.cost
	afterReset := !c.Sent.Before(m.reset)
	early := short && !afterReset && !m.retryAfter
	expired := (early || short && m.expiry.proven()) && !c.Sent.Before(m.expiryDue(f, ch))
	if expired {
		m.expiry.earlySeq = c.Seq
	}
	checksRefill := early && !c.Sent.Before(m.refillCheckDue(f))
	exceeds := m.left-m.pending(f) < ch.total()
	switch {
	case expired && m.expiry.proven():
	case m.scoutSent.IsZero() && (afterReset || exceeds || checksRefill):
		m.scoutSent, m.refillCheck.running = c.Sent, early && !expired
	case !m.scoutSent.IsZero() && short && !m.expiry.proven():
		// The scout is slow rather than refused.
		if m.wholeness > 0 && !m.refillCheck.running && afterReset {
			m.left = m.size()
		}
		m.scoutSent = c.Sent
	}
}
