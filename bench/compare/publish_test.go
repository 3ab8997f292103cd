//go:build slow

package compare

import (
	"flag"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/bench/internal/report"
)

var update = flag.Bool("update", false, "write the results into docs/")

func TestPeers(t *testing.T) {
	all := contenders()
	board := newScoreboard(all)
	left := len(groups())
	for _, g := range groups() {
		t.Run(g.name, func(t *testing.T) {
			var scores [][]score
			for _, s := range g.scenarios {
				scores = append(scores, measure(t, s, all))
			}
			board.add(g, scores)
			left--
		})
	}
	if *update {
		require.Zero(t, left, "the page needs every group")
	}
	report.Publish(t, *update, "peers", board.String())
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
