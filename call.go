package polite

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/replay"
)

// A call is one RoundTrip in progress. It belongs to the caller's goroutine.
type call struct {
	transport *Transport
	req       *http.Request
	hostName  string
	bucket    string // as the server names it, once known
	host      *host
	claim
	noRetry bool
	key     key
	body    replay.Body

	turn      turn // the current attempt's
	resp      *http.Response
	err       error
	outcome   outcome
	notBefore time.Time // the end of the call's own backoff

	attempts int
	faults   int
	refusals int
	history  pace.History // on the quota, as of the call's last refusal
	doubtful bool         // an earlier attempt may have been executed
	waited   time.Duration
}

func (c *call) begin(t *Transport, req *http.Request) error {
	c.transport, c.req, c.ctx, c.body = t, req, req.Context(), replay.Of(req)
	if req.URL == nil {
		return errors.New("polite: nil Request.URL")
	}
	o := optionsOf(c.ctx)
	if o.err != nil {
		return o.err
	}
	c.hostName = match.Host(req.URL)
	c.method, c.path = req.Method, req.URL.Path
	if c.method == "" {
		c.method = http.MethodGet
	}
	c.routeHash = match.Shape(c.method, c.path)
	c.priority, c.cost, c.noWait, c.noRetry = o.priority, o.cost, o.noWait, o.noRetry
	c.write = !idempotent(c.method)
	c.deadline, _ = c.ctx.Deadline()
	if err := c.resolve(); err != nil {
		return err
	}
	c.key = keyFor(req, c.policy, o.key)
	return nil
}

// resolve works out which quotas the call draws on under the current settings.
// It runs the user's Partition, so no lock may be held.
func (c *call) resolve() error {
	s, err := c.transport.current()
	if err == nil && s != c.settings {
		c.resolveUnder(s)
	}
	return err
}

func (c *call) resolveUnder(s *settings) {
	p := s.policyFor(c.hostName)
	c.settings, c.policy, c.hostKey = s, p, c.hostName
	if p.groupKey != "" {
		c.hostKey = p.groupKey
	}
	c.route, c.partition = p.routes.Find(c.req), ""
	if p.Partition != nil {
		c.partition = digest(p.Partition(c.req))
	}
}

// awaitTurn returns nil once the call may be sent, and holds its turn.
func (c *call) awaitTurn() error {
	if c.attempts > 0 {
		if err := c.backOff(); err != nil {
			return err
		}
	}
	if err := c.ctx.Err(); err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			return &WaitError{RetryAt: time.Now(), reason: reasonDeadline}
		}
		return context.Cause(c.ctx)
	}
	w, err := c.enter()
	if w != nil {
		err = c.wait(w)
		c.bucket = w.path.bucketName()
		c.noteWait(time.Since(w.arrived), w.reason)
	}
	if c.settings.fleet.store != nil {
		c.announceStore()
	}
	return err
}

// enter takes the call's turn if it is free, and a place in line otherwise.
func (c *call) enter() (*waiter, error) {
	for {
		if err := c.resolve(); err != nil {
			return nil, err
		}
		c.host = c.transport.hosts.get(c.hostKey, c.settings)
		w, err := c.host.enter(&c.claim, &c.turn)
		if !errors.Is(err, errStale) {
			return w, err
		}
	}
}

// wait blocks until the queue has settled w's fate, or the call runs out of time.
func (c *call) wait(w *waiter) error {
	defer w.leave() // in case Partition panics
	var alarm <-chan time.Time
	for {
		if at := w.nextAlarm(); !at.IsZero() {
			alarm = time.After(time.Until(at))
		}
		select {
		case <-w.wake:
		case <-alarm:
			w.ring()
		case <-c.ctx.Done():
			w.cancel(c.ctx)
		}
		switch state, err := w.collect(&c.turn); state {
		case settled:
			return err
		case outdated:
			if err := c.resolve(); err != nil {
				return err
			}
			if w.follow(&c.claim) {
				continue
			}
			// The call now belongs to another host's queue.
			c.seq, c.accepted = 0, true
			moved, err := c.enter()
			if moved == nil {
				return err
			}
			return c.wait(moved)
		}
	}
}

// giveUp ends a call that cannot go on, with its last outcome if it has one.
func (c *call) giveUp(reason Reason, err error) (*http.Response, error) {
	if c.attempts == 0 {
		if c.err = err; followsWrite(c.req) {
			c.err = &redirectError{err}
		}
	}
	c.emit(EventGiveUp, 0, reason)
	return c.finish()
}

// finish hands the last outcome to the caller.
func (c *call) finish() (*http.Response, error) {
	resp := c.resp
	if resp == nil {
		return nil, c.err
	}
	c.resp = nil
	if weighted := c.cost != nil || c.policy.weighted; weighted || c.attempts > 1 || c.waited > 0 {
		attachReceipt(resp, &receipt{stats: Stats{c.attempts, c.waited}, weighted: weighted, turn: c.turn})
	}
	return resp, nil
}

// cleanUp releases whatever the call still holds, also after a panic in the
// base transport or a hook.
func (c *call) cleanUp() {
	c.turn.abandon()
	c.discard()
	c.body.Close()
}

// discard drops the last response.
func (c *call) discard() {
	if c.resp != nil && c.resp.Body != nil {
		c.resp.Body.Close()
	}
	c.resp = nil
}
