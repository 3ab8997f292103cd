package scope

import (
	"slices"
	"time"
)

const (
	// keptRefusals and keptWitnesses are how many of each a group remembers.
	keptRefusals  = 8
	keptWitnesses = 12

	// coincidence is the chance below which a run of refusals that spares some
	// kinds is not put down to luck. No refusal counts as less likely than
	// leastChance, since calls come in bursts.
	coincidence = 1e-4
	leastChance = 0.2

	// Kinds that make up at most smallShare of a group's calls leave it once
	// none of the kept refusals is theirs. If that is wrong, it costs one refusal.
	smallShare = 0.2

	// A test is followed by a rest, which grows by restGrowth each time. So a ban
	// of a minute draws four tests, and a lasting limit one in longestRest.
	firstRest   = time.Second
	restGrowth  = 4
	longestRest = 5 * time.Minute
)

// A Group is the kinds that are taken to share a limit that refuses them.
type Group struct {
	pattern pattern
	keptIDs featureSet // the ids that have been shown to have a limit each

	refused     ring // one for each call, however often it was refused
	lastRefused time.Time
	heldUntil   time.Time

	// The server is certain to refuse the group's calls between these times.
	certainFrom, certainUntil time.Time

	// witnesses have been shown not to share the limit, so it does not widen to them.
	witnesses ring
	proven    bool // there has been one

	// The chance that one limit for all would have spared the calls outside the
	// group for so long, and for each feature, those inside with other values
	// than the refused ones.
	outsideLuck float64
	insideLuck  [features]float64

	nextTest time.Time
	rest     time.Duration
}

func newGroup(first *Kind, keptIDs featureSet) *Group {
	g := &Group{keptIDs: keptIDs}
	g.setPattern(g.patternOf(first))
	return g
}

// Name returns the name of the group's kinds, which changes as they do.
func (g *Group) Name() Name { return g.pattern.name() }

// LastRefused returns when one of the group's calls was last refused.
func (g *Group) LastRefused() time.Time { return g.lastRefused }

// Proven reports whether some call has been shown not to share the group's limit.
func (g *Group) Proven() bool { return g.proven }

// Wide reports whether calls have been refused whatever their path and
// credential, and none is known to be spared.
func (g *Group) Wide() bool {
	p := &g.pattern
	oneCaller := p.fixed.has(credential) && p.values[credential] != 0
	return !p.fixed.has(firstSegment) && !oneCaller && len(g.witnesses) == 0
}

// patternOf returns the least that a refusal of k is taken to cover.
func (g *Group) patternOf(k *Kind) pattern {
	p := k.anyID()
	p.fixed |= g.keptIDs
	return p
}

func (g *Group) setPattern(p pattern) {
	g.pattern, g.outsideLuck = p, 1
	for f := range g.insideLuck {
		g.insideLuck[f] = 1
	}
}

// refusedPattern returns the narrowest pattern that covers the kept refusals.
func (g *Group) refusedPattern() pattern {
	p := g.patternOf(&g.refused[0])
	for i := range g.refused {
		p = p.join(g.patternOf(&g.refused[i]))
	}
	return p
}

func (g *Group) record(r *Refusal) {
	if !r.Again || len(g.refused) == 0 {
		g.refused.add(&r.Kind, keptRefusals)
	}
	if !g.certainUntil.After(r.Heard) {
		g.certainFrom = r.Heard
	}
	g.lastRefused = r.Heard
	g.heldUntil = later(g.heldUntil, r.Heard.Add(r.Wait))
	g.certainUntil = later(g.certainUntil, r.Sent.Add(r.AtLeast))
}

// wouldRefuse reports whether a call of the group's, sent then, would certainly
// be refused. It allows for as long a trip as the one that told of the wait.
func (g *Group) wouldRefuse(sent time.Time) bool {
	return !sent.Before(g.certainFrom) && sent.Before(g.certainUntil)
}

// addWitness keeps one witness for each way of differing from the group.
func (g *Group) addWitness(k *Kind) {
	misses := g.pattern.misses(k)
	if misses == 0 {
		return
	}
	if i := slices.IndexFunc(g.witnesses, func(w Kind) bool { return g.pattern.misses(&w) == misses }); i >= 0 {
		g.witnesses[i] = *k
		return
	}
	g.witnesses.add(k, keptWitnesses)
}

// spared returns the features in which k differs from every kept refusal.
func (g *Group) spared(k *Kind) featureSet {
	set := allFeatures
	for i := range g.refused {
		set &= g.refused[i].values.differences(&k.values)
	}
	return set
}

// weigh takes in how likely it was, given the calls lately admitted, that the
// next refusal would fall on the same values as those before it.
func (g *Group) weigh(r *Refusal, admitted ring) {
	inside := 0
	var alike [features]int
	for i := range admitted {
		if !g.pattern.covers(&admitted[i]) {
			continue
		}
		inside++
		spared := g.spared(&admitted[i])
		for f := range alike {
			if !spared.has(f) {
				alike[f]++
			}
		}
	}
	g.outsideLuck *= chance(inside, len(admitted))
	if r.Again {
		return
	}
	unforeseen := g.spared(&r.Kind)
	for f := range alike {
		g.insideLuck[f] *= chance(alike[f], inside)
		if unforeseen.has(f) {
			g.insideLuck[f] = 1
		}
	}
}

func chance(some, all int) float64 { return max(leastChance, float64(some+1)/float64(all+1)) }

// provenFeature returns the feature on whose values the refusals have been
// shown to depend, if any.
func (g *Group) provenFeature() (feature int, ok bool) {
	feature = slices.Index(g.insideLuck[:], slices.Min(g.insideLuck[:]))
	return feature, g.insideLuck[feature] < coincidence
}

// shed releases a few kinds that have not been refused of late, and reports
// whether there were any.
func (g *Group) shed(admitted ring) bool {
	p := g.refusedPattern()
	inside, kept := admitted.count(g.pattern), admitted.count(p)
	few := float64(inside-kept) <= smallShare*float64(inside)
	if len(g.refused) < keptRefusals || p.fixed == g.pattern.fixed || !few {
		return false
	}
	g.setPattern(p)
	return true
}

// parts returns a group for each value of a feature among the kept refusals,
// the latest first.
func (g *Group) parts(feature int) []*Group {
	var parts []*Group
	for _, k := range slices.Backward(g.refused) {
		i := slices.IndexFunc(parts, func(p *Group) bool { return p.refused[0].values[feature] == k.values[feature] })
		if i < 0 {
			part := *g
			part.keptIDs |= k.ids & (1 << feature)
			part.refused, part.witnesses = nil, slices.Clone(g.witnesses)
			part.nextTest, part.rest, part.proven = time.Time{}, 0, false
			i, parts = len(parts), append(parts, &part)
		}
		parts[i].refused = slices.Insert(parts[i].refused, 0, k)
	}
	for _, part := range parts {
		// One refusal does not show which of the other features matter.
		part.setPattern(part.refusedPattern().only(g.pattern.fixed | 1<<feature))
		if len(part.refused) >= recurring {
			part.setPattern(part.refusedPattern())
		}
	}
	return parts
}
