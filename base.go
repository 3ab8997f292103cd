package polite

// This file finds the transport that sends an attempt, and lets Transports in one
// chain know of each other.

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/polite/polite/internal/replay"
)

// stockTransport is http.DefaultTransport before any program has replaced it.
var stockTransport = http.DefaultTransport

// baseFor returns the base for a call that is made beneath outer, which may be nil.
func (t *Transport) baseFor(s *settings, outer *outerAttempt) (base http.RoundTripper, isDefault bool) {
	switch {
	case s.base != nil:
		return s.base, false
	case http.DefaultTransport == t, outer.viaDefault():
		return s.formerDefault, false // the present one leads back here
	}
	return http.DefaultTransport, true
}

// CloseIdleConnections closes the base transport's idle connections, if it can.
func (t *Transport) CloseIdleConnections() {
	s, err := t.current()
	if err != nil {
		return
	}
	base := s.base
	if base == nil {
		base = s.formerDefault
		if t.closing.CompareAndSwap(false, true) { // or else the default has led back here
			defer t.closing.Store(false)
			base = http.DefaultTransport
		}
	}
	(&http.Client{Transport: base}).CloseIdleConnections()
}

// An outerAttempt tells a Transport that it is beneath another, or beneath itself.
// It is an attempt in progress, and rides on that attempt's context.
type outerAttempt struct {
	transport *Transport
	req       *http.Request
	toDefault bool          // it was given to http.DefaultTransport
	outer     *outerAttempt // nil for the outermost
	ended     atomic.Bool   // the context may outlive it
}

type outerAttemptKey struct{}

// outerAttemptOf returns the innermost attempt that a call with ctx is beneath, or nil.
func outerAttemptOf(ctx context.Context) *outerAttempt {
	if a, ok := ctx.Value(outerAttemptKey{}).(*outerAttempt); ok && !a.ended.Load() {
		return a
	}
	return nil
}

// sends reports whether req is the attempt's own, rather than one that a
// middleware makes on the side.
func (a *outerAttempt) sends(req *http.Request) bool {
	return req.URL != nil && replay.Same(a.req, req.Method, req.URL.EscapedPath())
}

func (a *outerAttempt) viaDefault() bool {
	return a != nil && (a.toDefault || a.outer.viaDefault())
}

// cameBack reports whether t gave req to http.DefaultTransport, which wraps t.
func (a *outerAttempt) cameBack(t *Transport, req *http.Request) bool {
	return a != nil && (a.transport == t && a.toDefault && a.sends(req) || a.outer.cameBack(t, req))
}
