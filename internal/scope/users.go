package scope

import "slices"

// maxUsers is how many values of a feature may draw on a counter before all are taken
// to. That never follows for credentials, of which the latest maxCallers are listed.
const (
	maxUsers   = 8
	maxCallers = 64
)

// users is the kinds that have been seen to draw on a counter that was low. Their
// values are listed, since three ways to write say nothing of reading, nor three
// busy tenants of a fourth.
type users struct {
	values [features][]uint32
	listed featureSet // in the others, any value draws on it
	any    bool
}

// misses returns the features in which k's value is not known to draw on the counter.
func (u *users) misses(k *Kind) featureSet {
	var set featureSet
	for f, values := range u.values {
		if u.listed.has(f) && !slices.Contains(values, k.values[f]) {
			set |= 1 << f
		}
	}
	return set
}

// add reports whether the kind of s is new to u. A new value that is refused shows that
// the feature does not matter, if it is one of several. A credential need not be, unless
// it may have spent a quota of its own.
func (u *users) add(s *sample, keptIDs featureSet) bool {
	k := &s.kind
	first := !u.any
	if first {
		u.listed, u.any = allFeatures, true
	}
	misses, refused := u.misses(k), !first && !s.admitted
	for f, values := range u.values {
		switch {
		case !misses.has(f):
		case f == credential && (!refused || !s.rare.has(credential)):
			u.values[f] = append(values[max(0, len(values)+1-maxCallers):], k.values[f])
		case (k.ids &^ keptIDs).has(f), len(values) >= maxUsers, refused && (f == credential || len(values)+1 >= scattered):
			u.listed &^= 1 << f
		default:
			u.values[f] = append(values, k.values[f])
		}
	}
	return misses != 0
}
