package polite

import (
	"context"
	"errors"
	"time"
)

// ErrQueueFull means that [Policy.MaxQueue] calls were already waiting.
// The call was not sent.
var ErrQueueFull = errors.New("polite: queue is full")

// ErrCostTooHigh means that a call costs more than a window, configured or
// reported by the server, can ever hold. A reported limit that has been seen to
// change does not cause it. The call was not sent.
var ErrCostTooHigh = errors.New("polite: cost exceeds the whole quota")

// ErrStoreDown means that [Config.Store] has failed. A call that ends with it,
// because of [Config.FailClosed], was not sent.
var ErrStoreDown = errors.New("polite: store is down")

// A WaitError means that a call was not sent because its wait would not fit:
// it would outlast the deadline, [Policy.MaxWait] or [Policy.MaxPause], or the
// caller asked for no wait. If the deadline was the reason, it matches
// [context.DeadlineExceeded].
//
// When http.Client.Timeout expires, net/http replaces any error with its own.
// To tell an unsent call from a sent one every time, use a context deadline.
type WaitError struct {
	// RetryAt is the earliest time at which the call could have gone. It is now
	// if that cannot be known, as when Policy.MaxInFlight held the call.
	RetryAt time.Time

	reason Reason
}

func (e *WaitError) Error() string {
	cause := "it would have to wait"
	switch e.reason {
	case ReasonDeadline:
		cause = "the wait would outlast its deadline"
	case ReasonMaxWait:
		cause = "the wait would outlast MaxWait"
	case ReasonMaxPause:
		cause = "the server holds calls for longer than MaxPause"
	}
	return "polite: call not sent: " + cause + "; retry at " + e.RetryAt.UTC().Format(time.RFC3339)
}

// Timeout reports whether the deadline was the reason.
func (e *WaitError) Timeout() bool { return e.reason == ReasonDeadline }

// Is makes e match [context.DeadlineExceeded] if the deadline was the reason.
func (e *WaitError) Is(target error) bool { return e.Timeout() && target == context.DeadlineExceeded }

// attemptTimeout ends an attempt that outlasts Policy.AttemptTimeout.
type attemptTimeout struct{}

func (attemptTimeout) Error() string        { return "polite: no response within AttemptTimeout" }
func (attemptTimeout) Timeout() bool        { return true }
func (attemptTimeout) Is(target error) bool { return target == context.DeadlineExceeded }

// sentError ends a call that was not sent, but follows one that was: a redirect
// from a write, or a later try. It hides the errors that promise "not sent", lest
// the caller repeat a write.
type sentError struct {
	what  string
	cause error
}

func (e *sentError) Error() string {
	return "polite: " + e.what + " (" + string(reasonFor(e.cause)) + ")"
}

func (e *sentError) Timeout() bool { return errors.Is(e.cause, context.DeadlineExceeded) }

func (e *sentError) Is(target error) bool {
	return (target == context.DeadlineExceeded || target == context.Canceled) && errors.Is(e.cause, target)
}
