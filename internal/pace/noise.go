package pace

const (
	// spareRefusals is how many refusals beyond the tolerated share may come
	// together before they are put down to the pace.
	spareRefusals = 5

	// lightNoise is the share of refusals that is readily put up with. More could
	// be other clients on one limit, whom pushing on would stir into a storm, so
	// up to heavyNoise is only for where the pace has collapsed or calls are lost.
	lightNoise = 0.12
	heavyNoise = 0.6

	// The share that is put up with is at least chanceMargin times that seen.
	chanceMargin = 1.5

	// Cutting the pace is taken not to help after futileCuts that have halved it.
	// Each sign of a real limit doubles both, up to maxLimitSigns times.
	futileCuts    = 4
	maxLimitSigns = 5

	// For heavyNoise, a job's pace must have fallen by the factor collapse, or as far
	// as it can, over collapseCuts. One client of a crowd falls as far in fewer.
	collapse     = 8
	collapseCuts = 3 * futileCuts

	// fairFollowers calls, sent just after refused ones and mostly admitted, show
	// that a server's waits are for the refused call alone. Half as many do if all are.
	fairFollowers = 20
)

// A tolerance keeps refusals that would come at any pace, as from a server that
// sheds a share of all calls, from cutting the pace without end.
//
// It suspects noise when cut after cut is followed by another refusal, or when
// the calls around the refused ones keep being admitted. Then the pace is
// retested, and a few times the share seen so far is put up with. A real limit
// soon refuses more than that, which ends the tolerance.
type tolerance struct {
	share      float64 // of calls, that may be refused to no effect; 0 if there is no noise
	credit     float64 // refusals that may yet be
	quiet      int     // calls sent since the last refusal
	limitSigns int
	alone      bool // a wait that comes with the noise holds no other call

	cutSeries cutSeries
	followers sample // of refusals that name a wait, with no pace to space calls out
}

// A sample is some calls, and the refusals among them.
type sample struct{ calls, refused float64 }

func (s sample) share() float64 { return s.refused / max(1, s.calls) }

// A cutSeries is the cuts since the pace was last won back.
type cutSeries struct {
	sample
	from float64 // the pace before the first; 0 if there has been none
	cuts int
}

// tolerated returns the share of refusals to put up with. A service with no pace
// gets some without proof: a limit that it really exceeds leaves it a backlog,
// of which far more is refused.
func (t *tolerance) tolerated(unpacedService bool) float64 {
	if unpacedService {
		return max(t.share, lightNoise)
	}
	return t.share
}

func (t *tolerance) sent(f *flight, unpacedService bool) {
	share := t.tolerated(unpacedService)
	// The refusals of a burst come only after all of it has been sent.
	most := spareRefusals + t.share*isolatedEvery + share*float64(f.pending.Calls())
	t.credit = min(t.credit+share, most)
	t.cutSeries.calls++
	t.quiet++
	if t.quiet > episodeRegain {
		t.cutSeries = cutSeries{}
	}
}

// passed reports whether whatever caused the refusals has stopped.
func (t *tolerance) passed() bool { return t.quiet > 10*minRegain }

// absorb counts a refusal, and reports whether it is within the tolerance.
func (t *tolerance) absorb(unpacedService bool) bool {
	t.cutSeries.refused++
	t.quiet = 0
	if t.credit < 1 || t.tolerated(unpacedService) == 0 {
		t.credit = 0
		return false
	}
	t.credit--
	return true
}

// repeated counts the refusal of a call that seems to be refused for itself. That
// cuts no pace, but retries would hide a real limit if it cost no credit.
func (t *tolerance) repeated() {
	if t.share > 0 {
		t.credit = max(0, t.credit-1)
	}
}

// chance returns the share of calls that may be refused at any pace.
func (t *tolerance) chance() float64 {
	var seen float64
	if t.cutSeries.cuts > 0 {
		seen = min(t.cutSeries.share(), heavyNoise/chanceMargin)
	}
	return max(seen, t.share/chanceMargin)
}

func (t *tolerance) holdsNoOther() bool { return t.share > 0 && t.alone }

// caution returns how many times the usual evidence it takes to suspect noise.
func (t *tolerance) caution(losingCalls bool) int {
	if losingCalls {
		return 1
	}
	return 1 << t.limitSigns
}

// suspect starts to put up with this share of refusals.
func (t *tolerance) suspect(share float64) {
	t.share, t.credit = share, spareRefusals
	t.cutSeries, t.followers = cutSeries{}, sample{}
}

// waited takes in an episode that named a wait and had no pace before it, and
// reports whether noise is now suspected.
func (t *tolerance) waited(e *episode, losingCalls bool) bool {
	f := &t.followers
	weight := 1.0
	if e.closed.After(e.began) {
		weight = fairFollowers / futileCuts // no rounding explains a call admitted during this wait
	}
	weight = min(weight, 2*fairSample/float64(e.exposed)) // one episode is never enough: calls overtake each other
	f.calls += weight * float64(e.exposed-1)
	f.refused += weight * float64(e.refusals-1)
	most := heavyNoise / 2
	if losingCalls {
		most = heavyNoise / chanceMargin
	}
	if e.dense(t.chance()) || f.share() > most {
		*f = sample{}
	}
	enough := fairFollowers * t.caution(losingCalls)
	if f.refused == 0 {
		enough /= 2
	}
	if f.calls < float64(enough) {
		return false
	}
	t.alone = true
	t.suspect(max(t.share, min(lightNoise+2*f.share(), heavyNoise)))
	return true
}

// exceeded takes in a cut after r, which with dense was plainly at a limit.
func (t *tolerance) exceeded(r *stoppedRun, dense bool) {
	if t.share > 0 {
		t.share /= 2
		if dense || r.retested() || t.share < 2.0/minRegain {
			t.share, t.limitSigns = 0, min(t.limitSigns+1, maxLimitSigns)
		}
	}
	switch d := &t.cutSeries; {
	case r.retested() && !dense:
		d.cuts++
	case r.retested():
	case dense:
		*d, t.limitSigns = cutSeries{}, max(t.limitSigns, 1)
	case !r.paced:
		*d = cutSeries{}
	case r.pace >= d.from:
		*d = cutSeries{from: max(r.pace, 2*slowest)} // so that cuts count even at the slowest
	default:
		d.cuts++
	}
}

// futile returns the share of refusals to put up with if cutting down to this
// pace has been in vain, and otherwise 0.
func (t *tolerance) futile(pace float64, losingCalls bool) float64 {
	d := &t.cutSeries
	caution := t.caution(losingCalls)
	fell := func(by int) bool { return d.cuts >= futileCuts*caution && d.from/pace >= float64(by*caution) }
	collapsed := d.cuts >= collapseCuts && (fell(collapse) || pace < 2*slowest)
	light := chanceMargin*d.share() <= lightNoise
	switch {
	// A service's retests keep its pace from falling, but not its refusals from coming.
	case losingCalls && d.cuts >= futileCuts && (fell(2) || !light) && chanceMargin*d.share() <= heavyNoise:
		return min(2*chanceMargin*d.share(), heavyNoise)
	case light && fell(2):
		return min(2*chanceMargin*d.share(), lightNoise)
	case collapsed:
		return min(2*d.share(), heavyNoise)
	}
	return 0
}
