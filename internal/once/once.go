// Package once recognises requests that can succeed only once. Sending one again
// does no harm to the server, but replaces a true answer with a false one: a PUT
// that was applied comes back as a 412, and a 429 as a 401.
package once

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// A Limit is what keeps a request from succeeding twice. A greater one is
// used up sooner.
type Limit int8

// The values of Limit.
const (
	None         Limit = iota
	Precondition       // used up once the request has been executed
	Nonce              // used up once it has arrived, since it is checked before any rate
)

// MaxBody is as much of a body as is worth showing to [Of].
const MaxBody = 256 << 10

// Names are matched in lower case, with "_" and "-" left out.
var (
	// RFC 9110's and WebDAV's, and the forms that object stores give them.
	preconditionHeader = regexp.MustCompile(`^if$|^(x(amz|goog|ms|oss|cos|obs)?)?if(match|nonematch|(un)?modifiedsince|scheduletag|(meta)?generation|sequencenumber|tags)` +
		`|forbidoverwrite$|^xamzwriteoffsetbytes$|^xmsblobcondition|expectedversion$`)

	// Cloud Storage, Elasticsearch, Consul, etcd and CouchDB.
	preconditionParam = regexp.MustCompile(`^(if(meta)?generation(not)?match|if(none)?match|ifseqno|cas|prev(exist|index|value)|rev|etag)$`)

	nonceHeader = regexp.MustCompile(`nonce|^dpop$|^xwsse$|^(x.*|npm)otp$`)

	// OAuth 1, Digest, Hawk, EdgeGrid, RFC 9421 and Kerberos.
	nonceInCredential = regexp.MustCompile(`(?i)nonce(_str)?\s*=\s*[^\s=]|^\s*negotiate\s`)

	nonceParam    = regexp.MustCompile(`^(signature|auth|api|x.*)?nonce(str)?$`)
	signatureName = regexp.MustCompile(`signature|^(.*(api|access))?(sig|sign|hmac|authent)$`)

	// WS-Security's.
	nonceElement = regexp.MustCompile(`<(\w+:)?Nonce[\s>]`)
)

func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// Of returns the limit that req's header, URL and body show. The body may be
// its start only, or nil. A precondition on a read limits nothing, which is
// for the caller to say.
func Of(req *http.Request, body []byte) Limit {
	var f findings
	for name, values := range req.Header {
		if len(values) > 0 && values[0] != "" {
			f.header(plain(name), values[0])
		}
	}
	query := req.URL.Query()
	for name := range query {
		f.param(plain(name))
		f.precondition = f.precondition || preconditionParam.MatchString(plain(name))
	}
	creates := query.Get("op_type") == "create" || strings.Contains(req.URL.Path, "/_create/") // Elasticsearch
	f.precondition = f.precondition || creates
	f.body(body)

	switch {
	case f.nonce, f.bareNonce && f.signed:
		return Nonce
	case f.precondition:
		return Precondition
	}
	return None
}

// ReadsBody reports whether req's body is of a type that [Of] can learn from.
func ReadsBody(req *http.Request) bool {
	var f findings
	f.header("contenttype", req.Header.Get("Content-Type"))
	return f.format != ""
}

type findings struct {
	precondition bool
	nonce        bool
	bareNonce    bool // a parameter of that name, which guards against replay only if it is signed
	signed       bool
	format       string // of the body
}

func (f *findings) header(name, value string) {
	switch name {
	case "authorization", "proxyauthorization", "signatureinput", "signature":
		f.nonce = f.nonce || nonceInCredential.MatchString(value)
		f.signed = f.signed || name == "signature"
	case "contenttype":
		value = strings.ToLower(value)
		f.nonce = f.nonce || strings.Contains(value, "application/jose+json") // ACME, RFC 8555
		for _, format := range []string{"json", "urlencoded", "xml"} {
			if strings.Contains(value, format) {
				f.format = format
			}
		}
	case "overwrite":
		f.precondition = f.precondition || strings.EqualFold(value, "F")
	case "xwpnonce": // WordPress's lasts for a day
	default:
		f.precondition = f.precondition || preconditionHeader.MatchString(name)
		f.nonce = f.nonce || nonceHeader.MatchString(name)
		f.signed = f.signed || signatureName.MatchString(name)
	}
}

func (f *findings) param(name string) {
	f.nonce = f.nonce || name == "oauthnonce" || name == "clientassertion" // RFC 7523's has a jti
	f.bareNonce = f.bareNonce || nonceParam.MatchString(name)
	f.signed = f.signed || signatureName.MatchString(name)
}

func (f *findings) body(body []byte) {
	switch f.format {
	case "urlencoded":
		form, _ := url.ParseQuery(string(body)) // what could be read is enough
		for name := range form {
			f.param(plain(name))
		}
	case "xml":
		f.nonce = f.nonce || nonceElement.Match(body)
	case "json":
		dec := json.NewDecoder(bytes.NewReader(body))
		if open, _ := dec.Token(); open != json.Delim('{') {
			return
		}
		for dec.More() { // member by member, since body may be only a start
			name, _ := dec.Token()
			var value json.RawMessage
			if dec.Decode(&value) != nil {
				return
			}
			f.member(plain(fmt.Sprint(name)), value)
		}
	}
}

// member looks for the version that a change builds on, in Kubernetes, CouchDB and Google's APIs.
func (f *findings) member(name string, value json.RawMessage) {
	f.param(name)
	var base struct{ ResourceVersion string }
	switch name { // a value of another type is no version
	case "metadata":
		_ = json.Unmarshal(value, &base)
	case "rev", "etag":
		_ = json.Unmarshal(value, &base.ResourceVersion)
	}
	f.precondition = f.precondition || base.ResourceVersion != ""
}
