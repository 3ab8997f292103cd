package compare

import (
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	api "github.com/polite/polite/politetest"
)

func TestLostCallsAndRefusalsAreCounted(t *testing.T) {
	o := simulate(t, scenario{server: limit(api.FixedWindow, 5, time.Hour, api.GitHub), calls: 20}, plain(), 0)
	assert.Equal(t, 15, o.failed)
	assert.Equal(t, api.Counts{Admitted: 5, Refused: 15}, o.total())
}

func TestAllButThePlainClientRetry(t *testing.T) {
	s := scenario{server: limit(api.FixedWindow, 10, 2*second, api.GitHub), calls: 50}
	for _, c := range contenders() {
		assert.Equal(t, c.name == plain().name, simulate(t, s, c, 0).failed > 0, c.name)
	}
}

func TestDialoguesOverloadedServersAreServed(t *testing.T) {
	overloaded := dialogue()[0]
	assert.Less(t, overloaded.simulate(t, plain(), 0).served, 0.05)
	assert.GreaterOrEqual(t, overloaded.simulate(t, ours(), 0).served, 0.95)
}

func TestChartIsWellFormed(t *testing.T) {
	o := outcome{took: 2 * second, timeline: []api.Counts{{Admitted: 5, Refused: 3}, {Admitted: 4, Refused: 4}}}
	var svg struct {
		Labels []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(charted(), [2]panel{{"a & b", o}, {"c", o}})), &svg))
	assert.Subset(t, svg.Labels, []string{"a & b", "c", "7 refusals, 0 failed calls, done in 2 s"})
}
