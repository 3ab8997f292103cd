// Package pace decides, from what a server has answered, when it will take the
// next call. A Pacer combines a meter for each quota that the server reports
// (meters.go), a hold after a refusal (hold.go), a hold during an outage
// (outage.go), and what it infers from refusals (inference.go).
//
// Nothing here reads the clock, waits or locks.
package pace

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// Options are the user's settings.
type Options struct {
	Headers  bool          // follow reported quotas
	Refusals bool          // infer a limit from refusals
	Spread   float64       // as Policy.Spread
	Belief   time.Duration // how long a hold is obeyed before it is probed

	OutageAfter int           // as Policy.OutageAfter; 0 for never
	MaxPause    time.Duration // as Policy.MaxPause
}

// A Demand is what a call that is yet to go would ask of a quota.
type Demand struct {
	Cost    limit.Cost
	Route   uint64  // as Call.Route
	Reserve float64 // the share of each reported quota that it must leave
	Scout   bool    // a quota that has never answered gets one call first
}

// A Call is one attempt.
type Call struct {
	Seq    uint64 // rises with every call sent, since times can tie
	Sent   mono.Time
	Cost   limit.Cost
	Queued bool // it had to wait

	Waiting int32 // calls that it leaves in the queue

	Reserve float64 // as Demand.Reserve

	Route uint64 // a hash of the method and the path without its ids
	ID    uint64 // the same for every attempt of one call
}

// Admission is what became of a call.
type Admission int8

// The values of Admission.
const (
	Unknown  Admission = iota // no response, or one that says nothing of this quota
	Admitted                  // the limit let it through, whatever the status
	Refused
)

// Fault is a failure that may pass. It goes with Admitted if there was a
// response, and otherwise with Unknown.
type Fault int8

// The values of Fault.
const (
	NoFault     Fault = iota
	Broken            // a network error, or a transient 5xx other than these
	Unavailable       // a 503 that names no wait, which is also how nginx limits
)

// An Answer is what a response tells one quota.
type Answer struct {
	Admission Admission
	Fault     Fault
	Readings  []dialect.Reading

	// For a refusal:
	Wait    time.Duration // that the server asked for, with jitter; 0 if none
	AtLeast time.Duration // the part of Wait that cannot be due to rounding
	Repeat  bool          // the request seems to be refused for itself, whatever the pace
	Shed    bool          // the server is overloaded, which says nothing of our pace
}

// Cause is what sets a wait.
type Cause int8

// The values of Cause.
const (
	Free    Cause = iota
	Scout         // one call is finding out how things stand
	Pause         // a refusal holds the queue
	Quota         // a reported quota
	Learned       // a limit inferred from refusals
	Outage        // a host that was healthy fails every call
)

// A Wait says when a call may go.
type Wait struct {
	Held  mono.Time // the server is known to take nothing sooner
	Paced mono.Time // a sooner call would probably be refused
	Eased mono.Time // Paced, or later out of a courtesy that a call may skip
	Cause Cause
	Full  bool // it must also wait for a call in flight to be answered
}

func (w *Wait) hold(t mono.Time, c Cause) {
	w.Held = max(w.Held, t)
	w.pace(t, c)
}

func (w *Wait) pace(t mono.Time, c Cause) {
	w.Paced = max(w.Paced, t)
	w.ease(t, c)
}

func (w *Wait) ease(t mono.Time, c Cause) {
	if t.After(w.Eased) {
		w.Eased, w.Cause = t, c
	}
}
