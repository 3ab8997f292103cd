package polite

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/graphql"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/replay"
	"github.com/polite/polite/internal/verdict"
)

const (
	// bodyLimit is how much of a response is looked at, or kept over a retry,
	// and bodyPatience how long that may take. Error bodies are small and
	// arrive with their headers; for any other, a new connection is cheaper.
	bodyLimit    = verdict.MaxBody
	bodyPatience = 500 * time.Millisecond
)

// outcome is the meaning of an attempt's result.
type outcome struct {
	classify.Meaning
	at       mono.Time
	readings []dialect.Reading // the quotas that it reports
	bucket   string
	scope    dialect.Scope
	unsent   bool // provably never left the process
	declined bool // by HTTP/2, unprocessed: routine, so not counted as a fault
	again    bool // another attempt could end better
}

func (o *outcome) mayHaveRun() bool { return (o.Begun || !o.Class.NotDone()) && !o.unsent }

func (o *outcome) holds() bool { return o.Class.Holds() }

// readOutcome classifies the attempt.
func (c *call) readOutcome() {
	o := &c.outcome
	o.at = mono.Now()
	if c.resp == nil {
		o.Class = classOfError(c.ctx, c.err)
		c.decide(dialect.Unsaid)
		return
	}
	s := dialect.Read(c.resp.Header, c.permit.Sent(), o.at, c.permit.Clock())
	o.readings, o.bucket, o.scope = s.Readings, s.Bucket, s.Scope
	if c.resp.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	body := c.readVerdict()
	confirmed := c.policy.Refused != nil && c.askRefused(&s)
	o.Meaning = c.classify(&s, body, confirmed)
	c.decide(s.Advice)
	if c.unexplained && c.resp.StatusCode < http.StatusBadRequest {
		c.permit.Habits().NoteCure(o.at)
	}
	c.unexplained = o.Unexplained

	switch {
	case o.Denied, o.Class == classify.Incurable, o.Class == classify.Doubtful:
		// A quota reported as spent would hold the queue all the same.
		o.readings = slices.DeleteFunc(o.readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
	case body.Bucket.Size > 0:
		o.readings = append(o.readings, body.Bucket.Reading(o.at))
	}
}

// readVerdict returns what the response says became of the request.
func (c *call) readVerdict() (v verdict.Verdict) {
	switch head := verdict.OfHeader(c.resp); {
	case c.policy.Bodies == BodiesIgnored:
		return head
	case !verdict.Expected(c.req, c.resp, head, c.isGraphQL):
		return verdict.Unread(c.resp, head)
	}
	graphQL := c.isGraphQL()
	c.peek(func(body io.Reader) { v = verdict.Read(c.resp, body, graphQL) })
	return v
}

// awaitText reads the rest of a refusal in words, if a write may be repeated on its strength.
func (c *call) awaitText() {
	if o := &c.outcome; o.Unended && !o.mayHaveRun() && !c.harmless() {
		c.peek(func(body io.Reader) { o.Begun = verdict.TextShowsWork(c.resp, body) })
	}
}

// peek shows look the response's body, which ends in io.EOF only if it is whole.
func (c *call) peek(look func(body io.Reader)) {
	deadline := time.Now().Add(bodyPatience)
	// One byte more shows that a body is too long.
	replay.Peek(c.resp, verdict.MaxBody+1, bodyPatience, func(start io.Reader) { look(timely{start, deadline}) })
}

// A timely reader tells a body that has stalled from one that has ended.
type timely struct {
	io.Reader
	deadline time.Time
}

func (t timely) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err != nil && !time.Now().Before(t.deadline) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *call) isGraphQL() bool {
	if graphql.Addressed(c.req) {
		return true
	}
	smallPost := c.req.Method == http.MethodPost && c.req.ContentLength <= graphql.MaxBody
	if !smallPost || !strings.HasPrefix(headerValue(c.req.Header, "Content-Type"), "application/json") {
		return false
	}
	if start, _ := c.body.Start(c.ctx, graphql.StartLength); !graphql.MayBegin(start) {
		return false
	}
	document, whole := c.body.Start(c.ctx, graphql.MaxBody)
	return whole && graphql.Parses(document)
}

func (c *call) classify(s *dialect.Signals, body verdict.Verdict, confirmed bool) classify.Meaning {
	m := classify.Response(c.resp, s, body, classify.Circumstances{
		Now:       c.outcome.at,
		Habits:    c.permit.Habits(),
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
	if refused && wait > 0 {
		s.Wait = wait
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

// answer returns the outcome as the queue needs to hear of it.
func (c *call) answer() gate.Answer {
	o := &c.outcome
	a := gate.Answer{At: o.at, Shed: o.Shed, Readings: o.readings, Wait: o.Wait, WaitGrain: o.WaitGrain, Bucket: o.bucket, Scope: o.scope}
	switch {
	case c.resp == nil:
	case o.Class == classify.Answered:
		a.Outcome = gate.Served
	case o.Class == classify.Refused:
		a.Outcome = gate.Refused
	case o.Class == classify.Unavailable:
		a.Outcome = gate.Unavailable
	case o.Class.NotDone():
		a.Outcome = gate.Incurable
	default:
		a.Outcome = gate.Failed
	}
	switch {
	case o.Class != classify.Fault || o.declined || c.ctx.Err() != nil:
	case c.resp != nil && c.resp.StatusCode == http.StatusServiceUnavailable:
		a.Fault = gate.Bare503
	default:
		a.Fault = gate.Broken
	}
	return a
}
