package e2e

// net/http's HTTP/2 client resends requests by itself after some frames. Its
// server cannot be made to send them, so this file has a responder of its own.

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// From RFC 9113, sections 6 and 7.
const (
	wireData, wireHeaders, wireReset, wireSettings, wireGoAway = 0, 1, 3, 4, 7
	wireEndStream, wireAck, wireEndHeaders                     = 1, 1, 4
	wireProtocolError, wireInternalError, wireRefusedStream    = 1, 2, 7
)

func wireFrame(kind, flags byte, stream uint32, payload ...byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind))
	frame = binary.BigEndian.AppendUint32(append(frame, flags), stream)
	return append(frame, payload...)
}

func wireResetWith(code byte) func(uint32) []byte {
	return func(stream uint32) []byte { return wireFrame(wireReset, 0, stream, 0, 0, 0, code) }
}

// wireGoAwayUnseen says that no stream has been processed.
func wireGoAwayUnseen(uint32) []byte { return wireFrame(wireGoAway, 0, 0, make([]byte, 8)...) }

// wireResponder answers the first request with a frame of the test's choosing
// and the rest with 200. It counts the requests that it has read to the end.
func wireResponder(t *testing.T, first func(stream uint32) []byte) (*httptest.Server, *atomic.Int32) {
	received := new(atomic.Int32)
	serve := func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		const preface, status200 = 24, 0x88
		_, err := io.CopyN(io.Discard, conn, preface)
		for reply := wireFrame(wireSettings, 0, 0); err == nil; {
			var head [9]byte
			if _, err = conn.Write(reply); err != nil {
				return
			}
			if _, err = io.ReadFull(conn, head[:]); err != nil {
				return
			}
			_, err = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head[:])>>8))
			switch kind, flags, stream := head[3], head[4], binary.BigEndian.Uint32(head[5:]); {
			case kind == wireSettings && flags&wireAck == 0:
				reply = wireFrame(wireSettings, wireAck, 0)
			case kind != wireData && kind != wireHeaders || flags&wireEndStream == 0:
				reply = nil
			case received.Add(1) == 1:
				reply = first(stream)
			default:
				reply = wireFrame(wireHeaders, wireEndHeaders|wireEndStream, stream, status200)
			}
		}
	}
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": serve}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server, received
}

func TestWireHTTP2Resends(t *testing.T) {
	text := func() io.Reader { return strings.NewReader("pay") }
	stream := func() io.Reader { return struct{ io.Reader }{text()} }
	none := func() io.Reader { return nil }
	for _, tc := range []struct {
		name   string
		frame  func(uint32) []byte
		body   func() io.Reader
		keys   polite.KeyMode
		resent bool
	}{
		// A proxy can send these after the write was executed.
		{"PROTOCOL_ERROR", wireResetWith(wireProtocolError), text, polite.KeysSent, false},
		{"PROTOCOL_ERROR, stream", wireResetWith(wireProtocolError), stream, polite.KeysSent, false},
		{"PROTOCOL_ERROR, no body", wireResetWith(wireProtocolError), none, polite.KeysSent, false},
		{"PROTOCOL_ERROR, no key", wireResetWith(wireProtocolError), text, polite.KeysOff, false},
		{"PROTOCOL_ERROR, trusted", wireResetWith(wireProtocolError), text, polite.KeysTrusted, true},
		{"INTERNAL_ERROR", wireResetWith(wireInternalError), text, polite.KeysSent, false},
		// These promise that it was not.
		{"REFUSED_STREAM", wireResetWith(wireRefusedStream), text, polite.KeysSent, true},
		{"REFUSED_STREAM, stream", wireResetWith(wireRefusedStream), stream, polite.KeysSent, true},
		{"REFUSED_STREAM, no body", wireResetWith(wireRefusedStream), none, polite.KeysSent, true},
		{"GOAWAY", wireGoAwayUnseen, text, polite.KeysSent, true},
		{"GOAWAY, stream", wireGoAwayUnseen, stream, polite.KeysSent, true},
		{"GOAWAY, no body", wireGoAwayUnseen, none, polite.KeysSent, true},
		{"GOAWAY, no body, trusted", wireGoAwayUnseen, none, polite.KeysTrusted, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			server, received := wireResponder(t, tc.frame)
			client, err := polite.Wrap(server.Client(), polite.Config{Default: polite.Policy{Keys: tc.keys}})
			require.NoError(t, err)

			resp, err := client.Post(server.URL, "text/plain", tc.body())
			if err == nil {
				resp.Body.Close()
			}
			if tc.resent {
				assert.NoError(t, err)
				assert.EqualValues(t, 2, received.Load())
			} else {
				assert.Error(t, err)
				assert.EqualValues(t, 1, received.Load())
			}
		})
	}
}

