package polite

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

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
	// Once the user has named the header, a key under another name is one that
	// an SDK added and this server does not read.
	if headerValue(req.Header, p.KeyHeader) != "" ||
		p.KeyHeader == defaultKeyHeader && headerValue(req.Header, "X-Idempotency-Key") != "" {
		return key{honoured: true}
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

// followsWrite reports whether req is a redirect from a write that was executed,
// as opposed to one that a 307 or 308 has passed on.
func followsWrite(req *http.Request) bool {
	for ; req.Response != nil && req.Response.Request != nil; req = req.Response.Request {
		if from := req.Response.Request.Method; from != "" && !idempotent(from) && from != req.Method {
			return true
		}
	}
	return false
}

// newKey returns a version 4 UUID, the one form that every API accepts.
func newKey() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// addTo gives req, a shallow copy, a header of its own with the key in it.
//
// Under two names, the mere presence of a key makes net/http resend a write when
// a reused connection dies. That would duplicate an untrusted write, and skip
// the queue, so those go in lower case: the same to a server, but not to net/http.
func (k key) addTo(req *http.Request) {
	resent := [...]string{"Idempotency-Key", "X-Idempotency-Key"}
	present := func(name string) bool { _, ok := req.Header[name]; return ok }
	if k.add == "" && (k.honoured || !slices.ContainsFunc(resent[:], present)) {
		return
	}
	header := make(http.Header, len(req.Header)+1)
	maps.Copy(header, req.Header)
	if k.add != "" {
		header[k.header] = []string{k.add}
	}
	for _, name := range resent {
		if values := header[name]; len(values) > 0 && values[0] != "" {
			header[strings.ToLower(name)] = values
		}
		delete(header, name)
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
