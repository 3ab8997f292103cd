package scope

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// keptRefusals is how many refusals a group remembers.
	keptRefusals = 64

	// scattered is how many callers or routes must have been refused once each
	// before any other is expected to be.
	scattered = 3

	// A wait is of another limit if it is waitJump times any that a group has had.
	waitJump = 16
)

// sides are the two ways in which calls differ: who calls, and what is called.
var sides = [...]featureSet{callerFeatures, routeFeatures}

// sidesOf returns the whole of each side that s has a part of.
func sidesOf(s featureSet) featureSet {
	var whole featureSet
	for _, side := range sides {
		if s&side != 0 {
			whole |= side
		}
	}
	return whole
}

// A refusal is what a group remembers of a refused call.
type refusal struct {
	kind    Kind
	rare    featureSet
	episode int
}

// A group is the kinds that are taken to share a limit that refuses them.
type group struct {
	pacer   *pacer
	refused []refusal // oldest first, and never empty

	// The features in which it covers values that have not been refused.
	anyRare, anyCommon featureSet

	bounds
	count count

	episodes    int // a refusal begins one if its call was sent after the last was heard
	row         int // episodes since one of its calls was admitted
	lastRefused mono.Time
	faulted     bool          // that refusal was a fault
	longestWait time.Duration // of any refusal

	// The server is certain to refuse the group's calls between these times.
	certainFrom, certainUntil mono.Time

	passed int   // tests in a row that were admitted
	tested *Kind // admitted during the row
}

// unlisted returns the features in which k's value has not been refused.
func (g *group) unlisted(k *Kind) featureSet {
	set := allFeatures
	for i := range g.refused {
		set &= g.refused[i].kind.values.differences(&k.values)
	}
	return set
}

// unlike returns those in which it is not just another passing value.
func (g *group) unlike(k *Kind, rare featureSet) featureSet {
	return g.unlisted(k) &^ (g.anyRare & (rare | k.ids))
}

// contrast returns that of k, which has other values in the features unlike. A rare name is
// like an id only if the refused one was as rare: a route may be called for the first time.
func (g *group) contrast(k *Kind, unlike, rare featureSet) contrast {
	return contrastOf(k, unlike, rare&g.latest().rare)
}

// misses returns the features that keep g from covering k.
func (g *group) misses(k *Kind, rare featureSet) featureSet {
	common := g.anyCommon &^ (rare & callerFeatures)
	if g.routes {
		common &= callerFeatures | k.ids
	}
	return g.unlike(k, rare) &^ common
}

// distance ranks the groups that miss k. A value that recurs counts double.
func (g *group) distance(k *Kind, rare featureSet) int {
	misses := g.misses(k, rare)
	return misses.size() + (misses &^ rare).size()
}

// class returns the kinds that are like r on one side.
func (g *group) class(r *refusal, side featureSet) pattern {
	p := r.kind.exact().only(side &^ (r.rare &^ g.pinned))
	for f := range p.values {
		if !p.fixed.has(f) {
			p.values[f] = 0
		}
	}
	return p
}

// classes returns how many of g's refusals are of each class on a side.
func (g *group) classes(side featureSet) map[pattern]int {
	counts := make(map[pattern]int)
	for i := range g.refused {
		counts[g.class(&g.refused[i], side)]++
	}
	return counts
}

// record takes in a refusal.
func (g *group) record(c *Call, a *gate.Answer, rare featureSet) {
	news := !c.Sent.Before(g.lastRefused)
	g.count.refused(g.unlike(&c.Kind, rare), news)
	if news {
		g.episodes++
		g.row++
	}
	if a.Wait > waitJump*max(g.longestWait, time.Second) {
		g.refused = nil // who met the other limit says nothing of who is under this one
	}
	g.longestWait = max(g.longestWait, a.Wait)
	r := refusal{c.Kind, rare, g.episodes}
	alike := 0
	for i := range g.refused {
		if old := &g.refused[i]; old.episode == r.episode && g.class(old, allFeatures) == g.class(&r, allFeatures) {
			alike++
		}
	}
	// Neither a burst nor the retries under a ban must push out the rest.
	if alike < 2 && (c.Refusals+c.Faults == 0 || g.row == 1) || g.misses(&c.Kind, rare) != 0 {
		g.refused = append(g.refused[max(0, len(g.refused)+1-keptRefusals):], r)
	}
	g.lastRefused, g.faulted = a.At, !a.Outcome.Refusal()
	if !g.certainUntil.After(a.At) {
		g.certainFrom = a.At
	}
	trip := a.At.Sub(c.Sent) // which the next call may take to arrive
	g.certainUntil = max(g.certainUntil, c.Sent.Add(a.LeastWait()-trip))
}

// generalize works out what g covers besides the values that have been refused.
func (g *group) generalize(seen *recurrence) {
	g.anyRare, g.anyCommon = 0, 0
	var once, varied featureSet
	for i := range g.refused {
		r := &g.refused[i]
		r.rare &= seen.rare(&r.kind)
		g.anyRare |= r.rare & (once | r.kind.ids)
		once |= r.rare
		varied |= r.kind.values.differences(&g.refused[0].kind.values)
	}
	for _, side := range sides {
		singles := 0
		for _, n := range g.classes(side) {
			if n == 1 {
				singles++
			}
		}
		if singles >= scattered {
			g.anyCommon |= side & varied
		}
	}
	g.anyRare &^= g.pinned
	g.anyCommon &^= g.pinned | g.apart
}

// wouldRefuse reports whether a call of g's, sent then, would certainly be refused.
func (g *group) wouldRefuse(sent mono.Time) bool {
	return !sent.Before(g.certainFrom) && sent.Before(g.certainUntil)
}

func (g *group) latest() *refusal { return &g.refused[len(g.refused)-1] }

// run returns for how many episodes the refusals have kept to one class on a side, and
// the contrast with the one before. It is 0 if there has been no other, or if no call was
// admitted meanwhile, as under a ban.
func (g *group) run(side featureSet) (episodes int, before contrast) {
	side &^= g.anyRare & routeFeatures // among passing ids, one that recurs is an accident
	latest, last := g.class(g.latest(), side), 0
	for _, r := range slices.Backward(g.refused) {
		was := g.class(&r, side)
		if unlike := was.values.differences(&latest.values); unlike != 0 {
			if episodes <= g.row {
				break
			}
			return episodes, contrastOf(&r.kind, unlike, 0)
		}
		if r.episode != last {
			episodes, last = episodes+1, r.episode
		}
	}
	return 0, contrast{}
}

// pattern returns the narrowest one that covers g.
func (g *group) pattern() pattern {
	p := g.refused[0].kind.exact()
	for i := range g.refused {
		p = p.join(g.refused[i].kind.exact())
	}
	return p.only(^(g.anyRare | g.anyCommon))
}
