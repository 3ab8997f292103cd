package polite

// This file is a call's passage through the leaky-bucket queue, which
// internal/sched keeps.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/sched"
	"github.com/polite/polite/internal/scope"
)

// resolve works out which quotas the call draws on under the current settings.
// It runs the user's Partition, which is why the scheduler cannot do it.
func (c *call) resolve() error {
	s, err := c.transport.current()
	if err != nil || s == c.settings {
		return err
	}
	p, r := s.policyFor(c.hostName), &c.request
	c.settings, c.policy = s, p
	r.Settings, r.Host = &s.queue, c.hostName
	if p.groupKey != "" {
		r.Host = p.groupKey
	}
	r.Cost = p.costs.of(c.req, c.options.cost)
	r.Route, r.Partition = "", ""
	if p.routes != nil {
		r.Route = p.routes.Find(c.req)
	}
	if p.Partition != nil {
		r.Partition = sched.Digest(p.Partition(c.body.View(c.req)))
	}
	r.Kind, r.MaxWait = scope.KindOf(c.req, c.model()), p.MaxWait
	return nil
}

// model returns the language model that the request's body asks for, if any.
func (c *call) model() string {
	// Clients often put it after the prompt, but most bodies are short.
	const short, longest = 4 << 10, 256 << 10
	wanted := c.policy.Scope == ScopeInferred && c.policy.Bodies == BodiesRead
	if !wanted || c.req.Body == nil || c.req.Method != http.MethodPost || !mayBeJSON(c.req) {
		return ""
	}
	start, whole := c.body.Start(c.ctx, short)
	name, more := scope.ModelIn(start)
	if more && !whole && len(start) == short {
		start, _ = c.body.Start(c.ctx, longest)
		name, _ = scope.ModelIn(start)
	}
	return name
}

func mayBeJSON(req *http.Request) bool {
	contentType := req.Header.Get("Content-Type")
	return contentType == "" && req.GetBody != nil || strings.Contains(strings.ToLower(contentType), "json")
}

// awaitPermit returns nil once the call may be sent.
func (c *call) awaitPermit() error {
	if c.attempts > 0 {
		if err := c.backOff(); err != nil {
			return err
		}
	}
	if err := c.ctx.Err(); err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			return &WaitError{RetryAt: time.Now(), reason: ReasonDeadline}
		}
		return context.Cause(c.ctx)
	}
	permit, wait, err := c.transport.queue.Acquire(&c.request, queueCaller{c})
	if err == nil {
		c.permit = permit
	}
	c.noteWait(wait.Took, Reason(wait.Reason))
	c.emitNotices()
	return publicError(err)
}

// A queueCaller is a call as the scheduler sees it while it waits.
type queueCaller struct{ *call }

func (c queueCaller) Resolve() error { return c.resolve() }

func (c queueCaller) TakeNotices() { c.emitNotices() }

// publicError turns the scheduler's denial into one of this package's errors.
func publicError(err error) error {
	denial, ok := errors.AsType[*sched.Denial](err)
	if !ok {
		return err
	}
	switch denial.Reason {
	case gate.QueueFull:
		return ErrQueueFull
	case gate.TooCostly:
		return ErrCostTooHigh
	case gate.Store:
		return storeError(denial.Err)
	}
	return &WaitError{RetryAt: denial.RetryAt.Wall(), reason: Reason(denial.Reason)}
}

func storeError(cause error) error {
	return fmt.Errorf("%w: %v", ErrStoreDown, cause) //nolint:errorlint // a store's timeout is not the call's
}

// advice is what the queue has to say of another attempt.
type advice struct {
	gate.Advice
	sched.Outlook
}

// tellQueue passes the attempt's outcome to its quotas, which ends its permit.
func (c *call) tellQueue() {
	o := &c.outcome
	bodyOpen := c.policy.MaxInFlight != noCap && hasBody(c.resp)
	c.advice = advice{Advice: c.permit.Done(c.answer(), bodyOpen)}
	if bodyOpen {
		afterBody(c.resp, c.permit.Release)
	}
	if o.again || o.holds() || c.keyFailed || c.series != nil {
		c.advice.Outlook = c.permit.Outlook(&c.request)
	}
	c.emit(EventAttempt, o.at.Sub(c.permit.Sent()), "")
	if o.holds() {
		c.emit(EventRefusal, c.advice.ResumeAt.Sub(o.at), "")
	}
	c.emitNotices()
}
