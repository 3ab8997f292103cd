//go:build !go1.27

package replay

// Go 1.26 resends an HTTP/2 request after a graceful GOAWAY, which proves that it
// was not executed, and also after RST_STREAM(PROTOCOL_ERROR), which a proxy can
// send once the write has run. This file stops the second, and goes with Go 1.26.
//
// net/http says which it was only when it cannot resend, for want of a GetBody,
// and a request with no body it always can. Sending an empty body instead would
// drop "Content-Length: 0", which servers need. So the request gains a body once
// its length is settled. Behind a middleware that cannot be done, and the Trace
// stops the resend whatever its reason.

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
)

// A resendGuard is a part of a Trace, and shares its lock.
type resendGuard struct {
	bodiless  *http.Request
	cancelled func() error
}

// blindResend reports whether a write that is pending on one connection and is
// now given another may have run. REFUSED_STREAM keeps the connection it has, and
// HTTP/3 resends only what was rejected.
func blindResend(pending, next net.Conn) bool {
	if pending == next {
		return false
	}
	_, quic := pending.LocalAddr().(*net.UDPAddr)
	return !quic
}

// Prepare returns the request to give base in place of req, the Trace's attempt,
// so that it may be repeated after a graceful GOAWAY even if it has no body.
func (t *Trace) Prepare(base http.RoundTripper, req *http.Request) *http.Request {
	if _, direct := base.(*http.Transport); !direct || t.stop == nil || !isEmpty(req.Body) {
		return req
	}
	ctx := req.Context()
	req = req.WithContext(orderedContext{ctx, &t.mu})
	if cancel := req.Cancel; cancel != nil { //nolint:staticcheck // Client.Timeout sets it
		req.Cancel = nil //nolint:staticcheck // every cancellation must go by the context
		go func() {
			select {
			case <-cancel:
				t.stop(context.Canceled)
			case <-ctx.Done():
			}
		}()
	}
	t.guard = resendGuard{req, ctx.Err}
	return req
}

// writing is called while net/http writes the request's HTTP/2 header.
func (g *resendGuard) writing() {
	if g.bodiless != nil && g.cancelled() == nil {
		g.bodiless.Body = io.NopCloser(http.NoBody)
	}
}

// An orderedContext keeps writing from racing with a cancelled RoundTrip,
// which does not wait for the header to be written but does call Err.
type orderedContext struct {
	context.Context
	mu *sync.Mutex
}

func (c orderedContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Context.Err()
}
