package scope

import (
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// maxGroups bounds the groups, and with them the time to find a call's.
	maxGroups = 128

	// A group lapses once it neither holds nor slows calls, and has had no refusal
	// for groupLapse.
	groupLapse = time.Minute

	// The time between tests doubles from firstTest up to longestTest.
	firstTest   = 4 * time.Second
	longestTest = 5 * time.Minute

	// Tests that are admitted longRun times in a row are as good as proof.
	longRun = 5

	// Once maxTwins values that are each used once have a group each, it is likelier
	// that they share a limit, and that the call which seemed spared was lucky.
	maxTwins = 4
)

// groups learns which kinds are refused together, and keeps a pacer for each group.
type groups struct {
	rest *pacer // of the kinds that no group covers
	all  []*group
	seen recurrence

	unlike    int          // refusals of kinds that no group covered, with no admission between
	newRoutes int          // those of them that brought a group another route
	tests     [2]testClock // for patient and for hurried calls
}

type testClock struct {
	next    mono.Time
	backoff gate.Backoff
}

// find returns the group that covers k with the least guessing, or nil.
func (gs *groups) find(k *Kind) *group {
	if len(gs.all) == 0 {
		return nil
	}
	var found *group
	rare, fewest := gs.seen.rare(k), features+1
	for _, g := range gs.all {
		if g.misses(k, rare) != 0 || g.spares(k) {
			continue
		}
		if guessed := g.unlisted(k).size(); guessed < fewest {
			found, fewest = g, guessed
		}
	}
	return found
}

func (gs *groups) pacerOf(k *Kind) *pacer {
	if g := gs.find(k); g != nil {
		return g.pacer
	}
	return gs.rest
}

// refused takes in a refusal, and returns the group that it holds. If c was of no
// group, before is to be the rest's pacer from now on.
func (gs *groups) refused(c *Call, a *gate.Answer, before func() *pacer) (*group, Moves) {
	var moves Moves
	g, rare := gs.find(&c.Kind), gs.seen.rare(&c.Kind)
	if g == nil {
		moves.add(gs.rest)
		g = gs.place(c, rare, before)
	}
	anyRare, anyCommon, listed := g.anyRare, g.anyCommon, len(g.refused)
	g.record(c, a, rare)
	g.generalize(&gs.seen)
	if c.testing { // which has borne out all that the group covered
		g.passed, g.anyRare, g.anyCommon = 0, g.anyRare|anyRare, g.anyCommon|anyCommon
	}
	if g.anyRare != anyRare || g.anyCommon != anyCommon || len(g.refused) < listed {
		moves.add(gs.rest, g.pacer)
	}
	if k := g.tested; k != nil && !c.Sent.Before(g.certainFrom) {
		moves.join(gs.spare(g, k))
	}
	moves.join(gs.weigh(g))
	moves.join(gs.rename())
	if found := gs.find(&c.Kind); found != nil {
		g = found
	}
	return g, moves
}

// place returns a group for a refused kind that none covers: the nearest that is
// not known to exclude it, or else a new one.
func (gs *groups) place(c *Call, rare featureSet, before func() *pacer) *group {
	gs.unlike++
	var nearest, sibling *group
	distance := func(g *group) int {
		if g == nil {
			return math.MaxInt
		}
		return g.distance(&c.Kind, rare)
	}
	twins := 0
	for _, g := range gs.all {
		if g.misses(&c.Kind, rare)&routeFeatures&^rare == 0 && g.refused[0].rare&g.pinned&rare != 0 {
			twins++
		}
		switch excluded := g.excludes(&c.Kind, g.misses(&c.Kind, rare), rare); {
		case !excluded && distance(g) <= distance(nearest):
			nearest = g
		case excluded && distance(g) <= distance(sibling):
			sibling = g
		}
	}
	if nearest != nil {
		if nearest.misses(&c.Kind, rare)&routeFeatures&^rare&^c.Kind.ids != 0 {
			gs.newRoutes++
			nearest.together = nearest.together || gs.newRoutes+1 >= scattered
		}
		return nearest
	}
	if len(gs.all) >= maxGroups {
		sibling.bounds = bounds{}
		return sibling
	}
	g := &group{pacer: gs.rest}
	gs.rest = before()
	if sibling != nil && gs.unlike < scattered {
		g.bounds = sibling.bounds
		g.spared, g.together = nil, false
	}
	if twins >= maxTwins {
		g.pinned &^= rare
	}
	gs.all = append(gs.all, g)
	return g
}

// admitted takes in a call that the server did not refuse.
func (gs *groups) admitted(c *Call) Moves {
	var moves Moves
	if len(gs.all) == 0 {
		return moves
	}
	gs.unlike, gs.newRoutes = 0, 0
	own, rare := gs.find(&c.Kind), gs.seen.rare(&c.Kind)
	for _, g := range gs.all {
		if own == nil || own == g {
			g.count.admitted(g.contrast(&c.Kind, g.unlike(&c.Kind, rare), rare), own == nil && !c.Sent.Before(g.certainFrom))
		}
		switch {
		case g == own && !c.testing:
			if !c.Sent.Before(g.lastRefused) {
				g.row, g.tested = 0, nil
			}
		case g.wouldRefuse(c.Sent):
			moves.join(gs.spare(g, &c.Kind))
		case g == own:
			g.tested, gs.tests[1] = new(c.Kind), testClock{}
			if g.passed++; g.passed >= longRun {
				moves.join(gs.spare(g, &c.Kind))
			}
		}
	}
	moves.join(gs.rename())
	return moves
}

// rename names the groups that are known not to cover every call, and announces new ones.
func (gs *groups) rename() Moves {
	var moves Moves
	for _, g := range gs.all {
		if g.pacer.id == (ID{}) && (len(gs.all) > 1 || g.narrow()) {
			g.pacer.id.Scope = g.pattern().name().String()
			moves.Notices = append(moves.Notices, Notice{Learned: true, ID: g.pacer.id, Reason: gate.Scope})
		}
	}
	return moves
}

// test reports whether c is to go although its group is held, to show whether the
// group is too wide. One that is doomed has nothing to lose.
func (gs *groups) test(c *Call, doomed bool, now mono.Time) bool {
	g, clock := gs.find(&c.Kind), &gs.tests[0]
	if c.Hurried() {
		clock = &gs.tests[1]
	}
	if g == nil || now.Before(clock.next) || g.unlisted(&c.Kind)&^c.Kind.ids == 0 {
		return false
	}
	if telling := g.wouldRefuse(now) || g.row >= scattered; !telling && !doomed {
		return false
	}
	clock.next = now.Add(clock.backoff.Next(max(firstTest, g.certainUntil.Sub(now)/8), longestTest))
	return true
}

// lapse drops the groups that no longer hold or slow any call.
func (gs *groups) lapse(now mono.Time) Moves {
	var moves Moves
	gs.all = slices.DeleteFunc(gs.all, func(g *group) bool {
		if now.Sub(g.lastRefused) < groupLapse || g.pacer.Restrains(now) {
			return false
		}
		moves.add(g.pacer)
		moves.Notices = append(moves.Notices, g.pacer.unname()...)
		return true
	})
	if len(gs.all) == 0 {
		gs.tests = [2]testClock{}
	}
	return moves
}
