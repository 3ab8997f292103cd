package polite

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/idem"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/once"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/sched"
)

// Transport is an [http.RoundTripper] that paces calls to each host, waits out
// refusals and retries what is safe to retry.
//
// The zero Transport is ready to use, with the defaults of [Config]. It is safe
// for concurrent use, and should be shared: it can only pace the calls that it
// sees. It needs no closing. Its queues run no goroutine; with a [Store], requests
// to that run in the background, and may go on briefly after the last call.
type Transport struct {
	updating sync.Mutex
	settings atomic.Pointer[settings]
	queue    sched.Scheduler
	keyless  idem.Routes // that have rejected a key of ours
	closing  atomic.Bool // CloseIdleConnections is under way
}

var _ http.RoundTripper = (*Transport)(nil)

// New returns a Transport with the given settings. The error for a bad setting
// names its host and field.
func New(cfg Config) (*Transport, error) { return newTransport(cfg, newOrigin()) }

func newTransport(cfg Config, from origin) (*Transport, error) {
	s, err := newSettings(cfg, from)
	if err != nil {
		return nil, err
	}
	t := new(Transport)
	t.settings.Store(s)
	return t, nil
}

// Wrap returns a copy of client whose calls go through a new [Transport], built
// on the client's own so that its TLS, proxy and authentication settings hold.
// A nil client means http.DefaultClient. It is an error to set cfg.Base, or to
// wrap a client whose transport is a Transport already.
//
// For [Transport.Update] and [Transport.Snapshot], use the copy's
// Transport.(*polite.Transport).
func Wrap(client *http.Client, cfg Config) (*http.Client, error) {
	wrapped, _, err := wrap(cmp.Or(client, http.DefaultClient), cfg, newOrigin())
	return wrapped, err
}

func wrap(client *http.Client, cfg Config, from origin) (*http.Client, *Transport, error) {
	if cfg.Base != nil {
		return nil, nil, errors.New("polite: Base must not be set for Wrap, which builds on the client's own transport")
	}
	cfg.Base = client.Transport
	t, err := newTransport(cfg, from)
	if err != nil {
		return nil, nil, err
	}
	wrapped := *client
	wrapped.Transport = t
	return &wrapped, t, nil
}

// Update replaces all settings, the logger and the hook included, except for
// cfg.Base and cfg.Store, which it ignores. Waiting calls follow the new
// settings, in the same order unless those move them to another quota, and what
// has been spent and learned is kept. After an error nothing has changed.
func (t *Transport) Update(cfg Config) error {
	t.updating.Lock()
	defer t.updating.Unlock()
	old, err := t.current()
	if err != nil {
		return err
	}
	cfg.Base, cfg.Store = old.base, old.store
	s, err := newSettings(cfg, old.origin)
	if err != nil {
		return err
	}
	s.queue.Version, s.queue.Fleet.Member = old.queue.Version+1, old.queue.Fleet.Member
	t.settings.Store(s)
	t.queue.Update(&s.queue)
	return nil
}

// current returns the settings, which a zero Transport makes on first use.
func (t *Transport) current() (*settings, error) {
	if s := t.settings.Load(); s != nil {
		return s, nil
	}
	from := newOrigin()
	from.formerDefault = stockTransport // by now http.DefaultTransport may lead to t
	s, err := newSettings(Config{}, from)
	if err != nil {
		return nil, err
	}
	t.settings.CompareAndSwap(nil, s)
	return t.settings.Load(), nil
}

// RoundTrip sends req when its quota allows, as many times as is useful and
// safe.
//
// A call that was sent ends with its last outcome: the response, even a 429, the
// error from the base transport, or a timeout from [Policy.AttemptTimeout]. A
// response that is cut off in mid-body is not resumed.
//
// A call that was never sent ends with one of these:
//
//   - a [*WaitError], [ErrQueueFull], [ErrCostTooHigh] or [ErrStoreDown];
//   - an error that names a fault in the request: no URL, a bad argument to
//     [WithCost] or [WithIdempotencyKey], or a body that cannot be opened or read;
//   - the cause of its context's cancellation, which can also end one that was sent.
//
// A redirect that turns a write into a GET is the exception. If it cannot be sent,
// the error matches none of the first four, since the write itself was answered.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := &call{transport: t, req: req, ctx: req.Context(), outer: outerAttemptOf(req.Context())}
	if c.outer.cameBack(t, req) {
		return t.settings.Load().formerDefault.RoundTrip(req) // it has had its turn in the queue
	}
	defer c.cleanUp()
	if err := c.begin(); err != nil {
		return nil, err
	}
	var last sched.Permit
	for {
		if err := c.awaitPermit(); err != nil {
			return c.giveUp(reasonFor(err), err)
		}
		if obstacle, err := c.send(); obstacle != "" {
			c.permit.Cancel()
			c.permit = last // which the response, and so SettleCost, belongs to
			return c.giveUp(obstacle, err)
		}
		c.readOutcome()
		if stale := c.reviewKey(); stale {
			c.outcome.readings = nil
		}
		c.tellQueue()
		c.awaitText()
		if !c.wantsRetry() {
			return c.finish()
		}
		if obstacle := c.prepareRetry(); obstacle != "" {
			return c.giveUp(obstacle, nil)
		}
		if err := c.body.Recall(c.ctx); err != nil {
			return c.giveUp(ReasonBody, nil)
		}
		last = c.permit
	}
}

