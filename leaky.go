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

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/ratetext"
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
	r.Route, r.Partition = "", ""
	if p.routes != nil {
		r.Route = p.routes.Find(c.req)
	}
	if p.Partition != nil {
		r.Partition = sched.Digest(p.Partition(c.body.View(c.req)))
	}
	if p.limits.InferScope {
		r.Kind.Read(c.req, c.model())
	}
	return nil
}

// model returns the language model that the request's body asks for, if any.
func (c *call) model() string {
	// Clients often put it after the prompt, but most bodies are short.
	const short, longest = 4 << 10, 256 << 10
	if c.req.Body == nil || c.req.Method != http.MethodPost || c.policy.Bodies == BodiesIgnored || !mayBeJSON(c.req) {
		return ""
	}
	start, whole := c.body.Start(c.ctx, short)
	name, more := scope.ModelIn(start)
	if more && !whole && len(start) == short {
		start, _ = c.body.Start(c.ctx, longest)
		name, _ = scope.ModelIn(start)
	}
	return string(name)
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
			return &WaitError{RetryAt: time.Now(), reason: reasonDeadline}
		}
		return context.Cause(c.ctx)
	}
	for {
		ticket, err := c.transport.queue.Enter(&c.request, &c.permit)
		if ticket != nil {
			err = c.wait(ticket)
		}
		if errors.Is(err, sched.ErrStale) {
			if err := c.resolve(); err != nil {
				return err
			}
			continue
		}
		if c.settings.listens() {
			c.emitNotices()
		}
		if err != nil {
			return publicError(err)
		}
		return nil
	}
}

// wait blocks until the queue has decided the call's fate. It returns ErrStale
// if an Update has moved the call to another host's queue.
func (c *call) wait(ticket *sched.Ticket) error {
	defer func() {
		waited, reason := ticket.Leave(&c.request)
		c.noteWait(waited, Reason(reason))
	}()
	for {
		switch err := ticket.Wait(&c.permit); {
		case errors.Is(err, sched.ErrNotices):
			c.emitNotices()
		case errors.Is(err, sched.ErrStale):
			if err := c.resolve(); err != nil {
				return err
			}
			if !ticket.Move(&c.request) {
				return err
			}
		default:
			return err
		}
	}
}

// publicError turns the scheduler's denial into one of this package's errors.
func publicError(err error) error {
	denial, ok := errors.AsType[*sched.Denial](err)
	if !ok {
		return err
	}
	switch denial.Reason {
	case sched.QueueFull:
		return ErrQueueFull
	case sched.Cost:
		return ErrCostTooHigh
	case sched.Store:
		return storeError(denial.Err)
	}
	return &WaitError{RetryAt: denial.RetryAt.Wall(), reason: Reason(denial.Reason)}
}

func storeError(cause error) error {
	return fmt.Errorf("%w: %v", ErrStoreDown, cause) //nolint:errorlint // a store's timeout is not the call's
}

// tellQueue passes the attempt's outcome to its quotas, which ends its permit.
func (c *call) tellQueue(readings []dialect.Reading) {
	o := &c.outcome
	var res sched.Result
	c.describe(&res)
	res.BodyOpen = c.policy.MaxInFlight != noCap && hasBody(c.resp)
	c.advice = c.permit.Done(&c.request, &res, readings)
	if res.BodyOpen {
		permit := c.permit
		afterBody(c.resp, permit.Release)
	}
	if !c.settings.listens() {
		return
	}
	c.emit(EventAttempt, o.at.Sub(c.permit.Sent()), "")
	if o.holds() {
		c.emit(EventRefusal, c.advice.ResumeAt.Sub(o.at), "")
	}
	c.emitNotices()
}

// Stats says what it took to get a response.
type Stats struct {
	Attempts int           // sent, including the one that was answered
	Waited   time.Duration // in the queue and in backoff, over all attempts
}

// StatsOf returns the Stats of a response from a [Transport]. After a redirect
// they are those of the last hop. For a nil response they are zero.
func StatsOf(resp *http.Response) Stats {
	if resp == nil {
		return Stats{}
	}
	if r := receiptOf(resp); r != nil {
		return r.stats
	}
	return Stats{Attempts: 1}
}

// SettleCost corrects the cost of the call that got resp to n of unit, once the
// true figure is known. The configured rates in that unit get back what
// [WithCost] overstated, or are charged what it left out. Quotas that the server
// reports need no correction. Settling again replaces the earlier figure.
//
// A window gets back only what it still counts. A bucket gets it all, up to its
// burst, and so can run ahead of its rate by that much for a moment.
//
// It does nothing for a call that had neither a cost nor a rate with a Unit, and
// gives nothing back once the settings have been updated.
func SettleCost(resp *http.Response, unit string, n int) {
	if r := receiptOf(resp); r != nil && r.charge != nil {
		r.charge.Settle(ratetext.Unit(unit), int64(max(0, min(n, maxCost))))
	}
}

// A receipt rides on the context of a response's request. A call that went at
// once and has no cost to settle gets none, which spares the usual path.
type receipt struct {
	stats  Stats
	charge *sched.Charge // nil if there is nothing to settle
}

// receiptKey holds the response, since a caller may reuse its request's context.
type receiptKey struct{ resp *http.Response }

func (c *call) weighted() bool { return c.request.Cost != nil || c.policy.weighted }

func (c *call) needsReceipt() bool { return c.weighted() || c.attempts > 1 || c.waited > 0 }

func (c *call) attachReceipt(resp *http.Response) {
	r := &receipt{stats: Stats{c.attempts, c.waited}}
	if c.weighted() {
		r.charge = c.permit.Charge()
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), receiptKey{resp}, r))
}

func receiptOf(resp *http.Response) *receipt {
	if resp == nil || resp.Request == nil {
		return nil
	}
	r, _ := resp.Request.Context().Value(receiptKey{resp}).(*receipt)
	return r
}
