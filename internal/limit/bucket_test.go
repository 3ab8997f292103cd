package limit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"
)

// A bucket relies on these habits of a Limiter, which its docs do not promise.
func TestLimiterHabits(t *testing.T) {
	start := time.Unix(1000, 0)
	t.Run("a negative reservation gives tokens back, up to the burst", func(t *testing.T) {
		l := rate.NewLimiter(1, 10)
		l.ReserveN(start, 6)
		l.ReserveN(start, -2)
		assert.InDelta(t, 6, l.TokensAt(start), 0)
		l.ReserveN(start, -100)
		assert.InDelta(t, 10, l.TokensAt(start), 0)
	})
	t.Run("a burst raised for one reservation adds no tokens, and leaves the debt", func(t *testing.T) {
		l := rate.NewLimiter(1, 10)
		l.SetBurstAt(start, 25)
		l.ReserveN(start, 25)
		l.SetBurstAt(start, 10)
		assert.InDelta(t, -15, l.TokensAt(start), 0)
		assert.InDelta(t, 10, l.TokensAt(start.Add(time.Hour)), 0)
	})
	t.Run("asking for the tokens changes nothing", func(t *testing.T) {
		l := rate.NewLimiter(1, 10)
		l.ReserveN(start, 10)
		l.TokensAt(start.Add(time.Hour))
		assert.InDelta(t, 1, l.TokensAt(start.Add(time.Second)), 0)
	})
	t.Run("a new limiter is full at the zero time", func(t *testing.T) {
		assert.InDelta(t, 10, rate.NewLimiter(1, 10).TokensAt(time.Time{}), 0)
	})
}
