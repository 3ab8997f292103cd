package polite

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/sched"
)

const (
	// bodyLimit is how much of a response is looked at, or kept over a retry,
	// and bodyPatience how long that may take. Error bodies are small and
	// arrive with their headers; for any other, a new connection is cheaper.
	bodyLimit    = 64 << 10
	bodyPatience = 500 * time.Millisecond

	// secondaryWait is what GitHub asks for when its secondary limit names no
	// wait. It doubles with each refusal, up to secondaryDoublings times.
	secondaryWait      = time.Minute
	secondaryDoublings = 2

	// usualReadings is how many reported quotas fit without an allocation.
	usualReadings = 4
)

// class is what a response or an error means for the call.
type class int8

const (
	answered    class = iota // final, whatever the status
	refused                  // "not now", and the work was not done
	unavailable              // paced like a refusal, but the work may have been done
	fault                    // a passing failure; the work may have been done
	failed                   // an error that would only happen again
	busy                     // an earlier attempt is still being executed
)

// outcome is the meaning of an attempt's result.
type outcome struct {
	class     class
	unsent    bool // provably never left the process
	at        time.Time
	signals   dialect.Signals
	exhausted bool // some reported quota has nothing left
	declined  bool // by HTTP/2, unprocessed: routine, so not counted as a fault
}

func (o *outcome) mayHaveRun() bool { return o.class != refused && !o.unsent }

func (o *outcome) holds() bool { return o.class == refused || o.class == unavailable }

// readOutcome classifies the attempt, and appends the quotas it reports to buf.
func (c *call) readOutcome(buf []dialect.Reading) []dialect.Reading {
	o := &c.outcome
	o.at = c.permit.Now()
	if c.resp == nil {
		o.class = failed
		if c.transient(c.err) {
			o.class = fault
		}
		return nil
	}
	s := dialect.Read(c.resp.Header, c.permit.Sent(), o.at, c.permit.Clock(), buf)
	o.exhausted = slices.ContainsFunc(s.Readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
	// Field by field, since keeping any pointer in s would move buf to the heap.
	o.signals = dialect.Signals{Wait: s.Wait, WaitGrain: s.WaitGrain, Asked: s.Asked, Advice: s.Advice, Bucket: strings.Clone(s.Bucket), Scope: s.Scope}
	o.class = c.classify()
	if o.holds() && o.signals.Wait == 0 && c.policy.Learning == LearnOff {
		o.signals.Wait = untilReset(s.Readings, o.at) // no meter will see to it
	}
	return s.Readings
}

// result is the outcome as the queue needs to hear of it.
func (c *call) result() sched.Result {
	o, s := &c.outcome, &c.outcome.signals
	res := sched.Result{At: o.at, Wait: s.Wait, WaitGrain: s.WaitGrain, Bucket: s.Bucket, Scope: s.Scope}
	switch {
	case c.resp == nil:
		res.Outcome = sched.NoResponse
	case o.class == answered:
		res.Outcome, res.Final = sched.Answered, c.policy.CheckRetry == nil
	case o.class == refused:
		res.Outcome = sched.Refused
	case o.class == unavailable:
		res.Outcome = sched.Unavailable
	default:
		res.Outcome = sched.Failed
	}
	switch {
	case o.class != fault || o.declined || c.ctx.Err() != nil:
	case c.resp != nil && c.resp.StatusCode == http.StatusServiceUnavailable:
		res.Fault = pace.Unavailable
	default:
		res.Fault = pace.Broken
	}
	return res
}

func (c *call) classify() class {
	o, status := &c.outcome, c.resp.StatusCode
	if status == http.StatusSwitchingProtocols {
		return answered
	}
	if c.policy.Refused != nil && c.userRefusal() {
		return refused
	}
	if status < http.StatusBadRequest {
		return answered
	}
	hinted := o.signals.Asked || o.exhausted
	switch {
	case !hinted && c.secondaryLimit():
		o.signals.Wait = secondaryWait << min(c.refusals, secondaryDoublings)
		return refused
	case status == http.StatusTooManyRequests,
		status == http.StatusForbidden && hinted,
		slices.Contains(c.policy.RefusalStatuses, status):
		return refused
	case status == http.StatusServiceUnavailable && hinted:
		return unavailable
	case c.keyInUse():
		return busy
	case transientStatus(status), o.signals.Advice == dialect.Retry:
		return fault
	}
	return answered
}

func transientStatus(status int) bool {
	switch status {
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusVariantAlsoNegotiates,
		http.StatusLoopDetected, http.StatusNotExtended, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return status >= http.StatusInternalServerError && status <= 599
}

func (c *call) userRefusal() (isRefusal bool) {
	var wait time.Duration
	classify := c.policy.Refused
	showStart(c.resp, func(view *http.Response) { isRefusal, wait = classify(view) })
	if isRefusal {
		c.outcome.signals.Wait = max(c.outcome.signals.Wait, wait)
	}
	return isRefusal
}

// secondaryLimit recognises GitHub's secondary limit when no header gives a
// wait. As a 403, only the body tells it from a lack of permission.
func (c *call) secondaryLimit() (found bool) {
	status := c.resp.StatusCode
	if status != http.StatusForbidden && status != http.StatusTooManyRequests {
		return false
	}
	if status == http.StatusTooManyRequests {
		return headerValue(c.resp.Header, "X-Ratelimit-Resource") != "" || headerValue(c.resp.Header, "X-Github-Request-Id") != ""
	}
	const message = 1 << 10
	replay.Peek(c.resp, message, bodyPatience, func(start io.Reader) {
		body, _ := io.ReadAll(start) // the caller will meet any error
		found = dialect.SecondaryLimit(body)
	})
	return found
}

// untilReset returns the wait until every exhausted quota has reset.
func untilReset(readings []dialect.Reading, now time.Time) time.Duration {
	var wait time.Duration
	for _, r := range readings {
		if r.Remaining <= 0 && r.Reset.After(now) {
			wait = max(wait, r.Reset.Sub(now))
		}
	}
	return wait
}

// showStart calls look with a copy of resp from which the start of the body can
// be read without taking it from the caller.
func showStart(resp *http.Response, look func(*http.Response)) {
	replay.Peek(resp, bodyLimit, bodyPatience, func(start io.Reader) {
		view := *resp
		view.Body = io.NopCloser(start)
		look(&view)
	})
}