// A middleware hides why net/http resends a write that has no body.
func TestWireHTTP2ResendsBehindAMiddleware(t *testing.T) {
	for name, tc := range map[string]struct {
		frame    func(uint32) []byte
		body     string
		received int
	}{
		"PROTOCOL_ERROR":          {wireResetWith(wireProtocolError), "pay", 1},
		"PROTOCOL_ERROR, no body": {wireResetWith(wireProtocolError), "", 1},
		"REFUSED_STREAM, no body": {wireResetWith(wireRefusedStream), "", 2},
		"GOAWAY":                  {wireGoAwayUnseen, "pay", 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, received := wireResponder(t, tc.frame)
			client := politeOver(t, baseFunc(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				req.URL.Path = "/v2" + req.URL.Path
				return server.Client().Transport.RoundTrip(req)
			}), polite.Policy{})

			_, err := statusOf(client.Post(server.URL+"/pay", "text/plain", strings.NewReader(tc.body)))
			assert.Equal(t, tc.received == 1, err != nil, "%v", err)
			assert.EqualValues(t, tc.received, received.Load())
		})
	}
}

// Servers answer 411, or try to decode a body, if the length is left out.
func TestWireWriteWithNoBodySaysSo(t *testing.T) {
	overBothProtocols(t, func(w http.ResponseWriter, req *http.Request) {
		if req.ContentLength != 0 || req.Header.Get("Content-Length") != "0" {
			w.WriteHeader(http.StatusLengthRequired)
		}
	}, func(t *testing.T, server *httptest.Server) {
		client := politeOver(t, server.Client().Transport, polite.Policy{})
		for range 2 {
			resp, err := client.Post(server.URL, "", nil)
			require.NoError(t, err)
			resp.Body.Close()
			assert.Equal(t, http.StatusOK, resp.StatusCode)
			assert.Nil(t, resp.Request.Body)
		}
	})
}

// This one is for the race detector.
func TestWireWriteWithNoBodyIsCancelledAtAnyMoment(t *testing.T) {
	overBothProtocols(t, func(_ http.ResponseWriter, req *http.Request) {
		<-req.Context().Done()
	}, func(t *testing.T, server *httptest.Server) {
		client := politeOver(t, server.Client().Transport, polite.Policy{})
		for _, field := range []string{":method", ":path", "user-agent"} {
			server.Client().CloseIdleConnections()
			ctx, cancel := context.WithCancel(t.Context())
			ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
				WroteHeaderField: func(name string, _ []string) {
					if name == field || name == "Host" {
						cancel()
					}
				},
			})
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
			require.NoError(t, err)
			_, err = statusOf(client.Do(req))
			assert.ErrorIs(t, err, context.Canceled)
			cancel()
		}
		client.Timeout = 20 * time.Millisecond
		_, err := statusOf(client.Post(server.URL, "", nil))
		assert.True(t, os.IsTimeout(err), "%v", err)
	})
}

// A base may make requests of its own with the call's context, and so with its
// trace. They must not be taken for resends.
func TestWireBaseFetchesAToken(t *testing.T) {
	for major := 1; major <= 2; major++ {
		for _, size := range []int{0, 10} {
			tokens, api := wireServe(t, major, make([]wireWrite, 2)), wireServe(t, major, []wireWrite{{size: size}})
			inner := api.Client().Transport
			fetchToken := func(ctx context.Context) {
				req, err := http.NewRequestWithContext(ctx, http.MethodPost, tokens.URL+"/1", nil)
				require.NoError(t, err)
				resp, err := inner.RoundTrip(req)
				require.NoError(t, err)
				resp.Body.Close()
			}
			transport, err := polite.New(polite.Config{Base: baseFunc(func(req *http.Request) (*http.Response, error) {
				fetchToken(req.Context())
				defer fetchToken(req.Context()) // as after a 401
				return inner.RoundTrip(req)
			})})
			require.NoError(t, err)

			resp, err := transport.RoundTrip(wireRequest(t, api.URL, &api.writes[0], new(atomic.Int64)))
			require.NoError(t, err)
			resp.Body.Close()
			tokens.stop()
			api.stop()
			assert.EqualValues(t, 1, api.writes[0].arrivals.Load())
		}
	}
}
