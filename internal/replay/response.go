package replay

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// untouchable reports whether resp has no body to read. That of a 101 is the
// connection itself.
func untouchable(resp *http.Response) bool {
	return isEmpty(resp.Body) || resp.StatusCode == http.StatusSwitchingProtocols
}

// Peek calls look with the first limit bytes of resp's body, fetched as it asks
// for them. Once wait has passed, a stalled body reads as ended.
//
// Afterwards, even if look panics, resp.Body still yields every byte and the
// original error. It is replaced only if look read from it.
func Peek(resp *http.Response, limit int, wait time.Duration, look func(start io.Reader)) {
	if untouchable(resp) {
		look(http.NoBody)
		return
	}
	p := &peeker{body: resp.Body, limit: limit, deadline: time.Now().Add(wait)}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.over = true
		if t := p.tape; t != nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.stopped = true
			resp.Body = &rewound{t, p.body}
		}
	}()
	look(p)
}

// A peeker is the reader that look gets.
type peeker struct {
	body     io.ReadCloser
	limit    int
	deadline time.Time
	off      int

	mu   sync.Mutex // look may leave the reader with a goroutine that outlasts it
	tape *tape      // nil until the first Read
	over bool
}

// recording returns the tape to read from, or nil after look has returned.
func (p *peeker) recording() *tape {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.over {
		return nil
	}
	if p.tape == nil {
		p.tape = newTape(p.body, p.limit-1) // a tape takes one byte more
	}
	return p.tape
}

func (p *peeker) Read(b []byte) (int, error) {
	if p.off >= p.limit {
		return 0, io.EOF
	}
	if len(b) == 0 {
		return 0, nil
	}
	t := p.recording()
	if t == nil {
		return 0, io.EOF
	}
	ctx, cancel := context.WithDeadline(context.Background(), p.deadline)
	defer cancel()
	switch held, err := t.await(ctx, p.off); {
	case p.off < len(held):
		n := copy(b, held[p.off:])
		p.off += n
		return n, nil
	case err != nil:
		return 0, err
	}
	return 0, io.EOF
}

// A rewound is a response body from its start again. Closing the original
// also ends a read that Peek left waiting.
type rewound struct {
	*tape
	body io.Closer
}

func (r *rewound) Close() error {
	r.mu.Lock()
	r.closeLocked()
	r.mu.Unlock()
	return r.body.Close()
}

// Keep drains resp's body, so that its connection can be reused, closes it,
// and replaces it with the bytes read. It gives up after limit bytes or once
// wait has passed; the new body then ends in an error that matches
// [io.ErrUnexpectedEOF], as it does if the original failed.
func Keep(resp *http.Response, limit int, wait time.Duration) {
	if untouchable(resp) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	held, err := newTape(resp.Body, limit).await(ctx, limit)
	resp.Body.Close()

	switch {
	case len(held) > limit:
		held, err = held[:limit], fmt.Errorf("polite: only %d bytes of the response body were kept: %w", limit, io.ErrUnexpectedEOF)
	case err == nil:
		err = fmt.Errorf("polite: the response body did not arrive within %v: %w", wait, io.ErrUnexpectedEOF)
	case err != io.EOF: //nolint:errorlint // only a bare EOF is a clean end
		err = fmt.Errorf("polite: the response body broke off: %w: %w", io.ErrUnexpectedEOF, err)
	}
	resp.Body = &kept{held, err}
}

// A kept is a body held in memory.
type kept struct {
	rest []byte
	end  error
}

func (k *kept) Read(p []byte) (int, error) {
	if len(k.rest) == 0 {
		return 0, k.end
	}
	n := copy(p, k.rest)
	k.rest = k.rest[n:]
	return n, nil
}

func (*kept) Close() error { return nil }
