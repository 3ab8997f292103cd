package pace

import (
	"time"

	"github.com/polite/polite/internal/dialect"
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

	// trialSlots is how many slots' worth of time a trial call leaves a quota to
	// refill: more than one, so that it does not fail by a hair.
	trialSlots = 2

	// Each failed trial makes the rest before the next 8 times as long, this often.
	maxTrialFailures = 4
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

	// Some flows look like windows until a call is tried before the reset.
	trial  time.Duration // how long after exhaustion; 0 for no trial
	trying bool
	passed int8
	failed int8
	rest   int16 // resets to let pass before another trial
}

// supply is all that the quota had given by some time, spent or not.
type supply struct {
	total float64
	at    time.Time
}

func (fl *flow) hint(m *meter, r *dialect.Reading, now time.Time) {
	if r.Refills && !r.Reset.IsZero() {
		fl.known, fl.bucket = true, true
		fl.rate = statedRate(m, r.Remaining, r.Reset.Sub(now)+r.Grain)
	}
}

// statedRate is the least rate that fills the bucket by a reset meaning "full".
func statedRate(m *meter, remaining int64, toReset time.Duration) float64 {
	if toReset <= 0 {
		return 0
	}
	return max(0, m.size()-float64(remaining)-1) / toReset.Seconds()
}

// compare learns from a reading that is independent of the meter's mark.
func (fl *flow) compare(m *meter, f *flight, r *reading, now time.Time, need float64, scout bool) {
	was := &m.mark
	got := supply{float64(r.remaining + m.answered), r.sent}
	full := m.limit > 0 && float64(r.remaining)+need >= float64(m.limit)
	rose := r.remaining > was.remaining || float64(was.remaining) < need
	// With others spending too, even holding level is a rise.
	rose = rose || r.remaining == was.remaining && m.crowd.present(f)
	early := now.Before(was.sure)
	// A window's reset stays where it is; one that means "full" recedes.
	receded := early && r.sure.After(was.reset)

	fl.bucket = fl.bucket || receded || r.reset.IsZero()

	tried := fl.trying && scout
	if tried {
		fl.trying, fl.passed = false, fl.passed+1
	}
	switch {
	case fl.known:
		fl.strikes = max(0, fl.strikes-float64(m.answered-was.answered)/need/strikeWorth)
		fl.measure(m, f, got, need, full)
	case rose && early && float64(r.remaining)+need+m.pending(f) < m.size(), receded,
		rose && was.reset.IsZero() && was.window == 0,
		tried && fl.passed >= 2 && r.reset.Sub(now) <= 2*r.grain:
		fl.known, fl.from = true, supply{float64(was.remaining + was.answered), was.sent}
		fl.half = fl.from
		fl.rate = max(need, got.total-fl.from.total-1) / max(r.sent.Sub(was.sent), f.minRTT, time.Millisecond).Seconds()
		if receded {
			fl.rate = statedRate(m, r.remaining, r.reset.Sub(r.sent)+r.grain)
		} else if m.limit > 0 && m.longest > 0 {
			fl.rate = min(fl.rate, m.capacity())
		}
		m.scouted = time.Time{}
	case !scout || !rose || fl.trial != 0:
	case fl.rest > 0:
		fl.rest--
	default:
		fl.planTrial(m, r, need, full)
	}
	if fl.known && fl.from.at.IsZero() || fl.known && full {
		fl.from, fl.half = got, got
	}
}

// planTrial decides, after a reset, whether this window may be a flow: if it
// came back only in part, or is too short for its rounded reset to say much.
func (fl *flow) planTrial(m *meter, r *reading, need float64, full bool) {
	span := max(m.longest, r.window)
	if m.limit > 0 && !r.reset.IsZero() && (!full || span < 2*r.grain) {
		fl.trial = min(span/2, limit.Seconds(span.Seconds()*trialSlots*need/m.size()))
	}
}

// failTrial puts off the next trial, for longer each time.
func (fl *flow) failTrial() {
	fl.failed = min(fl.failed+1, maxTrialFailures)
	fl.trial, fl.trying, fl.passed, fl.rest = 0, false, 0, 1<<(3*fl.failed-2)
}

// trialDue returns when to try a call before the reset, or else the reset.
func (fl *flow) trialDue(m *meter, f *flight) time.Time {
	if fl.trial == 0 || m.crowd.present(f) || f.pending.Calls() > 0 {
		return m.reset
	}
	return limit.Sooner(m.reset, f.sent.Add(fl.trial))
}

func (fl *flow) measure(m *meter, f *flight, got supply, need float64, full bool) {
	if fl.from.at.IsZero() {
		return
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
	if long(fl.half) {
		fl.from, fl.half = fl.half, got
	}
	if fl.rate == 0 && long(fl.from) {
		fl.known = false
	}
}

func (fl *flow) refused(m *meter, f *flight) {
	switch fl.strikes++; {
	case m.crowd.present(f):
		m.crowd.refused()
	case fl.strikes > maxStrikes, m.crowd.likely(m, f):
		fl.strikes = 0
		m.crowd.notice()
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
