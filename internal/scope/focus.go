package scope

// This file is how a group lets go of the kinds that are never refused, where the
// server states no wait that would allow a test.

import "slices"

const (
	// A focus has at most maxClasses. It may leave out kinds that have been refused
	// after perClass refusals for each of its classes, and as many again.
	maxClasses = 8
	perClass   = 3

	// That doubles each time a kind is refused that was left out, up to
	// maxRelapses times.
	maxRelapses = 2
)

// A focus is the classes that a group's refusals keep to. The zero value covers
// every kind.
type focus struct {
	classes classes
	view    featureSet // by which they were told apart
}

func (f *focus) covers(k *Kind) bool { return f.classes == nil || f.classes.cover(k) }

// isSharper reports whether f has fewer classes than old, or narrower ones.
func (f *focus) isSharper(old *focus) bool {
	if old.classes == nil || len(f.classes) != len(old.classes) {
		return old.classes == nil || len(f.classes) < len(old.classes)
	}
	return f.classes.narrowness() > old.classes.narrowness()
}

// narrowFocus releases the kinds unlike g's latest refusals, if those keep to a few
// classes, and reports whether it did. They come back if they are refused.
func (gs *Groups) narrowFocus(g *Group, r *Refusal) bool {
	if g.untilFocus > 0 {
		g.untilFocus--
		return false
	}
	var candidates [len(views)]focus
	for i, k := range slices.Backward(g.refused) {
		telling := gs.classOf(g, &k, allFeatures).fixed
		best := &g.focus
		for v, view := range views {
			f := &candidates[v]
			if len(f.classes) > maxClasses {
				continue
			}
			f.view = view
			f.classes.add(&k, k.exact().only(g.pattern.fixed|telling&view))
			if f.isSharper(best) && gs.supports(g, f, len(g.refused)-i, r) {
				best = f
			}
		}
		if best != &g.focus {
			g.focus = *best
			return true
		}
	}
	return false
}

// supports reports whether g's last n refusals, which f explains, are evidence
// enough for it.
func (gs *Groups) supports(g *Group, f *focus, n int, r *Refusal) bool {
	cs := f.classes
	dropsClass := f.view == g.focus.view && len(cs) < len(g.focus.classes)
	switch {
	case len(cs) > maxClasses || !cs.cover(&r.Kind) || !cs.narrow(g.pattern.fixed):
		return false
	case n >= perClass*(len(cs)+1)<<g.relapses:
		return true
	case n < len(g.refused) || dropsClass:
		return false
	case r.Again && (len(cs) <= fewClasses || gs.noneAdmitted(cs)):
		return true // in a lasting spell there is little to lose, and no more refusals to wait for
	}
	return gs.allBusy(cs)
}

// noneAdmitted reports whether several calls have been admitted, none of them of cs.
func (gs *Groups) noneAdmitted(cs classes) bool {
	return len(gs.admitted) >= perClass*len(cs) && !slices.ContainsFunc(gs.admitted, func(k Kind) bool { return cs.cover(&k) })
}

// allBusy reports whether each class has been called enough to meet a limit of
// its own. It is the refusal of a kind barely used that shows a wider one.
func (gs *Groups) allBusy(cs classes) bool {
	return !slices.ContainsFunc(cs, func(c class) bool { return len(c.refused)+gs.admitted.count(c.pattern) < perClass })
}

// extendFocus has g's focus take in the class of a refused kind, or else drops it.
func (gs *Groups) extendFocus(g *Group, k *Kind) {
	f := &g.focus
	if f.classes == nil {
		return
	}
	g.relapses = min(g.relapses+1, maxRelapses)
	switch p := gs.classOf(g, k, f.view); {
	case len(f.classes) == maxClasses:
		*f, g.untilFocus = focus{}, keptRefusals
	case p.fixed&^g.pattern.fixed == 0:
		*f = focus{}
	default:
		f.classes = append(slices.Clip(f.classes), class{pattern: p})
	}
}
