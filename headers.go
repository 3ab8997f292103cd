package polite

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/graphql"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/sched"
	"github.com/polite/polite/internal/verdict"
)

const (
	// bodyLimit is how much of a response is looked at, or kept over a retry,
	// and bodyPatience how long that may take. Error bodies are small and
	// arrive with their headers; for any other, a new connection is cheaper.
	bodyLimit    = verdict.MaxBody
	bodyPatience = 500 * time.Millisecond

	// usualReadings is how many reported quotas fit without an allocation.
	usualReadings = 4
)

// outcome is the meaning of an attempt's result.
type outcome struct {
	classify.Meaning
	at       mono.Time
	bucket   string
	scope    dialect.Scope
	unsent   bool // provably never left the process
	declined bool // by HTTP/2, unprocessed: routine, so not counted as a fault
	again    bool // another attempt could end better
}

func (o *outcome) mayHaveRun() bool { return (o.Begun || !o.Class.NotDone()) && !o.unsent }

func (o *outcome) holds() bool { return o.Class.Holds() }

// readOutcome classifies the attempt, and appends the quotas it reports to buf.
func (c *call) readOutcome(buf []dialect.Reading) []dialect.Reading {
	o := &c.outcome
	o.at = mono.Now()
	if c.resp == nil {
		o.Class = classOfError(c.ctx, c.err)
		c.decide(dialect.Unsaid)
		return nil
	}
	s := dialect.Read(c.resp.Header, c.permit.Sent(), o.at, c.permit.Clock(), buf)
	// A copy, since keeping any pointer in s would move buf to the heap.
	o.bucket, o.scope = strings.Clone(s.Bucket), s.Scope
	if c.resp.StatusCode == http.StatusSwitchingProtocols {
		return s.Readings
	}
	var body verdict.Verdict
	if c.policy.Bodies != BodiesIgnored && verdict.Expected(c.req, c.resp, c.isGraphQL) {
		body = c.readBody()
	}
	confirmed := c.policy.Refused != nil && c.askRefused(&s)
	if confirmed || !classify.Success(c.resp, &body) {
		o.Meaning = c.classify(&s, body, confirmed)
	}
	c.decide(s.Advice)
	if c.unexplained && c.resp.StatusCode < http.StatusBadRequest {
		c.permit.Habits().NoteCure(o.at)
	}
	c.unexplained = o.Unexplained

	if o.Denied || o.Class == classify.Incurable || o.Class == classify.Doubtful {
		// A quota reported as spent would hold the queue all the same.
		return slices.DeleteFunc(s.Readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
	}
	if body.Bucket.Size > 0 {
		return append(s.Readings, body.Bucket.Reading(o.at))
	}
	return s.Readings
}

// readBody returns what the response's body says.
func (c *call) readBody() (v verdict.Verdict) {
	resp, graphQL := c.resp, c.isGraphQL()
	replay.Peek(resp, bodyLimit, bodyPatience, func(start io.Reader) { v = verdict.Read(resp, start, graphQL) })
	return v
}

func (c *call) isGraphQL() bool {
	if graphql.Addressed(c.req) {
		return true
	}
	smallPost := c.req.Method == http.MethodPost && c.req.ContentLength <= graphql.MaxBody
	if !smallPost || !strings.HasPrefix(headerValue(c.req.Header, "Content-Type"), "application/json") {
		return false
	}
	start, _ := c.body.Start(c.ctx, graphql.StartLength)
	return graphql.Begins(start)
}

func (c *call) classify(s *dialect.Signals, body verdict.Verdict, confirmed bool) classify.Meaning {
	m := classify.Response(c.resp, s, body, classify.Circumstances{
		Now:       c.outcome.at,
		Habits:    c.permit.Habits(),
		MaxPause:  c.policy.MaxPause,
		Cost:      c.request.Cost,
		Refusals:  c.refusals,
		Confirmed: confirmed,
		Declared:  slices.Contains(c.policy.RefusalStatuses, c.resp.StatusCode),
		Unmetered: c.policy.Learning == LearnOff,
		EarlyData: len(c.req.Header["Early-Data"]) > 0,
	})
	if !m.Class.Holds() && c.keyInUse() {
		m.Class = classify.Busy
	}
	return m
}

// askRefused asks the user's hook, and adds to s any wait that it names.
func (c *call) askRefused(s *dialect.Signals) (refused bool) {
	var wait time.Duration
	showStart(c.resp, func(view *http.Response) { refused, wait = c.policy.Refused(view) })
	if refused {
		s.Wait = max(s.Wait, wait)
	}
	return refused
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

// describe fills in res with the outcome as the queue needs to hear of it.
func (c *call) describe(res *sched.Result) {
	o := &c.outcome
	res.At, res.Wait, res.WaitGrain = o.at, o.Wait, o.WaitGrain
	res.Shed, res.Bucket, res.Scope = o.Shed, o.bucket, o.scope
	switch {
	case c.resp == nil:
		res.Outcome = sched.NoResponse
	case o.Class == classify.Answered:
		res.Outcome, res.Final = sched.Answered, !o.again
	case o.Class == classify.Refused:
		res.Outcome = sched.Refused
	case o.Class == classify.Unavailable:
		res.Outcome = sched.Unavailable
	case o.Class.NotDone():
		res.Outcome = sched.Incurable
	default:
		res.Outcome = sched.Failed
	}
	switch {
	case o.Class != classify.Fault || o.declined || c.ctx.Err() != nil:
	case c.resp != nil && c.resp.StatusCode == http.StatusServiceUnavailable:
		res.Fault = pace.Unavailable
	default:
		res.Fault = pace.Broken
	}
}
