//go:build slow

package compare

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/bench/internal/report"
)

var (
	update = flag.Bool("update", false, "write the results into docs/ and the README")
	quick  = flag.Bool("quick", false, "run only polite and the plain client in TestPeers")
)

// TestPeers makes every table at once, since the losses and the README's summary
// draw on all of them. A part of it can be run, but not published.
func TestPeers(t *testing.T) {
	all := contenders()
	if *quick {
		require.False(t, *update, "the page needs every client")
		all = all[:2]
	}
	var everything []row
	summary := report.Table{append([]string{"Calls served / refusals"}, names(all)...)}
	summarize := func(title, anchor string, rows []row) {
		if len(rows) > 0 {
			summary.Add(append([]string{fmt.Sprintf("[%s](docs/benchmarks.md#%s)", title, anchor)}, overall(rows)...)...)
			everything = append(everything, rows...)
		}
	}
	runAll := func(t *testing.T, name string, f func(*testing.T)) {
		ran := false
		t.Run(name, func(t *testing.T) {
			ran = true
			f(t)
		})
		require.True(t, ran || !*update, "the page needs every case")
	}

	for _, f := range families() {
		runAll(t, f.section, func(t *testing.T) {
			var rows []row
			table := report.Table{append([]string{"Served / refusals / time"}, names(all)...)}
			for _, s := range f.situations {
				runAll(t, s.name, func(t *testing.T) { rows = append(rows, s.rows(t, all)...) })
			}
			for _, w := range rows {
				table.Add(w.cells()...)
			}
			report.Publish(t, *update, f.section, table.String())
			summarize(f.title, strings.ReplaceAll(strings.ToLower(f.title), " ", "-"), rows)
		})
	}
	runAll(t, "jobs", func(t *testing.T) {
		board := newScoreboard(all)
		for _, g := range groups() {
			runAll(t, g.name, func(t *testing.T) {
				var scores [][]score
				for _, s := range g.scenarios {
					scores = append(scores, measure(t, s, all))
				}
				board.add(g, scores)
			})
		}
		report.Publish(t, *update, "jobs", board.String())
		report.Headline(t, *update, "jobs", fmt.Sprintf("%d of %d, and the best of the others in %d",
			board.met[0], len(board.rows), slices.Max(board.met[1:])))
		summarize("Bulk jobs", "bulk-jobs", board.rows)
	})

	lost := losses(all, everything)
	report.Publish(t, *update, "losses", lost.String())
	report.Headline(t, *update, "peers", summary.String())
	report.Headline(t, *update, "losses", fmt.Sprintf("%d of the %d cases", len(lost)-1, len(everything)))
}

func TestHeroku(t *testing.T) {
	s := heroku()
	quota := float64(s.server.Limit) * s.lasts.Seconds() / s.server.Window.Seconds()
	table := report.Table{{"Client", "Attempts refused", "Quota used", "Failed calls", "Target met"}}
	for _, c := range contenders() {
		var admitted, refused, failed int
		for seed := range uint64(seeds) {
			o := simulate(t, s, c, seed)
			admitted, refused, failed = admitted+o.total().Admitted, refused+o.total().Refused, failed+o.failed
		}
		share, used := float64(refused)/float64(admitted+refused), float64(admitted)/seeds/quota
		table.Add(c.name, report.Percent(share, 2), report.Percent(used, 1), strconv.Itoa(failed),
			report.Met(share < 0.015 && used >= 0.97 && failed == 0))
		if c.name == ours().name {
			report.Headline(t, *update, "heroku", report.Percent(share, 2))
		}
	}
	report.Publish(t, *update, "heroku", table.String())
}

func TestPeersPicture(t *testing.T) {
	if !*update {
		t.Skip("the picture is drawn only with -update")
	}
	s := charted()
	svg := chart(s, [2]panel{
		{"Plain retry (go-retryablehttp)", simulate(t, s, plainRetry(), 0)},
		{"polite", simulate(t, s, ours(), 0)},
	})
	require.NoError(t, os.WriteFile(report.Docs+"pacing.svg", []byte(svg), 0o644))
}
