package replay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// recallWait is how long a retry waits for an earlier attempt's stalled read.
const recallWait = 10 * time.Second

var errInUse = errors.New("polite: an earlier attempt is still reading the request body")

// A reopener is a body that is opened afresh for each attempt. Its readers may
// share their state: go-retryablehttp's GetBody rewinds one file. And net/http
// goes on reading after an early answer. So each reader is guarded, and a new
// one is opened only when no other can read.
type reopener struct {
	reopen func() (io.ReadCloser, error) // nil if it cannot be
	done   func()                        // if not nil, called when nothing will read again
	own    *guard                        // around the caller's reader
	ahead  *tape                         // what was read of own before the first attempt
	taken  bool

	mu      sync.Mutex // for the fields below, and those of the guards
	guards  []*guard   // those not yet released
	stopped bool
}

func newReopener(body io.ReadCloser, reopen func() (io.ReadCloser, error)) *reopener {
	r := &reopener{reopen: reopen}
	r.own = r.guard(body)
	return r
}

func (r *reopener) guard(body io.ReadCloser) *guard {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := &guard{owner: r, body: body, released: make(chan struct{})}
	r.guards = append(r.guards, g)
	return g
}

func (r *reopener) first() io.ReadCloser {
	r.taken = true
	var body io.ReadCloser = r.own
	if r.reopen == nil {
		body = r.own.body // there will be no other reader
	}
	if r.ahead == nil {
		return body
	}
	r.ahead.mu.Lock()
	defer r.ahead.mu.Unlock()
	r.ahead.stopped = true
	return &rewound{r.ahead, body}
}

func (r *reopener) again(ctx context.Context) (io.ReadCloser, error) {
	if r.reopen == nil {
		return nil, errSpent
	}
	if err := r.recall(ctx); err != nil {
		return nil, err
	}
	return r.open()
}

func (r *reopener) open() (io.ReadCloser, error) {
	body, err := r.reopen()
	if err != nil || isEmpty(body) {
		return body, err
	}
	return r.guard(body), nil
}

func (r *reopener) replayable(context.Context) bool { return r.reopen != nil }

func (r *reopener) inUse() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reopen != nil && slices.ContainsFunc(r.guards, func(g *guard) bool { return !g.ended })
}

// recall closes every reader, and waits until none is in a call.
func (r *reopener) recall(ctx context.Context) error {
	r.mu.Lock()
	guards := slices.Clone(r.guards)
	r.mu.Unlock()
	if r.reopen == nil || len(guards) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recallWait)
	defer cancel()
	for _, g := range guards {
		go func() { _ = g.Close() }() // some bodies make Close wait for a stalled Read
	}
	for _, g := range guards {
		select {
		case <-g.released:
		case <-ctx.Done():
			return errInUse
		}
	}
	return nil
}

func (r *reopener) start(ctx context.Context, n int) ([]byte, error) {
	if !r.taken {
		// Opening another reader could move this one.
		if r.ahead == nil {
			r.ahead = newTape(r.own, MaxCopy)
		}
		return r.ahead.await(ctx, n)
	}
	if r.reopen == nil || r.inUse() {
		return nil, errInUse
	}
	body, err := r.open()
	if err != nil {
		return nil, err
	}
	if isEmpty(body) {
		return nil, io.EOF
	}
	held, err := newTape(body, n).await(ctx, n)
	if stalled := err == nil && len(held) <= n; stalled {
		go body.Close()
	} else {
		body.Close()
	}
	return held, err
}

func (r *reopener) stop() {
	r.mu.Lock()
	r.stopped = true
	r.unlockAndFinish()
}

// unlockAndFinish calls done if the call has ended and every reader is closed.
func (r *reopener) unlockAndFinish() {
	done := r.done
	finished := r.stopped && !slices.ContainsFunc(r.guards, func(g *guard) bool { return !g.closed })
	if finished {
		r.done = nil
	}
	r.mu.Unlock()
	if finished && done != nil {
		done()
	}
}

// A guard is a reader that leaves its body alone once that has ended or been closed.
type guard struct {
	owner    *reopener
	body     io.ReadCloser
	released chan struct{} // closed when the guard is, and no call is in progress

	calls  int
	ended  bool
	closed bool
}

func (g *guard) Read(p []byte) (n int, err error) {
	g.owner.mu.Lock()
	if g.closed {
		g.owner.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	if g.ended {
		g.owner.mu.Unlock()
		return 0, io.EOF
	}
	g.calls++
	g.owner.mu.Unlock()

	n, err = g.body.Read(p)
	g.leave(err == io.EOF)
	return n, err
}

func (g *guard) Close() error {
	g.owner.mu.Lock()
	if g.closed {
		g.owner.mu.Unlock()
		return nil
	}
	g.closed = true
	g.calls++
	g.owner.mu.Unlock()

	defer g.leave(false)
	return g.body.Close()
}

// leave ends a call of the body's.
func (g *guard) leave(ended bool) {
	r := g.owner
	r.mu.Lock()
	g.calls--
	g.ended = g.ended || ended
	if g.closed && g.calls == 0 {
		r.guards = slices.DeleteFunc(r.guards, func(other *guard) bool { return other == g })
		close(g.released)
	}
	r.unlockAndFinish()
}
