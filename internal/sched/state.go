package sched

import (
	"cmp"
	"math"
	"strings"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/scope"
)

// A QuotaID mirrors polite.QuotaID.
type QuotaID = fleet.QuotaID

func quotaID(host string, k quotaKey, learned scope.ID) QuotaID {
	id := QuotaID{Partition: k.partition, Route: k.route, Bucket: learned.Bucket, Scope: learned.Scope, Total: k.level == totalLevel}
	if group, ok := strings.CutPrefix(host, GroupPrefix); ok {
		id.Group = group
	} else {
		id.Host = host
	}
	return id
}

// id names q, or one of the quotas that its Router has learned of.
func (q *quota) id(learned scope.ID) QuotaID { return quotaID(q.host.key, q.key, learned) }

// A State is a quota at one moment.
type State struct {
	Quota QuotaID
	gate.State
	HeldUntil         mono.Time
	Waiting, InFlight int
}

// States returns the state of every quota, in no order.
func (s *Scheduler) States() []State {
	var states []State
	for h := range s.all() {
		h.do(func(now mono.Time) {
			loads := h.loads()
			for _, q := range h.quotas {
				if !q.expired(now) {
					states = append(states, q.states(loads, now)...)
				}
			}
		})
	}
	return states
}

// A load is the calls whose narrowest quota is one home.
type load struct {
	waiting, inFlight int
	reason            gate.Reason // that some of them wait for
}

func (h *host) loads() map[home]load {
	loads := map[home]load{}
	for w := range h.queue.All() {
		at := home{w.Owner.quotas.base(), w.Owner.route.ID()}
		l := loads[at]
		loads[at] = load{waiting: l.waiting + 1, reason: cmp.Or(l.reason, w.LastHeld())}
	}
	for e := h.flying.Front(); e != nil; e = e.Next() {
		a := e.Value.(*attempt)
		at := home{a.quotas.base(), a.route.ID()}
		l := loads[at]
		l.inFlight++
		loads[at] = l
	}
	return loads
}

// states returns q's own state, and then those of its Router's other quotas.
func (q *quota) states(loads map[home]load, now mono.Time) []State {
	learned := []scope.State{{}}
	if q.router != nil {
		learned = q.router.States(now)
	}
	own := &learned[0]
	own.State = q.configured(now).And(own.State)
	if q.pause != nil {
		own.Hold = own.Hold.And(q.pause.Hold(new(gate.Call), now))
	}
	states := make([]State, len(learned))
	for i, l := range learned {
		load := loads[home{q, l.ID}]
		s := State{Quota: q.id(l.ID), State: l.State, Waiting: load.waiting, InFlight: load.inFlight}
		s.Reason = cmp.Or(s.Reason, load.reason)
		if l.Hold.Told.After(now) {
			s.HeldUntil, s.Reason = l.Hold.Told, l.Hold.Reason
		}
		states[i] = s
	}
	states[0].InFlight = int(q.inFlight)
	return states
}

// configured returns the state of q's settings.
func (q *quota) configured(now mono.Time) (s gate.State) {
	if s.Pace = q.rates.Pace(); s.Pace > 0 {
		s.Reason = gate.Rate
	}
	if most := q.host.limits.MaxInFlight; q.key.level == partitionLevel && most < math.MaxInt {
		s.Cap = most
	}
	if window, ok := q.rates.Tightest(now); ok {
		s.Counted, s.Remaining, s.Unit, s.Reset = true, window.Remaining, window.Unit, window.Reset
	}
	return s.And(q.storeState(now))
}
