package replay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

// MaxCopy is the longest stream that is copied for another attempt.
const MaxCopy = 1 << 20

// catchUp is how long Replayable waits for the unsent rest of a stream.
const catchUp = time.Second

var errSpent = errors.New("polite: the request body cannot be sent again")

// A Body hands a request's body to one attempt after another. The zero value
// is the body of a request that has none.
//
// Its methods belong to the goroutine that runs the call. The readers that it
// hands out may be used from any other, also after Close.
type Body struct {
	first   io.ReadCloser // what the first attempt gets
	getBody func() (io.ReadCloser, error)
	stream  *stream // first, if a copy is being taken
	taken   bool    // first is no longer ours to close
}

// Of takes charge of req's body without reading it or changing req.
func Of(req *http.Request) Body {
	b := Body{first: req.Body, getBody: req.GetBody}
	if !isEmpty(req.Body) && req.GetBody == nil && req.ContentLength <= MaxCopy {
		limit := MaxCopy
		if req.ContentLength > 0 {
			limit = int(req.ContentLength)
		}
		b.stream = &stream{tape: newTape(req.Body, limit), body: req.Body, length: req.ContentLength}
		b.first = b.stream
	}
	return b
}

func isEmpty(body io.ReadCloser) bool { return body == nil || body == http.NoBody }

// Next returns the body for the next attempt, whose base must close it.
// After the first, it fails unless Replayable has reported true.
func (b *Body) Next() (io.ReadCloser, error) {
	switch {
	case !b.taken || isEmpty(b.first):
		b.taken = true
		return b.first, nil
	case b.getBody != nil:
		return b.getBody()
	case b.stream != nil:
		if whole, ok := b.stream.whole(); ok {
			return io.NopCloser(bytes.NewReader(whole)), nil
		}
	}
	return nil, errSpent
}

// Replayable reports whether Next can give a complete, identical body. If an
// attempt left part of a stream unread, it reads the rest into the copy, for
// at most a second and no longer than ctx lasts.
func (b *Body) Replayable(ctx context.Context) bool {
	switch {
	case !b.taken || isEmpty(b.first) || b.getBody != nil:
		return true
	case b.stream == nil:
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	_, _ = b.stream.await(ctx, b.stream.limit) // whole judges the outcome
	_, ok := b.stream.whole()
	return ok
}

// Close ends the call. The caller's body is closed now, or, if an attempt is
// still sending it, when that attempt's base closes its reader.
func (b *Body) Close() {
	if b.stream != nil {
		b.stream.stop()
	}
	if !b.taken && b.first != nil {
		b.first.Close()
	}
	b.taken = true
}

// A stream is the first attempt's reader of a body that is being copied.
// The body stays open for as long as the attempt or the copy needs it.
type stream struct {
	*tape
	length int64     // as declared; 0 or less: unknown
	body   io.Closer // nil once closed; guarded by mu
}

// whole returns the copy, if it is all of the body.
func (s *stream) whole() ([]byte, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := s.err == io.EOF //nolint:errorlint // only a bare EOF is a clean end
	return s.buf, ended && !s.stopped && int64(len(s.buf)) >= s.length
}

// Close ends a Read in progress even if the body stays open: HTTP/2 does not
// finish an aborted attempt before that Read has returned.
func (s *stream) Close() error {
	s.mu.Lock()
	s.closeLocked()
	return s.unlockAndRelease()
}

// stop gives up the copy.
func (s *stream) stop() {
	s.mu.Lock()
	s.stopped = true
	_ = s.unlockAndRelease() // the call has its outcome already
}

// unlockAndRelease closes the body if nobody will read it again.
func (s *stream) unlockAndRelease() error {
	body, busy := s.body, s.reading != nil
	unneeded := s.err != nil || s.closed && s.stopped
	if unneeded {
		s.body = nil
	}
	if s.closed && s.stopped {
		s.buf, s.off = nil, 0 // the response keeps its request, and so s, alive
	}
	s.mu.Unlock()

	switch {
	case !unneeded || body == nil:
		return nil
	case busy:
		// Some bodies, such as a server's, make Close wait for a stalled Read.
		go body.Close()
		return nil
	}
	return body.Close()
}
