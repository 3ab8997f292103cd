package polite

// This file is a host's dealings with the store: what it reports, and how it
// goes on when the store fails.

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// storeRetry is how often a failed store is tried while calls keep coming.
	storeRetry = time.Second

	// reportDelay gathers settled costs, most of which then ride on a lease.
	// A pause that grows by less is not worth a report of its own either.
	reportDelay = 100 * time.Millisecond

	// maxStoreEvents bounds the changes of state kept for a call to announce.
	maxStoreEvents = 8
)

// fleetSettings is the part of a Config that concerns its Store.
type fleetSettings struct {
	store      Store
	member     string
	Timeout    time.Duration
	FleetSize  int
	FailClosed bool
}

// A fleet is a host's view of the store. The host's lock guards it.
type fleet struct {
	fleetSettings
	down    bool
	err     error
	retryAt time.Time
	members int          // as last seen on any quota, for those that are new
	events  []Event      // for the next call to announce
	stuck   atomic.Int32 // calls to the store that have outlived their timeout
}

// news is what the store has yet to be told of a quota, and what it last said.
type news struct {
	pause     time.Time // the end of the latest hold that it knows of
	settled   map[string]int
	reporting bool // a report of settled is on its way
	rejoining bool
	members   int
}

// leaseRequest gathers the news of p's quotas, and pins them until exchange.
func (h *host) leaseRequest(p *path, now time.Time) LeaseRequest {
	h.pin(p)
	req := LeaseRequest{Member: h.fleet.member}
	for _, q := range p {
		if q == nil || q.provisional() {
			continue
		}
		s := q.shared()
		sq := SharedQuota{Quota: quotaID(h.key, q.key), Settled: s.settled, Members: s.members, Rejoining: s.rejoining}
		s.settled = nil
		spent := q.rates.Used(now)
		for i, r := range h.policy.rulesFor(q.key) {
			sq.Rates, sq.Spent = append(sq.Rates, rateOf(r)), append(sq.Spent, clampInt(spent[i]))
		}
		if s.pause = q.pacer.PausedUntil(&h.policy.learning); s.pause.After(now) {
			sq.Pause = s.pause.Sub(now)
		}
		for _, b := range q.pacer.Budgets(now, &h.policy.learning) {
			sq.Reported = append(sq.Reported, ReportedQuota{b.Name, b.Unit, clampInt(b.Remaining), b.Reset.Sub(now)})
		}
		req.Quotas = append(req.Quotas, sq)
	}
	return req
}

func clampInt(n int64) int { return int(max(math.MinInt32, min(n, math.MaxInt32))) }

func rateOf(r limit.Rule) Rate {
	rate := Rate{N: int(r.N), Per: r.Per, Burst: int(r.Burst), Unit: r.Unit}
	switch r.Kind {
	case limit.Sliding:
		rate.Window = SlidingWindow
	case limit.Fixed:
		rate.Window = FixedWindow
	}
	return rate
}

// exchange sends req, which leaseRequest made for p, and calls then, if not nil,
// under the lock with the answer: a zero Lease if the store failed.
func (h *host) exchange(p path, req LeaseRequest, then func(Lease, time.Time)) {
	h.mu.Lock()
	f, settings := h.fleet, h.fleet.fleetSettings
	h.mu.Unlock()
	lease, err := settings.lease(req, &f.stuck)

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if err != nil {
		lease = Lease{}
	} else {
		h.heardStore(&p, req, lease.Members)
	}
	if then != nil {
		then(lease, now)
	}
	h.unpin(&p)
	h.setStoreError(err, now)
	h.advancePath(&p, now)
}

// lease gives up on a store at the timeout, even one that ignores its context.
func (s *fleetSettings) lease(req LeaseRequest, stuck *atomic.Int32) (Lease, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	var lease Lease
	var abandoned atomic.Bool
	done := make(chan error, 1)
	go func() {
		var err error
		lease, err = s.store.Lease(ctx, req)
		done <- err
		if abandoned.Swap(true) {
			stuck.Add(-1)
		}
	}()
	select {
	case err := <-done:
		return lease, err
	case <-ctx.Done():
		if !abandoned.Swap(true) {
			stuck.Add(1)
		}
		return Lease{}, fmt.Errorf("no answer in %v", s.Timeout)
	}
}

func (h *host) heardStore(p *path, req LeaseRequest, members []int) {
	i := 0
	for _, q := range p {
		if q == nil || q.provisional() {
			continue
		}
		s := q.shared()
		s.rejoining = s.rejoining && !req.Quotas[i].Rejoining
		if i < len(members) {
			s.members = max(1, members[i])
			h.fleet.members = s.members
			q.pacer.SharedBy(s.members)
		}
		i++
	}
}

