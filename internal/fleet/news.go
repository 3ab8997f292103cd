package fleet

// This file is what members tell each other of the server, through the store.

import (
	"maps"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// maxHolds is how many narrow pauses a store keeps for one quota.
const maxHolds = 64

// A Learner is what follows the server's word on one quota.
type Learner interface {
	// Belief returns what it now believes. It changes nothing.
	Belief(now mono.Time) Belief

	// TakeWindows returns the reported windows that it has read since it was last asked.
	TakeWindows(now mono.Time) []Window

	// TakeSearch returns its news of the shared search, with no Version.
	TakeSearch(now mono.Time) Search
	// Hear takes in what the other members believe.
	Hear(h Hearsay, now mono.Time)
}

// A Belief is what one member has learned from its own answers.
type Belief struct {
	PausedUntil mono.Time // for all of the quota's calls
	Urgent      bool      // it has a window or a search that cannot wait for the next lease
	Partial     bool      // its windows have turned out to count only some of the calls
	Pace        float64   // at which the store is to let the fleet's calls go, or 0
	Turned      bool      // its search is not what the store's would lead to
}

// Hearsay is what the store knows of a quota and the member did not.
type Hearsay struct {
	PausedUntil mono.Time
	Holds       []Hold
	Search      *Search // nil if the store keeps none, or the member knows better
}

// A Hold is a pause for the calls of one scope.
type Hold struct {
	Scope string
	Until mono.Time
}

// told is what the store knows of a quota, as far as this member can tell. None of
// that is told again: a pause would grow by a round trip each time.
type told struct {
	pause   mono.Time
	holds   map[string]mono.Time // their ends, by scope
	untold  map[string]mono.Time // the holds that it has yet to hear of
	windows map[string]mono.Time // the resets of those that this member reported, by name
	version int64                // of the shared search
}

// isNews reports whether a pause until then is worth a report, if the store knows of one until known.
func isNews(until, known, now mono.Time) bool { return until.After(max(known.Add(reportDelay), now)) }

// Held notes a refusal that holds only some of a's calls, for the next report.
func (a *Account) Held(h Hold, now mono.Time) {
	t := &a.told
	t.prune(now)
	if known, kept := t.holds[h.Scope]; isNews(h.Until, known, now) && (kept || len(t.holds) < maxHolds) {
		t.holds, t.untold = extend(t.holds, h.Scope, h.Until), extend(t.untold, h.Scope, h.Until)
	}
}

func (a *Account) hasUrgentNews(now mono.Time) bool {
	b := a.learner.Belief(now)
	return b.Urgent || isNews(b.PausedUntil, a.told.pause, now) || len(a.told.untold) > 0
}

// takeNews returns a's part of a request.
func (a *Account) takeNews(now mono.Time) Quota {
	t, b := &a.told, a.learner.Belief(now)
	t.prune(now)
	q := Quota{ID: a.id, Rules: a.rules, Stamp: a.stamp, Members: a.members, Spent: a.rates.Used(now)}
	q.FleetSpent, q.Pace, q.Search = a.fleetSpent(now, a.usage.lead), b.Pace, a.takeSearch(b, now)
	q.version = t.version
	if b.PausedUntil.After(max(t.pause, now)) {
		t.pause, q.Pause = b.PausedUntil, b.PausedUntil.Sub(now)
	}
	for scope, until := range t.untold {
		q.Holds = append(q.Holds, Pause{scope, until.Sub(now)})
	}
	t.untold = nil
	q.Reported = a.learner.TakeWindows(now)
	if b.Partial {
		// A store charges a window for every call of the quota, and holds them all.
		q.Reported, q.Withdrawn = nil, slices.Sorted(maps.Keys(t.windows))
	}
	for _, w := range q.Reported {
		t.windows = extend(t.windows, w.Name, now.Add(w.Reset))
	}
	return q
}

// hear takes in what r says of a, which is the ith quota of x.
func (a *Account) hear(x *Exchange, i int, r Reply, now mono.Time) {
	t, h := &a.told, Hearsay{}
	for _, name := range x.Request.Quotas[i].Withdrawn {
		delete(t.windows, name)
	}
	// What holds a lease ahead may be that the current one has the last of a quota.
	if r.Paused && i == 0 && !x.ahead {
		h.PausedUntil = now.Add(max(r.Wait, minAskGap))
		a.paused, t.pause = h.PausedUntil, max(t.pause, h.PausedUntil)
	}
	// A hold that the store has dropped for want of room is forgotten here too.
	if len(t.holds) > 2*maxHolds {
		clear(t.holds)
	}
	for _, hold := range r.Holds {
		if until := now.Add(hold.For); !isEcho(until, t.holds[hold.Scope], x.Settings.Timeout) {
			t.holds = extend(t.holds, hold.Scope, until)
			h.Holds = append(h.Holds, Hold{hold.Scope, until})
		}
	}
	if i < len(r.Searches) {
		h.Search = a.hearSearch(r.Searches[i], x.Request.Quotas[i].version, now)
	}
	a.learner.Hear(h, now)
}

// isEcho reports whether a hold until then is a known one, lengthened by its travels.
func isEcho(until, known mono.Time, timeout time.Duration) bool {
	return !until.After(known.Add(timeout))
}

// forget has what q told be told again, since the store may not have heard it.
func (t *told) forget(q Quota) {
	if q.Pause > 0 {
		t.pause = 0
	}
	for _, h := range q.Holds {
		t.untold = extend(t.untold, h.Scope, t.holds[h.Scope])
	}
}

func (t *told) prune(now mono.Time) {
	passed := func(_ string, end mono.Time) bool { return !end.After(now) }
	maps.DeleteFunc(t.holds, passed)
	maps.DeleteFunc(t.untold, passed)
	maps.DeleteFunc(t.windows, passed)
}

// extend makes ends[name] no earlier than end, and returns ends, which may have been nil.
func extend(ends map[string]mono.Time, name string, end mono.Time) map[string]mono.Time {
	if ends == nil {
		ends = map[string]mono.Time{}
	}
	ends[name] = max(ends[name], end)
	return ends
}
