package e2e

// This file is the model test's callers.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/polite/polite"
)

type modelCall struct {
	modelCallSpec
	id      int
	config  *modelConfig // when it started
	started time.Time
	tick    int
	cancel  context.CancelFunc
	uses    int // of the hook that panics

	attempts           []*modelAttempt
	executed           int
	canceled, returned bool
	resp               *http.Response
}

func (c *modelCall) payload() string {
	if c.Body == modelNoBody {
		return ""
	}
	return fmt.Sprint("body of call ", c.id)
}

func (w *modelWorld) start(spec modelCallSpec) {
	c := &modelCall{modelCallSpec: spec, id: len(w.calls), config: w.config, started: time.Now(), tick: w.tick}
	req := w.request(c)
	w.locked(func() {
		w.logf("call %d starts: %+v", c.id, spec)
		w.calls = append(w.calls, c)
	})
	w.callers.Go(func() {
		defer c.cancel()
		if resp := w.call(c, req); resp != nil {
			w.consume(c, resp)
		}
	})
	w.rest()
}

func (w *modelWorld) request(c *modelCall) *http.Request {
	ctx := context.WithValue(context.Background(), modelCallKey{}, c)
	if c.Timeout > 0 {
		ctx, c.cancel = context.WithTimeout(ctx, c.Timeout)
	} else {
		ctx, c.cancel = context.WithCancel(ctx)
	}
	if c.Priority != 0 {
		ctx = polite.WithPriority(ctx, c.Priority)
	}
	if c.Requests != 1 {
		ctx = polite.WithCost(ctx, "", c.Requests)
	}
	if c.Tokens > 0 {
		ctx = polite.WithCost(ctx, "tokens", c.Tokens)
	}
	if c.NoWait {
		ctx = polite.WithoutWait(ctx)
	}
	if c.NoRetry {
		ctx = polite.WithoutRetry(ctx)
	}
	if c.OwnKey {
		ctx = polite.WithIdempotencyKey(ctx, fmt.Sprint("key of call ", c.id))
	}

	req := &http.Request{Method: c.Method, URL: &url.URL{Scheme: "https", Host: c.Host, Path: c.Path}, Header: http.Header{"Tenant": {c.Tenant}}}
	body := func() io.ReadCloser { return w.newBody(fmt.Sprint("a body of call ", c.id), c.payload()) }
	switch c.Body {
	case modelStream:
		req.Body = body()
	case modelOnce:
		req.Body, req.GetBody = body(), func() (io.ReadCloser, error) { return nil, errors.New("gone") }
	case modelRewindable:
		req.Body, req.GetBody = body(), func() (io.ReadCloser, error) {
			c.use(modelInGetBody)
			return body(), nil
		}
	}
	return req.WithContext(ctx)
}

func (w *modelWorld) call(c *modelCall, req *http.Request) *http.Response {
	header, body := req.Header.Clone(), req.Body
	defer w.locked(func() {
		c.returned = true
		w.check(req.Body == body && reflect.DeepEqual(req.Header, header), "the request of call %d was changed", c.id)
	})
	defer w.survive(c)
	resp, err := w.transport.RoundTrip(req)
	w.locked(func() {
		w.logf("call %d returns %v", c.id, err)
		w.checkReturn(c, resp, err)
		c.resp = resp
	})
	return resp
}

// survive recovers from the panics that a call was told to make.
func (w *modelWorld) survive(c *modelCall) {
	if p := recover(); p != nil {
		w.locked(func() {
			w.logf("call %d panics with %v", c.id, p)
			w.check(p == modelPanic(c.PanicIn), "call %d made the transport panic: %v", c.id, p)
		})
	}
}

// consume treats a response as a caller would.
func (w *modelWorld) consume(c *modelCall, resp *http.Response) {
	defer resp.Body.Close()
	time.Sleep(c.Linger)
	if n := len(c.attempts); !c.ReadOnly || n <= len(c.Replies) && c.Replies[n-1].Stalls {
		return
	}
	got, err := io.ReadAll(resp.Body)
	w.locked(func() {
		w.check(err == nil && strings.TrimPrefix(string(got), "!") == modelText(c), "call %d read %q, %v", c.id, got, err)
	})
	time.Sleep(time.Minute)
}
