package scope

// This file is how a group that has grown too wide comes apart, as one does
// when two limits are met at the same time.

import (
	"slices"
	"time"
)

const (
	// Refusals keep to a few classes if there are at most maxClasses. Without a
	// test, that takes perClass refusals for each class and as many again.
	maxClasses = 3
	perClass   = 3

	// A test is followed by a rest, which grows by restGrowth each time. So a ban
	// of a minute draws four tests at most, and a lasting limit one in longestRest.
	firstRest   = time.Second
	restGrowth  = 4
	longestRest = 5 * time.Minute
)

// A class is some of a group's refusals, and the kinds that they stand for.
type class struct {
	pattern pattern
	refused ring
}

type classes []class

func (cs classes) cover(k *Kind) bool {
	return slices.ContainsFunc(cs, func(c class) bool { return c.pattern.covers(k) })
}

// fixed returns the features that any of the classes fixes.
func (cs classes) fixed() featureSet {
	var set featureSet
	for _, c := range cs {
		set |= c.pattern.fixed
	}
	return set
}

// views are the features by which limits are commonly told apart.
var views = [...]featureSet{allFeatures, callerFeatures}

// classOf returns the kinds of g that are like k, in the values that recur.
func (gs *Groups) classOf(g *Group, k *Kind, view featureSet) pattern {
	telling := gs.recurringIn(g, k, view) | view&(1<<firstSegment)&^k.ids
	return k.exact().only(g.pattern.fixed | telling)
}

// classify sorts refusals of g by the values that recur in the given features.
// The class of the latest comes first.
func (gs *Groups) classify(g *Group, refused ring, view featureSet) classes {
	var cs classes
	for _, k := range slices.Backward(refused) {
		p := gs.classOf(g, &k, view)
		i := slices.IndexFunc(cs, func(c class) bool { return c.pattern.fixed == p.fixed && c.pattern.covers(&k) })
		if i < 0 {
			i, cs = len(cs), append(cs, class{pattern: p})
		}
		cs[i].refused = slices.Insert(cs[i].refused, 0, k)
	}
	return cs
}

// narrowFocus releases the kinds unlike g's latest refusals, if those keep to a few
// classes, and reports whether it did. They come back if they are refused. In a
// lasting spell there is little to lose, and no more refusals to wait for.
func (gs *Groups) narrowFocus(g *Group, r *Refusal) bool {
	for most := 1; most <= maxClasses; most++ {
		n := perClass * (most + 1)
		if r.Again {
			n = len(g.refused)
		}
		if n > len(g.refused) {
			break
		}
		for _, view := range views {
			cs := gs.classify(g, g.refused[len(g.refused)-n:], view)
			if len(cs) <= most && cs.cover(&r.Kind) && cs.fixed()&^g.pattern.fixed&^cs[0].refused[0].ids != 0 {
				changed := len(cs) != len(g.focus)
				g.focus = cs
				return changed
			}
		}
	}
	return false
}

// split replaces g by a group for each class. g itself goes on as the first.
func (gs *Groups) split(g *Group, cs classes) Change {
	if len(gs.all)+len(cs)-1 > maxGroups {
		return Change{Group: g}
	}
	change := Change{Group: g, Shrunk: true}
	g.trial, g.runs = nil, [len(views)]run{}
	whole := *g
	for i, c := range cs {
		part := g
		if i > 0 {
			part = new(whole)
			part.proven = false
			change.Parts = append(change.Parts, part)
		}
		part.keptIDs |= c.pattern.fixed & c.refused[0].ids
		part.refused, part.witnesses = c.refused, slices.Clone(whole.witnesses)
		part.nextTest, part.rest, part.inSpell = time.Time{}, 0, 0
		part.setPattern(c.pattern)
	}
	gs.all = append(gs.all, change.Parts...)
	return change
}

// WantsTest reports whether a call that g covers should go all the same, to see
// whether g is really narrower, as when it is two busy tenants among many.
func (gs *Groups) WantsTest(g *Group, k *Kind, now time.Time) bool {
	return g.wouldRefuse(now) && !now.Before(g.nextTest) && gs.sparing(g, k) != nil
}

// sparing returns a few classes that explain g's refusals and leave out k, or nil.
func (gs *Groups) sparing(g *Group, k *Kind) classes {
	if slices.ContainsFunc(g.refused, func(r Kind) bool { return r.values == k.values }) {
		return nil
	}
	if cs := gs.classify(g, g.refused, allFeatures); len(cs) <= maxClasses && !cs.cover(k) {
		for i, c := range cs {
			cs[i].pattern.fixed |= g.common(c.refused).fixed
		}
		return cs
	}
	if cs := gs.classify(g, g.refused, callerFeatures); !cs.cover(k) {
		return cs
	}
	if common := g.common(g.refused); len(g.refused) == keptRefusals && !common.covers(k) {
		return classes{{common, g.refused}}
	}
	return nil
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
	cs := gs.sparing(g, k)
	if cs == nil {
		return Change{}
	}
	return gs.split(g, cs)
}
