package pace

// This file is how a meter deals with a report of nothing left that is not true.
// Gateways report quotas that they do not enforce, soft limits only warn, and
// caches repeat old zeros. Waiting for any of those would fail calls for nothing.

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

const (
	// overdraftGrowth is how many more calls may go beyond a spent quota for each
	// that it admits. Once it has admitted provenOverdraft, that was not luck.
	overdraftGrowth = 4
	provenOverdraft = 16

	// overdraftRest is how long a quota is believed after it has refused.
	overdraftRest = 10 * time.Minute
)

// An overdraft is spending beyond a quota that is reported as spent. It starts
// when calls keep being admitted with nothing left, or when one would be given up
// because of the quota. One call goes, and then more for as long as they are
// admitted, so a quota that is enforced costs about one refusal. It ends at a
// refusal, or when the remainder rises.
type overdraft struct {
	active   bool
	firstSeq uint64 // of the first call beyond the credit; 0 until there is one
	allowed  int64  // calls, since it started
	sent     int64
	admitted int64 // with nothing left

	counted bool // the quota had been seen with something left when it started
	soft    bool // it counts down, and then goes on admitting

	emptySince supply // the first of the fresh readings in a row with nothing left
	rest       time.Duration
	restUntil  mono.Time
}

func (o *overdraft) mayStart(now mono.Time) bool { return !o.active && !now.Before(o.restUntil) }

func (m *meter) startOverdraft() {
	o := &m.overdraft
	o.active, o.counted = true, m.most > 0
	o.firstSeq, o.allowed, o.sent, o.admitted = 0, 1, 0, 0
	m.expiry.earlySeq = 0 // or it would be blamed for the refusal
}

// served records that a call was served although there was nothing left.
func (o *overdraft) served(seq uint64) {
	if o.firstSeq == 0 || seq < o.firstSeq {
		return
	}
	o.admitted++
	o.allowed = max(o.allowed, 1+overdraftGrowth*o.admitted)
	o.soft = o.soft || o.counted && o.admitted >= provenOverdraft
}

// refused ends an overdraft, and puts off the next. If the quota has admitted
// many calls beyond it, or has never had anything left, the refusal may well be
// that of another limit.
func (o *overdraft) refused(now mono.Time, counts bool) {
	switch {
	case o.admitted >= provenOverdraft, !counts && o.admitted > 0:
		o.rest = 0
	case counts:
		o.rest, o.soft, o.emptySince = overdraftRest, false, supply{}
	case o.active:
		o.rest = min(max(firstGuess, o.rest*overdraftGrowth), overdraftRest)
	}
	o.active, o.restUntil = false, now.Add(o.rest)
}

// judgeEnforcement starts, widens or ends the overdraft by the reading r. It
// reports whether r is of a quota that is not enforced, and so teaches nothing else.
func (m *meter) judgeEnforcement(f *flight, c *Call, a *Answer, r *reading, ch charge, fresh bool) (unenforced bool) {
	o := &m.overdraft
	switch {
	case r.refused:
		if o.active {
			m.learnedSeq = f.last // the meter foresaw it, so it is no sign of other clients
		}
		o.refused(r.heard, m.most > 0)
		return o.admitted > 0 && o.rest == 0
	case float64(r.remaining) >= ch.cost:
		o.emptySince = supply{}
		if fresh && r.remaining > m.current.remaining {
			m.endOverdraft()
		}
		return false
	case !a.served():
	case o.active:
		o.served(c.Seq)
	case !fresh:
	case o.emptySince.at.IsZero():
		o.emptySince = supply{float64(m.admitted), r.heard}
	case o.mayStart(r.heard) && m.emptyForTooLong(f, r, ch):
		m.startOverdraft()
	}
	return o.active
}

// endOverdraft is for a remainder that has risen. A soft limit may be overdrawn
// again at once: that spares calls a wait in every window, and costs one refusal
// should it have become hard.
func (m *meter) endOverdraft() {
	if m.overdraft.soft {
		m.startOverdraft()
		return
	}
	m.overdraft.active, m.overdraft.admitted = false, 0
}

// emptyForTooLong reports whether calls have been admitted with nothing left in a
// way that our using all of a quota, as it comes back, does not explain.
func (m *meter) emptyForTooLong(f *flight, r *reading, ch charge) bool {
	since := m.overdraft.emptySince
	window, elapsed := max(m.longest, r.window), r.heard.Sub(since.at)
	switch {
	case m.limit > 0 && m.size() < 2*ch.cost:
		return false // it has room for one call, so it always says so
	case m.most == 0, window == 0, m.overdraft.admitted > 0:
		return true
	case elapsed < 2*window, m.sharing.active(f):
		return false
	}
	expected := m.size() * elapsed.Seconds() / window.Seconds()
	return float64(m.admitted)-since.total < expected/2
}

// servedWithoutCredit records that a call for which there was no credit was
// served, with no word of the quota.
func (m *meter) servedWithoutCredit(seq uint64, now mono.Time) {
	if m.overdraft.mayStart(now) {
		m.startOverdraft()
	} else if m.overdraft.active {
		m.overdraft.served(seq)
	}
}

// isSuddenZero reports whether a call that was served says that nothing is left of
// a quota that answers had not mentioned, or that had too much for the calls we
// know of to use up.
func (ms *meters) isSuddenZero(m *meter, f *flight, c *Call, a *Answer, report *dialect.Reading) bool {
	switch {
	case report.Remaining > 0 || report.Limit == 1 || !a.served():
		return false
	case m.current.sent.IsZero():
		return ms.lastRoute != 0
	case m.sharing.active(f):
		return false
	}
	unexplained := m.left - m.pending(f) - m.charge(c.Cost, 0).cost
	return unexplained > m.size()/2 || unexplained > 0 && ms.sawSuddenZero
}

func (m *meter) overdraws(f *flight, now mono.Time, ch charge) bool {
	return ch.cost > 0 && m.level(f, now)-m.pending(f) < ch.cost
}

// nextOverdrawn is next during an overdraft.
func (m *meter) nextOverdrawn(w *Wait, f *flight, now mono.Time, ch charge) {
	if m.overdraft.sent >= m.overdraft.allowed && m.overdraws(f, now, ch) && m.pendingCalls(f) > 0 {
		w.pace(m.lastSent.Add(refusalWithin), Scout)
	}
}

func (m *meter) sentOverdrawn(f *flight, c *Call, ch charge) {
	o := &m.overdraft
	if !m.overdraws(f, c.Sent, ch) {
		return
	}
	if o.firstSeq == 0 {
		o.firstSeq = c.Seq
	}
	// Answers are slow, and no refusal has come. That proves nothing while some
	// is reported left, since calls in flight may have been counted in that.
	silent := o.sent >= o.allowed && m.pendingCalls(f) > 0
	if silent && (o.soft || float64(m.current.remaining) < ch.cost) {
		o.allowed = o.sent * (1 + overdraftGrowth)
	}
	o.sent++
}
