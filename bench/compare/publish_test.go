//go:build slow

package compare

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/bench/internal/report"
)

var update = flag.Bool("update", false, "write the results into docs/ and the README")

const (
	draws = 20 // from each group
	seeds = 3  // runs of a fixed set-up, of which a figure is the mean
)

func TestPeers(t *testing.T) {
	ts := newTables(contenders())
	for _, g := range groups() {
		ts.add(g, g.rows(t, ts.all, *seed, draws))
	}
	report.Headline(t, *update, "peers", ts.means.String())
	report.Headline(t, *update, "losses", fmt.Sprintf("%d of the %d draws", ts.lost, ts.draws))
	report.Publish(t, *update, "worst", ts.worst.String())
	report.Publish(t, *update, "losses", ts.losses.String())
}

func TestDialogue(t *testing.T) {
	table := report.Table{{"Served / mean time", "Dialogue, as published", ours().name, plain().name}}
	for _, dc := range dialogue() {
		cells := []string{dc.name, dc.published}
		for _, c := range []contender{ours(), plain()} {
			var mean result
			for seed := range uint64(seeds) {
				r := dc.simulate(t, c, seed)
				mean.served, mean.time = mean.served+r.served/seeds, mean.time+r.time/seeds
			}
			cells = append(cells, fmt.Sprintf("%s / %.2f s", report.Percent(mean.served, 0), mean.time.Seconds()))
		}
		table.Add(cells...)
	}
	report.Publish(t, *update, "dialogue", table.String())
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
