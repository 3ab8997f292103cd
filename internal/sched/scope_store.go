package sched

// This file is how a fleet shares a pause that covers only some of a quota's calls.

import (
	"maps"
	"slices"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/scope"
)

// maxSharedHolds is how many a store keeps for one quota.
const maxSharedHolds = 64

// sharedHolds is the narrow pauses that this member has met on a partition.
type sharedHolds struct {
	until  map[scope.Name]mono.Time
	untold []scope.Name
	lost   bool // the store does not keep holds, having been written before there were any
}

// widePause returns the end of q's pause, unless that is to be shared as narrow.
func (h *host) widePause(q *quota, now mono.Time) mono.Time {
	if s := q.scopes; s != nil && s.pauseIsNarrow(now) {
		return 0
	}
	return q.pacer.PausedUntil(&h.limits.Learning)
}

// pauseIsNarrow reports whether the partition's own pacer stands for a group that
// other members' calls may not belong to.
func (s *scopes) pauseIsNarrow(now mono.Time) bool {
	standsForGroup := !s.groupsApart && s.groups.Len() > 0
	return standsForGroup && !s.groups.First().Wide() && !s.wideUntil.After(now) && !s.shared.lost
}

// shareHold has the store told that r's refusal holds some calls, unless it will
// be told of a pause for all.
func (h *host) shareHold(r *Request, to *attribution, now mono.Time) {
	partition := to.path[partitionLevel]
	s := partition.activateScopes()
	if !to.refuser.inferred() && (to.refuser != partition || !s.pauseIsNarrow(now)) {
		return
	}
	name := r.Kind.Name()
	if to.grouped {
		name = s.groups.Find(&r.Kind).NameFor(&r.Kind)
	}
	s.shared.add(name, to.refuser.pacer.PausedUntil(&h.limits.Learning), now)
}

func (s *sharedHolds) add(name scope.Name, until, now mono.Time) {
	maps.DeleteFunc(s.until, func(_ scope.Name, until mono.Time) bool { return !until.After(now) })
	s.untold = slices.DeleteFunc(s.untold, func(n scope.Name) bool { return s.until[n].IsZero() })
	old, known := s.until[name]
	if s.lost || !until.After(old.Add(fleet.ReportDelay)) || !known && len(s.until) >= maxSharedHolds {
		return
	}
	if s.until == nil {
		s.until = make(map[scope.Name]mono.Time)
	}
	s.until[name] = until
	if !slices.Contains(s.untold, name) {
		s.untold = append(s.untold, name)
	}
}

func (q *quota) hasUntoldHolds() bool { return q.scopes != nil && len(q.scopes.shared.untold) > 0 }

func (q *quota) takeUntoldHolds(now mono.Time) []fleet.Hold {
	if q.scopes == nil {
		return nil
	}
	s := &q.scopes.shared
	var holds []fleet.Hold
	for _, name := range s.untold {
		if until := s.until[name]; until.After(now) {
			holds = append(holds, fleet.Hold{Scope: name.String(), Until: until})
		}
	}
	s.untold = nil
	return holds
}

// exchangeHolds takes in what became of the holds that x told of, and those that
// it has heard. If the store has lost them, it returns a report of the pause as wide.
func (x *exchange) exchangeHolds(heard []fleet.Hold, err error, now mono.Time) *exchange {
	h, partition := x.host, x.path[partitionLevel]
	if partition == nil || !h.limits.InferScope {
		return nil
	}
	told := x.Request.Quotas[slices.Index(x.quotas, partition)].Holds
	if len(told) == 0 && len(heard) == 0 {
		return nil
	}
	s := partition.activateScopes()
	outlastsExchange := func(p fleet.Pause) bool { return p.For > x.Settings.Timeout }
	switch {
	case err != nil:
		s.shared.untold = slices.Collect(maps.Keys(s.shared.until))
	case len(heard) == 0 && slices.ContainsFunc(told, outlastsExchange):
		s.shared = sharedHolds{lost: true}
		return h.holdReport(&x.path, now)
	}
	for _, hold := range heard {
		name, ok := scope.ParseName(hold.Scope)
		until := min(hold.Until, now.Add(min(h.limits.Learning.Belief, limit.Forever)))
		isEcho := !until.After(s.shared.until[name].Add(x.Settings.Timeout))
		if ok && !isEcho && s.holds.AddNamed(name, until, now) {
			s.heldUntil = max(s.heldUntil, until)
		}
	}
	return nil
}
