package politetest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// RoundTrip serves req in memory, whatever its URL. Both bodies are buffered
// whole. It returns the cause as soon as req's context ends, even if Handler is
// still running. A Handler that panics, with [http.ErrAbortHandler] for example,
// looks like a dropped connection: the error matches [io.ErrUnexpectedEOF].
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	body, err := readBody(req)
	if cause := context.Cause(ctx); cause != nil {
		return nil, cause
	}
	if err != nil {
		return nil, err
	}
	out, back := s.oneWay(), s.oneWay()
	if err := sleep(ctx, out); err != nil {
		return nil, err
	}
	resp, err := s.answer(asReceived(req, body))
	if err != nil {
		return nil, err
	}
	if err := sleep(ctx, back); err != nil {
		return nil, err
	}
	resp.Request = req
	if req.Method == http.MethodHead {
		resp.Body = http.NoBody
	}
	return resp, nil
}

func (s *Server) oneWay() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return (s.config.Latency + time.Duration(s.random.Float64()*float64(s.config.Jitter))) / 2
}

// readBody consumes and closes req's body.
func readBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	closeBody := sync.OnceFunc(func() { req.Body.Close() })
	defer closeBody()
	stop := context.AfterFunc(req.Context(), closeBody) // frees a stalled Read
	defer stop()
	return io.ReadAll(req.Body)
}

// asReceived returns req as a handler would see it after crossing a wire.
func asReceived(req *http.Request, body []byte) *http.Request {
	r := req.Clone(req.Context())
	r.Method = cmp.Or(req.Method, http.MethodGet)
	r.Host = cmp.Or(req.Host, req.URL.Host)
	r.RequestURI = req.URL.RequestURI()
	r.URL.Scheme, r.URL.Host, r.URL.User = "", "", nil
	r.URL.Path = cmp.Or(r.URL.Path, "/")
	r.Body, r.GetBody = io.NopCloser(bytes.NewReader(body)), nil
	r.ContentLength = int64(len(body))
	// A client may spell a map key as it likes; a server sees the canonical form.
	r.Header = make(http.Header, len(req.Header))
	for name, values := range req.Header {
		for _, value := range values {
			r.Header.Add(name, value)
		}
	}
	return r
}

func (s *Server) answer(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("politetest: handler panicked: %v: %w", p, io.ErrUnexpectedEOF)
			}
			done <- err
		}()
		s.ServeHTTP(recorder, r)
	}()
	select {
	case <-r.Context().Done():
	case err := <-done:
		if err != nil {
			return nil, err
		}
	}
	// An ended context wins, since it may be what made the handler return.
	if cause := context.Cause(r.Context()); cause != nil {
		return nil, cause
	}
	return recorder.Result(), nil
}
