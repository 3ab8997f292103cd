// Package classify decides what a response means for its call.
//
// Three witnesses are heard: the status, the headers as package dialect read
// them, and the verdict on the body. The answer is a [Meaning], which settles
// three things that are easily confused:
//
//   - whether another attempt could end better, and after what wait;
//   - whether other calls should wait as well ([Class.Holds]). Only a limit that
//     they would meet too holds them: not a lock on one object, an empty
//     account or a lack of permission;
//   - whether the work surely was not done, so that even a write may be sent
//     again. That takes both [Class.NotDone] and a false [Meaning.Begun].
//
// The user's hook outranks the body, and the body the status. Headers never make
// a refusal by themselves, since many servers report a wait or a spent quota on
// every response; they confirm a status that may be one, such as 403 or 503.
// Where that leaves doubt, the call is tried once more, alone, and only if
// repeating it is harmless. [Habits] remembers how such trials ended, and is the
// package's only state.
package classify

import (
	"net/http"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/verdict"
)

// A Class is what a response or an error means for the call.
type Class int8

// The values of Class.
const (
	Answered    Class = iota // final, whatever the status
	Refused                  // "not now", and the work was not done
	Unavailable              // paced like a refusal, but the work may have been done
	Doubtful                 // perhaps a refusal: worth one more try, but no cause to hold others
	Incurable                // not done, and no wait would help
	Early                    // not done, for a passing reason that concerns this call alone
	Fault                    // a passing failure; the work may have been done
	Failed                   // an error that would only happen again
	Busy                     // an earlier attempt is still being executed
)

// Holds reports whether other calls should wait as well.
func (c Class) Holds() bool { return c == Refused || c == Unavailable }

// NotDone reports whether the server turned the call away. See also [Meaning.Begun].
func (c Class) NotDone() bool {
	return c == Refused || c == Doubtful || c == Incurable || c == Early
}

// A Meaning is the class of a response, and what goes with it.
type Meaning struct {
	Class       Class
	Wait        time.Duration // before the next attempt; 0 if the server names none
	WaitGrain   time.Duration // the resolution of Wait
	Begun       bool          // work may have been done, whatever the Class
	Unended     bool          // the rest of its text may yet show that
	Shed        bool          // the refusal has nothing to do with our pace
	Tentative   bool          // it is taken for a refusal only until a wait fails to cure it
	Unexplained bool          // it is a 403 whose body tells of neither a limit nor permission
	Denied      bool          // it is about permission, so its quota is no cause to hold others
}

// Circumstances are what counts besides the response.
type Circumstances struct {
	Now       mono.Time
	Habits    *Habits    // of the host
	Cost      limit.Cost // that the caller declared
	Refusals  int        // that the call has had
	Confirmed bool       // the user's hook says that this is a refusal
	Declared  bool       // the user lists the status as a refusal
	Unmetered bool       // nothing else will wait for a spent quota to reset
	EarlyData bool       // the request is marked as one that may be a replay
}

const (
	// secondaryWait is what GitHub asks for when it refuses and names no wait.
	// It doubles with each refusal, up to secondaryDoublings times.
	secondaryWait      = time.Minute
	secondaryDoublings = 2

	// shortWait is the longest wait that may be only a minute's quota's. Google
	// names one even when it is the day that is spent.
	shortWait = 2 * time.Minute
)

// Response returns the meaning of resp, whose headers gave s and on which v is the verdict.
func Response(resp *http.Response, s *dialect.Signals, v verdict.Verdict, c Circumstances) Meaning {
	if resp.StatusCode < http.StatusBadRequest && v.Kind == verdict.None && !c.Confirmed {
		return Meaning{Class: Answered} // its waits and advice are not about this call
	}
	e := evidence{Circumstances: c, status: resp.StatusCode, body: v, hints: hintsOf(resp.Header, s, c.Now, c.Cost)}
	m := e.byBody()
	m.Begun = (m.Begun || v.Begun || m.Class == Doubtful) && !c.Confirmed && !c.Declared
	m.Unended = v.Unended && !c.Confirmed && !c.Declared
	m.Wait, m.WaitGrain = e.wait(m)
	return m
}

type evidence struct {
	Circumstances
	hints
	status int
	body   verdict.Verdict
}

