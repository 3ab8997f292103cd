package polite

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
)

// connTrace finds out whether a request can have left the process. Its error
// cannot tell: a failed dial may belong to net/http's own resend.
//
// The base may make other requests with the same context, say for a token.
type connTrace struct {
	// stop, if not nil, ends a resend that could execute the request twice.
	stop context.CancelCauseFunc
	url  *url.URL

	asked      atomic.Bool
	got        atomic.Int32
	wrote      atomic.Bool // a header of any request
	latest     atomic.Pointer[net.Conn]
	unanswered atomic.Pointer[net.Conn] // on which the request went out over HTTP/2
	stopped    atomic.Bool
}

var errResend = errors.New("polite: the server reset or gave up the HTTP/2 stream")

func (t *connTrace) attach(ctx context.Context) context.Context {
	trace := &httptrace.ClientTrace{GetConn: func(string) { t.asked.Store(true) }, GotConn: t.gotConn}
	if t.stop != nil {
		trace.WroteHeaderField = t.wroteField
		trace.GotFirstResponseByte = func() { t.unanswered.Store(nil) }
	}
	return httptrace.WithClientTrace(ctx, trace)
}

func (t *connTrace) wroteField(name string, values []string) {
	t.wrote.Store(true)
	if name != ":path" {
		return
	}
	if path, _, _ := strings.Cut(values[0], "?"); path == cmp.Or(t.url.EscapedPath(), "/") {
		t.unanswered.Store(t.latest.Load())
	}
}

// gotConn stops net/http from resending after RST_STREAM(PROTOCOL_ERROR), which
// a proxy can send once the write has run. That always takes another connection,
// whereas REFUSED_STREAM keeps the one it has. It also stops a second try after
// an unusable connection, for which net/http takes the body that it has closed.
func (t *connTrace) gotConn(info httptrace.GotConnInfo) {
	again, conn := t.got.Add(1) > 1, t.unanswered.Load()
	t.latest.Store(&info.Conn)
	if t.stop != nil && again && (!t.wrote.Load() || conn != nil && *conn != info.Conn) {
		t.stopped.Store(true)
		t.stop(errResend)
	}
}

// unsent reports whether the request that ended in err cannot have been
// executed. It is false for a base that reports nothing, which proves nothing.
// net/http gives the HTTP/2 cases as text only; should that change, a write
// fails that could have been repeated.
func (t *connTrace) unsent(err error) bool {
	if t.got.Load() == 0 {
		return t.asked.Load()
	}
	if t.stopped.Load() {
		return !t.wrote.Load()
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	return says("cannot rewind body") || // its connection was unusable
		says("cannot retry err [") && (says("graceful shutdown GOAWAY]") || says("; REFUSED_STREAM;"))
}

// resent reports whether net/http sent the request more than once.
func (t *connTrace) resent() bool { return t.got.Load() > 1 }
