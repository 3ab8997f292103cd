package sched

// This file is what the quotas learn from an attempt.

import (
	"math/rand/v2"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// An Outcome is what became of an attempt.
type Outcome int8

// The values of Outcome.
const (
	NoResponse  Outcome = iota
	Answered            // a response that stands, whatever its status
	Failed              // a response that tells of a passing failure
	Unavailable         // "not now", but the work may have been done
	Refused             // "not now", and the work was not done
	Incurable           // "never": the work was not done, and no wait would help
)

func (o Outcome) holds() bool { return o == Unavailable || o == Refused }

func (o Outcome) unworked() bool { return o == Refused || o == Incurable }

// A Result is what an attempt tells its quotas.
type Result struct {
	Outcome Outcome
	At      mono.Time
	Fault   pace.Fault
	Shed    bool // the refusal is load shedding, which teaches no pace

	// As in dialect.Signals.
	Wait, WaitGrain time.Duration
	Bucket          string
	Scope           dialect.Scope

	BodyOpen bool // the call stays in flight until Release
	Final    bool // no retry can follow, so no Advice is needed
}

// leastWait returns the part of the wait that cannot be due to rounding.
func (r *Result) leastWait() time.Duration { return max(0, r.Wait-r.WaitGrain) }

// Advice is what a call needs to know to decide on a retry.
type Advice struct {
	Held     bool      // the queue is held, which is all the backoff that the call needs
	Refusal  bool      // its fault was taken for a refusal, as a bare 503 can be
	Probe    bool      // the attempt was the first after a hold
	ResumeAt mono.Time // as far as is known, when the queue will move again
	Latest   mono.Time // for sending the call again; zero if it has no deadline
	TooLong  bool      // the server holds the queue for longer than MaxPause
}

// Done ends an attempt of r, whose response reported readings, and readies r to
// enter again. The readings come apart so that they can stay on the stack.
func (p *Permit) Done(r *Request, res *Result, readings []dialect.Reading) Advice {
	h := p.host
	h.mu.Lock()
	var to attribution
	to.path = p.path
	advice := p.done(r, res, readings, &to)
	var x *exchange
	if h.fleet != nil {
		x = h.holdReport(&to.path, mono.Now())
	}
	h.mu.Unlock()
	if x != nil {
		x.runFor(r)
	}
	return advice
}

// done sets to.path to the quotas that it told.
func (p *Permit) done(r *Request, res *Result, readings []dialect.Reading, to *attribution) (advice Advice) {
	h := p.host
	p.open = false
	r.accepted, r.retry = true, true
	if res.Outcome == Answered {
		h.durations.add(r, res.At.Sub(p.call.Sent))
	}

	changes := h.buckets.changes
	saysNothingOfLimits := res.Outcome == Answered && res.Bucket == "" && len(readings) == 0
	if !saysNothingOfLimits || h.buckets.changes > 0 { // where others name a bucket, naming none is news
		p.attribute(r, res, readings, to)
	}
	advice.Held = p.tellPacers(r, res, readings, to)
	advice.Refusal = to.faultWasRefusal()
	p.freeRetry = to.freeRetry
	if h.limits.InferScope && (res.Outcome != Answered || to.path.mayRegroup()) {
		p.tellScopes(r, res, to, advice.Held)
	}
	if advice.Refusal {
		r.noteRefusal(to.faulted.pacer.History()) // last, or the scopes would take it for a second
	}
	r.noteQuota(&to.path)
	advice.Probe = p.probe
	if p.probe && (advice.Held || to.refuser != nil) {
		r.probes++
	}

	now := res.At
	if res.Outcome.unworked() || h.waiting > 0 {
		now = mono.Now() // the body may have been read meanwhile
	}
	if res.Outcome.unworked() {
		p.refund(now)
	}
	if !res.BodyOpen {
		p.endFlight()
	}
	if h.waiting > 0 {
		h.marked.addPath(&p.path)
		h.marked.addPath(&to.path)
		h.advance(now)
		if h.buckets.changes != changes {
			h.wakeScouting(now)
		}
	}
	if !res.Final {
		if h.limits.InferScope && to.path.mayRegroup() {
			h.resolvePath(r, &to.path, now)
		}
		advice.ResumeAt, advice.TooLong = h.earliest(r, &to.path, nil, now)
		advice.Latest = h.durations.latest(r, now)
	}
	return advice
}

func (p *place) noteRefusal(now pace.History) {
	p.refusals++
	p.history = now
}

// refusedForItself reports whether the call, refused again, is the cause rather
// than the pace: others have been admitted since its last refusal, and either
// none was refused or it has had more than its share of bad luck.
func (p *place) refusedForItself(now pace.History) bool {
	const badLuck = 3
	othersAdmitted := p.refusals > 0 && now.Admitted != p.history.Admitted
	return othersAdmitted && (now.Refused == p.history.Refused || p.refusals >= badLuck)
}

// Delays, of a queue and of a single call, double from FirstDelay to MaxDelay.
const (
	FirstDelay = 250 * time.Millisecond
	MaxDelay   = 30 * time.Second
)

// holdLength returns the hold after the nth refusal in a row that names no wait.
func holdLength(n int) time.Duration {
	const doublingsToMax = 7
	length := min(FirstDelay<<min(n-1, doublingsToMax), MaxDelay)
	return length + rand.N(length/4)
}

// maxWaitJitter bounds what is added to a server's wait. It is enough to set
// processes apart, and any more is quota gone unused.
const maxWaitJitter = 50 * time.Millisecond

// WithJitter lengthens a server's wait by up to a tenth.
func WithJitter(wait time.Duration) time.Duration {
	wait = min(wait, limit.Forever)
	return wait + rand.N(mostJitter(wait)+1)
}

func mostJitter(wait time.Duration) time.Duration { return min(wait/10, maxWaitJitter) }
