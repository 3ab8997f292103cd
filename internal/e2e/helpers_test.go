package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

const (
	msec = time.Millisecond
	sec  = time.Second
)

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A scripted is one reply of a rig's server.
type scripted struct {
	code    int
	headers []string // "Name: value"
	body    string
	delay   time.Duration
	err     error
}

func says(code int, headers ...string) scripted { return scripted{code: code, headers: headers} }

func fails(err error) scripted { return scripted{err: err} }

func (s scripted) after(delay time.Duration) scripted { s.delay = delay; return s }

func (s scripted) with(body string) scripted { s.body = body; return s }

func headerOf(lines ...string) http.Header {
	header := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		header.Add(name, strings.TrimSpace(value))
	}
	return header
}

// A seen is one attempt as the server got it.
type seen struct {
	name   string // the path, without its first slash
	at     time.Duration
	header http.Header
	body   string
}

// A rig is a Transport in front of a scripted server, in virtual time. The
// server answers 200 at once unless it is told otherwise.
type rig struct {
	*testing.T
	*polite.Transport
	ctx     context.Context
	began   time.Time
	calls   sync.WaitGroup
	oneKind bool // see alike

	mu       sync.Mutex
	next     map[string][]scripted
	standing map[string]scripted
	seen     []seen
	events   []polite.Event
}

// underPolicy runs test in a bubble, with p for every host.
func underPolicy(t *testing.T, p polite.Policy, test func(*rig)) {
	t.Helper()
	underConfig(t, polite.Config{Default: p}, test)
}

func underConfig(t *testing.T, cfg polite.Config, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, cfg)) })
}

// newRig must be called in a bubble. A cfg.Base replaces the script.
func newRig(t *testing.T, cfg polite.Config) *rig {
	r := &rig{T: t, ctx: t.Context(), began: time.Now(), next: map[string][]scripted{}, standing: map[string]scripted{}}
	if cfg.Base == nil {
		cfg.Base = baseFunc(r.serve)
	}
	cfg.OnEvent = r.record
	var err error
	r.Transport, err = polite.New(cfg)
	require.NoError(t, err)
	t.Cleanup(r.calls.Wait) // r.ctx has ended by then
	return r
}

func paced(rates ...polite.Rate) polite.Policy { return polite.Policy{Rates: rates} }

// alike makes all calls of a method one kind, by moving their names from the path
// to the query. Then a limit that one of them meets is taken to cover the others.
func (r *rig) alike() { r.oneKind = true }

// on scripts the next replies for a name.
func (r *rig) on(name string, replies ...scripted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next[name] = append(r.next[name], replies...)
}

// always sets the reply for a name, or "*" for all, once its script has run out.
func (r *rig) always(name string, reply scripted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.standing[name] = reply
}

func (r *rig) serve(req *http.Request) (*http.Response, error) {
	got := seen{name: cmp.Or(req.URL.Query().Get("call"), strings.TrimPrefix(req.URL.Path, "/")), at: r.now(), header: http.Header{}}
	for name, values := range req.Header {
		got.header[http.CanonicalHeaderKey(name)] = values
	}
	if req.Body != nil {
		body, err := io.ReadAll(req.Body)
		req.Body.Close()
		if err != nil {
			return nil, err
		}
		got.body = string(body)
	}
	reply := r.replyTo(got)
	if reply.delay > 0 {
		select {
		case <-time.After(reply.delay):
		case <-req.Context().Done():
			return nil, context.Cause(req.Context())
		}
	}
	if reply.err != nil {
		return nil, reply.err
	}
	return &http.Response{
		StatusCode: cmp.Or(reply.code, http.StatusOK), Header: headerOf(reply.headers...), Request: req,
		Body: io.NopCloser(strings.NewReader(reply.body)), ContentLength: -1,
	}, nil
}

func (r *rig) replyTo(got seen) scripted {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, got)
	if replies := r.next[got.name]; len(replies) > 0 {
		r.next[got.name] = replies[1:]
		return replies[0]
	}
	if reply, ok := r.standing[got.name]; ok {
		return reply
	}
	return r.standing["*"]
}

func (r *rig) record(_ context.Context, e polite.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *rig) update(p polite.Policy) {
	r.Helper()
	require.NoError(r, r.Update(polite.Config{Default: p, OnEvent: r.record}))
	synctest.Wait()
}

func (r *rig) now() time.Duration { return time.Since(r.began) }

// advanceTo lets time run until at, and everything due by then happen.
func (r *rig) advanceTo(at time.Duration) {
	time.Sleep(at - r.now())
	synctest.Wait()
}

