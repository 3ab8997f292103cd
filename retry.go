package polite

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/replay"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 30 * time.Second

	// maxWaitJitter bounds what is added to a server's wait. It is enough to
	// set processes apart, and any more is quota gone unused.
	maxWaitJitter = 50 * time.Millisecond
)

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
		retry, _ = check(ctx, nil, &url.Error{Op: c.method, Err: c.err})
		return retry
	}
	showStart(c.resp, func(view *http.Response) { retry, _ = check(ctx, view, nil) })
	return retry
}

// prepareRetry readies the next attempt, or returns what stands in its way.
// The response is drained last, so that one handed back is still intact.
func (c *call) prepareRetry() (obstacle Reason) {
	o := &c.outcome
	isFault := !o.holds() && o.class != busy && !o.declined && !o.outage
	if isFault {
		c.faults++
	}
	delay := c.ownDelay()
	c.notBefore = o.at.Add(delay)
	switch {
	case c.ctx.Err() != nil:
		return reasonFor(c.ctx.Err())
	case c.noRetry, c.attempts >= c.policy.MaxAttempts, c.faults >= c.policy.MaxFaults:
		return reasonAttempts
	case !c.safeToRepeat():
		return reasonUnsafe
	case o.hopeless, o.signals.Wait > c.policy.MaxPause:
		return reasonMaxPause
	case !c.deadline.IsZero() && !limit.Later(c.notBefore, o.resumeAt).Before(c.latest(o.at, c.turn.roundTrip)):
		return reasonDeadline
	case !c.body.Replayable(c.ctx):
		return reasonBody
	case isFault && !c.turn.spendFaultBudget():
		return reasonBudget
	}
	c.doubtful = c.doubtful || o.mayHaveRun()
	c.accepted, c.retry = true, !o.yields
	if o.yields {
		// First in line, it would stop the queue again, or meet the same bad slot.
		c.seq = 0
	}
	c.emit(EventRetry, limit.Later(c.notBefore, o.resumeAt).Sub(o.at), o.reason())
	if c.resp != nil {
		replay.Keep(c.resp, bodyLimit, bodyPatience)
	}
	return ""
}

// ownDelay returns how long the call stays out of the queue. After a refusal
// that holds the queue there is no need: the hold is its backoff.
func (c *call) ownDelay() time.Duration {
	switch o := &c.outcome; {
	case o.holds() && !o.alone, o.outage:
		return 0
	case o.holds():
		return backoffDelay(c.refusals)
	default:
		return max(backoffDelay(c.attempts-c.refusals), withJitter(o.signals.Wait))
	}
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

// backoffDelay returns the nth delay of the schedule, counting from 1. Jitter
// only adds, up to a quarter.
func backoffDelay(n int) time.Duration {
	// The library's jitter goes both ways, so aim an eighth above the delay.
	b := backoff.ExponentialBackOff{
		InitialInterval:     firstBackoff + firstBackoff/8,
		MaxInterval:         maxBackoff + maxBackoff/8,
		RandomizationFactor: 1.0 / 9,
		Multiplier:          2,
		Clock:               backoff.SystemClock,
	}
	b.Reset()
	const stepsToMax = 8
	for range min(n, stepsToMax) - 1 {
		b.NextBackOff()
	}
	return b.NextBackOff()
}

// withJitter lengthens a server's wait by up to a tenth.
func withJitter(wait time.Duration) time.Duration {
	wait = min(wait, limit.Forever)
	return wait + rand.N(mostJitter(wait)+1)
}

func mostJitter(wait time.Duration) time.Duration { return min(wait/10, maxWaitJitter) }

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

// A faultBudget keeps retries after faults to about a tenth of a quota's calls,
// so that an outage is not amplified. It counts in tenths of a retry, from the
// allowance that the zero value has.
type faultBudget int16

const (
	callsPerRetry  = 10
	faultAllowance = 10 // retries that a new quota may make
	faultSavings   = 40 // more that a busy quota may save up
)

func (b *faultBudget) earn() { *b = min(*b+1, faultSavings*callsPerRetry) }

func (b *faultBudget) spend() bool {
	if *b-callsPerRetry < -faultAllowance*callsPerRetry {
		return false
	}
	*b -= callsPerRetry
	return true
}
