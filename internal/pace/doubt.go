package pace

import (
	"cmp"
	"time"
)

const (
	// The search is doubted once it has cut the pace to one part in doubtFall of
	// what has been seen to get through, and is refused still. A real limit is
	// never far below that. If it has fallen since, the test soon shows it.
	doubtFall = 3

	// throughputSample is how many admissions what gets through is measured over.
	throughputSample = 16

	// The doubt is borne out while the earlier pace gets doubtGain times as much
	// through as the slow one asked for, judged from doubtSample admissions on.
	doubtGain   = 1.3
	doubtSample = 16

	// provenStreak is how many holds in a row show a limit rather than bad luck.
	provenStreak = 4

	// It ends when refusals exceed noiseMargin times their share at the slow
	// pace, and the lone ones, by more than noiseSpare: there is a limit after all.
	noiseMargin = 1.5
	noiseSpare  = 6
)

// A doubt keeps the search from cutting the pace without end when slowing down
// does not help, as with a server that sheds a share of all calls. It goes back
// to the earlier pace, and ignores refusals for as long as that does better.
type doubt struct {
	best           float64   // admissions a second, in the best sample
	sampled        time.Time // when the current one began, at a refusal
	calls, refused float64   // since then, or since the test began
	share          float64   // of calls refused, over the last few samples

	began  time.Time // the test; zero if there is none
	slow   float64   // the pace that it is measured against
	noise  float64   // the share of calls that may be refused
	excess float64   // refusals beyond that
}

func (d *doubt) testing() bool { return !d.began.IsZero() }

func (d *doubt) countSent() {
	if d != nil {
		d.calls, d.excess = d.calls+1, max(d.excess-d.noise, -noiseSpare)
	}
}

func (d *doubt) countRefused() {
	if d != nil {
		d.refused, d.excess = d.refused+1, d.excess+1
	}
}

// ignores reports whether a refusal at this pace is to be taken for noise. One
// that proves a wait of some length never is.
func (d *doubt) ignores(now time.Time, pace float64, proven bool) bool {
	admitted := d.calls - d.refused
	switch {
	case d.testing():
		gains := admitted < doubtSample || admitted > doubtGain*d.slow*now.Sub(d.began).Seconds()
		if proven || !gains || d.excess > noiseSpare {
			*d = doubt{}
		}
	case proven, d.sampled.IsZero():
		*d = doubt{sampled: now}
	case pace > 0 && pace <= max(d.best/doubtFall, slowest):
		*d = doubt{began: now, slow: pace, noise: noiseMargin*d.share + 1.0/loneEvery}
	case admitted >= throughputSample && now.After(d.sampled):
		got, share := admitted/now.Sub(d.sampled).Seconds(), d.refused/d.calls
		*d = doubt{best: max(d.best, got), sampled: now, share: cmp.Or(d.share, share)*3/4 + share/4}
	}
	return d.testing()
}
