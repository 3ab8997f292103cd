package compare

import (
	"fmt"
	"math"
	"testing"

	"github.com/polite/polite/bench/internal/report"
)

// seeds is how many runs a figure is the mean of.
const seeds = 3

// A score is how one contender did in one scenario.
type score struct {
	result
	speed float64 // the ideal time over the time taken
}

// measure returns a score for each contender.
func measure(t *testing.T, s scenario, all []contender) []score {
	scores := make([]score, len(all))
	for seed := range uint64(seeds) {
		best := ideal(t, s, seed)
		for i, c := range all {
			o := simulate(t, s, c, seed)
			scores[i].served += (1 - float64(o.failed)/float64(s.calls)) / seeds
			scores[i].refused += float64(o.total().Refused) / float64(s.calls) / seeds
			scores[i].time += o.took / seeds
			scores[i].speed += best.Seconds() / o.took.Seconds() / seeds
		}
	}
	return scores
}

func (s score) meets(g group) bool {
	return s.servedAll() && s.refused <= g.maxRefused && s.speed >= g.minSpeed
}

// cell gives no speed for a job that skipped part of its work.
func (s score) cell() string {
	if !s.servedAll() {
		return fmt.Sprintf("%.2g%% failed", 100*min(1-s.served, 0.99))
	}
	return report.Percent(s.refused, 1) + " / " + report.Percent(s.speed, 0)
}

// A scoreboard collects the tables of the bulk jobs.
type scoreboard struct {
	summary, detail report.Table
	rows            []row
	met             []int // by contender
}

func newScoreboard(all []contender) *scoreboard {
	return &scoreboard{
		summary: report.Table{append([]string{"Group", "The client", "Target"}, names(all)...)},
		detail:  report.Table{append([]string{"Group", "Job"}, names(all)...)},
		met:     make([]int, len(all)),
	}
}

// add records a group's scores, indexed by scenario and then by contender.
func (b *scoreboard) add(g group, scores [][]score) {
	met := make([]int, len(b.met))
	for i, s := range g.scenarios {
		cells := []string{g.name, s.name}
		w := row{name: g.name + ": " + s.name, isJob: true}
		for j, score := range scores[i] {
			cell := score.cell()
			if score.meets(g) {
				cell += " ✓"
				met[j]++
				b.met[j]++
			}
			cells = append(cells, cell)
			w.results = append(w.results, score.result)
		}
		b.detail.Add(cells...)
		b.rows = append(b.rows, w)
	}
	target := fmt.Sprintf("%g%% / %s", math.Round(g.maxRefused*1000)/10, report.Percent(g.minSpeed, 0))
	b.summary.Add(append([]string{g.name, g.about, target}, outOf(met, len(g.scenarios))...)...)
}

func (b *scoreboard) String() string {
	summary := b.summary
	summary.Add(append([]string{"all", "", ""}, outOf(b.met, len(b.rows))...)...)
	return "Jobs in which the targets (refusals / speed) were met:\n\n" + summary.String() +
		"\nRefusals / speed in each job; ✓ meets the targets.\n\n" + b.detail.String()
}

func outOf(counts []int, total int) (cells []string) {
	for _, n := range counts {
		cells = append(cells, fmt.Sprintf("%d of %d", n, total))
	}
	return cells
}
