// Package fleet is one host's dealings with a store that several processes share.
//
// # Leases
//
// Each quota has an [Account]. A call goes only on a lease: slots on all of its
// quotas, which the store books in one step, first come first served, even if they
// lie in the future. So busy members take turns, and nothing polls. The lease
// belongs to the account of the call's narrowest quota, and is asked for only when
// nothing else holds the call, or it might lapse unused.
//
// A lease has as many calls as the member has lately sent in a lease's time, which
// is about a span: 25 ms, or for a store over 10 ms away, two and a half round trips,
// up to half a second. With no rate and no reported quota, that is stretched towards
// twenty round trips, up to 100 ms. What is leased and not sent goes back shortly
// after the lease lapses. While calls come steadily, a distant member fetches its
// next lease during the current one.
//
// No call goes early, but a bucket can run ahead by about two spans of its rate, and
// a sliding window of a second or more loses at most about 3%. Fixed and calendar
// windows follow the store's clock. A call that joins a saturated fleet waits up to a
// span for each busy member, and one whose deadline comes before the next free slot
// reserves nothing. A new rate starts with what was spent under the one it replaces.
//
// # News
//
// What a member's [Learner] knows of a quota rides on its next request, and what
// the others know comes back with the reply. Only what would otherwise be late
// has a request of its own: a pause, a spent window, a corrected cost. A response
// waits for that request for at most the store's timeout, or a quarter of its call's
// remaining time. Buckets take a refused attempt for a cost that is settled at zero.
//
// A reported window is one count, which every call debits and every response can
// lower, until the reset; an estimate that is too high stays debited until it is
// settled. Of a reported quota that refills continuously, each member takes a share
// by the number of members. Each learns by itself which routes belong to which of the
// server's buckets. A member counts until it has been silent for 10 seconds, apart from
// waits for a slot or for the server, and at most 1,024 are counted.
//
// A pace that is learned from refusals is leased from as a rate is. The search for it
// is a text that the store keeps for all members, and does not read (search.go).
//
// # Health
//
// The store is up, down or rejoining. While it is down, each member keeps to its
// share of the rates by itself, and the store is probed for as long as calls come.
// The share starts with no burst, and a window whose share might be too small for one
// call becomes an even pace. Once the store is back, a member takes leases again but
// keeps to its share for twice the sum of a second and the timeout, since the others
// may still be sending theirs. One request that is lost while a later one is answered
// is no failure, and is sent again, once.
//
// A [Client] has no lock, clock or goroutine. Its owner asks [Client.Next] what to
// send, sends that, and hands the reply to [Client.Apply].
package fleet

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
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

// A Client is one host's leases, and its view of the store's health.
type Client struct {
	settings *Settings
	host     QuotaID
	accounts iter.Seq[*Account]

	health health
	agenda agenda

	members   int           // as last seen on any quota, for those that are new
	epoch     uint32        // counts changes to the rates, which void every lease
	roundTrip time.Duration // to the store
	checkedIn mono.Time     // check-ins on the agenda take until then
	batches   bool          // a call has counted as several requests
}

// New returns the client of a host, whose quotas have the accounts given. An
// update overwrites the settings, and then configures every account again.
func New(s *Settings, host QuotaID, accounts iter.Seq[*Account]) *Client {
	return &Client{settings: s, host: host, accounts: accounts}
}

// An Account is one quota's dealings with the store.
type Account struct {
	client  *Client
	id      QuotaID
	learner Learner
	rules   []limit.Rule // as configured
	rates   *limit.Set   // counts this member's own calls, under the rules or its share of them

	// Calls that must leave a reserve have leases apart, so that they neither
	// spend it nor keep the others from asking.
	ordinary, background leases

	sent    int  // calls, ever
	durable bool // what is leased and not used is lost for long

	paused     mono.Time // the store gives no lease until then, on the server's word
	told       told
	settled    []settlement // of the calls that take their leases here
	reporting  bool         // a report of settled is on the agenda
	checkingIn bool         // so is a check-in

	// From the last exchange.
	failed  bool
	stamp   int64
	members int
	usage   usage
}

// A Path is the accounts of the quotas that a call draws on, narrowest first.
type Path []*Account

// Open returns the account of a quota. Its owner charges rates for every call
// that it sends, and leaves it to [Account.Configure] to give them their rules.
func (c *Client) Open(id QuotaID, rules []limit.Rule, rates *limit.Set, l Learner) *Account {
	return &Account{client: c, id: id, rules: rules, rates: rates, learner: l}
}

// Configure sets the rates that the whole fleet is to keep to.
func (a *Account) Configure(rules []limit.Rule, now mono.Time) {
	if !slices.Equal(a.rules, rules) {
		a.client.epoch++
	}
	a.rules = rules
	a.applyShare(now)
}

// Members returns how many members draw on the quota, or 0 if that is unknown.
func (a *Account) Members() int { return a.members }

// Arrived notes a call that is about to wait or go.
func (c *Client) Arrived(call *gate.Call, now mono.Time) {
	if !c.batches && call.Cost.Of(limit.Requests) > 1 {
		c.batches = true // so no share may be too small for one call
		if c.health.divided() {
			c.applyShares(now)
		}
	}
	c.wantStore(now)
}
