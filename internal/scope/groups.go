package scope

import (
	"iter"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// maxGroups bounds the groups, and with them the time to find a call's.
	maxGroups = 128

	// keptAdmissions is how many admitted calls stand for the current traffic.
	keptAdmissions = 32
)

// A Refusal is a call that the server turned away, where no reported quota
// tells why.
type Refusal struct {
	Kind        Kind
	Sent, Heard mono.Time
	AtLeast     time.Duration // the wait that the server asked for, less what rounding may have added
	Pace        float64       // that had been learned for the call, in calls a second; 0 if none
	Again       bool          // the same call has been refused before
}

// Groups learns which kinds are refused together.
//
// A refusal starts a group of its own kind, whatever the ids. When a call outside
// it is refused too, the group widens to what both have in common, so a limit on
// everything is found in a few refusals. It does not widen over a witness: a
// call that was admitted while the group was certainly refused, or that has
// been spared for longer than luck explains. Such a call inside a group splits it.
//
// The zero value has no groups.
type Groups struct {
	all      []*Group
	admitted ring
	sent     []mono.Time // when those were
	proven   []*Group    // since TakeProven
	seen     recurrence
}

// A Change is what some news did to the groups.
type Change struct {
	// Group is the one that the news was of, or nil if it changed nothing.
	Group *Group

	New     bool     // Group has just begun
	Widened bool     // Group has taken in the refused call's kind
	Shrunk  bool     // Group has released kinds
	Parts   []*Group // new groups for some of those kinds

	// Trial means that the release may be undone. If it is, the change is Undone,
	// and takes back the groups that the released kinds have formed meanwhile.
	Trial, Undone bool
	Dropped       []*Group
	Pace          float64 // that had been learned before the trial
}

// Len returns how many groups there are.
func (gs *Groups) Len() int { return len(gs.all) }

// First returns the oldest group. There must be one.
func (gs *Groups) First() *Group { return gs.all[0] }

// TakeProven returns the groups that have been proven since it was last called.
func (gs *Groups) TakeProven() []*Group {
	proven := gs.proven
	gs.proven = nil
	return proven
}

// All returns the groups, which may be dropped meanwhile.
func (gs *Groups) All() iter.Seq[*Group] { return slices.Values(slices.Clone(gs.all)) }

// Drop forgets g.
func (gs *Groups) Drop(g *Group) {
	gs.all = slices.DeleteFunc(gs.all, func(other *Group) bool { return other == g })
	if len(gs.all) == 0 {
		*gs = Groups{}
	}
}

// Find returns the narrowest group that covers k, or nil.
func (gs *Groups) Find(k *Kind) *Group {
	var found *Group
	for _, g := range gs.all {
		if g.covers(k) && (found == nil || g.pattern.narrowness() > found.pattern.narrowness()) {
			found = g
		}
	}
	return found
}

// Arrived takes in a new call, before it waits or is sent.
func (gs *Groups) Arrived(k *Kind) {
	if len(gs.all) > 0 {
		gs.seen.note(k, onArrival)
	}
}

// Refused takes in a refusal. The change's Group is the one that it holds.
func (gs *Groups) Refused(r *Refusal) Change {
	change := gs.judgeTrials(&r.Kind, r.Heard)
	if change.Undone {
		gs.record(change.Group, r)
		return change
	}
	g := gs.Find(&r.Kind)
	if g == nil {
		gs.excludeFromRows()
		change = gs.place(&r.Kind)
		gs.record(change.Group, r)
		change.Group.runs = [len(views)]run{}
		change.Group.prolongFirstRest(r.Heard)
		change.Shrunk = r.AtLeast == 0 && gs.narrowFocus(change.Group, r)
		return change
	}
	newSpell := gs.record(g, r)
	gs.extendRuns(g, &r.Kind, newSpell)
	switch {
	case r.AtLeast > 0:
		return Change{Group: g} // a stated wait allows a test, which is better evidence
	case r.Pace > 0 && !g.statesWaits && gs.beginTrial(g, r):
		return Change{Group: g, Shrunk: true, Trial: true}
	}
	return Change{Group: g, Shrunk: gs.narrowFocus(g, r)}
}

