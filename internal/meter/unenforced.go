package meter

// This file is how a report of nothing left is found not to be true. Gateways report
// quotas that they do not enforce, soft limits only warn, and caches repeat old
// zeros. Waiting for any of those would fail calls for nothing.
//
// A quota that keeps admitting calls is disbelieved within seconds, unless it names a
// far reset. Of zeros that come out of the blue, between answers that show plenty or
// no quota, the first is believed, and later ones are ignored until a call is refused.
// A refusal's own wait or reset is never put to the test, and a call that may not wait
// starts no test.

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// excessGrowth is how many more calls may go beyond a spent quota for each that
	// it admits. Once it has admitted excessProof of them, that was not luck.
	excessGrowth = 4
	excessProof  = 16

	// believeFor is how long a quota is believed after it has refused.
	believeFor = 10 * time.Minute
)

// An enforcement is how far a quota is believed when it says that it is spent.
//
// It is doubted once calls keep being admitted with nothing left, or one would be
// given up because of it. One call then goes in excess of it, and more for as long as
// they are admitted, so a quota that is enforced costs about one refusal. It is
// believed again at a refusal, or when its remainder rises.
type enforcement struct {
	doubted bool

	// Of the calls in excess since it was doubted.
	firstSeq                uint64
	allowed, sent, admitted int64

	counted bool // it had been seen with something left when it was doubted
	soft    bool // it counts down, and then goes on admitting

	emptySince    supply // the first of the readings in a row with nothing left
	rest          time.Duration
	believedUntil mono.Time
}

func (e *enforcement) mayDoubt(now mono.Time) bool { return !e.doubted && !now.Before(e.believedUntil) }

func (e *enforcement) doubt(v view) {
	e.doubted, e.counted = true, v.most > 0
	e.firstSeq, e.allowed, e.sent, e.admitted = 0, 1, 0, 0
}

// hold keeps a call in excess back until those before it have had time to be refused.
func (e *enforcement) hold(v view) gate.Hold {
	if e.sent < e.allowed || v.pendingCalls == 0 {
		return gate.Hold{}
	}
	return gate.Likely(v.lastSent.Add(refusalWithin), gate.Scout)
}

// exceed records a call that is being sent with no credit.
func (e *enforcement) exceed(v view, seq uint64, cost float64) {
	if e.firstSeq == 0 {
		e.firstSeq = seq
	}
	// Answers are slow, and no refusal has come. That proves nothing while some
	// is reported left, since calls in flight may have been counted in that.
	if silent := e.sent >= e.allowed && v.pendingCalls > 0; silent && (e.soft || v.latest.remaining < cost) {
		e.allowed = e.sent * (1 + excessGrowth)
	}
	e.sent++
}

// served records that a call was served although there was nothing left.
func (e *enforcement) served(seq uint64) {
	if !e.doubted || e.firstSeq == 0 || seq < e.firstSeq {
		return
	}
	e.admitted++
	e.allowed = max(e.allowed, 1+excessGrowth*e.admitted)
	e.soft = e.soft || e.counted && e.admitted >= excessProof
}

// refused ends the doubt, and puts off the next. If the quota has admitted many
// calls in excess, or has never had anything left, the refusal may well be that of
// another limit, and refused reports so.
func (e *enforcement) refused(v view, now mono.Time) (byAnother bool) {
	counts := v.most > 0
	switch {
	case e.admitted >= excessProof, !counts && e.admitted > 0:
		e.rest, byAnother = 0, true
	case counts:
		e.rest, e.soft, e.emptySince = believeFor, false, supply{}
	case e.doubted:
		e.rest = min(max(firstGuess, e.rest*excessGrowth), believeFor)
	}
	e.doubted, e.believedUntil = false, now.Add(e.rest)
	return byAnother
}

// read takes in a reading, and reports whether it is of a quota that is not
// enforced, and so teaches nothing else.
func (e *enforcement) read(v view, r *reading, follows bool) (unenforced bool) {
	switch {
	case r.refused:
		return e.refused(v, r.heard)
	case r.remaining >= r.cost:
		e.emptySince = supply{}
		if !follows || r.remaining <= v.latest.remaining {
			return false
		}
		// A soft limit stays in doubt. That spares calls a wait in every window,
		// and costs one refusal should it have become hard.
		e.doubted, e.admitted = false, 0
		if e.soft {
			e.doubt(v)
		}
		return false
	case !r.served:
	case e.doubted:
		e.served(r.seq)
	case e.emptySince.at.IsZero():
		e.emptySince = supply{v.admitted, r.heard}
	case follows && e.mayDoubt(r.heard) && e.emptyForTooLong(v, r, r.cost):
		e.doubt(v)
	}
	return e.doubted
}

// emptyForTooLong reports whether calls have been admitted with nothing left in a
// way that our using all of a quota, as it comes back, does not explain.
func (e *enforcement) emptyForTooLong(v view, r *reading, cost float64) bool {
	window, elapsed := max(v.longest, r.window), r.heard.Sub(e.emptySince.at)
	switch {
	case v.limit > 0 && v.size() < 2*cost:
		return false // it has room for one call, so it always says so
	case v.most == 0, window == 0, e.admitted > 0:
		return true
	case elapsed < 2*window, v.shared:
		return false
	}
	expected := v.size() * elapsed.Seconds() / window.Seconds()
	return v.admitted-e.emptySince.total < expected/2
}
