package replay

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
)

// HTTP/2 resends a request after a graceful GOAWAY, which proves that it was not
// executed, and after a PROTOCOL_ERROR, which does not. It says which it was only
// when it cannot resend, for want of a GetBody, and a request with no body it
// always can. Sending an empty body instead would drop "Content-Length: 0",
// which servers need. So the request gains a body once its length is settled.
//
// That rests on how one release of net/http reads the request. Under any other,
// and behind a middleware, the Trace stops the resend whatever its reason.
const bodilessRelease = "go1.26"

// Bodiless returns the request to give base in place of req, the Trace's attempt,
// so that it may be repeated after a graceful GOAWAY even if it has no body.
func (t *Trace) Bodiless(base http.RoundTripper, req *http.Request) *http.Request {
	_, direct := base.(*http.Transport)
	if !direct || t.stop == nil || !isEmpty(req.Body) || !strings.HasPrefix(runtime.Version(), bodilessRelease) {
		return req
	}
	ctx := req.Context()
	t.bodiless = req.WithContext(orderedContext{ctx, &t.mu})
	if cancel := req.Cancel; cancel != nil { //nolint:staticcheck // Client.Timeout sets it
		t.bodiless.Cancel = nil //nolint:staticcheck // every cancellation must go by the context
		go func() {
			select {
			case <-cancel:
				t.stop(context.Canceled)
			case <-ctx.Done():
			}
		}()
	}
	t.cancelled = ctx.Err
	return t.bodiless
}

// pretendBody runs under t.mu, while net/http writes the header.
func (t *Trace) pretendBody() {
	if t.bodiless != nil && t.cancelled() == nil {
		t.bodiless.Body = io.NopCloser(http.NoBody)
	}
}

// An orderedContext keeps pretendBody from racing with a cancelled RoundTrip,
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
