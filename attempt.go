package polite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/polite/polite/internal/once"
	"github.com/polite/polite/internal/replay"
)

// send makes one attempt, and leaves its result in c.resp or c.err. If it makes
// none, it returns what stood in the way.
func (c *call) send() (obstacle Reason, err error) {
	c.key.follow(c.policy)
	if c.wasSent() && c.sentUnder != c.settings && c.doubtful && !c.key.honoured && !c.harmless() {
		return ReasonUnsafe, nil // an Update has withdrawn SafeRetry or KeysTrusted
	}
	body, err := c.body.Next(c.ctx)
	if err != nil {
		return ReasonBody, err
	}
	c.discard()
	c.attempts++
	c.outcome, c.sentUnder, c.keyFailed = outcome{}, c.settings, false

	base, isDefault := c.transport.baseFor(c.settings, c.outer)
	mark := &outerAttempt{transport: c.transport, req: c.req, toDefault: isDefault, outer: c.outer}
	defer mark.ended.Store(true)
	ctx, cancel := c.attemptContext(context.WithValue(c.ctx, outerAttemptKey{}, mark))

	began := time.Now()
	sent := c.deliverTo(ctx, cancel, base, body)
	if c.series != nil {
		c.series.sending += time.Since(began)
	}
	c.redirected = c.resp != nil && repeatsRequest(c.resp)
	if c.resp != nil {
		c.receive(sent, cancel != nil)
	}
	if cancel != nil {
		afterBody(c.resp, func() { cancel(nil) })
	}
	return "", nil
}

// attemptContext returns the context of an attempt. cancel is nil if nothing can
// end it early, so that the response's body need not be watched.
func (c *call) attemptContext(parent context.Context) (ctx context.Context, cancel context.CancelCauseFunc) {
	timeout := c.settings.timeout
	if timeout > 0 && c.policy.AttemptTimeout == 0 {
		if c.series != nil {
			timeout -= c.series.sending
		}
		timed, stop := context.WithTimeout(parent, timeout)
		ctx, cancel := context.WithCancelCause(timed)
		return ctx, func(cause error) { cancel(cause); stop() }
	}
	if c.sentOnce() || c.policy.AttemptTimeout > 0 {
		return context.WithCancelCause(parent)
	}
	return parent, nil
}

// deliverTo has base send the attempt, and finds out whether it can have
// arrived. It returns the request that base got.
func (c *call) deliverTo(ctx context.Context, cancel context.CancelCauseFunc, base http.RoundTripper, body io.ReadCloser) *http.Request {
	if c.readOnly { // net/http may resend even one with a nonce, which has no answer to lose
		req := c.attemptRequest(ctx, body)
		c.resp, c.err = roundTrip(base, req, c.policy.AttemptTimeout, cancel)
		c.outcome.unsent = replay.Undialled(c.err) // which is sure enough for a read
		return req
	}
	var stop context.CancelCauseFunc
	if c.sentOnce() {
		stop = cancel
	}
	trace, ctx := replay.NewTrace(ctx, c.req, c.key.value, stop)
	req := trace.Prepare(base, c.attemptRequest(ctx, body))
	resp, err := roundTrip(base, req, c.policy.AttemptTimeout, cancel)
	delivery, err := trace.End(err)
	c.resp, c.err = resp, err
	c.outcome.unsent, c.outcome.declined = delivery.Unsent, delivery.Declined
	c.doubtful = c.doubtful || delivery.Resent
	return req
}

// attemptRequest returns the request for the base.
func (c *call) attemptRequest(ctx context.Context, body io.ReadCloser) *http.Request {
	req := c.req.WithContext(ctx)
	req.Header = c.key.addTo(req.Header)
	req.Body, req.GetBody = body, c.body.GetBody(req.GetBody)
	if c.sentOnce() {
		req.Header = withoutResend(req.Header, body != nil && body != http.NoBody)
		req.GetBody = nil // so that net/http says why it would resend, and leaves it to us
	}
	return req
}

// receive readies the response to sent for the caller. cancelled says that the
// context of sent will end with the response's body.
func (c *call) receive(sent *http.Request, cancelled bool) {
	resp := c.resp
	if resp.Request == nil {
		resp.Request = sent
	}
	if resp.StatusCode >= http.StatusBadRequest && StatsOf(resp).Attempts > 1 {
		c.noRetry = true // a Transport beneath, which the mark did not reach, has retried
	}
	if !cancelled && c.body.Empty() {
		return // there is nothing to restore, and a mock may share one response among calls
	}
	ctx := c.ctx
	if beneath := resp.Request.Context(); beneath != sent.Context() {
		ctx = withValues{ctx, context.WithoutCancel(beneath)}
	}
	resp.Request = resp.Request.WithContext(ctx)
	resp.Request.Body, resp.Request.GetBody = c.req.Body, c.req.GetBody

	if c.redirected && c.body.InUse() {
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

// isWrite reports whether the call must not be executed twice, given whether it
// can succeed only once.
func (c *call) isWrite(conditional bool) bool {
	repeatable := c.readOnly || idempotent(c.req.Method) && !conditional
	return !repeatable && !c.options.safe && !c.policy.declaresSafe(c.req)
}

// sentOnce reports whether the base must be kept from resending the call.
func (c *call) sentOnce() bool {
	return c.hasNonce || c.isWrite(c.headLimit != once.None) && !c.key.honoured
}

// limit returns what keeps the call from succeeding twice. Like isQuery it reads
// the body, so it is asked only once the answer matters.
func (c *call) limit() once.Limit {
	if c.body.Empty() || c.policy.Bodies == BodiesIgnored || !once.ReadsBody(c.req) {
		return once.Of(c.req, nil)
	}
	start, _ := c.body.Start(c.ctx, once.MaxBody)
	return once.Of(c.req, start)
}

// harmless reports whether the call may be executed twice.
func (c *call) harmless() bool {
	return !c.isWrite(c.limit() != once.None) || isQuery(c.req, &c.body, c.policy)
}

// safeToRepeat reports whether another attempt can neither execute the call twice
// nor fail because of the last.
func (c *call) safeToRepeat() bool {
	if c.limit() == once.Nonce && (c.series == nil || !c.series.prepared) {
		return c.outcome.unsent
	}
	return c.keyFailed || c.key.honoured || !c.outcome.mayHaveRun() || c.harmless()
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
