package scope

import "math"

// A contrast is how a call differs from some that were refused. The zero value is
// for one that is like them.
type contrast struct {
	feature featureSet // the first in which it differs, or all if both caller and route do
	party   bool       // the values are callers or ids, rather than parts of a route
}

// contrastOf returns that of k, which has other values in the features unlike.
func contrastOf(k *Kind, unlike, rare featureSet) contrast {
	first := unlike & -unlike
	switch sidesOf(unlike) {
	case 0:
		return contrast{}
	case allFeatures:
		return contrast{feature: allFeatures}
	}
	return contrast{first, unlike&^(callerFeatures|k.ids) == 0 || unlike == first && first&rare != 0}
}

// A count weighs whether refusals keep to some calls and spare the others. Under one
// limit a refusal could have met any call since the last, so one that meets the same
// kind again is the more surprising, the more unlike calls were admitted meanwhile.
type count map[contrast]tally

type tally struct {
	admitted float64 // since the last refusal
	surprise float64 // in nats, since a call with this contrast was refused
}

func (c count) admitted(of contrast) {
	t := c[of]
	t.admitted++
	c[of] = t
}

// refused takes in the refusal of a call that has other values in the features unlike.
// It is news unless the call was already out when the last refusal was heard.
func (c count) refused(unlike featureSet, news bool) {
	like := c[contrast{}].admitted + 1
	for of, t := range c {
		switch {
		case sidesOf(of.feature)&unlike != 0, news && of == contrast{}:
			delete(c, of)
		case news:
			c[of] = tally{surprise: t.surprise + math.Log1p(t.admitted/like)}
		}
	}
}
