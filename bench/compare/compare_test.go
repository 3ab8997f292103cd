package compare

import (
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	api "github.com/polite/polite/politetest"
)

func TestIdeal(t *testing.T) {
	bucket := limit(api.TokenBucket, 10, second, api.Silent)
	for want, s := range map[time.Duration]scenario{
		10 * (second + latency + jitter/2): {server: api.Config{ServiceTime: second}, calls: 320},
		20 * second:                        {server: bucket, calls: 10 + 200},
		70 * second:                        {server: bucket, then: 20, calls: 10 + 600 + 20 + 200},
	} {
		assert.InDelta(t, want.Seconds(), ideal(t, s, 0).Seconds(), 0.2)
	}
}

func TestLostCallsAndRefusalsAreCounted(t *testing.T) {
	o := simulate(t, scenario{server: limit(api.FixedWindow, 5, time.Hour, api.GitHub), calls: 20}, plain(), 0)
	assert.Equal(t, 15, o.failed)
	assert.Equal(t, api.Counts{Admitted: 5, Refused: 15}, o.total())

	o = simulate(t, scenario{noise: 0.1, calls: 1000}, plain(), 0)
	assert.InDelta(t, 100, o.failed, 30)
}

func TestAllButThePlainClientRetry(t *testing.T) {
	s := scenario{server: limit(api.FixedWindow, 10, 2*second, api.GitHub), calls: 50}
	for _, c := range contenders() {
		assert.Equal(t, c.name == plain().name, simulate(t, s, c, 0).failed > 0, c.name)
	}
}

func TestAGivenRateIsKept(t *testing.T) {
	s := scenario{server: limit(api.TokenBucket, 1000, second, api.Silent), told: 10, calls: 50}
	for _, c := range contenders() {
		paced := simulate(t, s, c, 0).took > 4900*ms
		assert.Equal(t, c.name != plain().name, paced, c.name)
	}
}

func TestScoreboard(t *testing.T) {
	board := newScoreboard([]contender{{name: "us"}, {name: "fast"}, {name: "lossy"}})
	board.add(group{"g", "about", 0.02, 0.9, []scenario{{name: "job"}}},
		[][]score{{{result{1, 0.01, 0}, 0.95}, {result{1, 0.5, 0}, 0.99}, {result{0.9998, 0.001, 0}, 0.951}}})
	assert.Contains(t, board.String(), "| g | job | 1.0% / 95% ✓ | 50.0% / 99% | 0.02% failed |")
	assert.Contains(t, board.String(), "| g | about | 2% / 90% | 1 of 1 | 0 of 1 | 0 of 1 |")
}

func TestChartIsWellFormed(t *testing.T) {
	o := outcome{took: 2 * second, timeline: []api.Counts{{Admitted: 5, Refused: 3}, {Admitted: 4, Refused: 4}}}
	var svg struct {
		Labels []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(charted(), [2]panel{{"a & b", o}, {"c", o}})), &svg))
	assert.Subset(t, svg.Labels, []string{"a & b", "c", "7 refusals, 0 failed calls, done in 2 s"})
}
