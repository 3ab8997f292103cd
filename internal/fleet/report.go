package fleet

// This file is a round trip to the store: what it tells, and what comes of it.

import (
	"math"
	"time"

	"github.com/polite/polite/internal/mono"
)

// paceTolerance is by how much a learned pace may move before that is news.
const paceTolerance = 0.05

// Knows reports whether the store needs no news of a pause until then.
func (a *Account) Knows(until, now mono.Time) bool {
	return !until.After(max(a.pause.Add(ReportDelay), now))
}

// A Hold is a pause for the calls of one scope.
type Hold struct {
	Scope string
	Until mono.Time
}

// A Report is what this member knows of a quota.
type Report struct {
	Account     *Account
	ID          QuotaID
	Spent       []int64 // of each configured rate
	PausedUntil mono.Time
	Holds       []Hold  // that the store does not know
	Pace        float64 // learned from refusals, or 0
	Reported    []Window
}

// An Exchange is one round trip to the store.
type Exchange struct {
	Request  Request
	Settings Settings

	accounts []*Account // as in the request
	leases   *leases    // that it asks for one of; nil if it only reports
	ahead    bool       // no call waits for that yet
	settled  []settlement
	began    mono.Time
	lead     time.Duration // as mono.Lead, by then
	epoch    uint32

	tentative bool // the call can wait for longer than the request says
}

// Begin notes that the request goes out only now. It needs no lock.
func (x *Exchange) Begin(now mono.Time, lead time.Duration) {
	x.Request.delay(now.Sub(x.began))
	x.began, x.lead = now, lead
}

// Tell returns the exchange that reports on quotas, the narrowest first.
func (h *Host) Tell(quotas []Report, now mono.Time) *Exchange {
	x := &Exchange{Request: Request{Member: h.Member, Span: h.span()}, Settings: h.Settings, began: now, epoch: h.epoch}
	for _, r := range quotas {
		x.accounts = append(x.accounts, r.Account)
		x.Request.Quotas = append(x.Request.Quotas, r.Account.takeNews(r, now))
	}
	return x
}

func (a *Account) takeNews(r Report, now mono.Time) Quota {
	q := Quota{ID: r.ID, Rules: a.rules, Reported: r.Reported, Stamp: a.stamp, Members: a.members, Spent: r.Spent}
	a.noteWindows(r.Reported, now)
	q.Reported = append(q.Reported, a.withdrawals(now)...)
	// A pause or a pace that came from the store is not told back. The one would
	// grow by a round trip each time, and the other never lapse.
	if r.PausedUntil.After(max(a.pause, now)) {
		a.pause, q.Pause = r.PausedUntil, r.PausedUntil.Sub(now)
	}
	if math.Abs(r.Pace-a.pace) > paceTolerance*math.Abs(a.pace) {
		a.pace, q.Pace = r.Pace, r.Pace
		if r.Pace == 0 {
			q.Pace = dropped
		}
	}
	for _, hold := range r.Holds {
		q.Holds = append(q.Holds, Pause{hold.Scope, hold.Until.Sub(now)})
	}
	return q
}

// dropped is the pace that withdraws the store's.
const dropped = -1

// TellSettled is Tell with the corrections for the calls that draw on quotas.
func (h *Host) TellSettled(quotas []Report, now mono.Time) *Exchange {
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
	PausedUntil mono.Time     // another member has been asked to wait
	Holds       []Hold        // or some of its calls have
	Paces       []float64     // for each quota, a pace to start at, or 0; see StartedAt
	Lapses      mono.Time     // if not zero, when to call GiveBackLapsed
	Changed     bool          // the store has gone down or come back: Refresh every account
	ProbeAfter  time.Duration // if not 0, when to call ContinueProbing
}

// Apply takes in the store's answer to x.
func (h *Host) Apply(x *Exchange, r Reply, err error, now mono.Time) Effects {
	if x.leases != nil {
		x.leases.asking = false
	}
	if err != nil {
		return h.fail(x, err, now)
	}
	h.noteRoundTrip(now.Sub(x.began))
	h.answered = max(h.answered, x.began)
	e := h.noteHealth(nil, now)
	e.Paces = make([]float64, len(x.accounts))
	for i, a := range x.accounts {
		h.probeDelay = 0
		// Only a newcomer starts from the fleet's pace. The others have their own experience.
		if i < len(r.Paces) && a.answers == 0 {
			e.Paces[i] = r.Paces[i]
		}
		a.stamp, a.answers, a.failed = r.Stamp, min(a.answers+1, 2), false
		a.noteWithdrawn(x.Request.Quotas[i].Reported)
		if i < len(r.Spent) {
			a.usage = usage{x.Request.Quotas[i].Rules, r.Spent[i], x.began, x.lead}
		}
		// Just after an outage, the store has yet to hear from the others.
		if i < len(r.Members) && (!h.divided || r.Members[i] > a.members) {
			a.members = max(1, r.Members[i])
			h.members = a.members
		}
	}
	for _, hold := range r.Holds {
		e.Holds = append(e.Holds, Hold{hold.Scope, now.Add(hold.For)})
	}
	// What holds a lease ahead may be that the current one has the last of a quota.
	if r.Paused && len(x.accounts) > 0 && !x.ahead {
		e.PausedUntil = now.Add(max(r.Wait, minAskGap))
		x.accounts[0].pause = max(x.accounts[0].pause, e.PausedUntil)
	}
	if x.leases != nil {
		e.Lapses = x.takeLease(r, now)
	}
	return e
}

// StartedAt notes that the quota's learned pace is the store's, and so no news.
func (a *Account) StartedAt(pace float64) { a.pace = pace }

func (h *Host) fail(x *Exchange, err error, now mono.Time) Effects {
	mishap := h.isMishap(x)
	x.keepNews()
	if mishap {
		return Effects{}
	}
	if x.leases != nil {
		x.missLease()
	}
	return h.noteHealth(err, now)
}

// keepNews keeps what is safe to tell twice, since a store that failed to answer
// may have taken it in all the same.
func (x *Exchange) keepNews() {
	for i, a := range x.accounts {
		a.failed = true
		if x.Request.Quotas[i].Pause > 0 {
			a.pause = 0
		}
		if x.Request.Quotas[i].Pace != 0 {
			a.pace = dropped // from which any pace differs, and so does none
		}
	}
	for _, s := range x.settled {
		if s.N > 0 {
			x.accounts[0].settle(s.Settlement, s.at)
		}
	}
}