func (gs *Groups) record(g *Group, r *Refusal) (newSpell bool) {
	return g.record(r, gs.classOf(g, &r.Kind, allFeatures))
}

// excludeFromRows makes witnesses of the calls admitted amid enough refusals.
func (gs *Groups) excludeFromRows() {
	for _, g := range gs.all {
		var amid []*Kind
		for i, sent := range gs.sent {
			if g.row.spans(sent) {
				amid = append(amid, &gs.admitted[i])
			}
		}
		if !g.row.proves(len(amid)) {
			continue
		}
		for _, k := range amid {
			gs.exclude(g, k)
		}
	}
}

// place finds a group for a refused kind that none covers: the one that has to
// widen least, or else a new one.
func (gs *Groups) place(k *Kind) Change {
	var nearest *Group
	var widened pattern
	var keptIDs featureSet
	for _, g := range gs.all {
		p := g.pattern.join(g.patternOf(k))
		if g.pattern.misses(k)&^g.keptIDs == 0 {
			keptIDs |= g.keptIDs
		}
		allowed := len(gs.all) >= maxGroups || !gs.takesInWitness(g, p) && !g.trial.concerns(k)
		if allowed && (nearest == nil || p.narrowness() > widened.narrowness()) {
			nearest, widened = g, p
		}
	}
	if nearest == nil {
		g := newGroup(k, keptIDs)
		gs.all = append(gs.all, g)
		return Change{Group: g, New: true}
	}
	nearest.pattern = widened
	gs.extendFocus(nearest, k)
	nearest.row = row{}
	nearest.witnesses = slices.DeleteFunc(nearest.witnesses, func(w Kind) bool { return nearest.covers(&w) })
	return Change{Group: nearest, Widened: true}
}

// takesInWitness reports whether g, widened to p, would cover a witness. One that
// differs only in values that never recur does not count: a server that overstates
// its waits would otherwise seem to have a limit for every name and signature.
func (gs *Groups) takesInWitness(g *Group, p pattern) bool {
	return slices.ContainsFunc(g.witnesses, func(w Kind) bool {
		if !p.covers(&w) {
			return false
		}
		misses := g.refused[0].values.differences(&w.values) & (g.pattern.fixed | g.focus.classes.fixed())
		return gs.recurringIn(g, &w, misses)|gs.recurringIn(g, &g.refused[0], misses) != 0
	})
}

// recurringIn returns those of the given features in which k's value could have a
// limit of its own.
func (gs *Groups) recurringIn(g *Group, k *Kind, among featureSet) featureSet {
	set := among & g.keptIDs
	for f := range features {
		if among.has(f) && (gs.seen.recurs(k, f) || g.refused.countValue(k, f) >= recurring) {
			set |= 1 << f
		}
	}
	return set
}

// exclude records that k does not share g's limit.
func (gs *Groups) exclude(g *Group, k *Kind) {
	g.addWitness(k)
	if len(g.witnesses) > 0 {
		gs.prove(g)
	}
}

func (gs *Groups) prove(g *Group) {
	if !g.proven {
		g.proven = true
		gs.proven = append(gs.proven, g)
	}
}

// Admitted takes in a call that the server did not refuse.
func (gs *Groups) Admitted(k *Kind, sent mono.Time) {
	if len(gs.all) == 0 {
		return
	}
	gs.seen.note(k, onAdmission)
	gs.admitted.add(k, keptAdmissions)
	gs.sent = append(slices.Delete(gs.sent, 0, len(gs.sent)+1-len(gs.admitted)), sent)
	for _, g := range gs.all {
		if sent.After(g.row.first) && g.covers(k) {
			g.row = row{}
		}
		if g.trial.concerns(k) {
			g.trial.admitted++
		}
		if g.covers(k) {
			g.admitted++
		}
		if g.wouldRefuse(sent) {
			gs.exclude(g, k)
		}
	}
}
