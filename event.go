package polite

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/sched"
)

// An Event is one step in the life of a call, or of a quota; see [Config.OnEvent].
type Event struct {
	Kind   EventKind
	Quota  QuotaID
	Method string

	// Attempt counts the attempts sent so far.
	Attempt int

	// Status and Err are the last attempt's outcome: a response's status, or
	// the error from the base transport. For a call that is given up unsent,
	// Err is the error it ends with. Err is never logged, since a base
	// transport may put a URL in it.
	Status int
	Err    error

	// Duration and Reason depend on the Kind.
	Duration time.Duration
	Reason   Reason

	// Pace is the calls a second of an [EventLearn], if it is a pace that was learned.
	Pace float64
}

// An EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

const (
	// EventWait ends a wait in the queue or in backoff, which took Duration.
	// Reason is what held the call last.
	EventWait EventKind = "wait"

	// EventAttempt ends an attempt, whose response headers or error took Duration.
	EventAttempt EventKind = "attempt"

	// EventRefusal follows an attempt that was refused. The quota is known to
	// be held for Duration.
	EventRefusal EventKind = "refusal"

	// EventRetry announces another attempt, no sooner than after Duration.
	// Reason is what was wrong with the last.
	EventRetry EventKind = "retry"

	// EventGiveUp ends a call that was not sent, or not retried although that
	// might have helped. Reason is what stood in the way.
	EventGiveUp EventKind = "give-up"

	// EventHold says, once for each quota, that its calls are beginning a wait of
	// 5 seconds or more, or are that far into one whose end is unknown. Reason is
	// what holds them, and Duration for how much longer, or 0 if that is unknown.
	//
	// This and the kinds below are of a quota rather than a call. Some call to
	// the same host delivers them, without its Method, Attempt or Status.
	EventHold EventKind = "hold"

	// EventLearn says that a limit has been inferred. Reason is "learned" for a
	// pace, and "scope" for a set of calls that has a limit of its own.
	EventLearn EventKind = "learn"

	// EventForget says likewise that such a limit has been dropped.
	EventForget EventKind = "forget"

	// EventStoreDown says that [Config.Store] has failed for a host, with Err.
	EventStoreDown EventKind = "store-down"

	// EventStoreUp says likewise that the store is back.
	EventStoreUp EventKind = "store-up"
)

// A Reason is a short, stable word for why something happened, fit for a metric
// label. Later releases may add to these.
//
// Why a call waits, or a quota has its pace:
//
//	rate       a configured rate
//	in-flight  Policy.MaxInFlight
//	quota      a quota that the server reports
//	learned    a limit inferred from refusals
//	pause      a refusal holds the queue
//	outage     the host fails every call, and is being probed
//	scout      another call is finding out how things stand
//	backoff    the call's own delay before a retry
//	store      a round trip to Config.Store
//
// What is learned or forgotten:
//
//	learned  a pace
//	scope    a set of calls that has a limit of its own
//
// Why a call is retried:
//
//	refusal     the server said "not now"
//	fault       a network error, a transient 5xx, or Policy.CheckRetry
//	key-in-use  the server is still executing an earlier attempt
//
// Why a call is given up:
//
//	deadline, canceled  its context
//	max-pause           Policy.MaxPause
//	queue-full          Policy.MaxQueue
//	no-wait             WithoutWait
//	store               ErrStoreDown
//	cost                ErrCostTooHigh
//	attempts            Policy.MaxAttempts, Policy.MaxFaults or WithoutRetry
//	budget              too many calls on the quota have had faults
//	unsafe              the write may have been executed
//	body                the request body cannot be sent again
type Reason string

const (
	reasonBackoff Reason = "backoff"
	reasonStore   Reason = "store"

	reasonRefusal  Reason = "refusal"
	reasonFault    Reason = "fault"
	reasonKeyInUse Reason = "key-in-use"

	reasonDeadline  Reason = "deadline"
	reasonCanceled  Reason = "canceled"
	reasonMaxPause  Reason = "max-pause"
	reasonQueueFull Reason = "queue-full"
	reasonNoWait    Reason = "no-wait"
	reasonCost      Reason = "cost"
	reasonAttempts  Reason = "attempts"
	reasonBudget    Reason = "budget"
	reasonUnsafe    Reason = "unsafe"
	reasonBody      Reason = "body"
)

