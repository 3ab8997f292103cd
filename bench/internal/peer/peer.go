// Package peer sets up the libraries that polite is measured against, each as
// a careful user would: it retries until it succeeds or its deadline passes,
// obeys Retry-After, and is taught every way in which the server refuses.
package peer

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/polite/polite/bench/internal/job"
)

// RefusalMark is a header that the simulated servers put on a refusal that only
// its body tells. It stands in for the check that a peer's user would write, and
// means nothing to polite.
const RefusalMark = "X-Bench-Mark"

// Refused reports whether resp is a refusal by any of the servers measured.
func Refused(resp *http.Response) bool {
	return resp != nil && (resp.StatusCode == http.StatusTooManyRequests || resp.Header.Get(RefusalMark) != "" ||
		resp.StatusCode == http.StatusForbidden || resp.StatusCode == http.StatusServiceUnavailable)
}

// Paced spaces requests by gap with x/time/rate. It goes beneath a retrier, so
// that retries are paced too. A zero gap means no pacing.
func Paced(base http.RoundTripper, gap time.Duration) http.RoundTripper {
	return Limited(base, rate.NewLimiter(rate.Every(gap), 1))
}

// Limited makes each request wait for limiter.
func Limited(base http.RoundTripper, limiter *rate.Limiter) http.RoundTripper {
	return job.Func(func(req *http.Request) (*http.Response, error) {
		if err := limiter.Wait(req.Context()); err != nil {
			return nil, err
		}
		return base.RoundTrip(req)
	})
}

// Retryable is go-retryablehttp with its default backoff: 1 s, doubling, to 30 s.
func Retryable(base http.RoundTripper) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient = &http.Client{Transport: base}
	client.Logger = nil
	client.RetryMax = math.MaxInt
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if Refused(resp) {
			return true, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return &retryablehttp.RoundTripper{Client: client}
}

// Failsafe is failsafe-go's HTTP retry policy around its adaptive throttler,
// which draws fewer refusals in all than retries alone or with a circuit breaker.
func Failsafe(base http.RoundTripper) http.RoundTripper {
	refused := func(resp *http.Response, _ error) bool { return Refused(resp) }
	policies := []failsafe.Policy[*http.Response]{
		failsafehttp.NewRetryPolicyBuilder().
			HandleIf(refused).
			WithMaxRetries(-1).
			WithBackoff(time.Second, 30*time.Second).
			WithJitterFactor(0.1).
			Build(),
		adaptivethrottler.NewBuilder[*http.Response]().HandleIf(refused).Build(),
	}
	return failsafehttp.NewRoundTripper(base, policies...)
}

// AWS drives the AWS SDK's adaptive retryer as the SDK's middleware does, but
// with no cap on attempts and no retry quota, either of which would fail calls.
func AWS(base http.RoundTripper) http.RoundTripper {
	errRefused, errFault := errors.New("refused"), errors.New("fault")
	throttles := []retry.IsErrorThrottle{retry.IsErrorThrottleFunc(func(err error) aws.Ternary {
		return aws.BoolTernary(errors.Is(err, errRefused))
	})}
	retryer := retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) {
		o.Throttles = throttles
		o.StandardOptions = append(o.StandardOptions, func(o *retry.StandardOptions) {
			o.Throttles = throttles
			o.RateLimiter = ratelimit.None
		})
	})
	return job.Func(func(req *http.Request) (*http.Response, error) {
		for attempt := 1; ; attempt++ {
			release, err := retryer.GetAttemptToken(ticking{req.Context()})
			if err != nil {
				return nil, err
			}
			resp, err := sendCopy(base, req)
			cause := errRefused
			if !Refused(resp) {
				if err != nil || resp.StatusCode < http.StatusInternalServerError {
					return resp, errors.Join(err, release(err))
				}
				cause = errFault
			}
			resp.Body.Close()
			delay, err := retryer.RetryDelay(attempt, cause)
			if err = errors.Join(err, release(cause)); err != nil {
				return nil, err
			}
			seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // 0 if absent
			select {
			case <-time.After(max(delay, time.Duration(seconds)*time.Second)):
			case <-req.Context().Done():
				return nil, req.Context().Err()
			}
		}
	})
}

// sendCopy leaves req's body unread, for the next attempt.
func sendCopy(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	attempt := *req
	if req.GetBody != nil {
		body, err := req.GetBody()
		if err != nil {
			return nil, err
		}
		attempt.Body = body
	}
	return base.RoundTrip(&attempt)
}

// ticking makes each of the adaptive retryer's sleeps last at least 1 µs. It
// polls for a token with waits that can round down to zero, which a real clock
// gets past and a virtual one never does.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}
