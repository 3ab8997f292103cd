package polite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/polite/polite/internal/replay"
)

// send makes one attempt, and leaves its result in c.resp or c.err. It fails,
// and makes none, only if the request's body cannot be had.
func (c *call) send() error {
	body, err := c.body.Next(c.ctx)
	if err != nil {
		return err
	}
	c.discard()
	c.attempts++
	c.outcome = outcome{}

	ctx, cancel := c.ctx, context.CancelCauseFunc(nil)
	if c.sentOnce() || c.policy.AttemptTimeout > 0 {
		ctx, cancel = context.WithCancelCause(ctx)
	}
	var outer *outerAttempt
	if c.mayNest() {
		outer, ctx = markAttempt(ctx, c.req, &c.transport.nesting)
	}
	var req *http.Request
	if c.write {
		req = c.sendWrite(ctx, cancel, body)
	} else {
		req = c.attemptRequest(ctx, body)
		c.resp, c.err = roundTrip(c.settings.base, req, c.policy.AttemptTimeout, cancel)
	}
	if outer != nil {
		outer.end()
	}
	if c.resp != nil {
		c.receive(req)
	}
	if cancel != nil {
		afterBody(c.resp, func() { cancel(nil) })
	}
	return nil
}

// sentOnce reports whether the base must be kept from resending the call.
func (c *call) sentOnce() bool { return c.write && !c.key.honoured }

// mayNest reports whether the attempt should be marked for a Transport beneath
// this one. A mark costs allocations, which the first attempt of a plain read is
// spared once the base is known to hold none.
func (c *call) mayNest() bool {
	if _, direct := c.settings.base.(*http.Transport); direct {
		return false
	}
	plain := c.attempts == 1 && c.body.Empty() && c.readOnly && c.request.Cost == nil
	return !plain || c.transport.nesting.possible()
}

// attemptRequest returns the request for the base, which is the caller's own if it can be.
func (c *call) attemptRequest(ctx context.Context, body io.ReadCloser) *http.Request {
	hasBody := body != nil && body != http.NoBody
	if !hasBody && c.key.add == "" && ctx == c.ctx {
		return c.req
	}
	req := c.req.WithContext(ctx)
	req.Header = c.key.addTo(req.Header)
	req.Body, req.GetBody = body, c.body.GetBody(req.GetBody)
	if c.sentOnce() {
		req.Header = withoutResend(req.Header, hasBody)
		req.GetBody = nil // so that net/http says why it would resend, and leaves it to us
	}
	return req
}

// sendWrite sends a write, and finds out whether it can have been executed. It
// returns the request that the base got.
func (c *call) sendWrite(ctx context.Context, cancel context.CancelCauseFunc, body io.ReadCloser) *http.Request {
	var stop context.CancelCauseFunc
	if c.sentOnce() {
		stop = cancel
	}
	trace, ctx := replay.NewTrace(ctx, c.req, c.key.value, stop)
	req := trace.Bodiless(c.settings.base, c.attemptRequest(ctx, body))
	resp, err := roundTrip(c.settings.base, req, c.policy.AttemptTimeout, cancel)
	delivery, err := trace.End(err)
	c.resp, c.err = resp, err
	c.outcome.unsent, c.outcome.declined = delivery.Unsent, delivery.Declined
	c.doubtful = c.doubtful || delivery.Resent
	return req
}

// receive readies the response to sent for the caller.
func (c *call) receive(sent *http.Request) {
	resp := c.resp
	if resp.Request == nil {
		resp.Request = sent
	}
	if resp.StatusCode >= http.StatusBadRequest && StatsOf(resp).Attempts > 1 {
		c.noRetry = true // a Transport beneath, which the mark did not reach, has retried
	}
	if sent == c.req {
		return
	}
	ctx := c.ctx
	if beneath := resp.Request.Context(); beneath != sent.Context() {
		ctx = withValues{ctx, context.WithoutCancel(beneath)}
	}
	resp.Request = resp.Request.WithContext(ctx)
	resp.Request.Body, resp.Request.GetBody = c.req.Body, c.req.GetBody

	if repeatsRequest(resp) && c.body.InUse() {
		// The client is about to call the caller's GetBody.
		replay.Keep(resp, bodyLimit, bodyPatience)
		if err := c.body.Recall(c.ctx); err != nil {
			c.resp, c.err, c.noRetry = nil, err, true
		}
	}
}

// withValues is the caller's context, with what a middleware added to an attempt's.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

// safeToRepeat reports whether another attempt cannot execute the call twice.
func (c *call) safeToRepeat() bool {
	return !c.sentOnce() || !c.outcome.mayHaveRun() || isQuery(c.req, &c.body, c.policy)
}

// keyInUse reports whether the server is still working on an earlier attempt
// of this call. A 409 at any other time is the application's own.
func (c *call) keyInUse() bool { return c.doubtful && c.key.honoured && keyConflict(c.resp) }

// roundTrip calls base, and makes its result exactly one of a response and an
// error. If cancel is not nil, it is called should base take longer than timeout.
func roundTrip(base http.RoundTripper, req *http.Request, timeout time.Duration, cancel context.CancelCauseFunc) (*http.Response, error) {
	var timer *time.Timer
	if timeout > 0 {
		timer = time.AfterFunc(timeout, func() { cancel(attemptTimeout{}) })
	}
	returned := false
	defer func() {
		if returned {
			return
		}
		// base has panicked.
		if req.Body != nil {
			req.Body.Close()
		}
		if timer != nil {
			timer.Stop()
			cancel(nil)
		}
	}()
	resp, err := base.RoundTrip(req)
	returned = true

	timedOut := timer != nil && !timer.Stop()
	switch {
	case timedOut && (err == nil || errors.Is(err, context.Canceled)):
		if resp != nil && resp.Body != nil {
			resp.Body.Close() // it would fail when read
		}
		return nil, attemptTimeout{}
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, fmt.Errorf("polite: %T returned neither a response nor an error", base)
	}
	return resp, nil
}

// hasBody reports whether resp has a body that the caller is yet to finish. An
// upgraded connection does not count: wrapping it would hide its Write.
func hasBody(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// afterBody calls done once, when resp's body has ended or been closed, or the
// call's context has ended, which frees the connection as well.
func afterBody(resp *http.Response, done func()) {
	if !hasBody(resp) {
		done()
		return
	}
	stop := context.AfterFunc(resp.Request.Context(), done)
	resp.Body = &watchedBody{resp.Body, func() {
		if stop() {
			done()
		}
	}}
}

type watchedBody struct {
	body io.ReadCloser
	done func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.done()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.done()
	return b.body.Close()
}
