package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A refill rate is measured over at least baselineCalls and baselineTrips
	// round trips, so that rounding and overtaking are a small part of it.
	baselineCalls = 16
	baselineTrips = 4

	// marginShare of what refills in a round trip is left unspent, for errors in
	// the rate that only the next reading will correct. In all, no more than
	// maxMargin of the quota is.
	marginShare = 0.2
	maxMargin   = 0.25

	// roomy is the size from which a counter can spare a call in every window.
	roomy = 50

	// rateCut lowers the rate after a refusal. Its inverse raises one that is
	// evidently too low, since the bucket filled up while calls waited.
	rateCut   = 0.8
	rateNudge = 1.01 // the rise, once a refusal has shown that the rate is near

	// A refusal in every strikeWorth admissions is forgiven. Past maxStrikes
	// more than that, the refill is taken not to be ours alone.
	strikeWorth = 200
	maxStrikes  = 3
)

// A refill is what is known of a quota that comes back continuously, as a token
// bucket and a sliding counter do. Waiting for its reset would waste most of it.
type refill struct {
	known  bool
	bucket bool    // it keeps what is not spent, up to its size; a counter does not
	rate   float64 // units a second
	waited bool    // the last call went with no credit to spare

	baseline, nextBaseline supply
	strikes                float64
	wasCut                 bool // by a refusal
}

// supply is all that the quota had given by some time, spent or not.
type supply struct {
	total float64
	at    mono.Time
}

// rateSince returns the least rate that explains the growth from earlier to s.
// Both counts were rounded down, so it may be one less than it seems.
func (s supply) rateSince(earlier supply, atLeast time.Duration) float64 {
	return (s.total - earlier.total - 1) / max(s.at.Sub(earlier.at), atLeast, 1).Seconds()
}

// statedRate is the least rate that fills the bucket by a reset meaning "full".
func (m *meter) statedRate(r *reading) float64 {
	toReset := r.reset.Sub(r.sent) + r.grain
	if toReset <= 0 {
		return 0
	}
	return max(0, m.size()-float64(r.remaining)-1) / toReset.Seconds()
}

// capRate keeps a bucket's rate from exceeding what its reset allows. Slow answers
// come out of order, which can make the supply seem to grow faster.
func (m *meter) capRate(r *reading) {
	if toFull := r.earliestReset().Sub(r.heard); m.refill.bucket && m.limit > 0 && toFull > 0 {
		m.refill.rate = min(m.refill.rate, (m.size()-float64(r.remaining))/toFull.Seconds())
	}
}

// measureRefill learns from a reading that is independent of the checkpoint.
func (m *meter) measureRefill(f *flight, r *reading, ch charge, scout bool) {
	rf, was := &m.refill, &m.previous
	beforeReset := func() bool { return r.heard.Before(was.earliestReset()) }
	// A window's reset stays where it is; one that means "full" recedes.
	receded := r.reset.Sub(was.reset) > r.grain && r.earliestReset().After(was.reset) && beforeReset()
	rf.bucket = rf.bucket || receded || r.reset.IsZero()

	got := supply{float64(r.remaining) + float64(m.admitted), r.sent}
	if rf.known {
		full := m.limit > 0 && float64(r.remaining)+ch.cost >= float64(m.limit)
		rf.strikes = max(0, rf.strikes-m.spent()/max(1, ch.cost)/strikeWorth)
		rf.update(f, got, ch.cost, full)
		m.capRate(r)
		if !rf.bucket && m.sharing.active(f) && m.nearlyFull == r.heard {
			// A counter in demand is never that full: it is a window after all.
			*rf = refill{}
			m.refillCheck.fail()
		}
		return
	}

	// With others spending too, even holding level is a rise.
	heldLevel := r.remaining == was.remaining && m.sharing.active(f)
	hadNothing := float64(was.remaining) < ch.cost || float64(was.remaining) < ch.total() && r.remaining == was.remaining
	rose := r.remaining > was.remaining || heldLevel || hadNothing
	whole := rose && float64(r.remaining)+m.spent()+m.pending(f) >= m.size()
	roseEarly := rose && !whole && beforeReset()
	roseWithoutWindow := rose && was.reset.IsZero() && r.reset.IsZero() && was.window == 0
	if scout && rose {
		m.noteReset(whole)
	}
	if scout {
		m.refillCheck.admitted()
	}
	switch {
	case receded:
		m.startRefill(m.statedRate(r))
	case roseEarly, roseWithoutWindow, scout && m.refillCheckProves(r):
		span := max(r.sent.Sub(was.sent), f.minRTT, time.Millisecond)
		rf.rate = max(ch.cost/span.Seconds(), got.rateSince(was.supply(), span))
		m.startRefill(min(rf.rate, m.capacity(r)))
	case m.isNoWindow(f, r):
		m.startRefill(m.nominalRate())
	case scout && rose:
		m.planRefillCheck(r, ch, whole)
	}
}

// retriesBeforeReset reports whether a refusal asks for a wait that ends well
// before the reset, which a window's would not.
func (m *meter) retriesBeforeReset(r *reading, wait time.Duration) bool {
	return !m.refill.known && m.limit > 0 && wait > 0 && r.heard.Add(2*wait).Before(r.earliestReset())
}

