package sched

// This file is what the quotas learn from an attempt.

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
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
	At      time.Time
	Fault   pace.Fault
	Shed    bool // the refusal is load shedding, which teaches no pace

	// As in dialect.Signals.
	Wait, WaitGrain time.Duration
	Bucket          string
	Scope           dialect.Scope

	BodyOpen bool // the call stays in flight until Release
	Final    bool // no retry can follow, so no Advice is needed
}

// Advice is what a call needs to know to decide on a retry.
type Advice struct {
	Held     bool      // the queue is held, which is all the backoff that the call needs
	Probe    bool      // the attempt was the first after a hold
	Repeat   bool      // it seems to be refused for itself, whatever the pace
	ResumeAt time.Time // as far as is known, when the queue will move again
	Latest   time.Time // for sending the call again; zero if it has no deadline
	TooLong  bool      // the server holds the queue for longer than MaxPause
}

// Done ends an attempt of r, whose response reported readings, and readies r to
// enter again. The readings come apart so that they can stay on the stack.
func (p *Permit) Done(r *Request, res *Result, readings []dialect.Reading) Advice {
	h := p.host
	h.mu.Lock()
	advice, told := p.done(r, res, readings)
	var x *exchange
	if h.fleet != nil {
		x = h.holdReport(&told, time.Now())
	}
	h.mu.Unlock()
	if x != nil {
		x.runFor(r)
	}
	return advice
}

// done also returns the quotas that it told.
func (p *Permit) done(r *Request, res *Result, readings []dialect.Reading) (advice Advice, told path) {
	h := p.host
	p.open = false
	r.accepted, r.retry = true, true
	if res.Outcome == Answered {
		h.durations.add(r, res.At.Sub(p.call.Sent))
	}

	changes := h.buckets.changes
	told = p.path
	subject := p.findSubject(r, res, &told)
	var refuser *quota
	if res.Outcome.holds() {
		refuser = refuserOf(res, readings, &told, subject)
	}
	for _, q := range told {
		if q == nil {
			continue
		}
		var a pace.Answer
		if q == subject {
			a.Readings, a.Fault = readings, res.Fault
		}
		if q == refuser {
			advice.Held, advice.Repeat = p.tellRefusal(q, r, res, a)
			continue
		}
		if res.Outcome != NoResponse && res.Outcome != Incurable && (refuser == nil || q.key.level > refuser.key.level) {
			a.Verdict = pace.Admitted
		}
		if h.tell(q, p.call, res.At, a) {
			advice.Held = true
		}
	}
	advice.Probe = p.probe
	if p.probe && (advice.Held || refuser != nil) {
		r.probes++
	}

	now := res.At
	if res.Outcome.unworked() || h.waiting > 0 {
		now = time.Now() // the body may have been read meanwhile
	}
	if res.Outcome.unworked() {
		p.refund(now)
	}
	if !res.BodyOpen {
		p.endFlight()
	}
	if h.waiting > 0 {
		h.marked.addPath(&p.path)
		h.marked.addPath(&told)
		h.advance(now)
		if h.buckets.changes != changes {
			h.wakeScouting(now)
		}
	}
	if !res.Final {
		advice.ResumeAt, advice.TooLong = h.earliest(r, &told, nil, now)
		advice.Latest = h.durations.latest(r, now)
	}
	return advice, told
}

// findSubject returns the quota that a response speaks of: the bucket that it
// names, which it puts in told, or else the narrowest that the user has set apart.
func (p *Permit) findSubject(r *Request, res *Result, told *path) *quota {
	h := p.host
	if !h.limits.Learning.Headers || res.Bucket == "" {
		if h.limits.Learning.Headers && res.Outcome == Answered {
			h.learnNoBucket(r)
		}
		return told.above(bucketLevel)
	}
	bucket := h.learnBucket(r, res.Bucket, res.At)
	r.bucket = bucket.key.bucket
	if guessed := told[bucketLevel]; guessed != bucket {
		if guessed != nil {
			guessed.pacer.Answered(p.call, res.At, pace.Answer{}, &h.limits.Learning, nil)
		}
		bucket.pacer.Adopt(p.call, h.seq)
		told[bucketLevel] = bucket
	}
	return bucket
}

// refuserOf returns the quota that a refusal holds. A named bucket takes it only
// when it is the cause; otherwise the limit that was hit lies above.
func refuserOf(res *Result, readings []dialect.Reading, p *path, subject *quota) *quota {
	spent := slices.ContainsFunc(readings, func(r dialect.Reading) bool { return r.Remaining <= 0 })
	switch {
	case res.Scope == dialect.ScopeGlobal:
		return p[partitionLevel]
	case subject.key.level == bucketLevel && res.Scope != dialect.ScopeBucket && !spent:
		return p[partitionLevel]
	}
	return subject
}

// tellRefusal tells q that it has refused r, and reports whether it is now held.
func (p *Permit) tellRefusal(q *quota, r *Request, res *Result, a pace.Answer) (held, repeat bool) {
	a.Verdict, a.Shed = pace.Refused, res.Shed
	a.Wait, a.AtLeast = WithJitter(res.Wait), max(0, res.Wait-res.WaitGrain)
	a.Repeat = r.refusedForItself(q.pacer.History())
	held = p.host.tell(q, p.call, res.At, a)
	r.refusals++
	r.history = q.pacer.History()
	if held && a.Repeat {
		// First in the queue, it would stop it again, or meet the same bad slot.
		r.retry, r.seq = false, 0
	}
	return held, a.Repeat
}

// tell passes an answer to q's pacer, and reports whether that holds the queue.
func (h *host) tell(q *quota, c pace.Call, now time.Time, a pace.Answer) (held bool) {
	before := q.pacer.LearnedPace()
	held = q.pacer.Answered(c, now, a, &h.limits.Learning, holdLength)
	if h.settings.Notices {
		h.notePace(q, before)
	}
	return held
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