// A call is one RoundTrip in progress. It belongs to the caller's goroutine.
type call struct {
	transport *Transport
	req       *http.Request
	ctx       context.Context
	hostName  string
	settings  *settings
	policy    *policy
	readOnly  bool // by its method
	options   options
	outer     *outerAttempt // nil unless it is beneath another Transport
	series    *series       // nil unless go-retryablehttp does its retrying
	headLimit once.Limit    // what a write's header and URL show of whether it can succeed twice
	hasNonce  bool          // a write that net/http must not resend, whatever its key
	noRetry   bool
	key       key
	body      replay.Body

	request    sched.Request
	permit     sched.Permit // the current attempt's
	advice     advice       // after it
	resp       *http.Response
	err        error
	outcome    outcome
	sentUnder  *settings
	redirected bool // by a 307 or 308, so that it was not executed here
	keyFailed  bool // only because of our own key
	gaveUp     Reason

	retries
	attempts int
	doubtful bool // an earlier attempt may have been executed
	waited   time.Duration
}

func (c *call) begin() error {
	req := c.req
	c.joinSeries()
	c.body.Take(req)
	if c.series != nil && c.series.stop != nil {
		return c.series.stop
	}
	if req.URL == nil {
		return errors.New("polite: nil Request.URL")
	}
	o := optionsFor(req, c.outer)
	if o.err != nil {
		return o.err
	}
	r := &c.request
	r.Method, r.Path, r.Context = req.Method, req.URL.Path, c.ctx
	if r.Method == "" {
		r.Method = http.MethodGet
	}
	r.Priority, r.NoWait = o.priority, o.noWait
	if deadline, ok := c.ctx.Deadline(); ok {
		r.Deadline = mono.OfWall(deadline)
	}
	c.hostName, c.options, c.noRetry = match.Host(req.URL), o, o.noRetry
	if c.readOnly = safeMethod(r.Method); !c.readOnly {
		c.headLimit = once.Of(req, nil)
	}
	if err := c.resolve(); err != nil {
		return err
	}
	if !c.readOnly {
		c.key = c.chooseKey()
		// With a key and a GetBody net/http would resend it, so a nonce in the body matters now.
		c.hasNonce = c.headLimit == once.Nonce || c.key.value != "" && req.GetBody != nil && !c.sentOnce() && c.limit() == once.Nonce
	}
	return nil
}

// giveUp ends a call that cannot go on, with its last outcome if it has one.
func (c *call) giveUp(reason Reason, err error) (*http.Response, error) {
	switch {
	case c.wasSent():
	case followsWrite(c.req):
		c.err = &sentError{"the write was answered, but its redirect could not be followed", err}
	case c.attempts > 0:
		c.err = &sentError{"the call was sent, but could not be sent again", err}
	default:
		c.err = err
	}
	c.gaveUp = reason
	c.emit(EventGiveUp, 0, reason)
	return c.finish()
}

// wasSent reports whether the call has an outcome.
func (c *call) wasSent() bool { return c.sentUnder != nil }

// finish hands the last outcome to the caller.
func (c *call) finish() (*http.Response, error) {
	resp := c.resp
	if resp == nil {
		return nil, c.err
	}
	c.resp = nil
	if c.needsReceipt() {
		c.attachReceipt(resp)
	}
	return resp, nil
}

// cleanUp releases whatever the call still holds, also after a panic in the
// base transport or a hook.
func (c *call) cleanUp() {
	c.permit.Abandon()
	c.discard()
	c.body.Close()
	if c.series != nil {
		c.series.leave(c)
	}
}

// discard drops the last response.
func (c *call) discard() {
	if c.resp != nil && c.resp.Body != nil {
		c.resp.Body.Close()
	}
	c.resp = nil
}
