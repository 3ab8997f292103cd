package classify

import (
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/mono"
)

// habitSpan is how long one cured 403 speaks for those after it.
const habitSpan = 10 * time.Minute

// Habits is what a host has shown of its way of refusing. It is safe for
// concurrent use.
type Habits struct{ cured atomic.Uint64 } // a mono.Time

// NoteCure records that a call was admitted after a 403 that gave no reason.
func (h *Habits) NoteCure(now mono.Time) { h.cured.Store(uint64(now)) }

func (h *Habits) limitsBy403(now mono.Time) bool {
	return now.Sub(mono.Time(h.cured.Load())) < habitSpan
}
