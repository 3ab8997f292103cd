package scope

import "github.com/polite/polite/internal/mono"

// Remainders that swing between distant values, from one kind to another,
// this many times in a row come from two counters.
const provenSwings = 3

// A track is the recent readings of one counter.
type track struct {
	key  trackKey
	last sample

	// Each of these was answered well before the next was sent, so the calls now being
	// answered were sent after one of them.
	older, mark sample

	spent sample // the refusal that began the latest long wait

	repeated featureSet // the features that some call has had in common with the one before
	swings   int
	swungAt  mono.Time
	swungUp  bool

	bursts bursts // for a quota whose reset is near
}

func (t *track) add(s *sample) {
	if t.last.count > 0 && t.last.admitted {
		same := ^t.last.kind.values.differences(&s.kind.values)
		t.repeated |= same & (callerFeatures | s.kind.ids)
	}
	if t.mark.count == 0 || t.last.sent.Sub(t.mark.heard) >= overtaking {
		t.older, t.mark = t.mark, t.last
	}
	t.last = *s
}

// A conflict is two samples that seem to be of different counters.
type conflict struct {
	later, earlier *sample
	features       featureSet // those that may be why; none if there is no conflict
}

// conflict returns one that s reveals, or the zero value.
func (t *track) conflict(s *sample) conflict {
	if other := t.contradiction(s); other != nil {
		return conflict{s, other, allFeatures}
	}
	if !s.brief() {
		return conflict{}
	}
	return t.bursts.add(s)
}

// contradiction returns an earlier sample that cannot be of the same counter
// as s, or nil.
func (t *track) contradiction(s *sample) *sample {
	likeness, before := s.compare(&t.last), &t.mark
	if s.sent.Before(before.heard) {
		before = &t.older
	}
	switch unlike := s.kind.values != t.last.kind.values; {
	case likeness == apart:
		return &t.last
	case s.kind.values != before.kind.values && s.compare(before) == apart:
		return before
	case s.kind.values != t.spent.kind.values && s.compare(&t.spent) == apart:
		return &t.spent
	case !unlike || likeness == unrelated:
	case likeness != distant:
		if s.kind.values.differences(&t.last.kind.values)&^s.kind.ids != 0 {
			t.swings = 0
		}
	case !s.sent.Before(t.swungAt):
		// Answers that cross at a reset swing too, but only for one round trip.
		// One reset after another only ever swings up.
		up := s.readings[0].remaining > t.last.readings[0].remaining
		if !up || !t.swungUp {
			t.swings++
		}
		t.swungAt, t.swungUp = s.heard, up
		if t.swings >= provenSwings {
			t.swings = 0
			return &t.last
		}
	}
	return nil
}
