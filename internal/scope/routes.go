package scope

// This file is how Counters sets routes apart.

import (
	"cmp"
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
	lasting := differences &^ (s.kind.ids &^ t.repeated) // a pattern with a passing id would never be met again
	p, stayer := s.kind.prefix(cmp.Or(lasting, differences)), other
	switch usual := t.usualRoute(differences); {
	case home != nil:
	case usual.covers(&other.kind) && !usual.covers(&s.kind):
		// Calls that are yet to be seen are more likely to be like the newcomer.
		p, stayer = usual, s
	case lasting == 0:
		p, stayer = other.kind.prefix(differences), s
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
