//go:build slow

package cost

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/bench/internal/report"
)

var update = flag.Bool("update", false, "write the results into docs/")

func TestCost(t *testing.T) {
	if !*update {
		t.Skip("the table is made only with -update; -bench . runs the same benchmarks")
	}
	table := report.Table{{"Each call", "polite", "go-retryablehttp + x/time/rate"}}
	cell := func(r testing.BenchmarkResult) string {
		return fmt.Sprintf("%d ns, %d allocs", r.NsPerOp(), r.AllocsPerOp())
	}
	require.NoError(t, flag.Set("test.benchtime", "200ms"))
	for _, w := range workloads() {
		us, them := medianPair(t, w.run)
		table.Add(w.about, cell(us), cell(them))
	}
	us, them := medianPair(t, idleHost)
	table.Add("Memory for an idle host", fmt.Sprintf("%.0f B", us.Extra["B/host"]), fmt.Sprintf("%.0f B", them.Extra["B/host"]))
	with, without := loopback(t)
	table.Add("Over loopback sockets, beside bare net/http", fmt.Sprintf("%.0f calls/s", with), fmt.Sprintf("%.0f calls/s, bare", without))
	report.Headline(t, true, "cost", report.Percent(with/without, 0))
	report.Publish(t, true, "cost", table.String())
}

// medianPair runs one client just after the other, over and over, and returns the
// pair of runs with the median ratio. A shared machine's speed can halve from one
// second to the next, so only short runs that are neighbours can be compared.
func medianPair(t *testing.T, run func(*testing.B, client)) (us, them testing.BenchmarkResult) {
	const fewest, lasts = 3, 8 * time.Second
	type pair struct{ us, them testing.BenchmarkResult }
	measure := func(c client) testing.BenchmarkResult {
		var failed bool
		result := testing.Benchmark(func(b *testing.B) {
			defer func() { failed = b.Failed() }()
			run(b, c)
		})
		require.False(t, failed, "a benchmark failed; -bench . shows why")
		return result
	}
	var pairs []pair
	for began := time.Now(); len(pairs) < fewest || time.Since(began) < lasts; {
		pairs = append(pairs, pair{measure(ours), measure(theirs)})
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(ratio(a.us, a.them), ratio(b.us, b.them)) })
	median := pairs[len(pairs)/2]
	return median.us, median.them
}

func ratio(us, them testing.BenchmarkResult) float64 {
	return float64(us.NsPerOp()) / float64(them.NsPerOp())
}

// loopback returns the mean calls a second with and without polite.
func loopback(t *testing.T) (with, without float64) {
	const runs = 15
	require.NoError(t, flag.Set("test.benchtime", "1s"))
	for range runs {
		result := testing.Benchmark(BenchmarkLoopback)
		require.NotZero(t, result.N, "the benchmark failed; -bench Loopback shows why")
		with += result.Extra["polite-calls/s"] / runs
		without += result.Extra["bare-calls/s"] / runs
	}
	return with, without
}
