// Package fleet is one host's dealings with a store that several processes
// share: the leases it holds, what it has yet to report, and whether the store
// is up.
//
// It is passive. It has no lock, clock or goroutine: the scheduler asks it what
// to send, sends that, and hands it the reply.
package fleet

import (
	"context"
	"time"

	"github.com/polite/polite/internal/limit"
)

// Settings is the part of a Config that concerns its Store.
type Settings struct {
	Store      func(context.Context, Request) (Reply, error) // nil without one
	Member     string
	Timeout    time.Duration
	Size       int
	FailClosed bool
}

// A Host is one host's view of the store.
type Host struct {
	Settings
	outage
	members int    // as last seen on any quota, for those that are new
	epoch   uint32 // counts changes to the rates, which void every lease
}

// An Account is one quota's dealings with the store.
type Account struct {
	lease   lease
	asking  bool
	want    int           // calls that the next lease could use
	backlog time.Duration // the last lease's wait

	rules     []limit.Rule // as configured
	pause     time.Time    // the end of the latest hold that the store knows of
	settled   []settlement // of the calls that take their leases here
	reporting bool         // a report of settled is on its way
	stamp     int64
	members   int
}

// NewAccount returns the account of a quota with these configured rates.
func NewAccount(rules []limit.Rule) *Account { return &Account{rules: rules} }

// Members returns how many members draw on the quota, or 0 if that is unknown.
func (a *Account) Members() int { return a.members }

// A QuotaID mirrors polite.QuotaID.
type QuotaID struct {
	Host, Group, Partition, Route, Bucket, Scope string
	Total                                        bool
}

// A Request mirrors polite.LeaseRequest.
type Request struct {
	Member  string
	Quotas  []Quota
	Calls   int
	Cost    limit.Cost
	MaxWait time.Duration
	Settled []Settlement
}

// A Quota mirrors polite.SharedQuota.
type Quota struct {
	ID       QuotaID
	Rules    []limit.Rule
	Pause    time.Duration
	Reported []Window
	Stamp    int64
	Members  int
	Spent    []int64
}

// A Window mirrors polite.ReportedQuota.
type Window struct {
	Name, Unit       string
	Limit, Remaining int64
	Reset            time.Duration
}

// A Settlement mirrors polite.Settlement.
type Settlement struct {
	Unit   string
	N      int64
	Age    time.Duration
	Unsent bool
}

// A Reply mirrors polite.Lease.
type Reply struct {
	Calls            int
	Wait, Gap, Valid time.Duration
	Paused           bool
	Members          []int
	Stamp            int64
}
