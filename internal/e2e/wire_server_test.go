package e2e

// This file is a TLS server that executes writes and misbehaves on request.

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A wireFate is what the server does with the first attempt of a write.
type wireFate string

const (
	wireServed     wireFate = "served"
	wireCutBefore  wireFate = "cut before it is read"
	wireCutUpload  wireFate = "cut during the upload"
	wireCutRunning wireFate = "cut during execution"
	wireCutAfter   wireFate = "cut during the response"
	wireAborted    wireFate = "aborted after execution"
	wireFailed     wireFate = "500 after execution"
	wireLastOnConn wireFate = "GOAWAY or Connection: close"
	wireRefused    wireFate = "429"
	wireEarly      wireFate = "429 before the upload is read"
	wireStalled    wireFate = "429 with a stalled body"
	wireEndless    wireFate = "429 with an endless body"
)

// A wireWrite is one call, as planned and as the server saw it.
type wireWrite struct {
	id      int
	fate    wireFate
	size    int
	stream  bool // it has no GetBody
	trusted bool // the server deduplicates it by key, and the client knows

	arrivals atomic.Int32
	executed atomic.Int32
	keys     sync.Map // that were executed
}

func (w *wireWrite) payload() []byte {
	block := make([]byte, min(w.size, 251))
	for i, random := 0, rand.NewPCG(uint64(w.id), 0); i < len(block); i++ {
		block[i] = byte(random.Uint64())
	}
	return bytes.Repeat(block, w.size/251+1)[:w.size]
}

type wireServer struct {
	*httptest.Server
	t        *testing.T
	writes   []wireWrite
	handling sync.RWMutex // read-locked by handlers, which can outlast Close
}

type wireConnKey struct{}

func wireServe(t *testing.T, major int, writes []wireWrite) *wireServer {
	s := &wireServer{t: t, writes: writes}
	s.Server = httptest.NewUnstartedServer(s)
	s.EnableHTTP2 = major == 2
	s.TLS = &tls.Config{CurvePreferences: []tls.CurveID{tls.X25519}} // the cheapest, for thousands of handshakes
	s.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	s.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, wireConnKey{}, conn.(*tls.Conn).NetConn())
	}
	s.StartTLS()
	return s
}

// stop returns once nothing more can be executed.
func (s *wireServer) stop() {
	s.CloseClientConnections()
	s.Close()
	s.handling.Lock()
	defer s.handling.Unlock()
	s.Server = nil
}

func (s *wireServer) ServeHTTP(rw http.ResponseWriter, req *http.Request) {
	s.handling.RLock()
	defer s.handling.RUnlock()
	id, err := strconv.Atoi(req.URL.Path[1:])
	if !assert.NoError(s.t, err) {
		return
	}
	w, fate := &s.writes[id], wireServed
	if w.arrivals.Add(1) == 1 {
		fate = w.fate
	}
	conn := req.Context().Value(wireConnKey{}).(net.Conn)

	switch fate {
	case wireCutUpload:
		_, _ = io.CopyN(io.Discard, req.Body, int64(w.size/2))
		fallthrough
	case wireCutBefore:
		_ = conn.Close()
		return
	case wireEarly:
		wireRefuse(rw, req, fate)
		return
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // another write's fate has cut the connection
	}
	assert.True(s.t, bytes.Equal(w.payload(), body), "write %d arrived changed: %d bytes of %d", id, len(body), w.size)
	if fate == wireRefused || fate == wireStalled || fate == wireEndless {
		wireRefuse(rw, req, fate)
		return
	}

	if fate == wireCutRunning {
		_ = conn.Close()
	}
	if _, seen := w.keys.LoadOrStore(req.Header.Get("Idempotency-Key"), true); !seen || !w.trusted {
		w.executed.Add(1)
	}
	switch fate {
	case wireCutAfter:
		_ = http.NewResponseController(rw).Flush()
		_ = conn.Close()
	case wireAborted:
		panic(http.ErrAbortHandler)
	case wireFailed:
		rw.WriteHeader(http.StatusInternalServerError)
	case wireLastOnConn:
		rw.Header().Set("Connection", "close")
	}
	_, _ = io.WriteString(rw, req.URL.Path)
}

func wireRefuse(rw http.ResponseWriter, req *http.Request, fate wireFate) {
	rw.Header().Set("Retry-After-Ms", "1")
	rw.WriteHeader(http.StatusTooManyRequests)
	switch fate {
	case wireStalled:
		_ = http.NewResponseController(rw).Flush()
		<-req.Context().Done()
	case wireEndless:
		var err error
		for chunk := make([]byte, 16<<10); err == nil; {
			_, err = rw.Write(chunk)
		}
	}
}
