package meter

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// smoothing is about how many calls the mean round trip follows, as in TCP.
	smoothing = 8

	// refusalWithin is how soon a refusal comes. A call that has been out for
	// longer was most likely admitted, and is slow work.
	refusalWithin = 500 * time.Millisecond
)

// flight is the calls that a Meter has in flight, and how long they take.
type flight struct {
	calls            limit.Tally // sent and not answered
	last, beforeLast uint64      // Seq of the latest two sent
	began, sent      mono.Time   // when the first and the latest were
	heard            mono.Time   // when the latest answer came

	members int // processes that share a store; 0 without one

	rtt, minRTT time.Duration
	rttKnown    bool // rtt is that of calls that were served
}

func (f *flight) add(c *gate.Call, latestSeq uint64) {
	if f.began.IsZero() {
		f.began = c.Sent
	}
	f.calls.Add(c.Cost)
	f.beforeLast, f.last, f.sent = f.last, latestSeq, max(f.sent, c.Sent)
}

func (f *flight) end(c *gate.Call, a *gate.Answer) {
	f.calls.Remove(c.Cost)
	if a.Outcome == gate.Unknown {
		return
	}
	rtt := a.At.Sub(c.Sent)
	if f.heard.IsZero() || rtt < f.minRTT {
		f.minRTT = rtt
	}
	switch {
	case !f.rttKnown:
		f.rtt, f.rttKnown = rtt, served(a)
	case served(a):
		f.rtt += (rtt - f.rtt) / smoothing
	}
	f.heard = a.At
}

// lastUsed returns when a call was last sent or answered.
func (f *flight) lastUsed() mono.Time { return max(f.sent, f.heard) }

// served reports whether the call was admitted and did not fail. An error page
// often comes from a gateway that knows nothing of the quota.
func served(a *gate.Answer) bool { return a.Outcome.Admitted() && a.Fault == gate.NoFault }
