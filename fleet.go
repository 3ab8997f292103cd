package polite

// This file is a host's exchanges with the store: what it reports, and when.

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// reportDelay gathers settled costs, most of which then ride on a lease.
	// A pause that grows by less is not worth a report of its own either.
	reportDelay = 100 * time.Millisecond

	// maxSettlements is how many are kept apart before they are added together.
	maxSettlements = 16
)

// fleetSettings is the part of a Config that concerns its Store.
type fleetSettings struct {
	store      Store
	member     string
	Timeout    time.Duration
	FleetSize  int
	FailClosed bool
}

func newFleetSettings(cfg Config, member string) (fleetSettings, error) {
	s := fleetSettings{cfg.Store, member, cmp.Or(cfg.StoreTimeout, defaultStoreTimeout), max(1, cfg.FleetSize), cfg.FailClosed}
	switch {
	case cfg.StoreTimeout < 0:
		return s, errors.New("polite: StoreTimeout: must not be negative, or a store that hangs would hang every call")
	case cfg.FleetSize < 0:
		return s, errors.New("polite: FleetSize: must not be negative")
	}
	return s, nil
}

// A fleet is a host's view of the store. The host's lock guards it.
type fleet struct {
	fleetSettings
	outage
	members int    // as last seen on any quota, for those that are new
	epoch   uint32 // counts changes to the rates, which void every lease
}

// news is what the store has yet to be told of a quota, and what it last said.
type news struct {
	rules     []limit.Rule // as configured
	pause     time.Time    // the end of the latest hold that it knows of
	settled   []settlement // of the calls whose home this is
	reporting bool         // a report of settled is on its way
	stamp     int64
	members   int
}

// A settlement is a Settlement whose Age is counted from at, unless that is zero.
type settlement struct {
	Settlement
	at time.Time
}

// settle notes a correction for the store. Two that are added together take the
// earlier time, with which a store gives back no more than it should.
func (n *news) settle(s Settlement, at time.Time) {
	if s.N == 0 {
		return
	}
	if s.N > 0 || len(n.settled) >= maxSettlements {
		for i, old := range slices.Backward(n.settled) {
			if old.Unit == s.Unit && old.Unsent == s.Unsent && (old.N > 0) == (s.N > 0) && old.at.IsZero() == at.IsZero() {
				n.settled[i].N, n.settled[i].at = clampInt(int64(old.N)+int64(s.N)), limit.Sooner(old.at, at)
				return
			}
		}
	}
	n.settled = append(n.settled, settlement{s, at})
}

func clampInt(n int64) int { return int(max(math.MinInt32, min(n, math.MaxInt32))) }

// An exchange is one round trip to the store.
type exchange struct {
	LeaseRequest
	host     *host
	settings fleetSettings
	path     path
	quotas   []*quota // as in the request
	settled  []settlement
}

// newExchange gathers the news of p's quotas, and pins them until it has run.
func (h *host) newExchange(p *path, now time.Time) *exchange {
	h.pin(p)
	x := &exchange{host: h, settings: h.fleet.fleetSettings, path: *p}
	x.Member = h.fleet.member
	for _, q := range p[p.home().key.level:] {
		if q != nil {
			x.quotas, x.Quotas = append(x.quotas, q), append(x.Quotas, h.newsOf(q, now))
		}
	}
	return x
}

// withSettled adds the corrections for the calls whose path this is.
func (x *exchange) withSettled(now time.Time) *exchange {
	home := x.quotas[0].share
	x.settled, home.settled = home.settled, nil
	for _, s := range x.settled {
		if !s.at.IsZero() {
			s.Age = now.Sub(s.at)
		}
		x.Settled = append(x.Settled, s.Settlement)
	}
	return x
}

