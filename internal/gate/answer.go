package gate

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

// An Outcome is what became of an attempt.
type Outcome int8

// The values of Outcome.
const (
	Unknown     Outcome = iota // no response, or one that says nothing of this gate
	Served                     // a response that stands, whatever its status
	Failed                     // a response that tells of a passing failure
	Unavailable                // "not now", but the work may have been done
	Refused                    // "not now", and the work was not done
	Incurable                  // "never": the work was not done, and no wait would help
)

// Refusal reports whether the server said "not now".
func (o Outcome) Refusal() bool { return o == Unavailable || o == Refused }

// Admitted reports whether the server's limits let the call through.
func (o Outcome) Admitted() bool { return o == Served || o == Failed }

// Unworked reports whether the server surely did none of the work.
func (o Outcome) Unworked() bool { return o == Refused || o == Incurable }

// A Fault is a failure that may pass. It goes with Failed, or with Unknown if
// there was no response.
type Fault int8

// The values of Fault.
const (
	NoFault Fault = iota
	Broken        // a network error, or any other transient 5xx
	Bare503       // one that names no wait, which is also how nginx limits
)

// An Answer is what an attempt tells its gates.
type Answer struct {
	Outcome Outcome
	Fault   Fault
	At      mono.Time
	Shed    bool // the refusal says that the server is overloaded, whatever our pace

	// As in dialect.Signals.
	Readings        []dialect.Reading
	Wait, WaitGrain time.Duration
	Bucket          string
	Scope           dialect.Scope

	// Explained means that a reported quota accounts for the refusal, so that it
	// holds calls but teaches no pace. Package scope sets it.
	Explained bool
}

// LeastWait returns the part of the wait that cannot be due to rounding.
func (a *Answer) LeastWait() time.Duration { return max(0, a.Wait-a.WaitGrain) }

// Advice is what a refusal or a fault means for the call's next attempt.
// Whatever it says, a wait that the server named binds the call that got it.
type Advice struct {
	Held       bool // the queue holds the call, which needs no backoff of its own
	Refusal    bool // its fault was taken for a refusal, so MaxFaults and the budget do not apply
	Unbudgeted bool // its fault counts towards MaxFaults, but not against the retry budget
	Probe      bool // the attempt was the first after a hold
	Uncounted  bool // it only showed the others that the trouble lasts, so the default MaxAttempts ignores it
	Yield      bool // the call goes to the back of the queue, so that another is tried next
}

// Spent reports whether a says that nothing is left of some quota.
func (a *Answer) Spent() bool {
	return slices.ContainsFunc(a.Readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
}
