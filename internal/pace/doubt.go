package pace

import "time"

const (
	// The search is doubted once it has cut the pace to one part in doubtFall of
	// what has been seen to get through, and is refused still. A real limit is
	// never far below that. If it has fallen since, the test soon shows it.
	doubtFall = 3

	// throughputSample is how many admissions what gets through is measured over.
	throughputSample = 16

	// The doubt is borne out while climbing gets doubtGain times as much
	// through as the slow one asked for, judged from doubtSample admissions on.
	doubtGain   = 1.3
	doubtSample = 16

	// A test that ends within doubtRest admissions is not repeated for as many,
	// unless the pace falls by doubtFall once more.
	doubtRest = 1000

	// It ends when more than lightNoise of calls are refused, by noiseSpare. Any
	// more could be a crowd, which pushing on would turn into a storm. Only where
	// even the slowest pace is refused is heavyNoise put up with.
	lightNoise = 0.1
	heavyNoise = 0.4
	noiseSpare = 6
)

// A doubt keeps the search from cutting the pace without end when slowing down
// does not help, as with a server that sheds a share of all calls. It lets the
// pace climb, and ignores refusals for as long as that does better.
type doubt struct {
	best           float64   // admissions a second, in the best sample
	sampled        time.Time // when the current one began, at a refusal
	calls, refused float64   // since then, or since the test began
	rest           int32     // calls to go before another test
	heavy          bool      // the slowest pace did not help

	began  time.Time // the test; zero if there is none
	slow   float64   // the pace that it is measured against
	excess float64   // refusals beyond those put up with
}

func (d *doubt) testing() bool { return !d.began.IsZero() }

func (d *doubt) countSent() {
	noise := lightNoise
	if d.heavy {
		noise = heavyNoise
	}
	d.rest = max(0, d.rest-1)
	d.calls, d.excess = d.calls+1, max(d.excess-noise, -noiseSpare)
}

func (d *doubt) countRefused() { d.refused, d.excess = d.refused+1, d.excess+1 }

// throughput returns the admissions a second from since to now.
func (d *doubt) throughput(since, now time.Time) float64 {
	return (d.calls - d.refused) / max(now.Sub(since), time.Millisecond).Seconds()
}

func (d *doubt) resample(now time.Time) { d.sampled, d.calls, d.refused = now, 0, 0 }

// floor returns the pace at which a test begins.
func (d *doubt) floor() float64 {
	floor := d.best / doubtFall
	if d.rest > 0 {
		floor /= doubtFall
	}
	return max(floor, slowest)
}

// weigh is told of a refusal at this pace, and begins or ends the test. One that
// proves a limit is never noise.
func (d *doubt) weigh(now time.Time, pace float64, proven bool) {
	admitted := d.calls - d.refused
	switch {
	case d.testing():
		got := d.throughput(d.began, now)
		if proven || d.excess > noiseSpare || admitted >= doubtSample && got < doubtGain*d.slow {
			d.best, d.heavy = max(d.slow, got), d.heavy && d.excess <= noiseSpare
			if admitted < doubtRest {
				d.rest = doubtRest
			}
			d.began = time.Time{}
			d.resample(now)
		}
	case proven, d.sampled.IsZero():
		d.best, d.heavy = 0, false
		d.resample(now)
	case pace > 0 && pace <= d.floor():
		*d = doubt{best: d.best, heavy: d.heavy || pace <= slowest, began: now, slow: pace}
	case admitted >= throughputSample && now.After(d.sampled):
		if d.heavy || d.refused <= 2*lightNoise*d.calls {
			d.best = max(d.best, d.throughput(d.sampled, now))
		}
		d.resample(now)
	}
}
