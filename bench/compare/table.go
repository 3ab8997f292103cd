package compare

import (
	"fmt"
	"slices"
	"time"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/report"
)

// tables are what is published of the random draws.
type tables struct {
	all                  []contender
	means, worst, losses report.Table
	lost, draws          int
}

func newTables(all []contender) *tables {
	return &tables{
		all:    all,
		means:  report.Table{append([]string{"Served / refusals / time"}, names(all)...)},
		worst:  report.Table{append([]string{"Least served / most refusals"}, names(all)...)},
		losses: report.Table{{"Traffic", "Draws lost", "The worst of them", "Winner", "Its figures", all[0].name}},
	}
}

func (ts *tables) add(g group, rows []row) {
	means, worst := []string{g.about}, []string{g.about}
	for i := range ts.all {
		var mean result
		var times []time.Duration
		least, most := 1.0, 0.0
		for _, w := range rows {
			r := w.results[i]
			mean.served += r.served / float64(len(rows))
			mean.refused += r.refused / float64(len(rows))
			least, most, times = min(least, r.served), max(most, r.refused), append(times, r.time)
		}
		mean.time = job.Percentile(times, 50)
		means = append(means, rows[0].cell(mean))
		worst = append(worst, report.Percent(least, 0)+" / "+report.Percent(most, 0))
	}
	ts.means.Add(means...)
	ts.worst.Add(worst...)
	ts.addLosses(g, rows)
}

func (ts *tables) addLosses(g group, rows []row) {
	lost := slices.DeleteFunc(slices.Clone(rows), func(w row) bool { return w.loss().rank == 0 })
	ts.lost, ts.draws = ts.lost+len(lost), ts.draws+len(rows)
	if len(lost) == 0 {
		return
	}
	w := lost[0]
	for _, other := range lost {
		if other.loss().exceeds(w.loss()) {
			w = other
		}
	}
	l := w.loss()
	ts.losses.Add(g.about, fmt.Sprint(len(lost)), w.name, ts.all[l.winner].name+" "+l.way, w.cell(w.results[l.winner]), w.cell(w.results[0]))
}
