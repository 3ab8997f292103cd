package sched

// This file joins a Router's shared search to the store. The search is kept with the
// quota, where newcomers hear of it. The calls that it paces draw on one more account,
// so that they wait for their leases apart from the quota's other calls.

import (
	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// pacedScope names that account in the store.
const pacedScope = "paced"

func (q *quota) pacedAccount() *fleet.Account {
	if q.paced == nil {
		q.paced = q.host.store.Open(q.id(scope.ID{Scope: pacedScope}), nil, new(limit.Set), pacedLearner{q})
	}
	return q.paced
}

// A pacedLearner is the fleet.Learner of that account.
type pacedLearner struct{ *quota }

func (l pacedLearner) Belief(now mono.Time) fleet.Belief {
	p := l.router.SharedPacer()
	if p == nil {
		return fleet.Belief{}
	}
	return fleet.Belief{Pace: p.FleetPace(now), PausedUntil: p.PausedUntil()}
}

func (pacedLearner) TakeWindows(mono.Time) []fleet.Window { return nil }

func (pacedLearner) TakeSearch(mono.Time) fleet.Search { return fleet.Search{} }

func (l pacedLearner) Hear(h fleet.Hearsay, now mono.Time) {
	if p := l.router.SharedPacer(); p != nil && h.PausedUntil.After(now) {
		p.Pause(h.PausedUntil, now)
		l.host.queue.Touch(p)
	}
}

// sharedPacer returns the one that runs the search which is kept with l's account, or nil.
func (l *learner) sharedPacer() *pace.Pacer {
	if l.bucket != "" || l.router == nil {
		return nil
	}
	return l.router.SharedPacer()
}

func (l *learner) TakeSearch(now mono.Time) fleet.Search {
	p := l.sharedPacer()
	if p == nil {
		return fleet.Search{}
	}
	n := p.TakeCount()
	if p.Change() != pace.Unchanged {
		return fleet.Search{Text: l.router.TakeSearch(now), Sent: n.Sent, Refused: n.Refused}
	}
	return fleet.Search{Sent: n.Sent, Refused: n.Refused}
}

func (l *learner) hearSearch(s *fleet.Search, now mono.Time) {
	heard := scope.Search{Text: s.Text, Age: s.Age, Since: pace.Count{Sent: s.Sent, Refused: s.Refused}, Members: l.account.Members()}
	l.host.move(l.quota, l.router.HearSearch(heard, now), now)
	if p := l.sharedPacer(); p != nil {
		l.host.queue.Touch(p)
	}
}
