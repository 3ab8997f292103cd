package polite

// This file is how a host goes on when the store fails: on its own share of the
// rates, while it looks for the store in the background.

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// A failed store is tried again after firstStoreRetry, doubling to
	// storeRetry. The first is short because the others may not have noticed a
	// brief failure, and are then taking the whole rate.
	firstStoreRetry = 50 * time.Millisecond
	storeRetry      = time.Second

	// rejoinLead is how early a process that still keeps to its share asks for a
	// lease, so that the wait for its slot does not come out of that share.
	rejoinLead = 50 * time.Millisecond

	// probeRoute names the quota on which the store is tried. No route's pattern
	// lacks a slash, so the probe touches nothing that counts.
	probeRoute = "probe"

	// maxStuck is how many calls to the store may hang before probes stop.
	maxStuck = 16

	// maxStoreEvents bounds the changes of state kept for a call to announce.
	maxStoreEvents = 8
)

// An outage is the state of the store, as one host sees it.
type outage struct {
	down bool
	err  error // why

	// A process keeps to its share while the store is down, and until rejoined:
	// by then the others are back on leases too.
	sharing  bool
	rejoined time.Time
	batches  bool // a call has counted as several requests

	probing  bool          // a probe is out, or its timer is set
	checking bool          // that probe is the first after an idle spell
	wanted   bool          // a call has come since the last
	backoff  time.Duration // before the last
	events   []Event       // for the next call to announce
	stuck    atomic.Int32  // calls to the store that have outlived their timeout
}

// onLease reports whether the store decides the host's configured rates.
func (h *host) onLease() bool { return h.fleet != nil && (!h.fleet.down || h.fleet.FailClosed) }

// call gives up on a store at the timeout, even one that ignores its context.
// It needs no lock.
func (o *outage) call(s fleetSettings, req LeaseRequest) (Lease, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	var lease Lease
	var ended atomic.Bool // by whichever side is first
	done := make(chan error, 1)
	go func() {
		var err error
		lease, err = s.store.Lease(ctx, req)
		if ended.Swap(true) {
			o.stuck.Add(-1)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return lease, err
	case <-ctx.Done():
	}
	if ended.Swap(true) {
		err := <-done
		return lease, err
	}
	o.stuck.Add(1)
	return Lease{}, fmt.Errorf("no answer in %v", s.Timeout)
}

// noteStore takes in how a call to the store went.
func (h *host) noteStore(err error, now time.Time) {
	f := h.fleet
	if err != nil {
		f.err = fmt.Errorf("%w: %v", ErrStoreDown, err) //nolint:errorlint // a store's timeout is not the call's
		if !f.probing {
			h.probeLater()
		}
	}
	if f.down == (err != nil) {
		return
	}
	f.down = err != nil
	event := Event{Kind: EventStoreUp, Quota: quotaID(h.key, quotaKey{})}
	if f.down {
		event.Kind, event.Err = EventStoreDown, f.err
		h.setSharing(true, now)
	} else {
		// Twice, since a client library may have a delay of its own to redial.
		f.rejoined = now.Add(2 * (storeRetry + f.Timeout))
		go h.reportHolds(h.heldQuotas(now))
	}
	f.events = append(f.events[max(0, len(f.events)+1-maxStoreEvents):], event)
	h.advanceAll(now)
}

func (h *host) setSharing(sharing bool, now time.Time) {
	if h.fleet.sharing == sharing {
		return
	}
	h.fleet.sharing = sharing
	for q := range h.quotas() {
		h.applyRates(q, now)
		if sharing && !h.fleet.FailClosed {
			q.rates.Drain(now) // the fleet may just have used the burst
		}
	}
}

// noteCost sees to it that no share is too small for a call of this cost.
func (h *host) noteCost(cost limit.Cost, now time.Time) {
	if f := h.fleet; f != nil && !f.batches && cost.Of(limit.Requests) > 1 {
		f.batches = true
		for q := range h.quotas() {
			h.applyRates(q, now)
		}
		h.advanceAll(now)
	}
}

// applyRates gives q its configured rates or, without the store, its share.
func (h *host) applyRates(q *quota, now time.Time) {
	rules := h.policy.rulesFor(q.key)
	if f := h.fleet; f != nil {
		if q.share != nil && !slices.Equal(q.share.rules, rules) {
			f.epoch++
		}
		s := q.shared()
		s.rules = rules
		if f.sharing && !f.FailClosed {
			members := s.members
			if members == 0 {
				members = max(f.members, f.FleetSize)
			}
			rules = limit.Divide(rules, members, f.batches)
		}
	}
	q.rates.Apply(rules, now)
}

// outageHold adds the wait for q's own share just after an outage. During one,
// it sees to it that the store is being looked for.
func (h *host) outageHold(hold *hold, q *quota, c *claim, now time.Time) {
	switch f := h.fleet; {
	case f.down:
		if f.wanted = true; !f.probing {
			f.probing, f.checking = true, true
			go h.probe()
		}
	case !f.sharing:
	case now.Before(f.rejoined) && !f.FailClosed:
		hold.extend(limit.Sooner(q.rates.Due(now, nil, c.cost).Add(-rejoinLead), f.rejoined), reasonRate)
	default:
		h.setSharing(false, now)
	}
}

func (h *host) probeLater() {
	f := h.fleet
	f.probing, f.backoff = true, max(firstStoreRetry, min(2*f.backoff, storeRetry))
	time.AfterFunc(f.backoff, h.probe)
}

// probe finds out whether the store is back, unless nobody needs to know.
func (h *host) probe() {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.fleet
	if !f.down || !f.wanted && len(h.waitedOn()) == 0 {
		f.probing, f.checking = false, false
		return
	}
	f.wanted = false
	if f.stuck.Load() < maxStuck {
		settings := f.fleetSettings
		req := LeaseRequest{Member: f.member, Quotas: []SharedQuota{{Quota: quotaID(h.key, quotaKey{route: probeRoute})}}}
		h.mu.Unlock()
		_, err := f.call(settings, req)
		h.mu.Lock()
		h.noteStore(err, time.Now())
	}
	if f.probing = false; f.down {
		h.probeLater()
	}
	if f.checking {
		f.checking = false
		h.advanceAll(time.Now())
	}
}

// heldQuotas returns the quotas whose holds the store has missed.
func (h *host) heldQuotas(now time.Time) []*quota {
	return slices.DeleteFunc(slices.Collect(h.quotas()), func(q *quota) bool { return !h.untold(q, now) })
}

// reportHolds tells the store of holds that no lease would carry, since a
// quota that is held asks for none.
func (h *host) reportHolds(quotas []*quota) {
	for _, q := range quotas {
		var p path
		p[q.key.level] = q
		h.reportHold(p)
	}
}

// waitedOn returns the quotas that have a line.
func (h *host) waitedOn() []*quota {
	return slices.DeleteFunc(slices.Collect(h.quotas()), func(q *quota) bool { return q.line == nil })
}

func (h *host) advanceAll(now time.Time) {
	for _, q := range h.waitedOn() {
		h.advance(q, now)
		h.dismissImpatient(q, now)
	}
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
