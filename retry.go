package polite

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/sched"
)

// retries is what a call's earlier attempts mean for the next.
type retries struct {
	faults      int
	refusals    int
	unexplained bool            // the last response was a 403 that gave no reason
	schedule    backoff.BackOff // nil until the first retry
	notBefore   mono.Time       // the end of its own backoff
}

// nextDelay returns the call's next delay. Its jitter only adds, up to a quarter.
func (r *retries) nextDelay() time.Duration {
	if r.schedule == nil {
		// The library's jitter goes both ways, so aim an eighth above each delay.
		r.schedule = backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(sched.FirstDelay*9/8),
			backoff.WithMaxInterval(sched.MaxDelay*9/8),
			backoff.WithRandomizationFactor(1.0/9),
			backoff.WithMultiplier(2),
			backoff.WithMaxElapsedTime(0),
		)
	}
	return r.schedule.NextBackOff()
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

// prepareRetry readies the next attempt, or returns what stands in its way.
// The response is drained last, so that one handed back is still intact.
func (c *call) prepareRetry() (obstacle Reason) {
	o := &c.outcome
	turnedAway := o.holds() || o.Class == classify.Doubtful
	queueHandlesIt := c.advice.Held || c.advice.Refusal
	isFault := !turnedAway && o.Class != classify.Busy && !o.declined && !queueHandlesIt
	if isFault {
		c.faults++
	}
	if turnedAway {
		c.refusals++
	}
	if isFault && c.faults == 1 {
		c.schedule = nil // earlier refusals say nothing of how long a fault lasts
	}
	c.notBefore = o.at.Add(max(c.nextDelay(), sched.WithJitter(o.Wait)))
	if c.advice.Held {
		c.notBefore = o.at // the queue's hold is the call's backoff
	}
	resumeAt := max(c.notBefore, c.advice.ResumeAt)
	switch {
	case c.ctx.Err() != nil:
		return reasonFor(c.ctx.Err())
	case c.noRetry, c.attempts >= c.policy.MaxAttempts, c.faults >= c.policy.MaxFaults:
		return reasonAttempts
	case !c.safeToRepeat():
		return reasonUnsafe
	case c.advice.TooLong, o.Wait > c.policy.MaxPause:
		return reasonMaxPause
	case !c.advice.Latest.IsZero() && !resumeAt.Before(c.advice.Latest):
		return reasonDeadline
	case !c.body.Replayable(c.ctx):
		return reasonBody
	case isFault && !c.permit.SpendRetry():
		return reasonBudget
	}
	c.doubtful = c.doubtful || o.mayHaveRun()
	c.emit(EventRetry, resumeAt.Sub(o.at), o.reason())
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
	defer func() { c.noteWait(mono.Now().Sub(start), reasonBackoff) }()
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
