package e2e

// These tests are of what proves a write unsent under protocols and dialers that
// report less than net/http's own.

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func undialled(dial func() error) *http.Transport {
	return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, dial() }}
}

func TestWriteOverASilentProtocolIsNotRepeated(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
		"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { _, _ = io.Copy(io.Discard, conn) },
	}
	server.StartTLS()
	defer server.Close()
	defer server.CloseClientConnections()

	sent := 0
	config := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos = []string{"h2"}
	client := politeOver(t, &http.Transport{TLSClientConfig: config, TLSNextProto: map[string]func(string, *tls.Conn) http.RoundTripper{
		"h2": func(string, *tls.Conn) http.RoundTripper {
			return baseFunc(func(*http.Request) (*http.Response, error) { sent++; return nil, io.ErrUnexpectedEOF })
		},
	}}, polite.Policy{})
	for want := 1; want <= 2; want++ { // on a new connection, and then on a used one
		_, err := statusOf(client.Post(server.URL, "text/plain", strings.NewReader("pay")))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Equal(t, want, sent)
	}
}

func TestWriteWithNoConnectionIsSentAgain(t *testing.T) {
	dials := 0
	hangsUp := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		dials++
		conn, peer := net.Pipe()
		return conn, peer.Close()
	}}
	for target, base := range map[string]*http.Transport{
		"POST https://api.test/handshake": hangsUp,
		"POST http://api.test/cleartext":  undialled(func() error { dials++; return errors.New("no route") }),
	} {
		dials = 0
		underConfig(t, polite.Config{Base: base}, func(r *rig) {
			r.send(r.ctx, target, "pay")
			assert.Equal(r, 3, dials, target)
		})
	}
}

// The errors are worded as quic-go's are.
func TestWriteThatHTTP3RejectedIsSentAgain(t *testing.T) {
	const wrapped = "http3: Transport: cannot retry err [%s] after Request.Body was written; define Request.GetBody to avoid this error"
	for text, again := range map[string]bool{
		"H3_REQUEST_REJECTED": true, fmt.Sprintf(wrapped, "H3_REQUEST_REJECTED"): true,
		"H3_REQUEST_REJECTED (local)": false, "H3_REQUEST_CANCELLED": false,
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", fails(errors.New(text)))
			client := politeOver(r.T, baseFunc(func(req *http.Request) (*http.Response, error) {
				trace := httptrace.ContextClientTrace(req.Context())
				trace.GetConn("api.test:443")
				trace.GotConn(httptrace.GotConnInfo{Conn: new(net.UDPConn)})
				trace.WroteHeaderField(":method", []string{req.Method})
				trace.WroteHeaderField(":path", []string{req.URL.Path})
				return r.serve(req)
			}), polite.Policy{})
			_, err := statusOf(client.Post("https://api.test/a", "text/plain", strings.NewReader("pay")))
			assert.Equal(r, again, err == nil, text)
		})
	}
}
