package fleet

// This file is what a Client has yet to do, and when.

import (
	"slices"
	"sort"

	"github.com/polite/polite/internal/mono"
)

// A chore is done by Next once its time has come.
type chore struct {
	at mono.Time
	do func(now mono.Time)
}

type agenda struct {
	chores  []chore // soonest first
	outbox  []*Exchange
	changed bool // the hold of any account may have
	waiting bool // some calls are, as of the current Next
}

func (g *agenda) at(t mono.Time, do func(now mono.Time)) {
	i := sort.Search(len(g.chores), func(i int) bool { return g.chores[i].at.After(t) })
	g.chores = slices.Insert(g.chores, i, chore{t, do})
}

func (g *agenda) send(x *Exchange) { g.outbox = append(g.outbox, x) }

// Work is what the owner of a Client is to do now.
type Work struct {
	Send    []*Exchange // each is to be handed to Apply in the end
	Changed bool        // the hold of any account may have
	WakeAt  mono.Time   // when to call Next again, if not zero
}

// Next does what is due, and returns the owner's part. It is to be called after
// any other method that changes c. callsWait says whether any of the host's do.
func (c *Client) Next(callsWait bool, now mono.Time) Work {
	g := &c.agenda
	g.waiting = callsWait
	for len(g.chores) > 0 && !g.chores[0].at.After(now) {
		do := g.chores[0].do
		g.chores[0], g.chores = chore{}, g.chores[1:]
		do(now)
	}
	w := Work{Send: g.outbox, Changed: g.changed}
	g.outbox, g.changed = nil, false
	if len(g.chores) > 0 {
		w.WakeAt = g.chores[0].at
	}
	return w
}
