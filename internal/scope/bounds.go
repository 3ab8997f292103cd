package scope

import "slices"

// keptSpared is how many spared kinds a group remembers.
const keptSpared = 64

// bounds are what other calls have shown of a group's limit.
type bounds struct {
	apart  featureSet // each value that recurs has a limit of its own
	pinned featureSet // so has each that does not
	routes bool       // and so has each route
	spared []pattern  // do not share it, for a reason that is not known

	// Several routes were refused at once. One limit often covers all routes but a few,
	// and a pacer for each would compete with the others, so a spared route parts none.
	together bool
}

// narrow reports whether some call is known to be spared.
func (b *bounds) narrow() bool { return b.apart != 0 || b.routes || len(b.spared) > 0 }

// excludes reports whether k, which the group misses in these features, is known not to
// share its limit.
func (b *bounds) excludes(k *Kind, misses, rare featureSet) bool {
	own := b.apart
	if b.routes {
		own |= routeFeatures &^ k.ids
	}
	return misses&(b.pinned|own&^rare) != 0 || b.spares(k)
}

func (b *bounds) spares(k *Kind) bool {
	return slices.ContainsFunc(b.spared, func(p pattern) bool { return p.covers(k) })
}

// addSpared leaves the old list as it is, since the parts of a group share it.
func (b *bounds) addSpared(p pattern) {
	b.spared = append(slices.Clip(b.spared[max(0, len(b.spared)+1-keptSpared):]), p)
}

// dividedBy reports whether spared calls with this contrast are a new reason to divide the group.
func (b *bounds) dividedBy(of contrast) bool {
	return of.feature&^b.apart != 0 || of.by == byRoute && !b.routes && !b.together
}

// learn records that calls with this contrast have different limits.
func (b *bounds) learn(of contrast) {
	b.apart |= of.feature
	switch of.by {
	case byID:
		b.pinned |= of.feature // or one that has yet to recur would join another's group
	case byRoute:
		b.routes = true
	case byCaller, byBoth:
	}
}
