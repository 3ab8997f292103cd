package fleet

// This file is a round trip to the store: what it tells, and what comes of it.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// ReportDelay gathers settled costs, most of which then ride on a lease.
	// A pause that grows by less is not worth a report of its own either.
	ReportDelay = 100 * time.Millisecond

	// maxSettlements is how many are kept apart before they are added together.
	maxSettlements = 16
)

// A settlement is a Settlement whose Age is counted from at, unless that is zero.
type settlement struct {
	Settlement
	at time.Time
}

func (s *settlement) resembles(t settlement) bool {
	return s.Unit == t.Unit && s.Unsent == t.Unsent && (s.N > 0) == (t.N > 0) && s.at.IsZero() == t.at.IsZero()
}

// settle notes a correction for the store. Two that are added together take the
// earlier time, with which a store gives back no more than it should.
func (a *Account) settle(s Settlement, at time.Time) {
	if s.N == 0 {
		return
	}
	if s.N > 0 || len(a.settled) >= maxSettlements {
		for i := range slices.Backward(a.settled) {
			if old := &a.settled[i]; old.resembles(settlement{s, at}) {
				old.N, old.at = old.N+s.N, limit.Sooner(old.at, at)
				return
			}
		}
	}
	a.settled = append(a.settled, settlement{s, at})
}

// Correct notes that a call sent at sent cost extra more of unit. It reports
// whether EndDelay is to be called after ReportDelay.
func (a *Account) Correct(sent time.Time, unit string, extra int64) (startDelay bool) {
	if extra > 0 {
		sent = time.Time{} // it is charged from now, as without a store
	}
	a.settle(Settlement{Unit: unit, N: extra}, sent)
	startDelay, a.reporting = !a.reporting, true
	return startDelay
}

// EndDelay reports whether there are corrections that no lease has carried.
func (a *Account) EndDelay() bool {
	a.reporting = false
	return len(a.settled) > 0
}

// Knows reports whether the store needs no news of a pause until then.
func (a *Account) Knows(until, now time.Time) bool {
	return !until.After(limit.Later(a.pause.Add(ReportDelay), now))
}

// A Report is what this member knows of a quota.
type Report struct {
	Account     *Account
	ID          QuotaID
	Spent       []int64 // of each configured rate
	PausedUntil time.Time
	Reported    []Window
}

// An Exchange is one round trip to the store.
type Exchange struct {
	Request  Request
	Settings Settings

	accounts []*Account // as in the request
	settled  []settlement
	began    time.Time
	epoch    uint32
}

// Tell returns the exchange that reports on quotas, the narrowest first.
func (h *Host) Tell(quotas []Report, now time.Time) *Exchange {
	x := &Exchange{Request: Request{Member: h.Member}, Settings: h.Settings, began: now, epoch: h.epoch}
	for _, r := range quotas {
		a := r.Account
		q := Quota{ID: r.ID, Rules: a.rules, Reported: r.Reported, Stamp: a.stamp, Members: a.members, Spent: r.Spent}
		// A hold that came from the store is not told back: it would grow by a
		// round trip each time.
		if r.PausedUntil.After(limit.Later(a.pause, now)) {
			a.pause, q.Pause = r.PausedUntil, r.PausedUntil.Sub(now)
		}
		x.accounts = append(x.accounts, a)
		x.Request.Quotas = append(x.Request.Quotas, q)
	}
	return x
}

// TellSettled is Tell with the corrections for the calls that draw on quotas.
func (h *Host) TellSettled(quotas []Report, now time.Time) *Exchange {
	x, a := h.Tell(quotas, now), quotas[0].Account
	x.settled, a.settled = a.settled, nil
	for _, s := range x.settled {
		if !s.at.IsZero() {
			s.Age = now.Sub(s.at)
		}
		x.Request.Settled = append(x.Request.Settled, s.Settlement)
	}
	return x
}

// Effects is what the scheduler must do after an exchange.
type Effects struct {
	PausedUntil time.Time     // another member has been asked to wait
	Changed     bool          // the store has gone down or come back
	Divided     bool          // Rules now gives shares of the rates
	ProbeAfter  time.Duration // if not 0, when to call ContinueProbing
}

// Apply takes in the store's answer to x.
func (h *Host) Apply(x *Exchange, r Reply, err error, now time.Time) Effects {
	if err == nil {
		h.heard(x, r)
	} else {
		x.unheard()
	}
	if x.Request.Calls > 0 {
		x.accounts[0].takeLease(x, r, err, now)
	}
	e := h.noteHealth(err, now)
	if err == nil && r.Paused && len(x.accounts) > 0 {
		e.PausedUntil = now.Add(max(r.Wait, minAskGap))
		x.accounts[0].pause = limit.Later(x.accounts[0].pause, e.PausedUntil)
	}
	return e
}

func (h *Host) heard(x *Exchange, r Reply) {
	for i, a := range x.accounts {
		h.probeDelay = 0
		a.stamp = r.Stamp
		// Just after an outage, the store has yet to hear from the others.
		if i < len(r.Members) && (!h.divided || r.Members[i] > a.members) {
			a.members = max(1, r.Members[i])
			h.members = a.members
		}
	}
}

// unheard keeps the news that is safe to tell twice, since a store that failed
// to answer may have taken it in all the same.
func (x *Exchange) unheard() {
	for i, a := range x.accounts {
		if x.Request.Quotas[i].Pause > 0 {
			a.pause = time.Time{}
		}
	}
	for _, s := range x.settled {
		if s.N > 0 {
			x.accounts[0].settle(s.Settlement, s.at)
		}
	}
}
