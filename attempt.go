package polite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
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

	ctx := c.ctx
	once := c.write && !c.key.honoured
	var cancel context.CancelCauseFunc
	if once || c.policy.AttemptTimeout > 0 {
		ctx, cancel = context.WithCancelCause(ctx)
	}
	var conns *connTrace
	if c.write {
		conns = new(connTrace)
		if once {
			conns.stop, conns.url = cancel, c.req.URL
		}
		ctx = conns.attach(ctx)
	}
	req := c.req
	if c.write || cancel != nil || c.key.add != "" || req.Body != nil && req.Body != http.NoBody {
		req = req.WithContext(ctx)
		req.Body = body
		c.key.addTo(req)
		if once {
			req.GetBody = nil // so that net/http says why it would resend, and leaves it to us
		}
	}

	c.resp, c.err = roundTrip(c.settings.base, req, c.policy.AttemptTimeout, cancel)
	if conns != nil {
		if c.err != nil && conns.stopped.Load() {
			c.err = errResend // rather than the cancellation that did it
		}
		c.outcome.unsent = c.err != nil && conns.unsent(c.err)
		c.outcome.declined = c.outcome.unsent && conns.got.Load() > 0
		c.doubtful = c.doubtful || conns.resent()
	}
	if cancel != nil {
		afterBody(c.resp, func() { cancel(nil) })
	}
	return nil
}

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
	if resp.Request == nil {
		resp.Request = req
	}
	return resp, nil
}

// hasBody reports whether resp has a body that the caller is yet to finish. An
// upgraded connection does not count: wrapping it would hide its Write.
func hasBody(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// afterBody calls done once, when resp's body has ended or been closed.
func afterBody(resp *http.Response, done func()) {
	if !hasBody(resp) {
		done()
		return
	}
	resp.Body = &watchedBody{resp.Body, sync.OnceFunc(done)}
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
