package scope

import (
	"iter"
	"math/bits"
	"slices"
	"time"
)

const (
	// maxGroups bounds the groups, and with them the time to find a call's.
	maxGroups = 128

	// keptAdmissions is how many admitted calls stand for the current traffic.
	keptAdmissions = 32

	// recurring is how often a value must have been seen to have a limit of its
	// own. Ids and signatures that are used once never do.
	recurring = 3
)

// A Refusal is a call that the server turned away, where no reported quota
// tells why.
type Refusal struct {
	Kind        Kind
	Sent, Heard time.Time
	Wait        time.Duration // that the server asked for; 0 if none
	AtLeast     time.Duration // the part of Wait that cannot be due to rounding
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
	proven   []*Group // since TakeProven
}

// A Change is what some news did to the groups.
type Change struct {
	// Group is the one that the news was of, or nil if it changed nothing.
	Group *Group

	New     bool     // Group has just begun
	Widened bool     // Group has taken in the refused call's kind
	Shrunk  bool     // Group has released kinds
	Parts   []*Group // new groups for some of those kinds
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
		if g.pattern.covers(k) && (found == nil || g.pattern.narrowness() > found.pattern.narrowness()) {
			found = g
		}
	}
	return found
}

// Refused takes in a refusal. The change's Group is the one that it holds.
func (gs *Groups) Refused(r *Refusal) Change {
	g := gs.Find(&r.Kind)
	if g == nil {
		change := gs.place(&r.Kind)
		change.Group.record(r)
		return change
	}
	waitsAreOver := !g.heldUntil.After(r.Heard)
	g.weigh(r, gs.admitted)
	g.record(r)
	if g.outsideLuck < coincidence {
		gs.acquitOutsiders(g)
	}
	if !waitsAreOver {
		return Change{Group: g}
	}
	if feature, ok := g.provenFeature(); ok {
		change := gs.split(g, feature)
		for _, part := range append(change.Parts, g) {
			gs.acquitOutsiders(part)
		}
		return change
	}
	return Change{Group: g, Shrunk: g.shed(gs.admitted)}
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
		allowed := len(gs.all) >= maxGroups || !gs.takesInWitness(g, p)
		if allowed && (nearest == nil || p.narrowness() > widened.narrowness()) {
			nearest, widened = g, p
		}
	}
	if nearest == nil {
		g := newGroup(k, keptIDs)
		gs.all = append(gs.all, g)
		return Change{Group: g, New: true}
	}
	nearest.setPattern(widened)
	nearest.witnesses = slices.DeleteFunc(nearest.witnesses, func(w Kind) bool { return widened.covers(&w) })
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
		misses := g.pattern.misses(&w)
		return gs.recurringIn(g, &w, misses)|gs.recurringIn(g, &g.refused[0], misses) != 0
	})
}

// recurringIn returns those of the given features in which k's value recurs.
func (gs *Groups) recurringIn(g *Group, k *Kind, among featureSet) featureSet {
	set := among & (1<<model | 1<<method | g.keptIDs)
	for f := range features {
		if !among.has(f) {
			continue
		}
		p := k.exact().only(1 << f)
		if gs.admitted.count(p)+g.refused.count(p) >= recurring {
			set |= 1 << f
		}
	}
	return set
}

// acquit records that k does not share g's limit.
func (gs *Groups) acquit(g *Group, k *Kind) {
	g.addWitness(k)
	if len(g.witnesses) > 0 && !g.proven {
		g.proven = true
		gs.proven = append(gs.proven, g)
	}
}

func (gs *Groups) acquitOutsiders(g *Group) {
	for i := range gs.admitted {
		gs.acquit(g, &gs.admitted[i])
	}
	g.outsideLuck = 1
}

// split replaces g by a group for each refused value of a feature. g itself
// goes on as that of the latest.
func (gs *Groups) split(g *Group, feature int) Change {
	parts := g.parts(feature)
	if len(gs.all)+len(parts)-1 > maxGroups {
		g.setPattern(g.pattern)
		return Change{Group: g}
	}
	*g = *parts[0]
	gs.all = append(gs.all, parts[1:]...)
	return Change{Group: g, Shrunk: true, Parts: parts[1:]}
}

// Admitted takes in a call that the server did not refuse.
func (gs *Groups) Admitted(k *Kind, sent time.Time) {
	if len(gs.all) == 0 {
		return
	}
	gs.admitted.add(k, keptAdmissions)
	for _, g := range gs.all {
		if g.wouldRefuse(sent) {
			gs.acquit(g, k)
		}
	}
}

// WantsTest reports whether a call that g covers should go all the same, to see
// whether g is really several narrower groups, as of two busy tenants among many.
func (gs *Groups) WantsTest(g *Group, k *Kind, now time.Time) bool {
	return g.wouldRefuse(now) && !now.Before(g.nextTest) && gs.testedBy(g, k) != 0
}

// testedBy returns the features that could have spared k: those in which the
// refusals keep to a few values, and k has another.
func (gs *Groups) testedBy(g *Group, k *Kind) featureSet {
	spared := g.spared(k)
	var set featureSet
	for i := range g.refused {
		set |= gs.recurringIn(g, &g.refused[i], spared&^set)
	}
	return set
}

// BeginTest notes that a test of g has been let go.
func (g *Group) BeginTest(now time.Time) {
	g.rest = min(max(firstRest, restGrowth*g.rest), longestRest)
	g.nextTest = now.Add(g.rest)
}

// TestAdmitted takes in a test that the server did not refuse, before Admitted does.
func (gs *Groups) TestAdmitted(k *Kind, sent time.Time) Change {
	g := gs.Find(k)
	if g == nil || !g.wouldRefuse(sent) {
		return Change{}
	}
	tested := gs.testedBy(g, k)
	if tested == 0 {
		return Change{}
	}
	// The feature with the fewest refused values is the simplest explanation.
	best := bits.TrailingZeros16(uint16(tested))
	for f := range features {
		if tested.has(f) && len(g.parts(f)) < len(g.parts(best)) {
			best = f
		}
	}
	return gs.split(g, best)
}
