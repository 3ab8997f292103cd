package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/limit"
)

func TestUsageOfAFixedWindowEndsByTheWallClock(t *testing.T) {
	const lead = 10 * time.Minute
	r := newRig(t, limit.Rule{N: 100, Per: time.Hour, Kind: limit.Fixed})
	end := r.account.rules[0].Lapses(r.now.Add(lead))
	x := r.tell(Report{})
	x.Begin(r.now, lead)
	r.answer(x, Reply{Spent: [][]int{{40}}})

	b, _ := r.account.Tightest(r.now, lead)
	assert.Equal(t, limit.Balance{Remaining: 60, Reset: end.Add(-lead)}, b)
	_, known := r.account.Tightest(r.now, lead+time.Hour)
	assert.False(t, known, "it passed while the machine slept")
}
