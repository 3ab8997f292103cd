package scope

import (
	"slices"
	"time"
)

// maxBurst bounds the samples of a burst. Refusals may take half of that.
const maxBurst = 64

// A burst is the samples of calls that were sent at about the same time.
//
// A quota whose reset is near may be full again at any moment, so no two of its readings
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

// conflict returns two calls that each began a countdown, and the side among those given
// that best tells their counters apart. It is zero if one counter explains b as well.
func (b burst) conflict(among featureSet) conflict {
	const countdownWorth = 2 // gaps, since it takes two calls to show
	var found conflict
	most := 0
	for _, side := range sides {
		firsts := b.countdowns(side & among)
		if len(firsts) < 2 {
			continue
		}
		if gain := countdownWorth*(len(firsts)-1) - (b.gaps(side) - b.gaps(0)); gain > most {
			found, most = conflict{firsts[1], firsts[0], firsts[1].unlike(firsts[0]) & side}, gain
		}
	}
	return found
}

// crossed returns the sides on which a call differed from the one whose count it went on.
func (b burst) crossed() (set featureSet) {
	for _, side := range sides {
		if b.gaps(side) > b.gaps(0) {
			set |= side
		}
	}
	return set
}

// countdowns returns a call for each counter that one call found full and another drew
// on next, if calls that differ on the given side have different counters.
func (b burst) countdowns(side featureSet) (firsts []*sample) {
	for i := range b {
		s := &b[i]
		alike := func(o *sample) bool { return s.unlike(o)&side == 0 }
		second := func(o sample) bool { return alike(&o) && o.admitted && o.used() == 2 }
		if s.full() && slices.ContainsFunc(b, second) && !slices.ContainsFunc(firsts, alike) {
			firsts = append(firsts, s)
		}
	}
	return firsts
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
		left := func(o sample) bool { return s.unlike(&o)&side == 0 && o.admitted && o.used() == found }
		switch i := slices.IndexFunc(unfollowed, left); {
		case found > 0 && i < 0:
			n++
		case i >= 0 && s.admitted:
			unfollowed = slices.Delete(unfollowed, i, i+1)
		}
	}
	return n
}
