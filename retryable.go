package polite

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/mono"
)

// WrapRetryable is [Wrap] for a go-retryablehttp client. The copy that it returns
// keeps its own retry loop, and a new [Transport] paces each attempt.
//
// Every setting of the client keeps its meaning, and HTTPClient.Timeout leaves out
// the time in the queue. The one change is that a request is repeated only when
// that is safe; otherwise the call ends as if its retries had run out.
//
// What cfg gives outranks the client: MaxAttempts its RetryMax, MinBackoff and
// MaxBackoff its waits, AttemptTimeout its Timeout, and CheckRetry, Refused and
// RefusalStatuses its CheckRetry. MaxFaults, RetryBudget and MaxPause stop its
// retries only if they are given.
//
// Set the client's hooks before wrapping it. The copy notes its progress in the
// context of the request, which must not be in two calls at once.
func WrapRetryable(client *retryablehttp.Client, cfg Config) (*retryablehttp.Client, error) {
	stock := retryablehttp.NewClient()
	client = cmp.Or(client, stock)
	plain := cmp.Or(client.HTTPClient, stock.HTTPClient)

	// The queue's holds must not outlast the client's waits, even with their jitter.
	from := newOrigin()
	from.maxBackoff = max(time.Millisecond, min(from.maxBackoff, client.RetryWaitMax))
	from.minBackoff = max(time.Millisecond, min(from.minBackoff, from.maxBackoff, client.RetryWaitMin/5*4))
	from.timeout = plain.Timeout
	inner, t, err := wrap(plain, cfg, from)
	if err != nil {
		return nil, err
	}
	inner.Timeout = 0

	l := &loop{transport: t, maxAttempts: noCap, own: hooks{
		client.RequestLogHook, client.CheckRetry, client.Backoff, client.PrepareRetry, client.ErrorHandler,
	}}
	if l.own.checkRetry == nil {
		l.own.checkRetry = stock.CheckRetry
	}
	if l.own.backoff == nil {
		l.own.backoff = stock.Backoff
	}
	l.client = &retryablehttp.Client{
		HTTPClient:      inner,
		Logger:          client.Logger,
		RetryWaitMin:    client.RetryWaitMin,
		RetryWaitMax:    client.RetryWaitMax,
		RetryMax:        client.RetryMax,
		RequestLogHook:  l.beginTry,
		ResponseLogHook: client.ResponseLogHook,
		CheckRetry:      l.checkRetry,
		Backoff:         l.backoff,
		PrepareRetry:    l.prepareRetry,
	}
	if client.ErrorHandler != nil {
		l.client.ErrorHandler = l.handleError
	}
	if most := t.settings.Load().mostAttempts; most-1 > client.RetryMax {
		l.client.RetryMax, l.maxAttempts = most-1, client.RetryMax+1
	}
	return l.client, nil
}

// A loop is go-retryablehttp's retry loop above a Transport, which it joins
// through the client's hooks. Each turn of the loop is a try.
type loop struct {
	transport   *Transport
	client      *retryablehttp.Client
	own         hooks
	maxAttempts int // by the user's RetryMax, if that was raised for some host's MaxAttempts
}

// hooks are the user's, which the loop's own call.
type hooks struct {
	requestLog   retryablehttp.RequestLogHook
	checkRetry   retryablehttp.CheckRetry
	backoff      retryablehttp.Backoff
	prepareRetry retryablehttp.PrepareRetry
	errorHandler retryablehttp.ErrorHandler
}

// beginTry stands in for RequestLogHook, the only hook that sees the request
// before its first try.
func (l *loop) beginTry(logger retryablehttp.Logger, req *http.Request, earlier int) {
	s := seriesOf(req.Context())
	if earlier == 0 || s == nil {
		s = &series{transport: l.transport, prepared: l.own.prepareRetry != nil, keys: map[string]key{}}
		s.attachTo(req)
	}
	s.beginTry()
	if l.own.requestLog != nil {
		l.own.requestLog(logger, req, earlier)
	}
}

func (l *loop) prepareRetry(req *http.Request) error {
	if l.own.prepareRetry == nil {
		return nil
	}
	if s := seriesOf(req.Context()); s != nil {
		defer s.attachTo(req) // the hook may give it another context
	}
	return l.own.prepareRetry(req)
}

// checkRetry is the user's decision, unless something stands in the way.
func (l *loop) checkRetry(ctx context.Context, resp *http.Response, err error) (bool, error) {
	s := seriesOf(ctx)
	if s != nil && s.stop != nil {
		s.stop.cause = cmp.Or(s.stop.cause, err) // asked again, after a response handler
		return false, s.stop
	}
	retry, why := l.wantsRetry(ctx, s.endTry(), resp, err)
	switch {
	case !retry:
		return false, why
	case s == nil:
		// RequestLogHook has been replaced, so the Transport has done the retrying.
		return false, &stopError{ReasonAttempts, cmp.Or(why, err)}
	}
	if obstacle := l.planRetry(s, resp); obstacle != "" {
		s.stop = &stopError{obstacle, cmp.Or(why, err)}
		return false, s.stop
	}
	s.approved = true
	return true, why
}