// setStoreError moves the host on to its own share of the rates, or back.
func (h *host) setStoreError(err error, now time.Time) {
	f := h.fleet
	if err != nil {
		f.err, f.retryAt = fmt.Errorf("%w: %v", ErrStoreDown, err), now.Add(storeRetry) //nolint:errorlint // a store's timeout is not the call's
	}
	if f.down == (err != nil) {
		return
	}
	f.down = err != nil
	event := Event{Kind: EventStoreUp, Quota: quotaID(h.key, quotaKey{})}
	if f.down {
		event.Kind, event.Err = EventStoreDown, f.err
	}
	f.events = append(f.events[max(0, len(f.events)+1-maxStoreEvents):], event)

	var todo worklist
	for q := range h.quotas() {
		h.applyRates(q, now)
		if f.down {
			q.rates.Drain(now) // the fleet may just have used the burst
		}
		if q.line != nil {
			todo = append(todo, q)
		}
	}
	for _, q := range todo {
		h.advance(q, now)
	}
}

// applyRates gives q its configured rates or, without the store, its share.
func (h *host) applyRates(q *quota, now time.Time) {
	rules := h.policy.rulesFor(q.key)
	if f := h.fleet; f != nil && f.down {
		members := q.shared().members
		if members == 0 {
			members = max(f.members, f.FleetSize)
		}
		rules = limit.Divide(rules, members)
	}
	q.rates.Apply(rules, now)
}

// retryStore finds out in the background whether the store is back.
func (h *host) retryStore(p *path, now time.Time) {
	f := h.fleet
	if f.FailClosed {
		return
	}
	for _, q := range p {
		if q != nil {
			q.shared().rejoining = true
		}
	}
	if f.due(now) {
		go h.exchange(*p, h.leaseRequest(p, now), nil)
	}
}

// due reports whether a failed store may be tried now, and counts it as tried.
func (f *fleet) due(now time.Time) bool {
	const maxStuck = 16
	if now.Before(f.retryAt) || f.stuck.Load() >= maxStuck {
		return false
	}
	f.retryAt = now.Add(storeRetry + f.Timeout)
	return true
}

// settleShared notes a correction for the store.
func (h *host) settleShared(p *path, unit string, extra int64) {
	if extra == 0 || !h.onLease() {
		return
	}
	for _, q := range p {
		if q == nil || q.provisional() {
			continue
		}
		s := q.shared()
		if s.settled == nil {
			s.settled = map[string]int{}
		}
		s.settled[unit] = clampInt(int64(s.settled[unit]) + extra)
	}
	if s, p := p.home().shared(), *p; !s.reporting {
		s.reporting = true
		time.AfterFunc(reportDelay, func() {
			h.reportIf(p, func(time.Time) bool { s.reporting = false; return len(s.settled) > 0 })
		})
	}
}

// reportIf tells the store the news of p, if urgent says so under the lock.
func (h *host) reportIf(p path, urgent func(now time.Time) bool) {
	h.mu.Lock()
	now := time.Now()
	if !urgent(now) || !h.onLease() {
		h.mu.Unlock()
		return
	}
	req := h.leaseRequest(&p, now)
	h.mu.Unlock()
	h.exchange(p, req, nil)
}

// tellFleet passes on a hold before the call goes on, so that the others have
// it as soon as the caller does.
func (c *call) tellFleet(p path) {
	h := c.turn.host
	h.reportIf(p, func(now time.Time) bool {
		for _, q := range p {
			if q == nil || q.provisional() {
				continue
			}
			known := limit.Later(q.shared().pause.Add(reportDelay), now)
			if q.pacer.PausedUntil(&h.policy.learning).After(known) || q.pacer.JustSpent() {
				return true
			}
		}
		return false
	})
}

// announceStore emits the changes in the store's state that no call has yet.
func (c *call) announceStore() {
	h := c.host
	h.mu.Lock()
	events := h.fleet.events
	h.fleet.events = nil
	h.mu.Unlock()
	for _, e := range events {
		c.deliver(e)
	}
}

func newFleetSettings(cfg Config, member string) (fleetSettings, error) {
	s := fleetSettings{cfg.Store, member, cfg.StoreTimeout, max(1, cfg.FleetSize), cfg.FailClosed}
	switch {
	case cfg.StoreTimeout < 0:
		return s, errors.New("polite: StoreTimeout: must not be negative, or a store that hangs would hang every call")
	case cfg.FleetSize < 0:
		return s, errors.New("polite: FleetSize: must not be negative")
	case cfg.StoreTimeout == 0:
		s.Timeout = defaultStoreTimeout
	}
	return s, nil
}
