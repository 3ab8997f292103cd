package compare

import (
	"fmt"
	"testing"
	"time"

	"github.com/polite/polite/bench/internal/report"
)

// Differences within these margins are not called a loss, since two runs of one
// client differ as much.
const (
	servedMargin  = 0.01 // of the calls
	refusedMargin = 0.02 // per call
	jobMargin     = 0.05 // of a job's time
	replyMargin   = 100 * ms
)

// A row is how one draw fared with each contender. The first is the one that the
// others are held against.
type row struct {
	name    string
	isJob   bool
	results []result
}

// rows plays n draws, from a seed on.
func (g group) rows(t *testing.T, all []contender, from, n uint64) (rows []row) {
	for seed := from; seed < from+n; seed++ {
		s := g.situation(seed)
		w := row{name: s.name, isJob: g.isJob}
		for _, c := range all {
			w.results = append(w.results, s.simulate(t, c, seed)[0])
		}
		rows = append(rows, w)
	}
	return rows
}

func (w row) cell(r result) string {
	took := fmt.Sprintf("%.2f s", r.time.Seconds())
	if w.isJob {
		took = fmt.Sprintf("%.0f s", r.time.Seconds())
	}
	return report.Percent(r.served, 0) + " / " + report.Percent(r.refused, 0) + " / " + took
}

// A loss is a way in which another contender beats the first.
type loss struct {
	rank   int // of the way: 0 for none, and greater for a weightier one
	way    string
	by     float64 // in margins
	winner int
}

// loss returns the weightiest of w's. Only a contender that serves as many calls can
// win on time or refusals.
func (w row) loss() loss {
	ours := w.results[0]
	timeMargin := replyMargin
	if w.isJob {
		timeMargin = time.Duration(jobMargin * float64(ours.time))
	}
	var worst loss
	for i, r := range w.results {
		if r.served <= ours.served-servedMargin {
			continue
		}
		for _, l := range []loss{
			{3, "serves more", (r.served - ours.served) / servedMargin, i},
			{2, "is quicker", float64(ours.time-r.time) / float64(timeMargin), i},
			{1, "is refused less", (ours.refused - r.refused) / refusedMargin, i},
		} {
			if l.by > 1 && l.exceeds(worst) {
				worst = l
			}
		}
	}
	return worst
}

func (l loss) exceeds(o loss) bool { return l.rank > o.rank || l.rank == o.rank && l.by > o.by }

// bad reports whether the first contender gave a bad surprise: it served under 60% of
// what another did, or took twice as long over a job as one that served as many.
func (w row) bad() bool {
	ours := w.results[0]
	for _, r := range w.results[1:] {
		if ours.served < 0.6*r.served || w.isJob && r.served >= ours.served && ours.time > 2*r.time {
			return true
		}
	}
	return false
}
