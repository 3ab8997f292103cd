package classify

import (
	"sync/atomic"
	"time"
)

// habitSpan is how long one cured 403 speaks for those after it.
const habitSpan = 10 * time.Minute

// Habits is what a host has shown of its way of refusing. It is safe for
// concurrent use.
type Habits struct{ cured atomic.Pointer[time.Time] }

// NoteCure records that a call was admitted after a 403 that gave no reason.
func (h *Habits) NoteCure(now time.Time) { h.cured.Store(&now) }

func (h *Habits) limitsBy403(now time.Time) bool {
	cured := h.cured.Load()
	return cured != nil && now.Sub(*cured) < habitSpan
}
