// Package gate has the words that the parts of the scheduler share.
//
// A [Gate] is anything that can make a call wait: a configured rate, a reported
// quota, a learned pace, a lease from a store. Asked about a [Call], it returns a
// [Hold], which says until when and how sure that is. The queue lets a call go
// once no gate holds it, and the gates then learn from its [Answer].
//
// Gates take the time as an argument, and never wait or lock.
package gate

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// A Gate must be comparable, since the queue groups calls by their gates.
type Gate interface {
	// Hold returns what keeps c from being the next call through. It changes nothing.
	// A hold may end sooner than it says only through an answer, or a change of settings.
	Hold(c *Call, now mono.Time) Hold
}

// Options are the settings that govern learners. A host's learners share one
// value, which an update overwrites.
type Options struct {
	Headers  bool // follow reported quotas
	Refusals bool // infer limits from refusals and faults
	Scopes   bool // infer which calls a limit covers

	Spread      float64       // as Policy.Spread
	OutageAfter int           // as Policy.OutageAfter; 0 for never
	MaxPause    time.Duration // as Policy.MaxPause
	Belief      time.Duration // how long the server's word is obeyed before it is tested

	// Every wait that is not the server's doubles from MinBackoff up to MaxBackoff.
	MinBackoff, MaxBackoff time.Duration
}

// A Reason is one of the words that polite.Reason documents.
type Reason string

// What holds a call.
const (
	Rate     Reason = "rate"
	InFlight Reason = "in-flight"
	Quota    Reason = "quota"
	Learned  Reason = "learned"
	Pause    Reason = "pause"
	Outage   Reason = "outage"
	Scout    Reason = "scout"
	Store    Reason = "store" // also denies one
)

// Scope is what has been learned or forgotten, if not a pace.
const Scope Reason = "scope"

// Why a call is denied.
const (
	Deadline  Reason = "deadline"
	MaxWait   Reason = "max-wait"
	MaxPause  Reason = "max-pause"
	QueueFull Reason = "queue-full"
	NoWait    Reason = "no-wait"
	TooCostly Reason = "cost"
)

// A State is what a gate believes, for display.
type State struct {
	Pace   float64 // calls a second; 0 if there is no ceiling
	Cap    int     // on calls in flight; 0 if there is none
	Reason Reason  // of those

	// Of the tightest window, if there is one.
	Counted   bool
	Remaining int64
	Unit      string
	Reset     mono.Time
}

// And returns the tighter parts of s and o. In a tie they are those of s.
func (s State) And(o State) State {
	if o.Pace > 0 && (s.Pace == 0 || o.Pace < s.Pace) {
		s.Pace, s.Reason = o.Pace, o.Reason
	}
	if o.Cap > 0 && (s.Cap == 0 || o.Cap < s.Cap) {
		s.Cap = o.Cap
	}
	if s.Reason == "" {
		s.Reason = o.Reason
	}
	lower := o.Remaining < s.Remaining && (o.Unit == s.Unit || o.Remaining == 0)
	if o.Counted && (lower || !s.Counted) {
		s.Counted, s.Remaining, s.Unit, s.Reset = true, o.Remaining, o.Unit, o.Reset
	}
	return s
}
