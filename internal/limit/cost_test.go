package limit

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCostIsOneRequestUnlessStated(t *testing.T) {
	assert.EqualValues(t, 1, tokens(7).Of(Requests))
	assert.EqualValues(t, 7, tokens(7).Of("tokens"))
	assert.Zero(t, tokens(7).Of("images"))
	assert.Zero(t, requests(0).Of(Requests))
}

func TestWithLeavesTheOriginalAlone(t *testing.T) {
	original := tokens(7).With("images", 2)
	assert.ElementsMatch(t, Cost{{"tokens", 9}, {"images", 2}}, original.With("tokens", 9))
	assert.Equal(t, Cost{{"tokens", 7}, {"images", 2}}, original)
}

func TestWithin(t *testing.T) {
	assert.True(t, Cost(nil).Within(tokens(7)))
	assert.True(t, tokens(7).Within(tokens(7)))
	assert.False(t, tokens(8).Within(tokens(7)))
	assert.False(t, tokens(1).Within(nil))
	assert.False(t, Cost(nil).Within(requests(0)))
}

func TestTally(t *testing.T) {
	var tally Tally
	calls := []Cost{nil, tokens(7), tokens(0), requests(5).With("tokens", 2)}
	for _, c := range calls {
		tally.Add(c)
	}
	assert.Equal(t, 4, tally.Calls())
	assert.EqualValues(t, 8, tally.Of(Requests, 1))
	assert.EqualValues(t, 109, tally.Of("tokens", 100))
	assert.EqualValues(t, 12, tally.Of("images", 3))

	for _, c := range calls {
		tally.Remove(c)
	}
	assert.Zero(t, tally.Of("tokens", 100))
	assert.Empty(t, tally.stated, "units would pile up")
}
