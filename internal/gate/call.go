package gate

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// hurry is the longest that a call can have left and still be hurried.
const hurry = time.Minute

// A Call is one attempt, as gates see it.
type Call struct {
	ID       uint64 // the same for every attempt of a call, and never 0
	Route    uint64 // a hash of the method and the path without its ids
	Cost     limit.Cost
	Reserve  float64 // the share of each quota that it must leave
	Scout    bool    // no pace is configured, so the first call to a quota goes alone
	Rate     float64 // the configured pace, in calls a second; 0 if there is none
	Refusals int     // of its earlier attempts
	Faults   int     // likewise

	Arrived mono.Time // in the queue, for this attempt
	Latest  mono.Time // for sending it; zero if it can wait for ever
	NoWait  bool

	// Ahead is set only to ask when the call could go behind these others.
	Ahead *limit.Tally

	// The rest is set as it is sent.
	Seq    uint64 // rises with every attempt sent to the host, since times can tie
	Sent   mono.Time
	Slot   mono.Time // to count the next gap from; before Sent only if a timer ran late
	Queued bool      // it had to wait
}

// Hurried reports whether too long a wait would fail c rather than only slow it.
func (c *Call) Hurried() bool {
	return c.NoWait || !c.Latest.IsZero() && c.Latest.Sub(c.Arrived) <= hurry
}
