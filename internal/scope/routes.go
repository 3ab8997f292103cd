package scope

// This file is how Counters sets routes apart, and how it undoes a split.

import (
	"math/bits"
	"slices"
)

// setApart gives different counters to the routes of s and of other, a sample
// of t, which differ in the given features. It reports whether there was room.
func (cs *Counters) setApart(t *track, s, other *sample, differences featureSet) bool {
	if len(cs.routes) >= maxRoutes {
		cs.routes = slices.DeleteFunc(cs.routes, func(r route) bool { return s.heard.Sub(r.read) > routeLapse })
	}
	home := cs.homeOf(s, t, other)
	p, stayer := s.kind.prefix(differences), other
	if usual := t.usualRoute(differences); home == nil && usual.covers(&other.kind) && !usual.covers(&s.kind) {
		// Calls that are yet to be seen are more likely to be like the newcomer.
		p, stayer = usual, s
	}
	if r := cs.routeOf(&s.kind); r != nil {
		p.fixed |= r.pattern.fixed // so as to take no call from a third counter
	}
	if home != nil && cs.widenRoute(home.key.counter.routes, p, &stayer.kind) {
		return true
	}
	if len(cs.routes) >= maxRoutes {
		return false
	}
	set := &routeSet{first: p}
	if home != nil {
		set = home.key.counter.routes
	}
	cs.routes = slices.Insert(cs.routes, 0, route{p, set, s.heard})
	return true
}

// prefix returns the pattern of k's path up to the first segment among
// differences, or if there is none, of its method.
func (k *Kind) prefix(differences featureSet) pattern {
	first := bits.TrailingZeros16(uint16(differences))
	if first == method {
		return k.exact().only(1 << method)
	}
	before := routeFeatures & (1<<first - 1) &^ k.ids
	return k.exact().only(before | 1<<first)
}

// usualRoute returns what the routes of t's samples have in common, with no ids
// but those among kept.
func (t *track) usualRoute(kept featureSet) pattern {
	if t.mark.count == 0 {
		return pattern{}
	}
	last := t.last.kind.exact().only(routeFeatures &^ (t.last.kind.ids &^ kept))
	return last.join(t.mark.kind.exact())
}

// homeOf returns the track of another route's counter that seems to have made s,
// for the same caller as t, or nil. Of several it takes the one last read.
func (cs *Counters) homeOf(s *sample, t *track, other *sample) *track {
	var home *track
	for key, candidate := range cs.tracks {
		key.counter.routes = t.key.counter.routes
		if candidate == t || key != t.key {
			continue
		}
		// Where all the limits are equal, looking alike means little.
		likeness := s.compare(&candidate.last)
		fits := likeness == together && s.follows(&candidate.last) || likeness > unrelated && likeness < distant && s.limitsDiffer(other)
		if fits && (home == nil || candidate.last.heard.After(home.last.heard)) {
			home = candidate
		}
	}
	return home
}

// widenRoute widens one of set's patterns to cover p, if that takes in neither
// stayer nor a route of another set, and reports whether it did.
func (cs *Counters) widenRoute(set *routeSet, p pattern, stayer *Kind) bool {
	for i, r := range cs.routes {
		wide := r.pattern.join(p)
		takesOthers := slices.ContainsFunc(cs.routes, func(other route) bool {
			return other.set != set && wide.covers(&Kind{values: other.pattern.values})
		})
		if r.set == set && !wide.covers(stayer) && !takesOthers {
			r.pattern = wide
			cs.routes = slices.Insert(slices.Delete(cs.routes, i, i+1), 0, r)
			return true
		}
	}
	return false
}

// reunite weighs s, of t's counter, against the reading before it, which was of
// another. It reports whether that has undone the split between them.
func (cs *Counters) reunite(t, previous *track, s *sample) bool {
	a, b := t.key.counter, previous.key.counter
	if t.key.bucket != previous.key.bucket || a.keyed != b.keyed {
		return false
	}
	sameModel, sameCredential := a.caller[model] == b.caller[model], a.caller[credential] == b.caller[credential]
	likeness := s.compare(&previous.last)
	if likeness != unrelated && s.ignores(&previous.last, &t.last) {
		likeness = distant // busy callers with a counter each stay close too
	}
	switch {
	case a.routes == b.routes && sameModel:
		return cs.unkey(credential, likeness)
	case a.routes == b.routes && sameCredential:
		return cs.unkey(model, likeness)
	case !sameModel || !sameCredential:
		return false
	case a.routes == nil:
		return cs.dissolve(b.routes, likeness)
	case b.routes == nil:
		return cs.dissolve(a.routes, likeness)
	}
	return false
}

func (cs *Counters) unkey(feature int, l likeness) bool {
	if !provesTogether(&cs.together[feature], l) {
		return false
	}
	cs.keyed &^= 1 << feature
	cs.latest, cs.tracks = nil, nil
	return true
}

func (cs *Counters) dissolve(set *routeSet, l likeness) bool {
	if !provesTogether(&set.together, l) {
		return false
	}
	cs.routes = slices.DeleteFunc(cs.routes, func(r route) bool { return r.set == set })
	cs.latest, cs.tracks = nil, nil
	return true
}

// provesTogether adds l to a run, and reports whether that completes it.
func provesTogether(run *int, l likeness) bool {
	switch l {
	case together:
		*run++
	case distant, apart:
		*run = 0
	case unrelated, compatible:
	}
	if *run < provenTogether {
		return false
	}
	*run = 0
	return true
}