func (h *host) newsOf(q *quota, now time.Time) SharedQuota {
	s := q.shared()
	sq := SharedQuota{Quota: quotaID(h.key, q.key), Stamp: s.stamp, Members: s.members}
	for i, spent := range q.rates.Used(now) {
		sq.Rates, sq.Spent = append(sq.Rates, rateOf(s.rules[i])), append(sq.Spent, clampInt(spent))
	}
	// A hold that came from the store is not told back: it would grow by a
	// round trip each time.
	if until := q.pacer.PausedUntil(&h.policy.learning); until.After(limit.Later(s.pause, now)) {
		s.pause, sq.Pause = until, until.Sub(now)
	}
	for _, b := range q.pacer.Budgets(now, &h.policy.learning) {
		sq.Reported = append(sq.Reported, ReportedQuota{b.Name, b.Unit, clampInt(b.Limit), clampInt(b.Remaining), b.Reset.Sub(now)})
	}
	return sq
}

// run sends the request, with no lock held. It calls then, if not nil, under the
// lock and before any line moves.
func (x *exchange) run(then func(Lease, time.Time, error)) {
	h := x.host
	lease, err := h.fleet.call(x.settings, x.LeaseRequest)

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if err == nil {
		x.heard(lease, now)
	} else {
		x.unheard()
	}
	if then != nil {
		then(lease, now, err)
	}
	h.noteStore(err, now)
	h.advancePath(&x.path, now)
	h.dismissImpatient(x.quotas[0], now)
	h.unpin(&x.path)
}

func (x *exchange) heard(l Lease, now time.Time) {
	f := x.host.fleet
	f.backoff = 0
	for i, q := range x.quotas {
		s := q.shared()
		s.stamp = l.Stamp
		// Just after an outage, the store has yet to hear from the others.
		if i < len(l.Members) && (!f.sharing || l.Members[i] > s.members) {
			s.members = max(1, l.Members[i])
			f.members = s.members
			q.pacer.SharedBy(s.members)
		}
	}
	if home := x.quotas[0]; l.Paused {
		until := now.Add(max(l.Wait, minAskGap))
		home.pacer.Pause(until, now)
		home.share.pause = limit.Later(home.share.pause, until)
	}
}

// unheard keeps the news that is safe to tell twice, since a store that failed
// to answer may have taken it in all the same.
func (x *exchange) unheard() {
	for i, q := range x.quotas {
		if x.Quotas[i].Pause > 0 {
			q.share.pause = time.Time{}
		}
	}
	for _, s := range x.settled {
		if s.N > 0 {
			x.quotas[0].share.settle(s.Settlement, s.at)
		}
	}
}

// settleSent tells the store that a call sent at sent cost extra more of unit.
func (h *host) settleSent(p *path, sent time.Time, unit string, extra int64) {
	if h.fleet == nil || extra == 0 {
		return
	}
	if extra > 0 {
		sent = time.Time{} // it is charged from now, as without a store
	}
	s := p.home().shared()
	s.settle(Settlement{Unit: unit, N: clampInt(extra)}, sent)
	if p := *p; !s.reporting {
		s.reporting = true
		time.AfterFunc(reportDelay, func() {
			h.reportIf(func(now time.Time) *exchange {
				if s.reporting = false; len(s.settled) == 0 || h.fleet.down {
					return nil
				}
				return h.newExchange(&p, now).withSettled(now)
			})
		})
	}
}

// reportIf sends the exchange that prepare returns under the lock, if any.
func (h *host) reportIf(prepare func(now time.Time) *exchange) {
	h.mu.Lock()
	x := prepare(time.Now())
	h.mu.Unlock()
	if x != nil {
		x.run(nil)
	}
}

// tellFleet passes on a hold before the call goes on, so that the others have
// it as soon as the caller does.
func (c *call) tellFleet(p path) { c.turn.host.reportHold(p) }

func (h *host) reportHold(p path) {
	h.reportIf(func(now time.Time) *exchange {
		if h.fleet.down || !slices.ContainsFunc(p[:], func(q *quota) bool { return h.untold(q, now) }) {
			return nil
		}
		return h.newExchange(&p, now)
	})
}

// untold reports whether the server holds q, which may be nil, and the store does not know.
func (h *host) untold(q *quota, now time.Time) bool {
	if q == nil || q.provisional() {
		return false
	}
	known := limit.Later(q.shared().pause.Add(reportDelay), now)
	return q.pacer.PausedUntil(&h.policy.learning).After(known) || q.pacer.JustSpent()
}
