package compare

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/polite/polite/bench/internal/report"
)

// seeds is how many runs a figure is the mean of.
const seeds = 3

// A score is how one contender did in one scenario.
type score struct {
	failed  int     // calls, over all runs
	refused float64 // per call
	speed   float64 // the ideal time over the time taken, times the share of calls that succeeded
}

// measure returns a score for each contender.
func measure(t *testing.T, s scenario, all []contender) []score {
	scores := make([]score, len(all))
	for seed := range uint64(seeds) {
		best := ideal(t, s, seed)
		for i, c := range all {
			o := simulate(t, s, c, seed)
			done := 1 - float64(o.failed)/float64(s.calls)
			scores[i].failed += o.failed
			scores[i].refused += float64(o.total().Refused) / float64(s.calls) / seeds
			scores[i].speed += done * best.Seconds() / o.took.Seconds() / seeds
		}
	}
	return scores
}

func (s score) meets(g group) bool {
	return s.failed == 0 && s.refused <= g.maxRefused && s.speed >= g.minSpeed
}

// cell shows s, with each figure in bold where it reads better than rival's.
func (s score) cell(rival score) string {
	refused, speed := report.Percent(s.refused, 1), report.Percent(s.speed, 0)
	if s.refused < rival.refused && refused != report.Percent(rival.refused, 1) {
		refused = "**" + refused + "**"
	}
	if s.speed > rival.speed && speed != report.Percent(rival.speed, 0) {
		speed = "**" + speed + "**"
	}
	if s.failed > 0 {
		return fmt.Sprintf("%s / %s, %d failed", refused, speed, s.failed)
	}
	return refused + " / " + speed
}

// A scoreboard collects the two tables of the comparison. Its first contender
// is the one that the others are held against.
type scoreboard struct {
	summary, detail report.Table
	met             []int // by contender
	jobs            int
}

func newScoreboard(all []contender) *scoreboard {
	var names []string
	for _, c := range all {
		names = append(names, c.name)
	}
	return &scoreboard{
		summary: report.Table{append([]string{"Group", "The client", "Target"}, names...)},
		detail:  report.Table{append([]string{"Group", "Job"}, names...)},
		met:     make([]int, len(all)),
	}
}

// add records a group's scores, indexed by scenario and then by contender.
func (b *scoreboard) add(g group, scores [][]score) {
	met := make([]int, len(b.met))
	for i, s := range g.scenarios {
		row := []string{g.name, s.name}
		for j, score := range scores[i] {
			cell := score.cell(scores[i][0])
			if score.meets(g) {
				cell += " ✓"
				met[j]++
				b.met[j]++
			}
			row = append(row, cell)
		}
		b.detail.Add(row...)
	}
	b.jobs += len(g.scenarios)
	target := fmt.Sprintf("%g%% / %s", math.Round(g.maxRefused*1000)/10, report.Percent(g.minSpeed, 0))
	b.summary.Add(append([]string{g.name, g.about, target}, outOf(met, len(g.scenarios))...)...)
}

func (b *scoreboard) String() string {
	summary := b.summary
	summary.Add(append([]string{"all", "", ""}, outOf(b.met, b.jobs)...)...)
	return strings.Join([]string{
		"Jobs in which the targets (refusals / speed) were met:\n",
		summary.String(),
		"Refusals / speed in each job. ✓ meets the targets; **bold** is where a peer beats polite.\n",
		b.detail.String(),
	}, "\n")
}

func outOf(counts []int, total int) (cells []string) {
	for _, n := range counts {
		cells = append(cells, fmt.Sprintf("%d of %d", n, total))
	}
	return cells
}
