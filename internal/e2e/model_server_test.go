package e2e

// This file is the model test's base transport and hooks. The base judges each
// attempt as it arrives, and then plays the call's script.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/polite/polite"
)

type modelAttempt struct {
	refunded bool // its tokens, after a refusal
	config   *modelConfig
	at       time.Time
	tick     int
	key      string

	answered bool
	flying   bool
	status   int
	err      error
}

type modelPause struct {
	only        *modelCall // if not nil, it binds no other
	scope       modelScope
	kind        string // if not empty, the only calls that it is certain to hold
	from, until time.Time
}

// A modelPanic is what the hooks panic with.
type modelPanic modelHook

type modelCallKey struct{}

func modelCallOf(ctx context.Context) *modelCall { return ctx.Value(modelCallKey{}).(*modelCall) }

// use counts a use of a hook, and panics if the call is to.
func (c *modelCall) use(hook modelHook) {
	if c.PanicIn != hook {
		return
	}
	if c.uses++; c.uses == c.PanicOn {
		panic(modelPanic(hook))
	}
}

func (w *modelWorld) settings(c *modelConfig) polite.Config {
	p := polite.Policy{
		Rates: c.Rates, TotalRates: c.TotalRates, Routes: c.Routes,
		MaxInFlight: c.MaxInFlight, MaxQueue: c.MaxQueue, MaxAttempts: c.MaxAttempts, MaxPause: c.MaxPause,
		AttemptTimeout: c.AttemptTimeout, Learning: c.Learning, Scope: c.Scope, Spread: c.Spread, Keys: c.Keys,
	}
	if c.Partitioned {
		p.Partition = func(req *http.Request) string {
			modelCallOf(req.Context()).use(modelInPartition)
			return req.Header.Get("Tenant")
		}
	}
	if c.Classifier {
		p.Refused = func(resp *http.Response) (bool, time.Duration) {
			modelCallOf(resp.Request.Context()).use(modelInRefused)
			var first [1]byte
			_, _ = resp.Body.Read(first[:]) // a failure leaves it zero
			return first[0] == '!', 0
		}
	}
	if c.RetryAll {
		p.CheckRetry = func(ctx context.Context, resp *http.Response, _ error) (bool, error) {
			modelCallOf(ctx).use(modelInCheckRetry)
			return resp == nil || resp.StatusCode != http.StatusOK, nil
		}
	}
	cfg := polite.Config{Base: w, Default: p}
	if c.Observed {
		cfg.Logger = slog.New(modelLogger{slog.DiscardHandler})
		cfg.OnEvent = func(ctx context.Context, _ polite.Event) { modelCallOf(ctx).use(modelInOnEvent) }
	}
	if c.Grouped {
		cfg.Hosts = map[string]polite.Policy{"a.test": {Group: "g"}, "b.test": {Group: "g"}}
	}
	return cfg
}

type modelLogger struct{ slog.Handler }

func (modelLogger) Enabled(context.Context, slog.Level) bool { return true }

func (modelLogger) Handle(ctx context.Context, _ slog.Record) error {
	modelCallOf(ctx).use(modelInLogger)
	return nil
}

func (w *modelWorld) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	c := modelCallOf(req.Context())
	a, reply := w.arrive(c, req)
	defer func() { w.depart(c, a, reply, resp, err) }()
	c.use(modelInBase)
	if req.Body != nil {
		defer req.Body.Close()
	}

	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && reply.Kind != modelUntraced {
		trace.GetConn(req.URL.Host)
		if reply.Kind != modelDialError {
			trace.GotConn(httptrace.GotConnInfo{})
		}
	}
	switch reply.Kind {
	case modelDialError, modelDropBefore:
	case modelRefusal, modelBucketSpent, modelDeclared:
		if !reply.Unread {
			w.receive(c, req)
		}
	default:
		w.receive(c, req)
		w.execute(c)
	}
	select {
	case <-time.After(reply.Latency):
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
	switch reply.Kind {
	case modelDialError, modelDropBefore, modelDropAfter, modelUntraced:
		return nil, errors.New(string(reply.Kind))
	}
	return w.respond(c, a, req, reply), nil
}

// arrive checks that an attempt may be sent now.
func (w *modelWorld) arrive(c *modelCall, req *http.Request) (*modelAttempt, modelReply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := &modelAttempt{config: w.config, at: time.Now(), tick: w.tick, flying: true}
	for name, values := range req.Header {
		if strings.EqualFold(name, "Idempotency-Key") {
			a.key += strings.Join(values, "")
		}
	}
	reply := modelReply{Kind: modelOK}
	if n := len(c.attempts); n < len(c.Replies) {
		reply = c.Replies[n]
	}
	if reply.Kind == modelDeclared && !w.config.Classifier {
		reply.Kind = modelRefusal
	}
	w.logf("call %d is sent", c.id)
	w.checkSend(c, a)
	c.attempts = append(c.attempts, a)
	return a, reply
}

