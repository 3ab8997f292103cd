// Package replay lets HTTP bodies be read more than once, in bounded memory
// and time: a request's for another attempt, and the start of a response's
// for a look before the caller gets it. It also traces a write, to tell whether
// it may be sent again and to keep net/http from resending one that may not.
package replay

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
)

// minRead is the first step by which a tape grows.
const minRead = 4 << 10

// A tape records the start of a stream for one reader, who gets the whole
// stream whatever else has been looking at the recording.
//
// While it records, each read of the source runs in a goroutine of its own.
// That lets a waiter walk away from a stalled source without closing it or
// losing a byte. The mutex is never held across such a read.
type tape struct {
	src   io.Reader
	limit int           // recording ends once buf is longer
	shut  chan struct{} // closed when the reader is done

	mu      sync.Mutex
	buf     []byte        // recorded bytes never change
	off     int           // the reader's place in buf
	err     error         // what follows buf, if known
	reading chan struct{} // non-nil during a read of src, closed after it
	stopped bool          // no longer recording: buf is only kept for the reader
	closed  bool
}

func newTape(src io.Reader, limit int) *tape {
	return &tape{src: src, limit: limit, shut: make(chan struct{})}
}

// extendLocked starts recording up to n more bytes, unless that is under way,
// and returns a channel that is closed when the read has ended.
func (t *tape) extendLocked(n int) <-chan struct{} {
	if t.reading != nil {
		return t.reading
	}
	// One byte past the limit tells a stream that just fits from a longer one.
	n = min(n-1, t.limit-len(t.buf), max(minRead, len(t.buf))-1) + 1
	buf, done := slices.Grow(t.buf, n), make(chan struct{})
	t.reading = done
	go func() {
		n, err := t.src.Read(buf[len(buf) : len(buf)+n])
		t.mu.Lock()
		defer t.mu.Unlock()
		t.buf, t.err, t.reading = buf[:len(buf)+n], err, nil
		t.stopped = t.stopped || len(t.buf) > t.limit
		close(done)
	}()
	return done
}

// await records until more than n bytes are held, the stream or the recording
// ends, or ctx does. It returns what is held and what follows that, if known.
func (t *tape) await(ctx context.Context, n int) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.buf) <= n && t.err == nil && !t.stopped && ctx.Err() == nil {
		done := t.extendLocked(t.limit + 1)
		t.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
	return t.buf, t.err
}

// Read plays the recording and then goes on with the source.
func (t *tape) Read(p []byte) (int, error) {
	for {
		t.mu.Lock()
		switch {
		case t.closed:
			t.mu.Unlock()
			return 0, http.ErrBodyReadAfterClose
		case t.off < len(t.buf) || len(p) == 0:
			n := copy(p, t.buf[t.off:])
			t.off += n
			t.mu.Unlock()
			return n, nil
		case t.err != nil:
			err := t.err
			t.mu.Unlock()
			return 0, err
		case t.stopped && t.reading == nil:
			t.buf, t.off = nil, 0
			t.mu.Unlock()
			return t.src.Read(p)
		}
		done := t.extendLocked(len(p))
		t.mu.Unlock()
		select {
		case <-done:
		case <-t.shut:
		}
	}
}

// closeLocked ends the reader's use of the tape, and any Read that waits on it.
func (t *tape) closeLocked() {
	if !t.closed {
		t.closed = true
		close(t.shut)
	}
}
