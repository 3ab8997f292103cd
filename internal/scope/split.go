package scope

// This file is how a group is divided, when calls are spared that its limit might have met.
//
// Callers take turns in a group, which does them little harm, so they are parted only on
// good evidence. Routes and ids hold each other up, so a hint parts them, unless their
// callers may be the reason.

import (
	"cmp"
	"slices"
)

const (
	// Spared calls are good evidence once they come to goodSurprise nats. They are a hint
	// once they number [scattered], and the same kinds were refused hintRepeats times.
	goodSurprise = 4
	hintRepeats  = 2

	// The same goes for so many episodes of refusals that keep to one caller or route.
	goodRun = 8
	hintRun = 5
)

// weigh divides g, which has just been refused, if its refusals spare some calls.
func (gs *groups) weigh(g *group) Moves {
	callersApart := g.apart&callerFeatures != 0
	hints := !callersApart && !g.count.sparesCallers()
	for _, of := range g.count.contrasts() {
		t := g.count.unlike[of]
		hint := hints && t.unheld >= scattered && g.count.repeats >= hintRepeats
		good := t.surprise >= goodSurprise && (of.by == byCaller || !callersApart)
		if (hint || good) && g.dividedBy(of) {
			return gs.divide(g, of)
		}
	}
	routeRun, route := g.run(routeFeatures)
	switch callerRun, caller := g.run(callerFeatures); {
	case callerRun >= goodRun, callerRun >= hintRun && len(g.classes(callerFeatures)) == 2: // two compete at little cost
		return gs.divide(g, caller)
	case routeRun > callerRun && (routeRun >= goodRun || hints && routeRun >= hintRun):
		return gs.divide(g, route)
	}
	return Moves{}
}

// spare takes in proof that k does not share g's limit.
func (gs *groups) spare(g *group, k *Kind) Moves {
	g.tested, g.passed = nil, 0
	rare := gs.seen.rare(k)
	unlike, tested := g.unlike(k, rare), g.misses(k, rare) == 0
	if tested {
		passing := g.unlisted(k) &^ k.ids // to blame only if nothing else differs
		unlike = cmp.Or(unlike&^k.ids, passing&-passing)
		gs.tests = [2]testClock{}
	} else { // the wait may be only the latest caller's
		unlike |= g.latest().kind.values.differences(&k.values) & callerFeatures &^ g.anyRare
	}
	of, alike := g.contrast(k, unlike, rare), k.anyID().only(^rare)
	var moves Moves
	switch {
	case unlike == 0, unlike&g.pinned != 0, of.by == byRoute && g.routes:
	case of.feature != 0, g.dividedBy(of):
		g.pinned |= of.feature
		return gs.divide(g, of)
	case unlike&rare&callerFeatures != 0: // a new caller shows nothing of a route
	case !g.spares(k) && !slices.ContainsFunc(g.refused, func(r refusal) bool { return alike.covers(&r.kind) }):
		g.addSpared(alike)
		moves.add(g.pacer)
	}
	return moves
}

// divide gives a group to each of g's callers, ids or routes. The latest stays in g.
func (gs *groups) divide(g *group, of contrast) Moves {
	g.learn(of)
	classOf := func(r *refusal) pattern { return g.class(r, cmp.Or(of.feature, routeFeatures&^r.kind.ids)) }
	g.pacer.Narrow()
	refused := g.refused
	parts := map[pattern]*group{classOf(g.latest()): g}
	g.refused = nil
	for _, r := range refused {
		class := classOf(&r)
		if parts[class] == nil && len(gs.all) < maxGroups {
			part := *g
			part.pacer, part.refused = g.pacer.clone(), nil
			parts[class], gs.all = &part, append(gs.all, &part)
		}
		if part := parts[class]; part != nil {
			part.refused = append(part.refused, r)
		}
	}
	for _, part := range parts {
		part.count = count{}
		part.generalize(&gs.seen)
	}
	var moves Moves
	if moves.add(g.pacer); g.pacer.id.Scope != g.pattern().name().String() {
		moves.Notices = g.pacer.unname()
	}
	return moves
}
