package polite

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/replay"
)

// retries is what a call's earlier attempts mean for the next.
type retries struct {
	faults      int
	refusals    int
	excused     int  // attempts that failed only because of our own key, or as probes for the others
	unexplained bool // the last response was a 403 that gave no reason
	backoff     gate.Backoff
	notBefore   mono.Time // the end of its own backoff
}

// decide settles whether another attempt could end better. It comes before the
// queue is told, since a refusal that is not worth repeating must not hold it.
func (c *call) decide(advice dialect.Advice) {
	o := &c.outcome
	switch {
	case c.policy.CheckRetry != nil:
		o.again = c.userWantsRetry()
	case advice == dialect.DontRetry && c.resp.StatusCode >= http.StatusBadRequest:
		o.again = false
	default:
		o.again = o.Class != classify.Answered && o.Class != classify.Failed && o.Class != classify.Incurable
	}
	switch {
	case o.again && o.Class == classify.Incurable:
		o.Class = classify.Refused
	case !o.again && o.holds() && c.ctx.Err() == nil: // a hook may decline only because the caller has left
		o.Class = classify.Incurable
	}
}

// wantsRetry is the decision, given what the queue has said since. What only
// looks like a refusal is final once the wait that it named has failed to cure it.
func (c *call) wantsRetry() bool {
	if c.keyFailed || c.series != nil {
		return c.keyFailed // any other retry in a series is its loop's to make
	}
	o := &c.outcome
	waitFailed := c.refusals > 0 && (o.Class == classify.Doubtful || o.Tentative && c.advice.Probe)
	return o.again && (!waitFailed || c.policy.CheckRetry != nil)
}

func (c *call) userWantsRetry() (retry bool) {
	ctx, check := c.ctx, c.policy.CheckRetry
	if c.resp == nil {
		// go-retryablehttp's policies recognise errors as a Client returns them.
		retry, _ = check(ctx, nil, &url.Error{Op: c.request.Method, Err: c.err})
		return retry
	}
	showStart(c.resp, func(view *http.Response) { retry, _ = check(ctx, view, nil) })
	return retry
}

// countAttempt counts the last attempt as what it was, and reports whether that
// is a fault.
func (c *call) countAttempt() (isFault bool) {
	o := &c.outcome
	queueHandlesIt := c.advice.Held || c.advice.Refusal
	if c.keyFailed || c.advice.Uncounted && !c.policy.given.maxAttempts {
		c.excused++
	}
	switch {
	case c.keyFailed:
	case o.holds(), o.Class == classify.Doubtful:
		c.refusals++
	case o.Class != classify.Busy && !o.declined && !queueHandlesIt:
		c.faults++
		return true
	}
	return false
}

func (c *call) pauseTooLong() bool { return c.advice.TooLong || c.outcome.Wait > c.policy.MaxPause }

func (c *call) spendRetry() bool { return c.advice.Unbudgeted || c.permit.SpendRetry() }

// prepareRetry readies the next attempt, or returns what stands in its way.
// The response is drained last, so that one handed back is still intact.
func (c *call) prepareRetry() (obstacle Reason) {
	o := &c.outcome
	isFault := c.countAttempt()
	if isFault && c.faults == 1 {
		c.backoff = gate.Backoff{} // earlier refusals say nothing of how long a fault lasts
	}
	backoff := c.backoff.Next(c.policy.MinBackoff, c.policy.MaxBackoff)
	if o.Wait > 0 && c.policy.given.backoff.least > 0 {
		backoff = 0 // the default keeps a tiny wait from making a hot loop, but the user's may be long
	}
	c.notBefore = o.at.Add(max(backoff, gate.WithJitter(o.Wait)))
	if c.advice.Held || c.keyFailed {
		c.notBefore = o.at // any hold on the queue is all the backoff that it needs
	}
	resumeAt := max(c.notBefore, c.advice.ResumeAt)
	spent := c.noRetry || c.attempts-c.excused >= c.policy.MaxAttempts || c.faults >= c.policy.MaxFaults
	switch {
	case c.ctx.Err() != nil:
		return reasonFor(c.ctx.Err())
	case spent && !c.keyFailed:
		return ReasonAttempts
	case !c.safeToRepeat():
		return ReasonUnsafe
	case c.pauseTooLong():
		return ReasonMaxPause
	case !c.advice.Latest.IsZero() && !resumeAt.Before(c.advice.Latest):
		return ReasonDeadline
	case c.policy.MaxWait > 0 && max(o.Wait, c.advice.ResumeAt.Sub(o.at)) >= c.policy.MaxWait:
		return ReasonMaxWait
	case !c.body.Replayable(c.ctx):
		return ReasonBody
	case isFault && !c.spendRetry():
		return ReasonBudget
	}
	reason := ReasonKey
	if !c.keyFailed {
		c.doubtful, reason = c.doubtful || o.mayHaveRun(), o.reason()
	}
	c.emit(EventRetry, resumeAt.Sub(o.at), reason)
	if c.resp != nil {
		replay.Keep(c.resp, bodyLimit, bodyPatience)
	}
	return ""
}

// backOff sleeps out the call's own delay.
func (c *call) backOff() error {
	start := mono.Now()
	if !c.notBefore.After(start) {
		return nil
	}
	defer func() { c.noteWait(mono.Now().Sub(start), ReasonBackoff) }()
	select {
	case <-time.After(c.notBefore.Sub(start)):
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

// classOfError tells whether an error from the base might not happen again.
func classOfError(ctx context.Context, err error) classify.Class {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if isDNS && dns.IsNotFound || notTLS || untrusted || errors.Is(err, context.Canceled) {
		return classify.Failed
	}
	// The policy knows permanent errors only as a Client returns them.
	if retry, _ := retryablehttp.DefaultRetryPolicy(ctx, nil, &url.Error{Err: err}); !retry {
		return classify.Failed
	}
	return classify.Fault
}
