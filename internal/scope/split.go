package scope

// This file is what follows when calls are spared that a group's limit might have met.
//
// A caller or an id that is spared shows that each has its own limit. A route that is
// spared shows little of the others, since one limit often covers all routes but a few.
// So it parts only a group of two routes that has never been split: a wrong guess then
// makes two pacers compete, which costs little, and never many.

import (
	"cmp"
	"slices"
)

// The surprise, in nats, that it takes to believe each of these.
const (
	routeSpared = 0.25 // hardly any, since it parts two routes at most
	partySpared = 4
	memberAlone = 5.5 // more, since this is asked for as long as a group lasts
)

// keptSpared is how many spared kinds a group remembers.
const keptSpared = 64

// bounds are what spared calls have shown of a limit.
type bounds struct {
	matters featureSet // it does not cover every value of these
	pinned  featureSet // each value has a limit of its own, however rare
	spared  []pattern  // were admitted while it would have refused them
	parted  bool       // its group comes of a split
}

// narrow reports whether some call is known to be spared.
func (b *bounds) narrow() bool { return b.matters != 0 || len(b.spared) > 0 }

// excludes reports whether k, which the limit's group misses in these features, is
// known not to share it.
func (b *bounds) excludes(k *Kind, misses, rare featureSet) bool {
	ownLimit := b.pinned | b.matters&(callerFeatures|k.ids)&^rare
	return misses&ownLimit != 0 || b.spares(k)
}

func (b *bounds) spares(k *Kind) bool {
	return slices.ContainsFunc(b.spared, func(p pattern) bool { return p.covers(k) })
}

// weigh splits g, which has just been refused, if its counts call for that.
func (gs *groups) weigh(g *group) Moves {
	var moves Moves
	for of, t := range g.outsiders {
		switch {
		case of.feature == allFeatures, g.matters&of.feature != 0:
		case of.party && t.surprise >= partySpared:
			moves.join(gs.divide(g, of.feature))
		case !of.party && t.surprise >= routeSpared:
			g.matters |= of.feature
		}
	}
	for of, t := range g.members {
		if t.surprise >= memberAlone {
			moves.join(gs.isolate(g, of.feature))
			break
		}
	}
	moves.join(gs.halve(g))
	return moves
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
	}
	of, alike := contrastOf(k, unlike, rare), k.anyID().only(^rare)
	switch {
	case unlike&g.pinned != 0, g.spares(k):
		return Moves{}
	case of.party:
		g.pinned |= of.feature
		return gs.divide(g, of.feature)
	case slices.ContainsFunc(g.refused, func(r refusal) bool { return alike.covers(&r.kind) }):
		return Moves{} // it differs only in values that will not come again
	}
	g.spared = append(slices.Clip(g.spared[max(0, len(g.spared)+1-keptSpared):]), alike)
	if of.feature != allFeatures {
		g.matters |= of.feature
	}
	moves := gs.halve(g)
	if tested {
		g.generalize(&gs.seen)
		moves.add(g.pacer)
	}
	return moves
}

// divide gives a group to each of g's values of a feature.
func (gs *groups) divide(g *group, feature featureSet) Moves {
	g.matters |= feature
	return gs.split(g, func(r *refusal) pattern { return g.class(r, feature) })
}

// isolate parts the caller or route of g's latest refusal from the others.
func (gs *groups) isolate(g *group, feature featureSet) Moves {
	g.matters |= feature
	side := sidesOf(feature)
	latest := g.class(g.latest(), side)
	return gs.split(g, func(r *refusal) pattern {
		if g.class(r, side) == latest {
			return latest
		}
		return pattern{}
	})
}

// halve parts g's two routes, if it has just two and another is spared.
func (gs *groups) halve(g *group) Moves {
	if g.parted || g.matters&routeFeatures == 0 {
		return Moves{}
	}
	routeOf := func(r *refusal) pattern { return g.class(r, routeFeatures&^r.kind.ids) }
	routes := make(map[pattern]bool)
	for i := range g.refused {
		routes[routeOf(&g.refused[i])] = true
	}
	if len(routes) != 2 {
		return Moves{}
	}
	return gs.split(g, routeOf)
}

// split gives a group to each class of g's refusals. The latest stays in g.
func (gs *groups) split(g *group, classOf func(*refusal) pattern) Moves {
	g.pacer.Narrow()
	refused := g.refused
	parts := map[pattern]*group{classOf(g.latest()): g}
	g.refused, g.parted = nil, true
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
		part.outsiders, part.members = count{}, count{}
		part.generalize(&gs.seen)
	}
	var moves Moves
	if moves.add(g.pacer); len(parts) > 1 {
		moves.Notices = g.pacer.unname()
	}
	return moves
}
