package fleet

// This file is how a host goes on when the store fails: on its own share of the
// rates, while the store is probed in the background.

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A failed store is tried again after firstProbeDelay, doubling to
	// maxProbeDelay. The first is short because the others may not have noticed a
	// brief failure, and are then taking the whole rate.
	firstProbeDelay = 50 * time.Millisecond
	maxProbeDelay   = time.Second

	// rejoinLead is how early a process that still keeps to its share asks for a
	// lease, so that the wait for its slot does not come out of that share.
	rejoinLead = 50 * time.Millisecond

	// probeRoute names the quota on which the store is tried. No route's pattern
	// lacks a slash, so the probe touches nothing that counts.
	probeRoute = "probe"
)

// An outage is the state of the store, as one host sees it.
type outage struct {
	down     bool
	err      error     // why
	answered mono.Time // when the latest exchange that it answered began

	// A host may have very many accounts, so they catch up with a change one by one.
	version   uint32 // counts the changes
	dividedAt uint32 // the version with which the rates were last divided

	// The rates are divided while the store is down, and until rejoined: by then
	// the others are back on leases too.
	divided  bool
	rejoined mono.Time
	batches  bool // a call has counted as several requests

	probing    bool          // a probe is out, or its timer is set
	checking   bool          // that probe is the first after an idle spell
	wanted     bool          // a call has come since the last
	probeDelay time.Duration // before the last
}

// Err returns why the store is down, or nil if it is not.
func (h *Host) Err() error {
	if h.down {
		return h.err
	}
	return nil
}

// OnLease reports whether the store decides the configured rates. h may be nil.
func (h *Host) OnLease() bool { return h != nil && (!h.down || h.FailClosed) }

// isMishap reports whether the failure of x says nothing of the store, which has
// answered a later request. One quota's second in a row is no accident.
func (h *Host) isMishap(x *Exchange) bool {
	return !h.down && h.answered.After(x.began) && len(x.accounts) > 0 && !x.accounts[0].failed
}

func (h *Host) noteHealth(err error, now mono.Time) Effects {
	e := Effects{Changed: h.down != (err != nil)}
	h.down, h.err = err != nil, err
	if h.down && !h.probing {
		e.ProbeAfter = h.delayProbe()
	}
	switch {
	case h.down && !h.divided:
		h.version++
		h.divided, h.dividedAt = true, h.version
	case e.Changed && !h.down:
		// Twice, since a client library may have a delay of its own to redial.
		h.rejoined = now.Add(2 * (maxProbeDelay + h.Timeout))
	}
	return e
}

// Undecided reports whether a's calls must wait until it has had a Refresh: to
// be given their share, or to hear whether the store is still down.
func (h *Host) Undecided(a *Account) bool {
	if h.FailClosed {
		return h.checking
	}
	return h.down && a.version != h.version
}

// Refresh brings a up to date with the store's state, after which the scheduler
// is to apply Rules. It reports whether the rates are to be drained as well,
// since the fleet may just have used their burst.
func (h *Host) Refresh(a *Account) (drain bool) {
	drain = a.version < h.dividedAt && !h.FailClosed
	a.version = h.version
	return drain
}

// SetRules records the configured rates of a.
func (h *Host) SetRules(a *Account, rules []limit.Rule) {
	if !slices.Equal(a.rules, rules) {
		h.epoch++
	}
	a.rules = rules
}

// Rules returns the configured rates of a or, without the store, its share.
func (h *Host) Rules(a *Account) []limit.Rule {
	if !h.divided || h.FailClosed {
		return a.rules
	}
	return limit.Divide(a.rules, cmp.Or(a.members, max(h.members, h.Size)), h.batches)
}

// NoteCost sees to it that no share is too small for a call of this cost, and
// reports whether every account needs a Refresh.
func (h *Host) NoteCost(cost limit.Cost) (changed bool) {
	if h.batches || cost.Of(limit.Requests) <= 1 {
		return false
	}
	h.batches = true
	if h.divided {
		h.version++
	}
	return h.divided
}

// Rejoining reports whether the store is back, but calls keep to their share.
func (h *Host) Rejoining() bool { return h.divided && !h.down }

// AskAt returns when, while Rejoining, to ask for a call that its share allows at due.
func (h *Host) AskAt(due mono.Time) mono.Time { return min(due.Add(-rejoinLead), h.rejoined) }

// Rejoin ends Rejoining if its time is up, and reports whether every account
// needs a Refresh.
func (h *Host) Rejoin(now mono.Time) (changed bool) {
	if !h.Rejoining() || now.Before(h.rejoined) && !h.FailClosed {
		return false
	}
	h.divided = false
	return true
}

// BeginProbing notes that a call wants the store, and reports whether
// ContinueProbing is to be called at once.
func (h *Host) BeginProbing() bool {
	if !h.down {
		return false
	}
	h.wanted = true
	if h.probing {
		return false
	}
	h.probing, h.checking = true, true
	return true
}

// ContinueProbing returns the exchange that finds out whether the store is
// back, or nil if nobody needs to know. EndProbe must follow it.
func (h *Host) ContinueProbing(host QuotaID, callsWait bool, now mono.Time) *Exchange {
	if !h.down || !h.wanted && !callsWait {
		h.probing, h.checking = false, false
		return nil
	}
	h.wanted = false
	host.Route = probeRoute
	return &Exchange{Request: Request{Member: h.Member, Quotas: []Quota{{ID: host}}}, Settings: h.Settings, began: now}
}

// EndProbe returns when to call ContinueProbing again, or 0 for never, and
// whether calls may have been waiting for this probe.
func (h *Host) EndProbe() (after time.Duration, awaited bool) {
	awaited = h.checking && h.FailClosed
	h.probing, h.checking = false, false
	if h.down {
		after = h.delayProbe()
	}
	return after, awaited
}

func (h *Host) delayProbe() time.Duration {
	h.probing, h.probeDelay = true, max(firstProbeDelay, min(2*h.probeDelay, maxProbeDelay))
	return h.probeDelay
}
