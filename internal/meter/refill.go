package meter

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A rate is measured over at least baselineCalls and baselineTrips round trips,
	// so that rounding and overtaking are a small part of it.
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

// A refill is a quota that comes back continuously, as a token bucket and a sliding
// counter do. Waiting for its reset would waste most of it.
type refill struct {
	rate float64 // units a second

	// What is left after our calls, as of a time.
	level float64
	at    mono.Time

	baseline, nextBaseline supply
	strikes                float64
	waited                 bool // the last call went with no credit to spare
	stopped                bool // nothing has come back for long
	wasCut                 bool // by a refusal
}

// A supply is all that the quota had given by some time, spent or not.
type supply struct {
	total float64
	at    mono.Time
}

// rateSince returns the least rate that explains the growth from earlier to s.
// Both counts were rounded down, so it may be one less than it seems.
func (s supply) rateSince(earlier supply) float64 {
	return (s.total - earlier.total - 1) / max(s.at.Sub(earlier.at), time.Millisecond).Seconds()
}

// newRefill returns the refill that s has shown, in a window of the given length.
func newRefill(v view, s *step, length time.Duration) refill {
	from, to := s.from.supply(), s.to.supply()
	rate := max(s.to.cost/max(to.at.Sub(from.at), v.minRTT, time.Millisecond).Seconds(), to.rateSince(from))
	switch {
	case s.receded():
		rate = v.fillRate(s.to)
	case v.limit == 0 || length == 0:
	case s.scout || s.to.refused:
		rate = v.size() / length.Seconds()
	default:
		rate = min(rate, v.size()/length.Seconds())
	}
	return refill{rate: rate}
}

func (r *reading) supply() supply { return supply{r.remaining + r.admitted, r.sent} }

// credit returns what could be spent at now.
func (rf *refill) credit(v view, now mono.Time) float64 {
	return min(v.size(), rf.level+rf.rate*max(0, now.Sub(rf.at)).Seconds())
}

// reaches is the inverse of credit.
func (rf *refill) reaches(credit float64) mono.Time {
	if rf.level >= credit {
		return 0
	}
	return rf.at.Add(limit.Seconds((credit - rf.level) / rf.rate))
}

// follow starts again from the latest reading.
func (rf *refill) follow(v view) {
	rf.level, rf.at = v.left-v.unread, v.latest.sent
	rf.level, rf.at = rf.credit(v, v.latest.heard), v.latest.heard
}

// margin returns the credit to leave unspent. Where it costs little, that
// includes one call, without which another client could never get in.
func (rf *refill) margin(v view) float64 {
	margin := marginShare*rf.rate*v.minRTT.Seconds() + rf.strikes
	if v.shape == bucket || v.size() >= roomy {
		margin++
	}
	return min(margin, (v.size()-1)*maxMargin)
}

func (rf *refill) hold(v view, ch charge) gate.Hold {
	due := rf.reaches(min(ch.total()+rf.margin(v), max(ch.cost, v.size())))
	if v.pendingCalls == 0 {
		due = min(due, max(v.reset, v.lastSent)) // the rate may be too low, and no reading is on its way
	}
	h := gate.Likely(due, gate.Quota)
	if v.left < ch.total() {
		// The remainder was rounded down, so up to one more may be there.
		h = h.And(gate.Told(min(due, v.latest.sent.Add(limit.Seconds((ch.total()-v.left-1)/rf.rate))), gate.Quota))
	}
	return h
}

func (rf *refill) sent(v view, ch charge, c *gate.Call) {
	at := c.Sent
	rf.waited = c.Queued && rf.credit(v, at) < ch.total()+1+rf.margin(v)
	rf.level, rf.at = rf.credit(v, at)-ch.cost, at
}

// measure sets the rate from the supply since the baseline.
func (rf *refill) measure(v view, s *step) {
	got := s.to.supply()
	if rf.baseline.at.IsZero() {
		rf.baseline, rf.nextBaseline = got, got
	}
	long := func(since supply) bool {
		d := got.at.Sub(since.at)
		return d >= baselineTrips*v.rtt && max(got.total-since.total, rf.rate*d.Seconds()) >= baselineCalls*s.to.cost
	}
	rf.strikes = max(0, rf.strikes-s.spent()/max(1, s.to.cost)/strikeWorth)

	least, full := got.rateSince(rf.baseline), v.isFull(s.to)
	switch {
	case full && rf.waited && rf.wasCut:
		rf.rate = max(rf.rate*rateNudge, least)
	case full && rf.waited:
		rf.rate = max(rf.rate/rateCut, least)
	case full:
	case long(rf.baseline):
		rf.rate, rf.stopped = max(0, least), least <= 0
	case got.at.Sub(rf.baseline.at) > 2*v.rtt:
		rf.rate = max(rf.rate, least)
	}
	switch {
	case full: // it may have overflowed, so the baseline starts again
		rf.baseline, rf.nextBaseline = got, got
	case long(rf.nextBaseline):
		rf.baseline, rf.nextBaseline = rf.nextBaseline, got
	}

	// Slow answers come out of order, which can make the supply seem to grow faster
	// than a bucket's reset allows.
	if toFull := s.to.earliestReset().Sub(s.to.heard); v.shape == bucket && v.limit > 0 && toFull > 0 {
		rf.rate = min(rf.rate, (v.size()-s.to.remaining)/toFull.Seconds())
	}
}

// skip leaves out of the measure a reading that is not to be trusted.
func (rf *refill) skip() { rf.baseline = supply{} }

// refused takes in a refusal, and reports whether there have been too many for an
// error in the rate to explain.
func (rf *refill) refused() (tooMany bool) {
	rf.strikes++
	if rf.strikes > maxStrikes {
		rf.strikes, tooMany = 0, true
	}
	rf.rate, rf.wasCut = rf.rate*rateCut, true
	return tooMany
}