// wantsRetry asks whoever decides. c is the try's last call, if it has one.
func (l *loop) wantsRetry(ctx context.Context, c *call, resp *http.Response, err error) (bool, error) {
	if c == nil || !c.wasSent() {
		return l.own.checkRetry(ctx, resp, err)
	}
	p := c.policy
	fromHandler := resp != nil && err != nil
	switch {
	case p.CheckRetry != nil && fromHandler:
		return p.CheckRetry(ctx, resp, err)
	case p.CheckRetry != nil:
		return c.outcome.again, nil // the call has asked it
	case resp != nil && c.outcome.Class == classify.Refused && (p.Refused != nil || slices.Contains(p.RefusalStatuses, resp.StatusCode)):
		return true, nil
	}
	return l.own.checkRetry(ctx, resp, err)
}

// planRetry readies the next try, or returns what stands in its way.
func (l *loop) planRetry(s *series, resp *http.Response) (obstacle Reason) {
	c := s.endTry()
	switch {
	case c == nil:
		return "" // the try did not reach the Transport
	case !c.wasSent():
		return cmp.Or(c.gaveUp, ReasonAttempts)
	}
	c.resp = resp // for the events
	defer func() { c.resp = nil }()
	if s.tries > l.client.RetryMax {
		c.emit(EventGiveUp, 0, ReasonAttempts)
		return "" // the loop ends by itself
	}
	if obstacle := l.obstacle(s, c); obstacle != "" {
		c.emit(EventGiveUp, 0, obstacle)
		return obstacle
	}
	var wait time.Duration
	if c.settings.givesBackoff {
		wait = l.wait(s, c)
	}
	c.notBefore = mono.Now().Add(wait)
	c.emit(EventRetry, max(wait, c.outcome.Wait), c.outcome.reason())
	return ""
}

func (l *loop) obstacle(s *series, c *call) Reason {
	p, given := c.policy, c.policy.given
	isFault := c.countAttempt()
	maxAttempts := l.maxAttempts
	if given.maxAttempts {
		maxAttempts = p.MaxAttempts
	}
	switch {
	case c.noRetry, s.tries >= maxAttempts, given.maxFaults && c.faults >= p.MaxFaults:
		return ReasonAttempts
	case !s.safeToRepeat():
		return ReasonUnsafe
	case given.maxPause && c.pauseTooLong(), l.turnedAway(s, c):
		return ReasonMaxPause
	case given.retryBudget && isFault && !c.spendRetry():
		return ReasonBudget
	case s.recallBodies(c.ctx, c.resp) != nil:
		return ReasonBody
	}
	c.doubtful = c.doubtful || c.outcome.mayHaveRun()
	return ""
}

// turnedAway reports whether the queue would end the next try, for a wait that the
// client's Backoff leaves longer than MaxPause. The caller is better off with this response.
func (l *loop) turnedAway(s *series, c *call) bool {
	return c.advice.TooLong && c.advice.ResumeAt.Sub(mono.Now())-l.wait(s, c) > c.policy.MaxPause
}

// backoff stands in for Backoff, which is not told the host. So if any policy has
// waits of its own, planRetry works out the wait and the next call sleeps it out.
func (l *loop) backoff(least, most time.Duration, earlier int, resp *http.Response) time.Duration {
	if l.transport.settings.Load().givesBackoff {
		return 0
	}
	return l.own.backoff(least, most, earlier, resp)
}

// wait is the client's Backoff, within the bounds that c's policy gives.
func (l *loop) wait(s *series, c *call) time.Duration {
	given := c.policy.given.backoff
	if c.outcome.Wait > 0 {
		given.least = 0 // it does not lengthen the server's wait
	}
	bounds := given.or(backoffBounds{l.client.RetryWaitMin, l.client.RetryWaitMax})
	wait := max(given.least, l.own.backoff(bounds.least, bounds.most, s.tries-1, c.resp))
	if given.most > 0 {
		wait = min(wait, max(given.most, c.outcome.Wait))
	}
	return wait
}

// handleError shows ErrorHandler what it would have seen had the retries run out.
func (l *loop) handleError(resp *http.Response, err error, tries int) (*http.Response, error) {
	if stop, ok := errors.AsType[*stopError](err); ok {
		err = stop.cause
	}
	return l.own.errorHandler(resp, err, tries)
}

// A stopError ends the loop before its retries have run out.
type stopError struct {
	reason Reason
	cause  error // what it would have ended with; nil for a response
}

func (e *stopError) Error() string {
	text := "polite: not sent again (" + string(e.reason) + ")"
	if e.cause != nil {
		text += ": " + e.cause.Error()
	}
	return text
}

func (e *stopError) Unwrap() error { return e.cause }
