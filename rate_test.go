package polite

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRateConstructors(t *testing.T) {
	assert.Equal(t, Rate{N: 3, Per: time.Second}, PerSecond(3))
	assert.Equal(t, Rate{N: 3, Per: time.Minute}, PerMinute(3))
	assert.Equal(t, Rate{N: 3, Per: time.Hour}, PerHour(3))
}

func TestRateValidateNamesTheField(t *testing.T) {
	for want, r := range map[string]Rate{
		"N is 0":           {Per: 1},
		"N is -1":          {N: -1, Per: 1},
		"Per is 0s":        {N: 1},
		"Per is -1s":       {N: 1, Per: -time.Second},
		"Burst is -1":      {N: 1, Per: 1, Burst: -1},
		"Burst is 2, but":  {N: 1, Per: 1, Burst: 2, Window: FixedWindow},
		"Window is 3":      {N: 1, Per: 1, Window: 3},
		"Window is -1":     {N: 1, Per: 1, Window: -1},
		`Unit is "a b"`:    {N: 1, Per: 1, Unit: "a b"},
		`Unit is "a/"`:     {N: 1, Per: 1, Unit: "a/"},
		"Unit is 65 bytes": {N: 1, Per: 1, Unit: strings.Repeat("a", 65)},
	} {
		assert.ErrorContains(t, r.validate(), want)
	}
	assert.NoError(t, Rate{N: 1, Per: 1, Unit: "Input_tokens-2", Window: SlidingWindow}.validate())
}

func TestUnitName(t *testing.T) {
	for unit, want := range map[string]string{
		"": "", "request": "", "  Requests  ": "", "REQ": "", "calls": "",
		"tokens": "tokens", "Token": "tokens", "\u00a0Points": "points",
	} {
		assert.Equal(t, want, unitName(unit), "%q", unit)
	}
	unit := "input-tokens"
	assert.Zero(t, testing.AllocsPerRun(10, func() { unit = unitName(unit) }))
}
