package replay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"
)

// MaxCopy is the longest stream that is copied for another attempt, and the
// most of any body that can be looked at.
const MaxCopy = 1 << 20

const (
	// startWait is how long Start waits for a body that is slow to read, and
	// viewWait how long the user's own code does, which needs what it asks for.
	startWait = 100 * time.Millisecond
	viewWait  = 10 * time.Second
)

var (
	errSpent  = errors.New("polite: the request body cannot be sent again")
	errUnseen = errors.New("polite: the rest of the request body cannot be read before it is sent")
)

// A Body hands a request's body to one attempt after another. The zero value
// is the body of a request that has none.
//
// Its methods belong to the goroutine that runs the call. The readers that it
// hands out may be used from any other, also after Close.
type Body struct {
	// Shared, if set before Take, says that the caller will rewind the body itself,
	// so that a file must be read in a way that Recall can end.
	Shared bool

	own      io.ReadCloser // the caller's
	getBody  func() (io.ReadCloser, error)
	memory   memory // what own holds, unless there is a provider
	provider provider
	taken    bool // by the first attempt, whose base closes it
}

// A provider supplies a body that is not in memory.
type provider interface {
	// first returns the first attempt's reader, and again a later one's.
	first() io.ReadCloser
	again(context.Context) (io.ReadCloser, error)
	replayable(context.Context) bool

	// start reads ahead until it has more than n bytes or ctx ends. It returns
	// what it has, and the error that follows if that is known.
	start(ctx context.Context, n int) ([]byte, error)

	// stop says that there will be no more attempts.
	stop()
}

// Take puts a zero b in charge of req's body, without reading it or changing req.
func (b *Body) Take(req *http.Request) {
	b.own, b.getBody = req.Body, req.GetBody
	if isEmpty(req.Body) || b.memory.capture(unwrap(req.Body)) {
		return
	}
	if req.GetBody != nil {
		w := &witness{ReadCloser: req.Body, length: req.ContentLength, getBody: req.GetBody}
		b.provider = newReopener(w, w.reopen)
		return
	}
	// A copy is surer than a Seek, which a wrapper may have inherited by accident.
	short := 0 < req.ContentLength && req.ContentLength <= MaxCopy
	if !short || b.Shared {
		if file := seekableOf(req.Body); file != nil {
			b.provider = file.reopener()
			return
		}
	}
	if req.ContentLength > MaxCopy {
		b.provider = newReopener(req.Body, nil)
	} else {
		b.provider = newStream(req.Body, req.ContentLength)
	}
}

func isEmpty(body io.ReadCloser) bool { return body == nil || body == http.NoBody }

// unwrap returns the reader inside an [io.NopCloser], as net/http does.
func unwrap(body io.ReadCloser) io.Reader {
	switch reflect.TypeOf(body) {
	case reflect.TypeOf(io.NopCloser(nil)), reflect.TypeOf(io.NopCloser((*bytes.Reader)(nil))):
		inner, _ := reflect.TypeAssert[io.Reader](reflect.ValueOf(body).Field(0))
		return inner
	}
	return body
}

// Empty reports whether the body is known to have no bytes.
func (b *Body) Empty() bool { return b.provider == nil && b.memory.len() == 0 }

// Next returns the body for the next attempt, whose base must close it.
// After the first, it fails unless Replayable has reported true, and it does
// what Recall does.
func (b *Body) Next(ctx context.Context) (io.ReadCloser, error) {
	first := !b.taken
	b.taken = true
	switch {
	case b.provider != nil && first:
		return b.provider.first(), nil
	case b.provider != nil:
		return b.provider.again(ctx)
	case isEmpty(b.own):
		return b.own, nil
	case first && b.memory.buffer:
		return b.own, nil // the caller may count on its being emptied
	case !first && b.getBody != nil:
		// It may forbid another attempt, but its bytes may be out of date.
		body, err := b.getBody()
		if err != nil {
			return nil, err
		}
		if body != nil {
			body.Close()
		}
	}
	return b.memory.open(), nil
}

// Replayable reports whether Next can give a complete, identical body. If an
// attempt left part of a stream unread, it reads the rest into the copy, for
// at most a second and no longer than ctx lasts.
func (b *Body) Replayable(ctx context.Context) bool {
	return !b.taken || b.provider == nil || b.provider.replayable(ctx)
}

