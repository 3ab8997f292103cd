//go:build slow

package cost

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/bench/internal/report"
)

var update = flag.Bool("update", false, "write the results into docs/")

func TestCost(t *testing.T) {
	if !*update {
		t.Skip("the table is made only with -update; -bench . runs the same benchmarks")
	}
	table := report.Table{{"Each call", "polite", "go-retryablehttp + x/time/rate", "polite's time against theirs"}}
	cell := func(r testing.BenchmarkResult) string {
		return fmt.Sprintf("%d ns, %d allocs", r.NsPerOp(), r.AllocsPerOp())
	}
	for _, w := range workloads() {
		us, them := medians(t, w.run)
		if w.id == "get" {
			report.Headline(t, true, "cost", cell(us)+", against "+cell(them))
		}
		table.Add(w.about, cell(us), cell(them), report.Percent(float64(us.NsPerOp())/float64(them.NsPerOp()), 0))
	}
	us, them := medians(t, idleHost)
	table.Add("Memory for an idle host", fmt.Sprintf("%.0f B", us.Extra["B/host"]), fmt.Sprintf("%.0f B", them.Extra["B/host"]), "")
	with, without := loopback(t)
	table.Add("Over loopback sockets, beside bare net/http", fmt.Sprintf("%.0f calls/s", with), fmt.Sprintf("%.0f calls/s, bare", without), report.Percent(with/without, 0)+" of the speed")
	report.Publish(t, true, "cost", table.String())
}

// medians alternates the clients, so that a noisy moment hits both.
func medians(t *testing.T, run func(*testing.B, client)) (us, them testing.BenchmarkResult) {
	const runs = 3
	var results [2][]testing.BenchmarkResult
	for range runs {
		for i, c := range []client{ours, theirs} {
			var failed bool
			result := testing.Benchmark(func(b *testing.B) {
				defer func() { failed = b.Failed() }()
				run(b, c)
			})
			require.False(t, failed, "a benchmark failed; -bench . shows why")
			results[i] = append(results[i], result)
		}
	}
	for _, r := range results {
		slices.SortFunc(r, func(a, b testing.BenchmarkResult) int { return cmp.Compare(a.NsPerOp(), b.NsPerOp()) })
	}
	return results[0][runs/2], results[1][runs/2]
}

// loopback returns the mean calls a second with and without polite.
func loopback(t *testing.T) (with, without float64) {
	const runs = 15
	for range runs {
		result := testing.Benchmark(BenchmarkLoopback)
		require.NotZero(t, result.N, "the benchmark failed; -bench Loopback shows why")
		with += result.Extra["polite-calls/s"] / runs
		without += result.Extra["bare-calls/s"] / runs
	}
	return with, without
}
