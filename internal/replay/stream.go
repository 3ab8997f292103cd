package replay

import (
	"bytes"
	"context"
	"io"
	"time"
)

// catchUp is how long a retry waits for the unsent rest of a stream.
const catchUp = time.Second

// A stream is a body that can be read only once, so it is copied as the first
// attempt reads it. It stays open for as long as the attempt or the copy needs it.
type stream struct {
	*tape
	length int64     // as declared; 0 or less: unknown
	body   io.Closer // nil once closed; guarded by mu
}

func newStream(body io.ReadCloser, length int64) *stream {
	limit := MaxCopy
	if length > 0 {
		limit = int(length)
	}
	return &stream{tape: newTape(body, limit), body: body, length: length}
}

func (s *stream) first() io.ReadCloser { return s }

func (s *stream) again(context.Context) (io.ReadCloser, error) {
	whole, ok := s.whole()
	if !ok {
		return nil, errSpent
	}
	return io.NopCloser(bytes.NewReader(whole)), nil
}

func (s *stream) replayable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	_, _ = s.await(ctx, s.limit) // whole judges the outcome
	_, ok := s.whole()
	return ok
}

func (s *stream) start(ctx context.Context, n int) ([]byte, error) {
	held, err := s.await(ctx, n)
	if len(held) == 0 && err != nil {
		if _, ok := s.whole(); !ok {
			return nil, errSpent // the copy has been dropped
		}
	}
	return held, err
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
