package scope

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

const (
	// keptReadings is how many of a response's quotas are compared.
	keptReadings = 3

	// overtaking is how much later than another a call must be sent to be
	// counted after it, on any network worth pacing on.
	overtaking = 50 * time.Millisecond

	// Remainders are far apart if they differ by more than farCalls, and by more
	// than one part in farShare of the quota.
	farCalls = 8
	farShare = 4
)

// A Report is a response that has readings.
type Report struct {
	Kind        Kind
	Bucket      string // as the server names it, if it does
	Sent, Heard mono.Time
	Admitted    bool
	Rare        featureSet    // the features whose value no other call has had
	Wait        time.Duration // that a refusal named
}

// A sample is what is kept of a Report.
type sample struct {
	kind        Kind
	admitted    bool
	rare        featureSet
	count       int8
	sent, heard mono.Time
	wait        time.Duration
	readings    [keptReadings]reading
}

// A reading is what is kept of a dialect.Reading.
type reading struct {
	name             uint32
	requests         bool // its unit; what a call costs in any other is unknown
	hasReset         bool
	limit, remaining int64
	reset, grain     time.Duration // the first from when it was heard
}

func sampleOf(r *Report, readings []dialect.Reading) sample {
	s := sample{kind: r.Kind, admitted: r.Admitted, rare: r.Rare, sent: r.Sent, heard: r.Heard, wait: r.Wait}
	s.count = int8(min(len(readings), keptReadings))
	for i := range s.all() {
		in := &readings[i]
		t := reading{name: hash(in.Name), requests: in.Unit == "", limit: in.Limit, remaining: in.Remaining, grain: in.Grain}
		switch {
		case !in.Reset.IsZero():
			t.hasReset, t.reset = true, in.Reset.Sub(r.Heard)
		case in.Remaining <= 0 && r.Wait > 0:
			t.hasReset, t.reset, t.grain = true, r.Wait, time.Second
		}
		s.readings[i] = t
	}
	return s
}

func (s *sample) all() []reading { return s.readings[:s.count] }

// waiting reports whether the wait that s named is still running.
func (s *sample) waiting(now mono.Time) bool { return now.Before(s.heard.Add(s.wait)) }

// low reports whether a quota is more than half spent, or may be.
func (s *sample) low() bool {
	for _, t := range s.all() {
		if t.remaining <= max(t.limit/2, 1) || t.limit == 0 && t.remaining <= farCalls {
			return true
		}
	}
	return false
}

func (s *sample) limitsDiffer(other *sample) bool {
	return s.readings[0].limit != other.readings[0].limit
}

// follows reports whether s has just a little less left than an earlier sample.
func (s *sample) follows(earlier *sample) bool {
	const fewCalls = 3
	spent := earlier.readings[0].remaining - s.readings[0].remaining
	return 0 < spent && spent <= fewCalls
}

// used returns how much of the first quota is spent.
func (s *sample) used() int64 { return s.readings[0].limit - s.readings[0].remaining }

// opens reports whether the first quota counts only the call of s.
func (s *sample) opens() bool { return s.admitted && s.used() == 1 }

// brief reports whether the first quota counts calls, and its reset is so near that
// rounding hides when it comes.
func (s *sample) brief() bool {
	t := &s.readings[0]
	return t.requests && t.limit > 1 && t.hasReset && t.reset <= 2*t.grain
}

// unlike returns the features in which s and other differ, but for the ids and names in
// their paths that are new with each call.
func (s *sample) unlike(other *sample) featureSet {
	passing := s.rare & other.rare &^ (callerFeatures | 1<<firstSegment)
	return s.kind.values.differences(&other.kind.values) &^ passing
}

func (s *sample) like(other *sample, side featureSet) bool { return s.unlike(other)&side == 0 }

// A likeness is what two samples say of whether one counter made both. Where
// their quotas disagree, the greater wins.
type likeness int8

const (
	unrelated  likeness = iota // they have no quota in common
	compatible                 // nothing tells either way
	together                   // the later goes on from the earlier
	distant                    // a reset or another client would have to explain it
	apart                      // one counter cannot have made both
)

// compare returns the likeness of s to an earlier sample.
func (s *sample) compare(earlier *sample) likeness {
	most := unrelated
	for i := range s.all() {
		for j := range earlier.all() {
			if s.readings[i].name == earlier.readings[j].name {
				most = max(most, pair{s, earlier, &s.readings[i], &earlier.readings[j]}.likeness())
			}
		}
	}
	return most
}

// A pair is two readings of quotas that have the same name.
type pair struct {
	later, earlier *sample
	now, was       *reading
}

func (p pair) likeness() likeness {
	now, was := p.now, p.was
	gap := max(now.remaining-was.remaining, was.remaining-now.remaining)
	switch {
	case now.limit != was.limit && now.limit > 0 && was.limit > 0:
		return apart
	case p.suspect() && p.inOrder() && p.inOneWindow() && (p.resetCameForward() || p.outranRefill()):
		return apart
	case !now.requests:
		return compatible
	case gap > max(farCalls, p.size()/farShare):
		return distant
	case gap > 0 && was.remaining <= p.size()-p.size()/farShare:
		return together // counters that are nearly full look alike by chance
	}
	return compatible
}

// suspect spares the usual pair, in which the remainder fell, any sums with times.
func (p pair) suspect() bool {
	return p.now.remaining >= p.was.remaining || p.now.reset+2*p.now.grain < p.leastToReset()
}

func (p pair) size() int64 { return max(p.was.limit, p.was.remaining, p.now.remaining) }

func (p pair) inOrder() bool {
	return !p.later.sent.Before(p.earlier.heard) || p.later.sent.Sub(p.earlier.sent) >= overtaking
}

// elapsed returns the longest that can have passed between the two counts.
func (p pair) elapsed() time.Duration { return p.later.heard.Sub(p.earlier.sent) }

// leastToReset allows a grain for rounding, and half of one for the Date header.
func (p pair) leastToReset() time.Duration { return p.was.reset - p.was.grain*3/2 }

func (p pair) inOneWindow() bool {
	return p.was.hasReset && p.elapsed() < p.leastToReset()
}

// resetCameForward is not asked of other units, whose estimates may be refunded.
func (p pair) resetCameForward() bool {
	return p.now.requests && p.now.hasReset && p.elapsed()+p.now.reset+2*p.now.grain < p.leastToReset()
}

// outranRefill reports whether there was more left than if the whole quota were
// given back evenly before its reset, which no known algorithm exceeds.
func (p pair) outranRefill() bool {
	if !p.now.requests {
		return false
	}
	had := p.now.remaining
	if p.later.admitted {
		had++
	}
	refill := float64(p.size()) * float64(p.elapsed()) / float64(p.leastToReset())
	slack := 2.0 // for rounding, and a call that was overtaken
	if p.was.remaining == 0 && !p.later.sent.Before(p.earlier.heard) {
		slack = 0.5
	}
	return float64(had-p.was.remaining) > refill+slack
}
