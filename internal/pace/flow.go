package pace

import (
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// A refill rate is measured over at least baselineCalls and baselineTrips
	// round trips, so that rounding and overtaking are a small part of it.
	baselineCalls = 16
	baselineTrips = 4

	// marginShare of what refills in a round trip is left unspent, for errors in
	// the rate that only the next reading will correct.
	marginShare = 0.2

	// roomy is the size from which a counter can spare a call in every window.
	roomy = 50

	// rateCut lowers the rate after a refusal, and rateBoost raises one that is
	// evidently too low, since the bucket filled up while calls waited.
	rateCut   = 0.8
	rateBoost = 1.25
	rateNudge = 1.01 // the boost, once a refusal has shown that the rate is near

	// A refusal in every strikeWorth admissions is forgiven. Past maxStrikes
	// more than that, the refill is taken not to be ours alone.
	strikeWorth = 200
	maxStrikes  = 3
)

// A flow is what is known of a quota that refills continuously, as a token
// bucket and a sliding counter do. Waiting for its reset would waste most of it.
type flow struct {
	known  bool
	bucket bool    // it keeps what is not spent, up to its size; a counter does not
	rate   float64 // units a second
	waited bool    // the last call went with no credit to spare

	from, half supply // the baseline's start, and what will replace it
	strikes    float64
	corrected  bool // a refusal has cut the rate
}

// supply is all that the quota had given by some time, spent or not.
type supply struct {
	total float64
	at    time.Time
}

// statedRate is the least rate that fills the bucket by a reset meaning "full".
func (m *meter) statedRate(r *reading) float64 {
	toReset := r.reset.Sub(r.sent) + r.grain
	if toReset <= 0 {
		return 0
	}
	return max(0, m.size()-float64(r.remaining)-1) / toReset.Seconds()
}

// compare learns from a reading that is independent of the meter's mark.
func (fl *flow) compare(m *meter, f *flight, r *reading, need float64, scout bool) {
	was, spent := &m.mark, float64(m.answered-m.mark.answered)
	early := r.heard.Before(was.sure())
	// A window's reset stays where it is; one that means "full" recedes.
	receded := early && r.sure().After(was.reset)
	fl.bucket = fl.bucket || receded || r.reset.IsZero()

	got := supply{float64(r.remaining + m.answered), r.sent}
	full := m.limit > 0 && float64(r.remaining)+need >= float64(m.limit)
	if fl.known {
		fl.strikes = max(0, fl.strikes-spent/max(1, need)/strikeWorth)
		fl.measure(f, got, need, full)
		return
	}

	// With others spending too, even holding level is a rise.
	rose := r.remaining > was.remaining || float64(was.remaining) < need || r.remaining == was.remaining && m.crowd.present(f)
	whole := float64(r.remaining)+spent+m.pending(f) >= m.size()
	passed := scout && m.trial.pass(r)
	if receded || passed || rose && (early && !whole || was.reset.IsZero() && was.window == 0) {
		fl.begin(m, f, r, got, need)
		if receded {
			fl.rate = m.statedRate(r)
		}
	} else if scout && rose {
		m.trial.consider(m, r, need, whole)
	}
}

// begin starts to treat the quota as a flow, at the rate seen since the mark.
func (fl *flow) begin(m *meter, f *flight, r *reading, got supply, need float64) {
	fl.known, fl.from = true, supply{float64(m.mark.remaining + m.mark.answered), m.mark.sent}
	fl.half = fl.from
	fl.rate = max(need, got.total-fl.from.total-1) / max(r.sent.Sub(m.mark.sent), f.minRTT, time.Millisecond).Seconds()
	fl.rate = min(fl.rate, m.capacity(r))
	m.scouted = time.Time{}
}

// capacity estimates the whole refill of a flow, in units a second.
func (m *meter) capacity(r *reading) float64 {
	switch {
	case m.longest == 0 || m.limit == 0:
		return m.flow.rate
	case m.flow.bucket:
		return max(m.flow.rate, m.statedRate(r))
	}
	return m.size() / m.longest.Seconds()
}

// measure updates the rate from the supply since the baseline's start.
func (fl *flow) measure(f *flight, got supply, need float64, full bool) {
	if fl.from.at.IsZero() {
		fl.from, fl.half = got, got
	}
	span := got.at.Sub(fl.from.at)
	// Less one, since both counts were rounded down.
	least := (got.total - fl.from.total - 1) / max(span, 1).Seconds()
	long := func(since supply) bool {
		d := got.at.Sub(since.at)
		return d >= baselineTrips*f.rtt && max(got.total-since.total, fl.rate*d.Seconds()) >= baselineCalls*need
	}
	switch {
	case full && fl.waited && !fl.corrected:
		fl.rate = max(fl.rate*rateBoost, least)
	case full && fl.waited:
		fl.rate = max(fl.rate*rateNudge, least)
	case full:
	case long(fl.from):
		fl.rate = max(0, least)
	case span >= 2*f.rtt && span > 0:
		fl.rate = max(fl.rate, least)
	}
	switch {
	case full: // it may have overflowed, so the baseline starts again
		fl.from, fl.half = got, got
	case fl.rate == 0 && long(fl.from):
		fl.known = false
	case long(fl.half):
		fl.from, fl.half = fl.half, got
	}
}

func (fl *flow) refused(m *meter, f *flight) {
	switch fl.strikes++; {
	case m.crowd.present(f):
		m.crowd.refused()
	case fl.strikes > maxStrikes, m.crowd.likely(m, f):
		fl.strikes = 0
		m.crowd.clash()
	default:
		fl.rate, fl.corrected = fl.rate*rateCut, true
	}
}

// margin returns the credit to leave unspent. Where it costs little, that
// includes one call, without which another client could never get in.
func (fl *flow) margin(m *meter, f *flight) float64 {
	spare := 0.0
	if fl.bucket || m.size() >= roomy {
		spare = 1
	}
	return min(marginShare*fl.rate*f.minRTT.Seconds()+fl.strikes+spare, (m.size()-1)/4)
}

// nextInFlow is next for a flow whose refill can be counted on.
func (m *meter) nextInFlow(w *Wait, f *flight, need float64) {
	at := func(short float64) time.Time { return m.at.Add(limit.Seconds(short / m.flow.rate)) }
	if short := need - m.left; short > 0 {
		w.hold(limit.Sooner(at(short), m.reset), Quota)
	}
	if short := min(need+m.flow.margin(m, f), max(need, m.size())) + m.pending(f) - m.left; short > 0 {
		due := at(short)
		if f.pending.Calls() == 0 {
			due = limit.Sooner(due, limit.Later(m.reset, f.sent))
		}
		w.pace(due, Quota)
	}
}
