package scope

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/mono"
)

var start = mono.Of(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))

func heldFor(h *Holds, line string, now mono.Time) time.Duration {
	_, until := h.Find(kind(line), now)
	return until.Sub(now)
}

func TestHoldCoversItsKindUntilItEnds(t *testing.T) {
	var h Holds
	h.Add(kind("GET /a as=x"), start.Add(time.Minute), start)
	h.Add(kind("GET /a as=x"), start.Add(time.Second), start)

	assert.Equal(t, time.Minute, heldFor(&h, "GET /a as=x", start), "a shorter wait does not cut a longer one")
	assert.Zero(t, heldFor(&h, "GET /a as=y", start))
	assert.Zero(t, heldFor(&h, "GET /a as=x", start.Add(time.Minute)))
	assert.False(t, h.Any(start.Add(time.Minute)))
}

func TestHoldByNameCoversCallsNeverSeen(t *testing.T) {
	name, _ := ParseName(kind("POST /pods/1/eviction").anyID().name().String())
	var h Holds
	h.AddNamed(name, start.Add(time.Minute), start)

	assert.Equal(t, time.Minute, heldFor(&h, "POST /pods/2/eviction", start))
	assert.Zero(t, heldFor(&h, "POST /pods/2/status", start))
}

func TestHoldsPastTheBoundAreKeptTogether(t *testing.T) {
	var h Holds
	const n = 3 * maxHolds
	for i := range n {
		h.Add(kind(fmt.Sprint("GET /a as=", i)), start.Add(time.Minute), start)
	}

	assert.Len(t, h.until, maxHolds)
	for i := range n {
		assert.Equal(t, time.Minute, heldFor(&h, fmt.Sprint("GET /a as=", i), start))
	}
	assert.Zero(t, heldFor(&h, "GET /b as=1", start))
}

func TestHoldsThatHaveEndedMakeRoom(t *testing.T) {
	var h Holds
	h.Add(kind("GET /long"), start.Add(time.Hour), start)
	now := start
	for i := range 3 * maxHolds {
		now = now.Add(time.Second)
		h.Add(kind(fmt.Sprint("GET /a as=", i)), now.Add(time.Second), now)
	}
	assert.Zero(t, heldFor(&h, "GET /a as=new", now))
	assert.Positive(t, heldFor(&h, "GET /long", now))
}
