package scope

// This file is how a group that has grown too wide comes apart, as one does
// when two limits are met at the same time.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// A test must be unlike the latestRefusals, and those must keep to
	// fewClasses unless they differ by caller.
	latestRefusals = 12
	fewClasses     = 3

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

// narrow reports whether each class fixes some feature besides these.
func (cs classes) narrow(fixed featureSet) bool {
	return !slices.ContainsFunc(cs, func(c class) bool { return c.pattern.fixed&^fixed == 0 })
}

func (cs classes) narrowness() int {
	n := 0
	for _, c := range cs {
		n += c.pattern.narrowness()
	}
	return n
}

// views are the features by which limits are commonly told apart.
var views = [...]featureSet{allFeatures, callerFeatures, routeFeatures}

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
		cs.add(&k, gs.classOf(g, &k, view))
	}
	return cs
}

// add puts a refusal of k, which is older than the others, in the class of p.
func (cs *classes) add(k *Kind, p pattern) {
	i := slices.IndexFunc(*cs, func(c class) bool { return c.pattern.fixed == p.fixed && c.pattern.covers(k) })
	if i < 0 {
		i, *cs = len(*cs), append(*cs, class{pattern: p})
	}
	(*cs)[i].refused = slices.Insert((*cs)[i].refused, 0, *k)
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
		part.nextTest, part.rest, part.inSpell = 0, 0, 0
		part.setPattern(c.pattern)
	}
	gs.all = append(gs.all, change.Parts...)
	return change
}

// WantsTest reports whether a call that g covers should go all the same, to see
// whether g is really narrower, as when it is two busy tenants among many.
func (gs *Groups) WantsTest(g *Group, k *Kind, now mono.Time) bool {
	return g.wouldRefuse(now) && !now.Before(g.nextTest) && gs.sparing(g, k) != nil
}

// sparing returns a few classes that explain g's refusals and leave out k, or nil.
func (gs *Groups) sparing(g *Group, k *Kind) classes {
	latest := g.refused[max(0, len(g.refused)-latestRefusals):]
	if slices.ContainsFunc(latest, func(r Kind) bool { return r.values == k.values }) {
		return nil
	}
	if cs := gs.classify(g, latest, allFeatures); len(cs) <= fewClasses && !cs.cover(k) {
		for i, c := range cs {
			cs[i].pattern.fixed |= g.common(c.refused).fixed
		}
		return cs
	}
	for _, view := range views[1:] {
		if cs := gs.classify(g, latest, view); !cs.cover(k) && (view == callerFeatures || len(cs) <= fewClasses) {
			return cs
		}
	}
	if common := g.common(latest); len(latest) == latestRefusals && !common.covers(k) {
		return classes{{common, slices.Clone(latest)}}
	}
	return nil
}

// BeginTest notes that a test of g has been let go. Its deadline is zero if it has none.
func (g *Group) BeginTest(deadline, now mono.Time) {
	g.testedPatient = !g.outlasts(deadline)
	g.restFrom(now)
}

// prolongFirstRest notes that g has had to widen. Just after a test, the call that
// made it has shown what a second test would.
func (g *Group) prolongFirstRest(now mono.Time) {
	if g.rest == firstRest && now.Before(g.nextTest) {
		g.restFrom(now)
	}
}

func (g *Group) restFrom(now mono.Time) {
	g.rest = min(max(firstRest, restGrowth*g.rest), longestRest)
	g.nextTest = now.Add(g.rest)
}

// Hurry gives a call that g would hold past its deadline a test of its own, if
// the last went to one that could have waited. A job's next call often takes it.
func (g *Group) Hurry(deadline mono.Time) {
	if g.testedPatient && g.outlasts(deadline) {
		g.testedPatient, g.nextTest, g.rest = false, 0, g.rest/restGrowth
	}
}

func (g *Group) outlasts(deadline mono.Time) bool {
	return !deadline.IsZero() && deadline.Before(g.certainUntil)
}

// TestAdmitted takes in a test that the server did not refuse, before Admitted does.
func (gs *Groups) TestAdmitted(k *Kind, sent mono.Time) Change {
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
