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
	"github.com/polite/polite/internal/mono"
)

// Settings is the part of a Config that concerns its Store.
type Settings struct {
	Store      func(context.Context, Request) (Reply, error) // nil without one
	Member     string
	Timeout    time.Duration
	Stretch    bool // Timeout is only the default, which a distant store may exceed
	Size       int
	FailClosed bool
}

// A Host is one host's view of the store.
type Host struct {
	Settings
	outage
	members   int           // as last seen on any quota, for those that are new
	epoch     uint32        // counts changes to the rates, which void every lease
	roundTrip time.Duration // to the store
}

// An Account is one quota's dealings with the store.
type Account struct {
	// Calls that must leave a reserve have leases apart, so that they neither
	// spend it nor keep the others from asking.
	ordinary   leases
	background *leases // nil until there is such a call

	sent    int  // calls, ever
	durable bool // what is leased and not used is lost for long

	rules     []limit.Rule // as configured
	version   uint32       // of the outage, as of the last Refresh
	failed    bool         // the last exchange did
	pause     mono.Time    // the end of the latest hold that the store knows of
	settled   []settlement // of the calls that take their leases here
	reporting bool         // a report of settled is on its way
	stamp     int64
	members   int
	pace      float64 // the learned one that the store knows of
	answers   int     // from the store, up to 2
	windows   []toldWindow
	usage     usage
}

// NewAccount returns the account of a quota with these configured rates.
func (h *Host) NewAccount(rules []limit.Rule) *Account {
	return &Account{rules: rules, version: h.version}
}

// AnsweredOnce reports whether the store has heard nothing of the quota since its first call.
func (a *Account) AnsweredOnce() bool { return a.answers == 1 }

// Members returns how many members draw on the quota, or 0 if that is unknown.
func (a *Account) Members() int { return a.members }