// depart records an attempt's outcome, and the pause that it asks for.
func (w *modelWorld) depart(c *modelCall, a *modelAttempt, reply modelReply, resp *http.Response, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a.answered, a.err = true, err
	a.flying = resp != nil && a.config.MaxInFlight > 0
	if resp == nil {
		w.logf("call %d gets %v", c.id, err)
		return
	}
	a.status = resp.StatusCode
	w.logf("call %d gets %d %v", c.id, a.status, resp.Header)

	asked := c.PanicIn == modelInRefused && a.config.Classifier || c.PanicIn == modelInCheckRetry && a.config.RetryAll
	unseen := asked && c.uses+1 == c.PanicOn
	if a.status == http.StatusOK || a.status == http.StatusInternalServerError || unseen {
		return
	}
	if reply.Kind != modelUnavailable && a.tick >= w.updated {
		w.settleTokens(c, a, -c.Tokens) // a refusal did no work
		a.refunded = true
	}
	scope := a.config.route(&c.modelCallSpec)
	switch {
	case reply.Global:
		scope = a.config.home(&c.modelCallSpec)
	case reply.Kind == modelBucketSpent:
		scope = a.config.bucket(&c.modelCallSpec)
	}
	pause := modelPause{scope: scope, from: time.Now(), until: time.Now().Add(reply.Wait)}
	if reply.Stalls {
		pause.from = pause.from.Add(500 * time.Millisecond) // for so long its body is awaited
	}
	wholeRoute := scope.Route != "" && reply.Kind != modelBucketSpent
	if a.config.Scope == polite.ScopeInferred && !reply.Global && !wholeRoute {
		pause.kind = c.kind()
	}
	if min(a.config.Learning, w.config.Learning) <= polite.LearnAll && !reply.Global {
		pause.only = c // others may go, where such waits have proved to be for one call
	}
	w.pauses = append(w.pauses, pause)
}

func (w *modelWorld) receive(c *modelCall, req *http.Request) {
	var got []byte
	var err error
	if req.Body != nil {
		got, err = io.ReadAll(req.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.check(err == nil && string(got) == c.payload(), "call %d sent the body %q, %v", c.id, got, err)
}

func (w *modelWorld) execute(c *modelCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.executed++
	trusted := c.OwnKey || c.config.Keys == polite.KeysTrusted
	w.check(c.executed == 1 || trusted || c.Method != http.MethodPost, "call %d, an untrusted write, ran twice", c.id)
}

func (w *modelWorld) respond(c *modelCall, a *modelAttempt, req *http.Request, reply modelReply) *http.Response {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Request: req}
	seconds, text := strconv.Itoa(int(reply.Wait.Seconds())), modelText(c)
	report := func(left int) {
		resp.Header.Set("X-RateLimit-Limit", "50")
		resp.Header.Set("X-RateLimit-Remaining", strconv.Itoa(left))
		resp.Header.Set("X-RateLimit-Reset-After", seconds)
		if reply.Kind != modelQuota {
			resp.Header.Set("X-RateLimit-Bucket", req.URL.Path[1:2])
		}
	}
	switch reply.Kind {
	case modelServerError:
		resp.StatusCode = http.StatusInternalServerError
	case modelQuota, modelBucket:
		report(reply.Left)
	case modelRefusal:
		resp.StatusCode = http.StatusTooManyRequests
	case modelBucketSpent:
		resp.StatusCode = http.StatusTooManyRequests
		report(0)
	case modelDeclared:
		resp.StatusCode, text = http.StatusBadRequest, "!"+text
	case modelUnavailable:
		resp.StatusCode = http.StatusServiceUnavailable
	}
	if reply.Wait > 0 && resp.StatusCode != http.StatusOK {
		resp.Header.Set("Retry-After", seconds)
	}
	if reply.Global && resp.StatusCode != http.StatusOK {
		resp.Header.Set("X-RateLimit-Global", "true")
	}
	body := w.newBody(fmt.Sprintf("a response to call %d", c.id), text)
	body.stalls = reply.Stalls
	body.ended = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		a.flying = false
	}
	resp.Body = body
	return resp
}

func modelText(c *modelCall) string { return fmt.Sprint("answer to call ", c.id) }

// A modelBody is the body of a request or a response.
type modelBody struct {
	name   string
	text   *strings.Reader
	stalls bool // in place of ending, until it is closed
	ended  func()
	closed atomic.Bool
	shut   chan struct{}
}

func (w *modelWorld) newBody(name, text string) *modelBody {
	b := &modelBody{name: name, text: strings.NewReader(text), ended: func() {}, shut: make(chan struct{})}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bodies = append(w.bodies, b)
	return b
}

func (b *modelBody) Read(p []byte) (int, error) {
	if b.stalls && b.text.Len() == 0 {
		<-b.shut
	}
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.text.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

func (b *modelBody) Close() error {
	if !b.closed.Swap(true) {
		b.ended()
		close(b.shut)
	}
	return nil
}
