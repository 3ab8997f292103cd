package polite

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"strings"

	"github.com/polite/polite/internal/graphql"
	"github.com/polite/polite/internal/idem"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/once"
	"github.com/polite/polite/internal/replay"
)

// safeMethod reports whether a method only reads, by IANA's registry.
func safeMethod(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace,
		"QUERY", "PROPFIND", "REPORT", "SEARCH":
		return true
	}
	return false
}

// idempotent reports whether sending a request twice does no more than sending
// it once, by RFC 9110, section 9.2.2.
func idempotent(method string) bool {
	return safeMethod(method) || method == http.MethodPut || method == http.MethodDelete
}

// isQuery reports whether req is surely a GraphQL query. It reads the body, so
// it is asked only once the answer matters.
func isQuery(req *http.Request, body *replay.Body, p *policy) bool {
	if req.Method != http.MethodPost || p.Bodies == BodiesIgnored {
		return false
	}
	document, whole := body.Start(req.Context(), graphql.MaxBody)
	return whole && graphql.OnlyReads(req, document)
}

// key is the idempotency key of a call. Unless it is optional, it is the same on
// every attempt.
type key struct {
	value    string
	add      string // the header to add it under; empty if the request has it
	honoured bool   // the server is said to deduplicate by it
	made     bool   // by this Transport
	optional bool   // made and not honoured, so that reviewKey may replace or drop it

	lastAnswer idem.Print // to this value
	repeated   bool       // that was the same as the one before
	stored     bool       // the server seems to keep its first answer to each value
}

// follow withdraws the trust in k, if that rested on a setting which p lacks.
func (k *key) follow(p *policy) {
	ownKey := !k.made && !isUntrusted(k.value)
	k.honoured = k.honoured && (ownKey || p.Keys == KeysTrusted)
}

// chooseKey decides the key of a call that does more than read.
func (c *call) chooseKey() key {
	req, p := c.req, c.policy
	trusted := p.Keys == KeysTrusted
	if value := carriedKey(req.Header, p.KeyHeader); value != "" {
		return key{value: value, honoured: trusted || !isUntrusted(value)}
	}
	if c.options.key != "" {
		return key{value: c.options.key, add: p.KeyHeader, honoured: true}
	}
	if p.Keys == KeysOff || req.Method != http.MethodPost && req.Method != http.MethodPatch {
		return key{}
	}
	if !trusted && c.body.Empty() && replay.InvitesResend(p.KeyHeader) {
		return key{} // a proxy written in Go would resend it, and has no body to stop it
	}
	if !trusted && c.headLimit == once.Nonce {
		return key{} // were the key rejected, the call could not be sent again without it
	}
	k := key{add: p.KeyHeader, honoured: trusted, made: true, optional: !trusted}
	switch passedOn := redirectedKey(req, p.KeyHeader); {
	case k.optional && c.transport.keyless.Has(idem.RouteOf(req)):
	case passedOn != "":
		k.value, k.lastAnswer = passedOn, idem.OfRedirect(req.Response)
	default:
		k.value = newKey(trusted)
	}
	if c.series != nil {
		return c.series.keyFor(c, k)
	}
	return k
}

// carriedKey returns the key that a request came with. Once the user has named
// the header, a key under another name is one that an SDK added and this server
// does not read.
func carriedKey(h http.Header, name string) string {
	value := headerValue(h, name)
	if value == "" && name == defaultKeyHeader {
		return headerValue(h, "X-Idempotency-Key")
	}
	return value
}

// redirectedKey returns the key of the hop that led to req, if req repeats that
// write on the same host. The client builds each hop from the original request,
// which never had the key.
func redirectedKey(req *http.Request, header string) string {
	hop := req.Response
	if hop == nil || !repeatsRequest(hop) || hop.Request == nil || hop.Request.URL == nil {
		return ""
	}
	if match.Host(hop.Request.URL) != match.Host(req.URL) {
		return ""
	}
	return headerValue(hop.Request.Header, header)
}

// repeatsRequest reports whether resp is a redirect that keeps method and body.
func repeatsRequest(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect
}

// followsWrite reports whether req is a redirect from a write that was executed,
// as opposed to one that a 307 or 308 has passed on.
func followsWrite(req *http.Request) bool {
	for ; req.Response != nil && req.Response.Request != nil; req = req.Response.Request {
		if from := req.Response.Request.Method; !idempotent(from) && from != req.Method {
			return true
		}
	}
	return false
}

// newKey returns a version 4 UUID, the form that most APIs accept.
//
// A key that is not trusted ends in a checksum of its 90 random bits, so that a
// Transport further on, even in another process, does not take it for a caller's
// promise that the server deduplicates.
func newKey(trusted bool) string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	start := fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:12])
	if trusted {
		return start + hex.EncodeToString(b[12:])
	}
	return start + keyChecksum(start)
}

func keyChecksum(start string) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(start)))
}

// isUntrusted reports whether value is from newKey(false).
func isUntrusted(value string) bool {
	const start, length = 28, 36
	return len(value) == length && value[start:] == keyChecksum(value[:start])
}

// addTo returns h with the key in it, and leaves h as it is.
func (k key) addTo(h http.Header) http.Header {
	if k.add == "" || k.value == "" {
		return h
	}
	keyed := make(http.Header, len(h)+1)
	maps.Copy(keyed, h)
	keyed[k.add] = []string{k.value}
	return keyed
}

// withoutResend returns the header of a write that net/http must not resend, and
// leaves h as it is. A key makes it resend one that has a GetBody or no body, so
// the latter's goes in lower case: the same to a server, but not to net/http.
// A blank key does nothing else, and is dropped.
func withoutResend(h http.Header, hasBody bool) http.Header {
	safe := h
	for name, values := range h {
		blank := len(values) == 0 || values[0] == ""
		if !replay.InvitesResend(name) || hasBody && !blank {
			continue
		}
		safe = maps.Clone(safe)
		delete(safe, name)
		if !blank {
			safe[strings.ToLower(name)] = values
		}
	}
	return safe
}

// keyConflict reports whether resp may say that the request's key is in use.
func keyConflict(resp *http.Response) bool {
	return resp.StatusCode == http.StatusConflict && !idem.Replayed(resp.Header)
}
