package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
)

const (
	// sharingMemory is how many readings without a sign of other clients it
	// takes to believe that they have gone.
	sharingMemory = 100

	// shareDecay weighs the older readings in the measure of our share.
	shareDecay = 0.9

	// shareGain is how much more of a refill than our share the pace may claim.
	shareGain = 0.1

	// shareCaution is the part of our share that is spent on one reading, since
	// the others' calls in flight are not in it. Later readings release the rest,
	// unless answers are so slow that a window holds fewer than fewRounds of them.
	shareCaution = 0.5
	fewRounds    = 3

	// bucketCalls is the least level at which a shared bucket is kept: enough
	// that clients which happen to call together do not empty it. maxBucketLevel
	// caps that as a share of a small one, which would otherwise overflow.
	bucketCalls    = 16
	maxBucketLevel = 0.4

	// counterLevel is that level as a share of a sliding counter, which loses it
	// again in every window.
	counterLevel = 0.04

	// emptyPace is the share of the pace kept up at an empty level, to see it rise.
	emptyPace = 0.2

	// loneShare is the least of a refill that a client on its own gets.
	loneShare = 0.7

	// lateness is how long after a reset other clients may still be waiting
	// for it, what with rounding and jitter.
	lateness = 3 * time.Second

	// levelGain is how much one reading at an empty or doubled level changes
	// the pace. More would make the level swing.
	levelGain = 0.15
)

// sharing is what is known of other clients on the same quota. They show as a
// remainder that falls by more than our own calls explain.
//
// Of a window, we take only our share of the credit. Where the quota refills, the
// pace follows the level, so that all clients slow down together before it is empty.
type sharing struct {
	memory    int8    // readings left before the others are taken to have gone
	ours, all float64 // what we, and everyone, spent lately
	contested bool    // the quota has been seen to run low
	slow      bool    // a window holds fewer than fewRounds of answers
	pace      float64 // for a refill at its target level, in units a second
	throttled bool    // that pace timed the last call
}

// active reports whether to make room for others. While most of the quota is
// left there is no need, and a job that fits is not slowed.
func (s *sharing) active(f *flight) bool { return s.memory > 0 && s.contested || f.members > 1 }

// confirm records a refusal that only other clients can explain.
func (s *sharing) confirm() { s.memory, s.contested = sharingMemory, true }

// portion returns the part of the reported remainder that we may spend.
func (s *sharing) portion(f *flight) float64 {
	switch {
	case !s.active(f):
		return 1
	case s.slow:
		return s.share(f)
	}
	return shareCaution * s.share(f)
}

func (s *sharing) share(f *flight) float64 {
	share := 1 / float64(max(1, f.members))
	if s.all > 0 {
		share = min(share, s.ours/s.all)
	}
	return share
}

// getsTooLittle reports whether we get too little of a refill to be its only client.
func (m *meter) getsTooLittle(f *flight) bool {
	return m.refill.known && m.sharing.share(f) < loneShare
}

// fairPace returns the pace, in units a second, at which a shared window lasts
// long enough for a client that comes late to get some of it; or 0 for any.
func (m *meter) fairPace(f *flight) float64 {
	s := &m.sharing
	if !s.contested || !s.active(f) || !m.isWindow() {
		return 0
	}
	return s.share(f) * m.size() / min(lateness, m.longest/2).Seconds()
}

// othersLeaveEnough reports whether one call may go although less than that is
// ours: by the time it arrives, the others will have left enough of the window.
func (m *meter) othersLeaveEnough(f *flight, ch charge) bool {
	if !m.sharing.active(f) || m.pendingCalls(f) > 0 {
		return false
	}
	theirs := min(ch.cost/m.sharing.share(f)-ch.cost, m.size()/2)
	return m.left-ch.reserve >= max(ch.cost, theirs)
}

// measureSharing learns from a reading that is independent of the checkpoint.
func (m *meter) measureSharing(f *flight, r *reading, ch charge) {
	s := &m.sharing
	ours, fell := m.spent(), float64(m.previous.remaining-r.remaining)
	explained := ours + m.pending(f)
	if m.refill.known {
		explained += m.refill.rate * f.rtt.Seconds()
	}
	if fell > explained {
		s.memory = sharingMemory
	} else if s.memory > 0 && !m.getsTooLittle(f) {
		s.memory--
	}
	low := float64(r.remaining)-ch.reserve < (m.size()-ch.reserve)/2 || m.limit == 0
	s.contested = low || s.contested && s.active(f)
	if m.refill.known && low { // a fuller one may have overflowed rather than been spent
		fell += m.capacity(r) * r.sent.Sub(m.previous.sent).Seconds()
	}
	if fell > 0 && ours > 0 {
		s.ours, s.all = s.ours*shareDecay+ours, s.all*shareDecay+fell
	}
	s.slow = m.isWindow() && f.rtt > m.longest/fewRounds
	if m.sharesRefill(f) {
		m.steer(f, r, ch)
	} else {
		s.pace = 0
	}
}

// steer moves the pace so as to bring a shared refill to its target level.
func (m *meter) steer(f *flight, r *reading, ch charge) {
	s := &m.sharing
	s.pace = m.targetPace(f)
	excess := max(0, float64(r.remaining)-ch.reserve)/m.targetLevel(ch) - 1
	if excess < 0 || s.throttled {
		s.pace *= math.Exp(levelGain * min(excess, 1))
	}
	if m.limit > 0 && m.longest > 0 {
		s.pace = min(s.pace, max(m.capacity(r), m.nominalRate())*(s.share(f)+shareGain))
	}
	s.pace = max(s.pace, ch.cost/maxGuess.Seconds()/bucketCalls)
}

// targetPace returns our pace for when a shared refill is at its target level.
func (m *meter) targetPace(f *flight) float64 {
	if m.sharing.pace > 0 {
		return m.sharing.pace
	}
	return max(m.capacity(&m.current)*m.sharing.share(f), 1/maxGuess.Seconds())
}

// targetLevel returns the level, above any reserve, at which to keep a shared refill.
func (m *meter) targetLevel(ch charge) float64 {
	if !m.refill.bucket {
		return max(counterLevel*m.size(), 2*ch.cost)
	}
	target := max(defaultSpread*m.size(), bucketCalls*ch.cost)
	if m.limit > 0 {
		target = min(target, maxBucketLevel*(m.size()-ch.reserve))
	}
	return target
}

// sharedPace returns the pace for a shared refill at its current level, or 0 for none.
func (m *meter) sharedPace(f *flight, ch charge) float64 {
	level, target := max(0, m.left-ch.reserve), m.targetLevel(ch)
	plenty := level > 2*target && (level-target)*m.sharing.portion(f)-m.pending(f) >= ch.cost
	if plenty {
		return 0
	}
	return m.targetPace(f) * (emptyPace + (1-emptyPace)*level/target)
}

// timedBySharedPace reports whether the pace, rather than the demand, timed c.
func (m *meter) timedBySharedPace(f *flight, c *Call, ch charge) bool {
	pace := m.sharedPace(f, ch)
	return pace > 0 && c.Sent.Sub(m.lastSent).Seconds() < 2*ch.cost/pace
}

// nextInSharedRefill is next for a refill that others draw on.
func (m *meter) nextInSharedRefill(w *Wait, f *flight, ch charge) {
	if pace := m.sharedPace(f, ch); pace > 0 {
		// However small our share has become, look again once it could be full.
		w.pace(m.lastSent.Add(min(limit.Seconds(ch.cost/pace), cmp.Or(m.longest, maxGuess))), Quota)
	}
}
