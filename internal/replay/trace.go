package replay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
)

var errResend = errors.New("polite: the connection or stream failed after the request was sent")

// A Trace finds out whether an attempt of a write can have been executed. Its
// error cannot tell: a failed dial may belong to net/http's own resend.
//
// The base may make other requests with the same context, say for a token, so
// the write is known by its key or, over HTTP/2, by its method and path.
type Trace struct {
	req  *http.Request
	key  string
	stop context.CancelCauseFunc // if not nil, ends a resend

	mu        sync.Mutex
	asks      int      // for a connection
	cleartext bool     // the latest was for one without TLS
	handshake error    // that failed
	conns     int      // that were got
	conn      net.Conn // the latest
	method    string   // of the HTTP/2 request being written; empty for HTTP/1
	wrote     bool     // a header of any request
	sends     int      // of the write
	pending   net.Conn // on which the write went out, until it is answered
	http2     bool     // it went out over HTTP/2
	earlier   bool     // the write may have gone out before the latest request
	stopped   bool
	over      bool
	guard     resendGuard
}

// NewTrace returns a Trace of req, which carries key if that is not empty, and
// the context to send it with. If stop is not nil it must cancel ctx, and is
// called when net/http is about to resend a request that may have been executed.
func NewTrace(ctx context.Context, req *http.Request, key string, stop context.CancelCauseFunc) (*Trace, context.Context) {
	t := &Trace{req: req, key: key, stop: stop}
	return t, httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              t.getConn,
		TLSHandshakeDone:     t.shookHands,
		GotConn:              t.gotConn,
		WroteHeaderField:     t.wroteField,
		GotFirstResponseByte: t.gotAnswer,
	})
}

// Same reports whether a request with the given method and path is req, which a
// middleware may have sent to another host or under another prefix.
func Same(req *http.Request, method, path string) bool {
	own := strings.Trim(req.URL.EscapedPath(), "/")
	path = strings.Trim(path, "/")
	prefixed := strings.HasSuffix(path, "/"+own) || strings.HasSuffix(own, "/"+path)
	return cmp.Or(method, http.MethodGet) == cmp.Or(req.Method, http.MethodGet) && (path == own || prefixed)
}

func (t *Trace) getConn(addr string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	u := t.req.URL
	t.asks++
	t.cleartext = u.Scheme == "http" && addr == net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))
}

func (t *Trace) shookHands(_ tls.ConnectionState, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handshake = err
}

// gotConn stops HTTP/2 from resending a write that may have run. It also stops a
// second try after an unusable connection, for which net/http takes the body that
// it has closed.
func (t *Trace) gotConn(info httptrace.GotConnInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns++
	anonymous := t.wrote && t.key == "" && t.method == ""
	t.earlier = t.earlier || t.sends > 0 || anonymous
	t.conn, t.method = info.Conn, ""
	moved := t.pending != nil && t.http2 && blindResend(t.pending, info.Conn)
	unusable := t.conns > 1 && !t.wrote && !isEmpty(t.req.Body)
	if t.stop != nil && !t.over && (moved || unusable) {
		t.stopped = true
		t.stop(errResend)
	}
}

func (t *Trace) wroteField(name string, values []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wrote = true
	if t.over || len(values) == 0 {
		return
	}
	switch {
	case name == ":method":
		t.method = values[0]
	case name == ":path":
		path, _, _ := strings.Cut(values[0], "?")
		if Same(t.req, t.method, path) {
			t.sent()
		}
	case t.key != "" && values[0] == t.key:
		t.wroteKey(name)
	}
}

// wroteKey stops HTTP/1 from resending on the strength of the key, as it does if
// a middleware has given the request a GetBody. Cancelling would come too late,
// but the connection is this request's alone and the header is not yet flushed.
func (t *Trace) wroteKey(name string) {
	if t.pending != nil && t.pending == t.conn {
		return // this send has been noted
	}
	if t.stop != nil && t.pending != nil && t.method == "" && InvitesResend(name) {
		t.stopped = true
		t.stop(errResend)
		_ = t.conn.Close() // the attempt fails either way
		return
	}
	t.sent()
}

// InvitesResend reports whether the mere presence of a header under this exact
// name makes net/http resend a write when a reused connection dies.
func InvitesResend(name string) bool {
	return name == "Idempotency-Key" || name == "X-Idempotency-Key"
}

func (t *Trace) sent() {
	t.sends++
	t.pending, t.http2 = t.conn, t.method != ""
	if t.http2 {
		t.guard.writing()
	}
}

func (t *Trace) gotAnswer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending = nil
}

// A Delivery is what is known of an attempt's way to the server.
type Delivery struct {
	Unsent   bool // it cannot have been executed
	Declined bool // and a connection turned it down, which is routine
	Resent   bool // the base sent it more than once
}

// End ends the trace with the base's error, and returns the error to report.
// A base that reports nothing proves nothing.
func (t *Trace) End(err error) (Delivery, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
	d := Delivery{Resent: t.sends > 1}
	switch {
	case err == nil:
	case t.conns == 0:
		d.Unsent = t.neverConnected(err)
	case t.stopped:
		d.Unsent, err = !t.wrote, errResend // rather than the cancellation that did it
	default:
		d.Unsent = !t.earlier && saysUnprocessed(err)
	}
	d.Declined = d.Unsent && t.conns > 0
	return d, err
}

// neverConnected reports whether an attempt that ended in err, and was not seen to
// get a connection, really had none. A protocol installed with TLSNextProto need
// not report its connections, so over TLS it takes a failed dial to prove that.
func (t *Trace) neverConnected(err error) bool {
	return t.asks == 1 && !t.wrote && (t.cleartext || Undialled(err) || errors.Is(err, t.handshake))
}

// Undialled reports whether err is a failure to connect. That alone does not prove
// a request unsent, since the dial may have been for net/http's own resend.
func Undialled(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	return unresolved || ok && slices.Contains([]string{"dial", "proxyconnect", "socks connect"}, op.Op)
}

// saysUnprocessed reports whether err is one by which net/http or quic-go knows
// that the server did not take the request up. They go by text, which is all that
// net/http gives; should it change, a write fails that could have been repeated.
func saysUnprocessed(err error) bool {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	unusable := says("cannot rewind body") || says("http: server closed idle connection")
	declined := says("graceful shutdown GOAWAY]") || says("; REFUSED_STREAM;")
	rejected := says("H3_REQUEST_REJECTED") && !says("H3_REQUEST_REJECTED (local)") // RFC 9114, section 4.1.1
	return unusable || rejected || says("cannot retry err [") && declined
}