// reasonFor returns the reason behind an error that ended a wait.
func reasonFor(err error) Reason {
	if wait, ok := errors.AsType[*WaitError](err); ok {
		return wait.reason
	}
	switch {
	case errors.Is(err, ErrQueueFull):
		return reasonQueueFull
	case errors.Is(err, ErrCostTooHigh):
		return reasonCost
	case errors.Is(err, ErrStoreDown):
		return reasonStore
	case errors.Is(err, context.DeadlineExceeded):
		return reasonDeadline
	}
	return reasonCanceled
}

// reason returns why an attempt with this outcome is retried.
func (o *outcome) reason() Reason {
	switch {
	case o.holds(), o.Class == classify.Doubtful:
		return reasonRefusal
	case o.Class == classify.Busy:
		return reasonKeyInUse
	}
	return reasonFault
}

func (c *call) noteWait(d time.Duration, reason Reason) {
	if d > 0 {
		c.waited += d
		c.emit(EventWait, d, reason)
	}
}

// emit tells the logger and the hook. No lock may be held.
func (c *call) emit(kind EventKind, d time.Duration, reason Reason) {
	if !c.settings.listens() {
		return
	}
	e := Event{
		Kind:     kind,
		Quota:    QuotaID(c.request.QuotaID()),
		Method:   c.request.Method,
		Attempt:  c.attempts,
		Err:      c.err,
		Duration: d,
		Reason:   reason,
	}
	if c.resp != nil {
		e.Status = c.resp.StatusCode
	}
	c.deliver(e)
}

// emitNotices emits the events of the call's host that no call has yet.
func (c *call) emitNotices() {
	for _, n := range c.transport.queue.TakeNotices(c.request.Host) {
		e := Event{Kind: EventKind(n.Kind), Quota: QuotaID(n.Quota), Reason: Reason(n.Reason), Pace: n.Pace}
		if n.Kind == sched.NoticeStoreDown {
			e.Err = storeError(n.Err)
		}
		if !n.Until.IsZero() {
			e.Duration = n.Until.Sub(mono.Now())
		}
		c.deliver(e)
	}
}

func (c *call) deliver(e Event) {
	s := c.settings
	if s.logger != nil {
		e.log(c.ctx, s.logger)
	}
	if s.onEvent != nil {
		s.onEvent(c.ctx, e)
	}
}

func (e *Event) log(ctx context.Context, logger *slog.Logger) {
	level := slog.LevelWarn
	switch e.Kind {
	case EventAttempt:
		return
	case EventWait:
		level = slog.LevelDebug
	case EventRefusal, EventRetry, EventHold, EventLearn, EventForget, EventStoreUp:
		level = slog.LevelInfo
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	var attrs []slog.Attr
	for _, a := range [...]slog.Attr{
		slog.String("host", e.Quota.Host),
		slog.String("group", e.Quota.Group),
		slog.String("partition", e.Quota.Partition),
		slog.String("route", e.Quota.Route),
		slog.String("bucket", e.Quota.Bucket),
		slog.String("scope", e.Quota.Scope),
		slog.String("method", e.Method),
		slog.String("reason", string(e.Reason)),
	} {
		if a.Value.String() != "" {
			attrs = append(attrs, a)
		}
	}
	if e.Attempt != 0 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Status != 0 {
		attrs = append(attrs, slog.Int("status", e.Status))
	}
	if e.Duration != 0 {
		attrs = append(attrs, slog.Duration("duration", e.Duration))
	}
	if e.Kind == EventHold && e.Duration != 0 {
		attrs = append(attrs, slog.Time("until", time.Now().Add(e.Duration)))
	}
	if e.Pace != 0 {
		attrs = append(attrs, slog.Float64("pace", e.Pace))
	}
	logger.LogAttrs(ctx, level, "polite: "+string(e.Kind), attrs...)
}
