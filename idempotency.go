package polite

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/polite/polite/internal/match"
)

// idempotent reports whether sending a request twice does no more than sending
// it once, by RFC 9110, section 9.2.2.
func idempotent(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

// key is the idempotency key of a call, the same on every attempt.
type key struct {
	header   string
	add      string // the value to add; empty if none, or if the request has one
	honoured bool   // the server is said to deduplicate by it
}

// keyFor decides a call's key. chosen is the one from WithIdempotencyKey.
func keyFor(req *http.Request, p *policy, chosen string) key {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return key{}
	}
	for _, name := range [...]string{p.KeyHeader, "Idempotency-Key", "X-Idempotency-Key"} {
		if headerValue(req.Header, name) != "" {
			return key{honoured: true}
		}
	}
	if chosen != "" {
		return key{p.KeyHeader, chosen, true}
	}
	if p.Keys == KeysOff || req.Method != http.MethodPost && req.Method != http.MethodPatch {
		return key{}
	}
	value := redirectedKey(req, p.KeyHeader)
	if value == "" {
		value = newKey()
	}
	return key{p.KeyHeader, value, p.Keys == KeysTrusted}
}

// redirectedKey returns the key of the hop that led to req, if req repeats that
// write on the same host. The client builds each hop from the original request,
// which never had the key.
func redirectedKey(req *http.Request, header string) string {
	hop := req.Response
	if hop == nil || hop.Request == nil || hop.Request.URL == nil || match.Host(hop.Request.URL) != match.Host(req.URL) {
		return ""
	}
	if hop.StatusCode != http.StatusTemporaryRedirect && hop.StatusCode != http.StatusPermanentRedirect {
		return ""
	}
	return headerValue(hop.Request.Header, header)
}

// newKey returns a version 4 UUID, the one form that every API accepts.
func newKey() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// resendHeaders are the map keys whose mere presence makes net/http resend a
// write by itself when a reused connection dies.
func resendHeaders() [2]string { return [...]string{"Idempotency-Key", "X-Idempotency-Key"} }

// addTo gives req, a shallow copy, a header of its own with the key in it,
// and without a blank one.
func (k key) addTo(req *http.Request) {
	blank := func(name string) bool { _, ok := req.Header[name]; return ok && headerValue(req.Header, name) == "" }
	resends := resendHeaders()
	if k.add == "" && (k.honoured || !slices.ContainsFunc(resends[:], blank)) {
		return
	}
	header := make(http.Header, len(req.Header)+1)
	maps.Copy(header, req.Header)
	name := k.header
	for _, resend := range resends {
		delete(header, resend) // blank, or it would be the caller's key
		if name == resend {
			// The server cannot tell the difference, but net/http can. Its
			// resend would duplicate an untrusted write, and skip the queue.
			name = strings.ToLower(name)
		}
	}
	if k.add != "" {
		header[name] = []string{k.add}
	}
	req.Header = header
}

// safeToRepeat reports whether another attempt cannot execute the call twice.
func (c *call) safeToRepeat() bool {
	return !c.write || c.key.honoured || !c.outcome.mayHaveRun()
}

// keyInUse reports whether the server is still working on an earlier attempt
// of this call. A 409 at any other time is the application's own.
func (c *call) keyInUse() bool {
	return c.doubtful && c.key.honoured && c.resp.StatusCode == http.StatusConflict &&
		!strings.EqualFold(headerValue(c.resp.Header, "Idempotent-Replayed"), "true")
}

// connTrace finds out whether a request can have left the process. Its error
// cannot tell: a failed dial may belong to net/http's own resend.
type connTrace struct {
	asked atomic.Bool
	got   atomic.Int32
}

func traceConns(ctx context.Context) (context.Context, *connTrace) {
	t := new(connTrace)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { t.asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { t.got.Add(1) },
	}), t
}

// neverConnected is false for a base that reports nothing, which proves nothing.
func (t *connTrace) neverConnected() bool { return t.asked.Load() && t.got.Load() == 0 }

// resent reports whether net/http sent the request more than once.
func (t *connTrace) resent() bool { return t.got.Load() > 1 }
