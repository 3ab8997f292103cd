package storetest

// This file holds every store to the same answers for one seeded series of
// requests. The stores are in modules apart, so they meet in a transcript.

import (
	_ "embed" // for the transcript
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// To write it anew: go test ./politefile -run Transcript -update
//
//go:embed testdata/series.txt
var transcript string

func testSeries(s suite) {
	s.run("every store gives the same answers", func(r *Rig) {
		want, got := strings.Split(transcript, "\n"), strings.Split(r.Series(), "\n")
		require.Len(r, got, len(want))
		for i := range want {
			require.Equal(r, strings.TrimSpace(want[i]), got[i], "line %d", i+1)
		}
	})
}

// Series makes the requests, and returns a line for each answer.
func (r *Rig) Series() string {
	var text strings.Builder
	random := rand.New(rand.NewPCG(18, 5))
	for i, c := range []struct {
		rates []polite.Rate
		step  time.Duration // the most time between two requests
	}{
		{[]polite.Rate{polite.PerSecond(50)}, 100 * ms},
		{[]polite.Rate{Bucket(20, sec, 30), Tokens(Bucket(500, sec, 40))}, 400 * ms},
		{[]polite.Rate{Fixed(40, 2*sec), polite.PerSecond(200)}, 200 * ms},
		{[]polite.Rate{Sliding(30, 2*sec), Tokens(Fixed(900, sec))}, 400 * ms},
		{[]polite.Rate{Daily(20, pacific), Monthly(150)}, 12 * time.Hour},
	} {
		fmt.Fprintln(&text, c.rates)
		var last polite.Lease
		for range 80 {
			m := r.Member(fmt.Sprint(random.IntN(3)), c.rates...).Costing("tokens", 1+random.IntN(60))
			m.Quotas[0].Quota.Route, m.MaxWait = fmt.Sprint("/", i), 3*c.step
			switch random.IntN(12) {
			case 0:
				m.Settling(polite.Settlement{Unit: "tokens", N: random.IntN(80) - 50, Booking: last.Booking})
			case 1:
				m.Settling(polite.Settlement{N: -last.Calls, Booking: last.Booking, Unsent: random.IntN(2) == 0})
			case 2:
				m.Settling(polite.Settlement{N: 1 + random.IntN(5), Age: c.step})
			case 3:
				m.Leaving(0.25)
			case 4:
				m.Pausing(c.step)
			case 5:
				m.Seeing(random.IntN(20), 20, 4*c.step)
			}
			last = m.Ask(random.IntN(12))
			fmt.Fprintln(&text, last.Calls, last.Wait, last.Gap.Round(time.Microsecond), last.Valid.Round(10*time.Microsecond), last.Paused, last.Spent)
			r.Pass(time.Duration(1+random.Int64N(int64(c.step/ms))) * ms)
		}
	}
	return text.String()
}
