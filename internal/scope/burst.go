package scope

import (
	"slices"
	"time"
)

const (
	// maxBurst bounds the samples of a burst. Its second half takes no refusal.
	maxBurst = 64

	// What a burst's calls say for a further counter, and against.
	hintWeight      = 1  // it was unused while another was in use, as a reset could also explain
	countdownWeight = 4  // and a second call went on from there
	gapWeight       = -2 // a call went on from where only an unlike one had left off

	// Bursts that weigh this much in all split a counter. Past ones count against that
	// by no more than leastWeight, or luck in light traffic would bar a true split.
	splitWeight = 3
	leastWeight = -6
)

// A burst is the samples of calls that were sent at about the same time.
//
// A quota whose reset is near may start again at any moment, so no two of its readings
// contradict each other. But one counter counts a burst down once, and two count it down
// twice, each over calls of its own.
type burst []sample

// add returns b with s, if there is room and s was sent in time.
func (b burst) add(s *sample) burst {
	if b.endsBefore(s) || len(b) >= maxBurst || !s.admitted && len(b) >= maxBurst/2 {
		return b
	}
	return append(b, *s)
}

// endsBefore reports whether s was sent too late to be part of b.
func (b burst) endsBefore(s *sample) bool {
	const span = 500 * time.Millisecond
	return len(b) > 0 && s.sent.After(max(b[0].heard, b[0].sent.Add(span)))
}

// low reports whether any of b's calls found a quota at least half spent.
func (b burst) low() bool { return slices.ContainsFunc(b, func(s sample) bool { return s.low() }) }

// weigh returns how much better b is explained if calls that differ on the given side have
// different counters, and two calls that would then be of different ones.
func (b burst) weigh(side featureSet) (weight int, c conflict) {
	weight = gapWeight * (b.gaps(side) - b.gaps(0))
	calls, countdowns := b.counters(side)
	if len(calls) < 2 {
		return weight, conflict{}
	}
	first := calls[0]
	for i, s := range calls[1:] {
		switch {
		case i+1 < countdowns:
			weight += countdownWeight
		case side == callerFeatures && s.rare.has(credential): // it may be a signature
		case side == routeFeatures && !s.like(first, callerFeatures): // its caller may be why
		default:
			weight += hintWeight
		}
	}
	return weight, conflict{calls[1], first, calls[1].unlike(first) & side}
}

// counters returns a call for each counter that b would show, if calls that differ on the
// given side had different ones. First come those that were found unused and counted down,
// then those only found unused, and last one that was low meanwhile.
func (b burst) counters(side featureSet) (calls []*sample, countdowns int) {
	listed := func(s *sample) bool {
		return slices.ContainsFunc(calls, func(o *sample) bool { return s.like(o, side) })
	}
	for i := range b {
		s := &b[i]
		second := func(o sample) bool { return s.like(&o, side) && o.admitted && o.used() == 2 }
		switch {
		case !s.opens() || listed(s):
		case slices.ContainsFunc(b, second):
			calls = slices.Insert(calls, countdowns, s)
			countdowns++
		default:
			calls = append(calls, s)
		}
	}
	if i := slices.IndexFunc(b, func(s sample) bool { return s.low() && !listed(&s) }); i >= 0 {
		calls = append(calls, &b[i])
	}
	return calls, countdowns
}

// gaps returns how many calls found a counter as no other call had left it, if calls that
// differ on the given side have different counters.
func (b burst) gaps(side featureSet) (n int) {
	unfollowed := slices.Clone(b)
	for _, s := range b {
		found := s.used()
		if s.admitted {
			found--
		}
		left := func(o sample) bool { return s.like(&o, side) && o.admitted && o.used() == found }
		switch i := slices.IndexFunc(unfollowed, left); {
		case found > 0 && i < 0:
			n++
		case i >= 0 && s.admitted:
			unfollowed = slices.Delete(unfollowed, i, i+1)
		}
	}
	return n
}

// bursts is the evidence of a track's bursts. One reset in the midst of a burst looks like
// a second counter, but a single counter far more often counts across unlike calls.
type bursts struct {
	latest  burst
	weights [len(sides)]int
}

// add takes in s, and returns a conflict if the burst that s ends has tipped the weight on
// a side. Nothing is at stake in one that left the counter high.
func (bs *bursts) add(s *sample) (found conflict) {
	if b := bs.latest; s.admitted && b.endsBefore(s) { // refusals may overtake its last answers
		if b.low() {
			found = bs.weigh(b)
		}
		bs.latest = nil
	}
	bs.latest = bs.latest.add(s)
	return found
}

// weigh adds b to the weights, and returns its conflict on the heavier side, if that is enough.
func (bs *bursts) weigh(b burst) (found conflict) {
	needed := splitWeight
	for i, side := range sides {
		weight, c := b.weigh(side)
		bs.weights[i] = max(leastWeight, bs.weights[i]+weight)
		if bs.weights[i] >= needed && c.features != 0 {
			found, needed = c, bs.weights[i]+1
		}
	}
	return found
}
