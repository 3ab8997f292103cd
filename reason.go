package polite

import (
	"context"
	"errors"

	"github.com/polite/polite/internal/classify"
)

// A Reason is a short, stable word for why something happened, fit for a metric
// label. Later releases may add to these.
type Reason string

// Why a call waits, or a quota has its pace.
const (
	ReasonRate     Reason = "rate"      // a configured rate
	ReasonInFlight Reason = "in-flight" // Policy.MaxInFlight
	ReasonQuota    Reason = "quota"     // a quota that the server reports
	ReasonLearned  Reason = "learned"   // a pace or a cap inferred from the answers
	ReasonPause    Reason = "pause"     // a refusal holds the queue
	ReasonOutage   Reason = "outage"    // the host fails every call, and is tried now and then
	ReasonScout    Reason = "scout"     // another call is finding out how things stand
	ReasonBackoff  Reason = "backoff"   // the call's own delay before a retry
	ReasonStore    Reason = "store"     // a round trip to Config.Store; for a call given up, ErrStoreDown
)

// ReasonScope is what has been learned or forgotten, if not [ReasonLearned]: a set of
// calls that has a limit of its own.
const ReasonScope Reason = "scope"

// Why a call is retried.
const (
	ReasonRefusal  Reason = "refusal"    // the server said "not now"
	ReasonFault    Reason = "fault"      // a network error, a transient 5xx, or Policy.CheckRetry
	ReasonKey      Reason = "key"        // it failed only because of the key that the Transport added
	ReasonKeyInUse Reason = "key-in-use" // the server is still executing an earlier attempt
)

// Why a call is given up.
const (
	ReasonDeadline  Reason = "deadline"   // its context's
	ReasonCanceled  Reason = "canceled"   // likewise
	ReasonMaxWait   Reason = "max-wait"   // Policy.MaxWait
	ReasonMaxPause  Reason = "max-pause"  // Policy.MaxPause
	ReasonQueueFull Reason = "queue-full" // Policy.MaxQueue
	ReasonNoWait    Reason = "no-wait"    // WithoutWait
	ReasonCost      Reason = "cost"       // ErrCostTooHigh
	ReasonAttempts  Reason = "attempts"   // Policy.MaxAttempts, Policy.MaxFaults or WithoutRetry
	ReasonBudget    Reason = "budget"     // Policy.RetryBudget
	ReasonUnsafe    Reason = "unsafe"     // the write may have been executed
	ReasonBody      Reason = "body"       // the request body cannot be sent again
)

// reasonFor returns the reason behind an error that ended a wait.
func reasonFor(err error) Reason {
	if wait, ok := errors.AsType[*WaitError](err); ok {
		return wait.reason
	}
	switch {
	case errors.Is(err, ErrQueueFull):
		return ReasonQueueFull
	case errors.Is(err, ErrCostTooHigh):
		return ReasonCost
	case errors.Is(err, ErrStoreDown):
		return ReasonStore
	case errors.Is(err, context.DeadlineExceeded):
		return ReasonDeadline
	}
	return ReasonCanceled
}

// reason returns why an attempt with this outcome is retried.
func (o *outcome) reason() Reason {
	switch {
	case o.holds(), o.Class == classify.Doubtful:
		return ReasonRefusal
	case o.Class == classify.Busy:
		return ReasonKeyInUse
	}
	return ReasonFault
}
