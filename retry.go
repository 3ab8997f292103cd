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

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/sched"
)

// retries is what a call's earlier attempts mean for the next.
type retries struct {
	faults    int
	refusals  int
	schedule  backoff.BackOff // nil until the first retry
	notBefore time.Time       // the end of its own backoff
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

// wantsRetry reports whether another attempt could end better.
func (c *call) wantsRetry() bool {
	o := &c.outcome
	if c.resp != nil && c.resp.StatusCode == http.StatusSwitchingProtocols {
		return false
	}
	if c.policy.CheckRetry != nil {
		return c.userWantsRetry()
	}
	if o.signals.Advice == dialect.DontRetry && c.resp.StatusCode >= http.StatusBadRequest {
		return false
	}
	return o.class != answered && o.class != failed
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
	isFault := !o.holds() && o.class != busy && !o.declined && !c.advice.Held
	if isFault {
		c.faults++
	}
	if o.holds() {
		c.refusals++
	}
	if isFault && c.faults == 1 {
		c.schedule = nil // earlier refusals say nothing of how long a fault lasts
	}
	c.notBefore = o.at.Add(max(c.nextDelay(), sched.WithJitter(o.signals.Wait)))
	if c.advice.Held {
		c.notBefore = o.at // the queue's hold is the call's backoff
	}
	resumeAt := limit.Later(c.notBefore, c.advice.ResumeAt)
	switch {
	case c.ctx.Err() != nil:
		return reasonFor(c.ctx.Err())
	case c.noRetry, c.attempts >= c.policy.MaxAttempts, c.faults >= c.policy.MaxFaults:
		return reasonAttempts
	case !c.safeToRepeat():
		return reasonUnsafe
	case c.advice.TooLong, o.signals.Wait > c.policy.MaxPause:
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
	start := time.Now()
	if !c.notBefore.After(start) {
		return nil
	}
	defer func() { c.noteWait(time.Since(start), reasonBackoff) }()
	select {
	case <-time.After(c.notBefore.Sub(start)):
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

// transient reports whether an error from the base might not happen again.
func (c *call) transient(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return false
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return false
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	}
	if errors.Is(err, context.Canceled) {
		return false
	}
	// The policy knows permanent errors only as a Client returns them.
	retry, _ := retryablehttp.DefaultRetryPolicy(c.ctx, nil, &url.Error{Err: err})
	return retry
}