// slides reports whether the refusal r, of a call sent after the reset, names
// another that is too soon after it to end a new window.
func (m *meter) slides(r *reading) bool {
	const minGrains = 4 // in a shorter window, rounding moves a reset as much
	if m.limit == 0 || m.longest < minGrains*r.grain || r.reset.IsZero() || m.current.reset.After(r.sent) {
		return false
	}
	moved := r.earliestReset().After(m.previous.reset.Add(-r.grain))
	return moved && r.reset.Sub(m.current.reset) < m.longest/2
}

// isNoWindow reports whether the quota has neither come back whole, as a fixed
// window does, nor by the log, as a sliding one does. Where answers take much of
// a window, that is all there is to go by.
func (m *meter) isNoWindow(f *flight, r *reading) bool {
	const windows = 3
	if m.expiry.failures < expiryFailures || m.longest == 0 || m.sharing.active(f) {
		return false
	}
	return r.heard.Sub(m.nearlyFull) > windows*m.longest
}

// noteReset records how much a reset brought. One that brings only part counts
// for more, since a sliding window comes back whole after a lull.
func (m *meter) noteReset(whole bool) {
	if whole {
		m.wholeness = min(m.wholeness+1, 1)
	} else {
		m.wholeness = -2
	}
}

func (c *checkpoint) supply() supply {
	return supply{float64(c.remaining) + float64(c.admitted), c.sent}
}

// startRefill stops treating the quota as a window.
func (m *meter) startRefill(rate float64) {
	rf := &m.refill
	rf.known, rf.rate = true, rate
	rf.baseline, rf.nextBaseline = m.previous.supply(), m.previous.supply()
	m.scoutSent = 0
}

// capacity estimates the whole refill, ours and others', in units a second.
func (m *meter) capacity(r *reading) float64 {
	switch {
	case m.longest == 0 || m.limit == 0:
		return m.refill.rate
	case m.refill.bucket:
		return max(m.refill.rate, m.statedRate(r))
	}
	return m.nominalRate()
}

// nominalRate returns a whole quota in every window, in units a second.
func (m *meter) nominalRate() float64 { return m.size() / m.longest.Seconds() }

func (rf *refill) restartBaseline() { rf.baseline = supply{} }

// update sets the rate from the supply since the baseline.
func (rf *refill) update(f *flight, got supply, cost float64, full bool) {
	if rf.baseline.at.IsZero() {
		rf.baseline, rf.nextBaseline = got, got
	}
	span := got.at.Sub(rf.baseline.at)
	least := got.rateSince(rf.baseline, 0)
	long := func(since supply) bool {
		d := got.at.Sub(since.at)
		return d >= baselineTrips*f.rtt && max(got.total-since.total, rf.rate*d.Seconds()) >= baselineCalls*cost
	}
	switch {
	case full && rf.waited && rf.wasCut:
		rf.rate = max(rf.rate*rateNudge, least)
	case full && rf.waited:
		rf.rate = max(rf.rate/rateCut, least)
	case full:
	case long(rf.baseline):
		rf.rate = max(0, least)
	case span >= 2*f.rtt && span > 0:
		rf.rate = max(rf.rate, least)
	}
	switch {
	case full: // it may have overflowed, so the baseline starts again
		rf.baseline, rf.nextBaseline = got, got
	case rf.rate == 0 && long(rf.baseline):
		rf.known = false
	case long(rf.nextBaseline):
		rf.baseline, rf.nextBaseline = rf.nextBaseline, got
	}
}

func (m *meter) refusedInRefill(f *flight) {
	rf := &m.refill
	rf.strikes++
	switch {
	case m.sharing.active(f):
		m.sharing.confirm()
		m.sharing.pace *= rateCut
	case rf.strikes > maxStrikes, m.getsTooLittle(f):
		rf.strikes = 0
		m.sharing.confirm()
	default:
		rf.rate, rf.wasCut = rf.rate*rateCut, true
	}
}

// margin returns the credit to leave unspent. Where it costs little, that
// includes one call, without which another client could never get in.
func (m *meter) margin(f *flight) float64 {
	margin := marginShare*m.refill.rate*f.minRTT.Seconds() + m.refill.strikes
	if m.refill.bucket || m.size() >= roomy {
		margin++
	}
	return min(margin, (m.size()-1)*maxMargin)
}

// nextInRefill is next for a quota whose refill can be counted on.
func (m *meter) nextInRefill(w *Wait, f *flight, ch charge) {
	reaches := func(level float64) mono.Time {
		return m.leftAt.Add(limit.Seconds((level - m.left) / m.refill.rate))
	}
	if m.left < ch.total() {
		w.hold(min(reaches(ch.total()), m.reset), Quota)
	}
	wanted := min(ch.total()+m.margin(f), max(ch.cost, m.size())) + m.pending(f)
	if m.left < wanted {
		due := reaches(wanted)
		if m.pendingCalls(f) == 0 {
			due = min(due, max(m.reset, m.lastSent))
		}
		w.pace(due, Quota)
	}
}