func (e *evidence) byBody() Meaning {
	switch kind := e.body.Kind; {
	case e.Confirmed:
		return Meaning{Class: Refused}
	case kind == verdict.Served:
		return Meaning{Class: Answered}
	case kind == verdict.Incurable, e.tooLarge && e.status == http.StatusTooManyRequests:
		return Meaning{Class: Incurable}
	case kind == verdict.Spent, e.spentForLong && e.status == http.StatusTooManyRequests:
		return Meaning{Class: e.ofLongQuota()}
	case kind == verdict.Locked:
		return Meaning{Class: Early}
	case kind == verdict.Overloaded, e.status == verdict.StatusOverloaded:
		return Meaning{Class: Refused, Shed: true}
	case e.Declared, kind == verdict.Throttled && !e.body.Begun:
		return Meaning{Class: Refused}
	case kind == verdict.Throttled && e.status != http.StatusTooManyRequests:
		return Meaning{Class: Unavailable}
	}
	return e.byStatus()
}

// ofLongQuota classifies a refusal by a quota of a day or more. One that says
// when it ends holds other calls until then, however long that is.
func (e *evidence) ofLongQuota() Class {
	switch hinted := max(e.body.Wait, e.bareReset); {
	case e.asked > 0, e.untilReset > 0, hinted > shortWait:
		return Refused
	case hinted > 0:
		return Doubtful
	}
	return Incurable
}

func (e *evidence) byStatus() Meaning {
	switch e.status {
	case http.StatusTooManyRequests:
		return Meaning{Class: Refused}
	case http.StatusForbidden:
		return e.ofForbidden()
	case http.StatusTeapot, verdict.StatusEnhanceYourCalm:
		if e.asked > 0 && !e.routine || e.spent || e.body.Wait > 0 {
			return Meaning{Class: Refused}
		}
	case http.StatusServiceUnavailable:
		onEveryResponse := e.routine && e.asked > 0
		if e.hinted() && !onEveryResponse || e.body.Wait > 0 {
			return Meaning{Class: Unavailable}
		}
	case http.StatusRequestEntityTooLarge:
		// By RFC 9110, section 15.5.14, a wait marks it as temporary.
		if e.asked > 0 && !e.routine && !e.spent {
			return Meaning{Class: Early}
		}
	case http.StatusTooEarly:
		// By RFC 8470, whoever sent it as early data must be the one to repeat it.
		if !e.EarlyData {
			return Meaning{Class: Early}
		}
	}
	if transient(e.status) || e.retryAdvised {
		return Meaning{Class: Fault}
	}
	return Meaning{Class: Answered}
}

// ofForbidden tells a limit from a lack of permission. Headers alone cannot: some
// servers put a wait, or a remainder of 0, on any error.
func (e *evidence) ofForbidden() Meaning {
	topic := e.body.Topic
	switch {
	case !e.hinted() && e.body.Wait == 0:
		if e.retryAdvised {
			return Meaning{Class: Fault}
		}
		return Meaning{Class: Answered}
	case topic == verdict.Limits:
		return Meaning{Class: Refused, Tentative: e.routine}
	case topic == verdict.Access, e.routine:
		return Meaning{Class: Answered, Denied: true}
	case topic == verdict.Silent:
		// The last call that a quota admits reports it as spent too. But once a wait has
		// cured one, the likelier cause of a second is that others took the new quota.
		known := e.gitHub || e.spent && e.Habits.limitsBy403(e.Now)
		return Meaning{Class: Refused, Tentative: !known, Unexplained: e.spent && !e.gitHub, Begun: !e.gitHub && e.asked == 0}
	case e.Habits.limitsBy403(e.Now):
		return Meaning{Class: Refused, Tentative: true, Unexplained: true, Begun: true}
	}
	return Meaning{Class: Doubtful, Unexplained: true}
}

// transient reports whether a status tells of a failure that may pass. That takes
// in 408, which servers also send when their own work has timed out.
func transient(status int) bool {
	switch status {
	case http.StatusRequestTimeout:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusVariantAlsoNegotiates,
		http.StatusLoopDetected, http.StatusNotExtended, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return status >= http.StatusInternalServerError && status <= 599
}

// wait picks the best of the waits that are named, and returns its resolution too.
func (e *evidence) wait(m Meaning) (wait, grain time.Duration) {
	turnedAway := m.Class.Holds() || m.Class == Doubtful
	switch {
	case e.asked > 0 && (turnedAway || !e.routine):
		return e.asked, e.grain
	case e.body.Wait > 0:
		return e.body.Wait, grainOf(e.body.Wait)
	case !turnedAway:
		return 0, 0
	case e.spent && (e.Unmetered || m.Class == Doubtful || m.Tentative): // the one more try must not come early
		return e.untilReset, 0
	case e.hinted():
		return 0, 0
	case e.body.Secondary, e.gitHub && m.Class == Refused:
		return secondaryWait << min(e.Refusals, secondaryDoublings), 0
	}
	return e.bareReset, grainOf(e.bareReset)
}

func grainOf(wait time.Duration) time.Duration {
	if wait > 0 && wait%time.Second == 0 {
		return time.Second
	}
	return time.Millisecond
}