// GetBody returns the GetBody for an attempt, given the caller's. What the base
// takes from it is recalled with the rest.
func (b *Body) GetBody(callers func() (io.ReadCloser, error)) func() (io.ReadCloser, error) {
	if r, ok := b.provider.(*reopener); ok && callers != nil {
		return r.open
	}
	return callers
}

// InUse reports whether an attempt is still reading something that the next
// reader of the body may share with it, such as a file's offset.
func (b *Body) InUse() bool {
	r, ok := b.provider.(*reopener)
	return ok && b.taken && r.inUse()
}

// Recall takes such readers away from their attempts, and waits for the reads
// in progress. Over HTTP/1 that breaks the connection, so [Keep] the response first.
func (b *Body) Recall(ctx context.Context) error {
	if r, ok := b.provider.(*reopener); ok && b.taken {
		return r.recall(ctx)
	}
	return nil
}

// Start returns the body's first bytes, at most limit or MaxCopy, and whether
// they are all of it. The caller must not change them. No attempt loses a byte
// or is disturbed, so it returns less, or nothing, for a body that is slow, is
// still being sent, or is an unsent stream of unknown length.
func (b *Body) Start(ctx context.Context, limit int) (start []byte, whole bool) {
	wait := startWait
	if s, ok := b.provider.(*stream); ok && (b.taken || s.length <= 0) {
		wait = 0 // its writer may be waiting for the response
	}
	start, err := b.start(ctx, min(limit, MaxCopy), wait)
	return start, err == io.EOF //nolint:errorlint // only a bare EOF is a clean end
}

// start returns up to limit bytes, and the error that a reader of them ends in.
func (b *Body) start(ctx context.Context, limit int, wait time.Duration) ([]byte, error) {
	if b.provider == nil {
		return b.memory.start(limit)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	held, err := b.provider.start(ctx, limit)
	if len(held) > limit || err == nil {
		return held[:min(len(held), limit)], errUnseen
	}
	return held, err
}

// View returns a request for the user's code to look at before an attempt. It
// may read up to MaxCopy bytes of the body, close it or replace it, and the
// attempts still get all of it.
func (b *Body) View(req *http.Request) *http.Request {
	if isEmpty(b.own) {
		return req
	}
	body := *b // so that b need not be on the heap
	view := *req
	view.GetBody = func() (io.ReadCloser, error) {
		return &viewed{load: sync.OnceValue(func() *kept {
			start, err := body.start(req.Context(), MaxCopy, viewWait)
			return &kept{start, err}
		})}, nil
	}
	view.Body, _ = view.GetBody()
	return &view
}

// A viewed is a body that is fetched only if it is read.
type viewed struct{ load func() *kept }

func (v *viewed) Read(p []byte) (int, error) { return v.load().Read(p) }

func (*viewed) Close() error { return nil }

// Close ends the call. The caller's body is closed now, or, if an attempt is
// still sending it, when that attempt's base closes its reader.
func (b *Body) Close() {
	if b.provider != nil {
		b.provider.stop()
	}
	if !b.taken && b.provider != nil {
		b.provider.first().Close()
	}
	b.taken = true
}

// A memory is the unread part of an in-memory body, in bytes or text. Attempts
// read copies of it, since a GetBody may rewind the original.
type memory struct {
	bytes  bytes.Reader
	text   strings.Reader
	buffer bool // the original is a bytes.Buffer, which cannot be rewound
}

// capture notes what r holds, and reports whether r is in memory.
func (m *memory) capture(r io.Reader) bool {
	switch r := r.(type) {
	case *bytes.Buffer:
		m.bytes.Reset(r.Bytes())
		m.buffer = true
	case *bytes.Reader:
		m.bytes = *r
	case *strings.Reader:
		m.text = *r
	default:
		return false
	}
	return true
}

func (m *memory) len() int { return m.bytes.Len() + m.text.Len() }

func (m *memory) open() io.ReadCloser {
	if m.text.Len() > 0 {
		r := m.text
		return io.NopCloser(&r)
	}
	r := m.bytes
	return io.NopCloser(&r)
}

func (m *memory) start(limit int) ([]byte, error) {
	start := make([]byte, min(limit, m.len()))
	_, _ = m.open().Read(start) // it has that much
	if len(start) < m.len() {
		return start, errUnseen
	}
	return start, io.EOF
}
