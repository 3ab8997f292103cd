//go:build go1.27

package replay

// From Go 1.27, HTTP/2 resends only what the server has not processed, so there
// is nothing to guard against; see resend_go126.go.

import (
	"net"
	"net/http"
)

type resendGuard struct{}

func (*resendGuard) writing() {}

func blindResend(_, _ net.Conn) bool { return false }

// Prepare returns the request to give the base in place of req, the Trace's attempt.
func (*Trace) Prepare(_ http.RoundTripper, req *http.Request) *http.Request { return req }
