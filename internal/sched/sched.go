// Package sched decides which call goes next, and when. It knows nothing of HTTP.
//
// A call brings a [Request] to [Scheduler.Enter], and gets a [Permit] to send one
// attempt, at once or after waiting on a [Ticket]. It reports the [Result] with
// [Permit.Done], and may enter again with the same Request.
//
// Each host has one lock. Exported methods take it, and so do the few functions
// that a timer or a goroutine starts in; all others expect it to be held.
package sched

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/scope"
)

// Settings is the part of a Config that governs the queues. It never changes.
type Settings struct {
	Version  uint64 // rises with every update
	LimitsOf func(host string) *Limits
	Fleet    fleet.Settings
	Notices  bool // someone listens for them
}

// Limits is the part of a Policy that governs a host's queues. "No cap" is the
// largest value.
type Limits struct {
	Rules      []limit.Rule
	TotalRules []limit.Rule
	RouteRules map[string][]limit.Rule

	MaxInFlight int
	MaxQueue    int
	MaxPause    time.Duration
	Reserve     float64
	RetryBudget float64
	InferScope  bool
	Learning    pace.Options
}

// GroupPrefix sets groups apart from hosts, none of which has a space.
const GroupPrefix = "group "

// A Request is what a call asks of the scheduler, the same for all its attempts.
type Request struct {
	Settings  *Settings // under which the next three were worked out
	Host      string    // or GroupPrefix and a group
	Partition string    // from Digest
	Route     string    // a configured pattern

	Method, Path string
	Kind         scope.Kind // if the limits have InferScope
	Context      context.Context
	Deadline     mono.Time // zero if it has none
	Cost         limit.Cost
	Priority     int
	NoWait       bool

	place
}

// A place is what a call keeps from one attempt to the next.
type place struct {
	id     uint64 // the order of its first arrival
	seq    uint64 // its order in the queue; 0 to go to the back
	shape  uint64 // of its method and path
	bucket string // as the server names it, once known
	scope  string // of its narrowest quota

	retry    bool // it goes ahead of first attempts
	accepted bool // it has been in a queue, so MaxQueue no longer applies
	testing  bool // it goes although its group is held
	probes   int  // times it failed as a probe
	refusals int
	history  pace.History // of its quota, as of its last refusal
}

// QuotaID names the narrowest quota that r is known to draw on.
func (r *Request) QuotaID() QuotaID {
	id := quotaID(r.Host, quotaKey{partition: r.Partition, route: r.Route, bucket: r.bucket})
	id.Scope = r.scope
	return id
}

// noteQuota records, for its events, that r draws on the quotas of p.
func (r *Request) noteQuota(p *path) {
	if r.Settings.Notices {
		r.noteHome(p)
	}
}

func (r *Request) noteHome(p *path) {
	q := p.home()
	r.bucket, r.scope = cmp.Or(q.key.bucket, r.bucket), q.scopeName
}

// ErrStale means that the settings have changed since a Request was made.
var ErrStale = errors.New("polite: settings changed")

// A Denial is the error for a call that would wait in vain.
type Denial struct {
	Reason  Reason
	RetryAt mono.Time // the earliest that it could have gone, if a wait was the cause
	Err     error     // the store's, if that was
}

func (d *Denial) Error() string { return "polite: call not sent: " + string(d.Reason) }

// A Reason is one of the words that polite.Reason documents.
type Reason string

// What holds a call.
const (
	Rate     Reason = "rate"
	InFlight Reason = "in-flight"
	Quota    Reason = "quota"
	Learned  Reason = "learned"
	Pause    Reason = "pause"
	Outage   Reason = "outage"
	Scout    Reason = "scout"
	Store    Reason = "store" // also denies one
)

// Scope is what a notice has learned or forgotten, if not a pace.
const Scope Reason = "scope"

// Why a call is denied.
const (
	Deadline  Reason = "deadline"
	MaxPause  Reason = "max-pause"
	QueueFull Reason = "queue-full"
	NoWait    Reason = "no-wait"
	Cost      Reason = "cost"
)

func reasonOf(c pace.Cause) Reason {
	switch c {
	case pace.Scout:
		return Scout
	case pace.Pause:
		return Pause
	case pace.Quota:
		return Quota
	case pace.Learned:
		return Learned
	case pace.Outage:
		return Outage
	}
	return ""
}

// Enter fills in p if nothing stands in the way of r, and otherwise returns a
// ticket to wait on. The error is a *Denial or ErrStale.
func (s *Scheduler) Enter(r *Request, p *Permit) (*Ticket, error) {
	h := s.host(r.Host, r.Settings)
	h.mu.Lock()
	now := mono.Now()
	if s.untidy(now) {
		// Before the permit rather than after, or calls would bunch up behind it.
		h.mu.Unlock()
		s.tidy()
		h.mu.Lock()
		now = mono.Now()
	}
	defer h.mu.Unlock()
	h.adopt(r.Settings, now)
	h.adopt(s.settings.Load(), now)
	if h.dropped || h.settings != r.Settings {
		return nil, ErrStale
	}
	return h.enter(r, p, now)
}

// Update puts every host under new settings. Waiting calls keep their places,
// but their tickets report ErrStale.
func (s *Scheduler) Update(settings *Settings) {
	s.settings.Store(settings)
	for h := range s.all() {
		h.mu.Lock()
		h.adopt(settings, mono.Now())
		h.mu.Unlock()
	}
}
