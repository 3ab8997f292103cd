package scope

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// keptRefusals and keptWitnesses are how many of each a group remembers.
const (
	keptRefusals  = 24
	keptWitnesses = 12
)

// A row is refusals of a group with none of its calls admitted between them.
type row struct {
	first, last mono.Time // when they were sent
	refusals    int
}

func (r *row) add(sent mono.Time) {
	if r.refusals == 0 || sent.Before(r.first) {
		r.first = sent
	}
	r.last = max(r.last, sent)
	r.refusals++
}

func (r *row) spans(sent mono.Time) bool { return sent.After(r.first) && sent.Before(r.last) }

// proves reports whether it cannot be luck that n other calls sent in the row's
// midst were all admitted: the calls could have been dealt out in too many ways.
func (r *row) proves(n int) bool {
	const tooMany = 2000
	ways := 1.0
	for i := 1; i <= n; i++ {
		ways *= float64(max(0, r.refusals-2)+i) / float64(i)
	}
	return ways > tooMany
}

// A Group is the kinds that are taken to share a limit that refuses them.
type Group struct {
	pattern pattern
	focus   focus
	keptIDs featureSet // the ids that have been shown to have a limit each

	refused            ring // one for each call, however often it was refused
	inSpell            int  // how many of the last of them came in the latest spell
	row                row
	began, lastRefused mono.Time

	// The server is certain to refuse the group's calls between these times.
	certainFrom, certainUntil mono.Time
	statesWaits               bool // there have been such times, in which a test is better evidence than a trial

	// witnesses have been shown not to share the limit, so it does not widen to them.
	witnesses ring
	proven    bool // there has been one

	runs     [len(views)]run
	trial    *trial // nil unless some of its kinds are on one
	failures int    // of trials
	admitted int    // of its calls

	relapses   int // refusals of kinds that its focus had left out
	untilFocus int // refusals to go before it may have another

	nextTest      mono.Time
	rest          time.Duration
	testedPatient bool // the latest test was of a call that could have waited
}

func newGroup(first *Kind, keptIDs featureSet) *Group {
	g := &Group{keptIDs: keptIDs}
	g.setPattern(g.patternOf(first))
	return g
}

// Name returns the name of the group's kinds, which changes as they do.
func (g *Group) Name() Name { return g.pattern.name() }

// NameFor returns a name for those of the group's kinds that are like k.
func (g *Group) NameFor(k *Kind) Name {
	for _, c := range g.focus.classes {
		if c.pattern.covers(k) {
			return c.pattern.name()
		}
	}
	return g.Name()
}

// LastRefused returns when one of the group's calls was last refused.
func (g *Group) LastRefused() mono.Time { return g.lastRefused }

// Proven reports whether some call has been shown not to share the group's limit.
func (g *Group) Proven() bool { return g.proven }

// Wide reports whether calls have been refused whatever their path and
// credential, and none is known to be spared.
func (g *Group) Wide() bool {
	p := &g.pattern
	oneCaller := p.fixed.has(credential) && p.values[credential] != 0
	return !p.fixed.has(firstSegment) && !oneCaller && len(g.witnesses) == 0 && g.focus.classes == nil
}

// patternOf returns the least that a refusal of k is taken to cover.
func (g *Group) patternOf(k *Kind) pattern {
	p := k.anyID()
	p.fixed |= g.keptIDs
	return p
}

func (g *Group) setPattern(p pattern) { g.pattern, g.focus = p, focus{} }

func (g *Group) covers(k *Kind) bool {
	return g.pattern.covers(k) && g.focus.covers(k)
}

// common returns the narrowest pattern that covers kinds, of which there must be some.
func (g *Group) common(kinds ring) pattern {
	p := g.patternOf(&kinds[0])
	for i := range kinds {
		p = p.join(g.patternOf(&kinds[i]))
	}
	return p
}

// record takes in a refusal, and reports whether it is the first that a call sent
// after the last one has met.
func (g *Group) record(r *Refusal, class pattern) (newSpell bool) {
	if newSpell = !r.Sent.Before(g.lastRefused) && !r.Again; newSpell {
		g.inSpell = 0
	}
	// A burst or a retry is one piece of evidence, and must not push out the rest.
	alike := g.refused[len(g.refused)-g.inSpell:].count(class)
	if alike < recurring && !r.Again || g.refused.count(class) == 0 {
		g.refused.add(&r.Kind, keptRefusals)
		g.inSpell = min(g.inSpell+1, len(g.refused))
	}
	g.row.add(r.Sent)
	g.statesWaits = g.statesWaits || r.AtLeast > 0
	if !g.certainUntil.After(r.Heard) {
		g.certainFrom = r.Heard
	}
	g.began, g.lastRefused = cmp.Or(g.began, r.Heard), r.Heard
	trip := r.Heard.Sub(r.Sent) // which the next call may take to arrive
	g.certainUntil = max(g.certainUntil, r.Sent.Add(r.AtLeast-trip))
	return newSpell
}

// wouldRefuse reports whether a call of the group's, sent then, would certainly
// be refused.
func (g *Group) wouldRefuse(sent mono.Time) bool {
	return !sent.Before(g.certainFrom) && sent.Before(g.certainUntil)
}

// addWitness keeps one witness for each way of differing from the group.
func (g *Group) addWitness(k *Kind) {
	misses := g.pattern.misses(k)
	if g.covers(k) {
		return
	}
	if i := slices.IndexFunc(g.witnesses, func(w Kind) bool { return g.pattern.misses(&w) == misses }); i >= 0 {
		g.witnesses[i] = *k
		return
	}
	g.witnesses.add(k, keptWitnesses)
}
