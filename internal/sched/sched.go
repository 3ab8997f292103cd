// Package sched puts a host's gates and its queue together, and runs them. It knows
// nothing of HTTP.
//
// A call brings a [Request] to [Scheduler.Acquire], and gets a [Permit] to send one
// attempt. It reports the answer with [Permit.Done], and may come back with the same
// Request. On the way it passes these gates, widest first:
//
//	the host's total rates
//	its partition: rates, MaxInFlight, and a pause that the server calls global
//	its configured route, if any
//	a lease, if there is a store
//	the learners that its scope.Router names
//
// Packages queue, scope and fleet decide; this one gives them what they lack. It keeps
// the table of hosts, reads the clock, sets each host's one timer, and talks to the
// store. Each host has one lock, which only host.do takes, and all other methods of
// host, quota and attempt expect it to be held.
package sched

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/scope"
)

// Settings is the part of a Config that governs the queues. It never changes.
type Settings struct {
	Version  uint64 // rises with every update
	LimitsOf func(host string) *Limits
	Fleet    fleet.Settings
	Notices  bool // someone listens for them
}

// Limits is the part of a Policy that governs a host's queue. "No cap" is the
// largest value.
type Limits struct {
	Rules      []limit.Rule
	TotalRules []limit.Rule
	RouteRules map[string][]limit.Rule

	MaxInFlight int
	MaxQueue    int
	Reserve     float64
	RetryBudget float64
	Learning    gate.Options
}

// GroupPrefix sets groups apart from hosts, none of which has a space.
const GroupPrefix = "group "

// A Request is what a call asks of the scheduler, the same for all its attempts.
type Request struct {
	Context      context.Context
	Method, Path string
	Deadline     mono.Time // zero if it has none
	Priority     int
	NoWait       bool

	// These depend on the settings; see Caller.Resolve.
	Settings  *Settings
	Host      string // or GroupPrefix and a group
	Partition string // from Digest
	Route     string // a configured pattern
	Kind      scope.Kind
	Cost      limit.Cost
	MaxWait   time.Duration // 0 for no limit

	last *attempt // nil before the first
}

// QuotaID names the narrowest quota that r is known to draw on.
func (r *Request) QuotaID() QuotaID {
	var learned scope.ID
	if r.last != nil {
		learned = r.last.learned
	}
	return quotaID(r.Host, quotaKey{partition: r.Partition, route: r.Route}, learned)
}

// A Denial is the error for a call that would wait in vain.
type Denial struct {
	Reason  gate.Reason
	RetryAt mono.Time // the earliest that it could have gone, if a wait was the cause
	Err     error     // the store's, if that was
}

func (d *Denial) Error() string { return "polite: call not sent: " + string(d.Reason) }

// Digest stands in for a secret wherever one must be told from another. It is
// the same in every process, so that a fleet can share a partition's quota.
func Digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:len(sum)/2])
}
