package compare

import (
	"fmt"
	"strings"
	"time"

	"github.com/polite/polite/bench/internal/report"
)

// Differences within these margins are not called a loss, since two runs of one
// client differ as much.
const (
	servedMargin  = 0.005 // of the calls
	refusedMargin = 0.02  // per call
	jobMargin     = 0.03  // of a job's time
	replyMargin   = 100 * ms
)

// A row is how one stream fared with each contender. The first is the one that
// the others are held against.
type row struct {
	name    string
	isJob   bool
	results []result
}

// lostCalls reports whether r is of a job whose time means nothing, since it
// skipped part of the work.
func (w row) lostCalls(r result) bool { return w.isJob && !r.servedAll() }

func (w row) cell(r result) string {
	if w.lostCalls(r) {
		return report.Percent(min(r.served, 0.999), 1) + " / " + report.Percent(r.refused, 1)
	}
	took := fmt.Sprintf("%.2f s", r.time.Seconds())
	if w.isJob {
		took = fmt.Sprintf("%.0f s", r.time.Seconds())
	}
	return strings.Join([]string{report.Percent(r.served, 1), report.Percent(r.refused, 1), took}, " / ")
}

func (w row) cells() []string {
	cells := []string{w.name}
	for _, r := range w.results {
		cells = append(cells, w.cell(r))
	}
	return cells
}

// loss names the weightiest way in which another contender beats the first, and
// the one that does so best. Only one that serves as many calls can win on time
// or refusals.
func (w row) loss() (way string, winner int) {
	ours := w.results[0]
	timeMargin := replyMargin
	if w.isJob {
		timeMargin = time.Duration(jobMargin * float64(ours.time))
	}
	for _, measure := range []struct {
		way    string
		margin float64
		gain   func(result) float64
	}{
		{"serves more calls", servedMargin, func(r result) float64 { return r.served - ours.served }},
		{"is quicker", timeMargin.Seconds(), func(r result) float64 { return (ours.time - r.time).Seconds() }},
		{"is refused less", refusedMargin, func(r result) float64 { return ours.refused - r.refused }},
	} {
		best := measure.margin
		for i, r := range w.results {
			servesAsMany := r.served > ours.served-servedMargin && !w.lostCalls(r)
			if gain := measure.gain(r); gain > best && servesAsMany {
				best, winner = gain, i
			}
		}
		if winner != 0 {
			return measure.way, winner
		}
	}
	return "", 0
}

// losses is the table of the rows in which another contender wins.
func losses(all []contender, rows []row) report.Table {
	table := report.Table{{"Case", "Winner", "How", "The winner", all[0].name}}
	for _, w := range rows {
		if way, winner := w.loss(); way != "" {
			table.Add(w.name, all[winner].name, way, w.cell(w.results[winner]), w.cell(w.results[0]))
		}
	}
	return table
}

// overall is the mean share of calls served, and of refusals, for each contender.
func overall(rows []row) (cells []string) {
	for i := range rows[0].results {
		var served, refused float64
		for _, w := range rows {
			served += w.results[i].served / float64(len(rows))
			refused += w.results[i].refused / float64(len(rows))
		}
		cells = append(cells, report.Percent(served, 1)+" / "+report.Percent(refused, 1))
	}
	return cells
}