// deadlineIn returns a context that ends after d.
func (r *rig) deadlineIn(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

// request builds one from "name", "POST name" or "GET https://host/name".
func (r *rig) request(ctx context.Context, target string, body io.Reader, headers ...string) *http.Request {
	r.Helper()
	method, url, ok := strings.Cut(target, " ")
	if !ok {
		method, url = http.MethodGet, target
	}
	if !strings.Contains(url, "://") {
		url = "https://api.test/" + url
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(r, err)
	req.Header = headerOf(headers...)
	if r.oneKind {
		req.URL.Path, req.URL.RawQuery = "/calls", "call="+strings.TrimPrefix(req.URL.Path, "/")
	}
	return req
}

// An ended is a call as its caller saw it, with the body read and closed.
type ended struct {
	resp    *http.Response
	code    int
	body    string
	bodyErr error
	err     error
	at      time.Duration
}

// launch begins a call and lets it get as far as it can without time passing.
// The function it returns waits for the call's end.
func (r *rig) launch(req *http.Request) func() ended {
	var e ended
	done := make(chan struct{})
	r.calls.Go(func() {
		defer close(done)
		e.resp, e.err = r.RoundTrip(req)
		e.at = r.now()
		if e.resp != nil {
			defer e.resp.Body.Close()
			body, err := io.ReadAll(e.resp.Body)
			e.code, e.body, e.bodyErr = e.resp.StatusCode, string(body), err
		}
	})
	synctest.Wait()
	return func() ended { <-done; return e }
}

func (r *rig) start(ctx context.Context, target string, headers ...string) func() ended {
	return r.launch(r.request(ctx, target, nil, headers...))
}

func (r *rig) do(ctx context.Context, target string, headers ...string) ended {
	return r.start(ctx, target, headers...)()
}

// queue starts calls in order.
func (r *rig) queue(targets ...string) {
	for _, target := range targets {
		r.start(r.ctx, target)
	}
}

func (r *rig) queueMany(n int, target string) { r.queue(slices.Repeat([]string{target}, n)...) }

// attempts returns what the server has got under a name, or "*" for all.
func (r *rig) attempts(name string) []seen {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.seen), func(s seen) bool { return name != "*" && s.name != name })
}

// times waits for every call to end, and returns when the attempts arrived.
func (r *rig) times(name string) (times []time.Duration) {
	r.calls.Wait()
	for _, s := range r.attempts(name) {
		times = append(times, s.at)
	}
	return times
}

// expect waits for every call to end, and checks a timeline such as
// "a@0s b@1s". Attempts of the same instant are in the order of their names.
func (r *rig) expect(timeline string) {
	r.Helper()
	r.calls.Wait()
	attempts := r.attempts("*")
	slices.SortFunc(attempts, func(a, b seen) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.name, b.name)) })
	var got []string
	for _, s := range attempts {
		got = append(got, fmt.Sprintf("%s@%v", s.name, s.at.Round(msec)))
	}
	assert.Equal(r, timeline, strings.Join(got, " "))
}

// expectOrder is expect without the times, for timelines with jitter in them.
func (r *rig) expectOrder(names string) {
	r.Helper()
	r.calls.Wait()
	var got []string
	for _, s := range r.attempts("*") {
		got = append(got, s.name)
	}
	assert.Equal(r, names, strings.Join(got, " "))
}

func (r *rig) between(least, most, got time.Duration) {
	r.Helper()
	assert.True(r, least <= got && got <= most, "%v is not from %v to %v", got, least, most)
}

// afterWait checks that got is a server's wait, with at most a tenth added.
func (r *rig) afterWait(wait, got time.Duration) {
	r.Helper()
	r.between(wait, wait+wait/10, got)
}

// unsent checks that a call ended at the given time with a *WaitError.
func (r *rig) unsent(e ended, at time.Duration) {
	r.Helper()
	_ = r.waitError(e, at)
}

// waitError is unsent for a test that goes on to look at the error.
func (r *rig) waitError(e ended, at time.Duration) *polite.WaitError {
	r.Helper()
	var wait *polite.WaitError
	require.ErrorAs(r, e.err, &wait)
	assert.Equal(r, at, e.at, "when it ended")
	return wait
}

// reasons returns the Reason of each event of a kind so far.
func (r *rig) reasons(kind polite.EventKind) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reasons []string
	for _, e := range r.events {
		if e.Kind == kind {
			reasons = append(reasons, string(e.Reason))
		}
	}
	return strings.Join(reasons, " ")
}

// A closeCounter is a body that cannot be rewound.
type closeCounter struct {
	io.Reader
	mu     sync.Mutex
	closes int
}

func streamOf(text string) *closeCounter { return &closeCounter{Reader: strings.NewReader(text)} }

func (c *closeCounter) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closes++
	return nil
}

func (c *closeCounter) closed() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closes
}
