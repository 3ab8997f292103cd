package polite

import (
	"time"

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

	// Pace, in calls a second, and Cap, on calls in flight, are the ceilings that an
	// [EventLearn] has found or an [EventSlow] blames. Each is 0 if there is none.
	Pace float64
	Cap  int

	// Waiting is how many calls wait on the quota of an [EventSlow].
	Waiting int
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

	// EventSlow says that a host's calls have lately spent most of their time
	// waiting: after 5 seconds of that, and then ever less often, down to once a
	// minute. Reason is what they wait for, and Duration their mean wait.
	EventSlow EventKind = "slow"

	// EventLearn says that a limit has been inferred, or has changed much. Reason is
	// [ReasonLearned] or [ReasonScope].
	EventLearn EventKind = "learn"

	// EventForget says likewise that such a limit has been dropped.
	EventForget EventKind = "forget"

	// EventStoreDown says that [Config.Store] has failed for a host, with Err.
	EventStoreDown EventKind = "store-down"

	// EventStoreUp says likewise that the store is back.
	EventStoreUp EventKind = "store-up"
)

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
	if !c.settings.listens() {
		return
	}
	for _, n := range c.transport.queue.TakeNotices(c.request.Host) {
		e := Event{
			Kind: EventKind(n.Kind), Quota: QuotaID(n.Quota), Reason: Reason(n.Reason), Duration: n.Duration,
			Pace: n.Pace, Cap: n.Cap, Waiting: n.Waiting,
		}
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
