package meter

import "time"

const (
	// othersMemory is how many readings without a sign of other clients it
	// takes to believe that they have gone.
	othersMemory = 100

	// shareDecay weighs the older readings in the measure of our share.
	shareDecay = 0.9

	// shareCaution is the part of our share that is spent on one reading, since
	// the others' calls in flight are not in it. Later readings release the rest,
	// unless answers are so slow that a window holds fewer than fewRounds of them.
	shareCaution = 0.5
	fewRounds    = 3

	// loneShare is the least of a refill that a client on its own gets.
	loneShare = 0.7

	// lateness is how long after a reset other clients may still be waiting
	// for it, what with rounding and jitter.
	lateness = 3 * time.Second
)

// others is what is known of other clients on the same quota. They show as a
// remainder that falls by more than our own calls explain.
type others struct {
	memory    int     // readings left before they are taken to have gone
	contested bool    // the quota has been seen to run low
	ours, all float64 // what we, and everyone, spent lately
}

// present reports whether to make room for others. While most of the quota is
// left there is no need, and a job that fits is not slowed.
func (o *others) present() bool { return o.memory > 0 && o.contested }

// refused records a refusal that only other clients can explain.
func (o *others) refused() { o.memory, o.contested = othersMemory, true }

// overreached records that our share of a window was less than it seemed.
func (o *others) overreached() {
	o.refused()
	o.all /= rateCut
}

// share returns our part of all that is spent.
func (o *others) share(members int) float64 {
	share := 1 / float64(max(1, members))
	if o.all > 0 {
		share = min(share, o.ours/o.all)
	}
	return share
}

// measure learns from a step. capacity is the rate at which the quota refills, if it does.
func (o *others) measure(v view, s *step, rate, capacity float64) {
	ch := s.to.charge
	ours, fell := s.spent(), s.from.remaining-s.to.remaining
	if fell > ours+v.pending+rate*v.rtt.Seconds() {
		o.memory = othersMemory
	} else if o.memory > 0 && (v.shape == windowed || v.share >= loneShare) {
		o.memory--
	}
	low := s.to.remaining-ch.reserve < (v.size()-ch.reserve)/2 || v.limit == 0
	o.contested = low || o.contested && v.shared
	if low { // a fuller one may have overflowed rather than been spent
		fell += capacity * s.to.sent.Sub(s.from.sent).Seconds()
	}
	if fell > 0 && ours > 0 {
		o.ours, o.all = o.ours*shareDecay+ours, o.all*shareDecay+fell
	}
}

// portion returns the part of a shared quota's remainder that we may spend on one reading.
func portion(v view) float64 {
	if !v.shared {
		return 1
	}
	if v.shape == windowed && v.rtt > v.longest/fewRounds {
		return v.share
	}
	return shareCaution * v.share
}

// beyondPortion reports whether ch would take more of a shared window than is ours.
// One call at a time may, if the others will have left enough by the time it arrives.
func beyondPortion(v view, ch charge) bool {
	left := v.left - ch.reserve
	if v.unread > 0 {
		return left*portion(v)-v.unread < ch.cost
	}
	return v.reset.Sub(v.latest.heard) <= spreadWithin && left < min(ch.cost/v.share-ch.cost, v.size()/2)
}

// fairPace returns the pace, in units a second, at which a shared window lasts
// long enough for a client that comes late to get some of it.
func fairPace(v view) float64 {
	return v.share * v.size() / min(lateness, v.longest/2).Seconds()
}
