package pace

// This file is how far another client's pace is trusted. It may have been learned
// on another endpoint, or under a limit that has since been lifted.

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// A borrowed pace that has drawn no refusal for this long is retested.
	borrowedFor = 30 * time.Second

	// A job's queue is soon at its longest. One that sets this many records is a
	// service's, whose calls would pile up.
	growingQueue = 6
)

// A borrowed pace is one that this client has yet to be refused under. A call
// that is short of time may skip it.
type borrowed struct {
	since    mono.Time // zero if the pace is not borrowed
	refusals uint32    // of the quota by then
	longest  int32     // the queue has been
	records  int       // times that rose
}

func (in *inference) isBorrowed(p *Pacer) bool {
	return !in.borrowed.since.IsZero() && in.borrowed.refusals == p.history.Refused
}

// addPace has w wait until due for the learned pace.
func (in *inference) addPace(w *Wait, p *Pacer, due mono.Time) {
	if in.isBorrowed(p) {
		w.ease(due, Learned)
	} else {
		w.pace(due, Learned)
	}
}

// reviewBorrowed gives up a borrowed pace that does harm, as c is sent.
func (in *inference) reviewBorrowed(p *Pacer, c *Call) {
	if !in.isBorrowed(p) {
		return
	}
	b := &in.borrowed
	if c.Waiting > b.longest {
		b.longest = c.Waiting
		b.records++
	}
	switch skipped := c.Sent.Before(in.search.next); {
	case skipped, b.records >= growingQueue:
		in.search, in.borrowed = search{}, borrowed{}
	case in.search.binding && c.Sent.Sub(b.since) >= borrowedFor:
		in.borrowed = borrowed{}
		in.retest(&p.traffic, 0, c.Sent)
	}
}

// PaceToLend returns the pace for other clients to start at, or 0. There is none
// during a retest, or a client that ends in one would leave them a pace that it
// was about to drop.
func (p *Pacer) PaceToLend() float64 {
	pace := p.LearnedPace()
	if pace == 0 || p.inferred.search.retesting() {
		return 0
	}
	return max(pace, p.inferred.search.target) // to which it may still be climbing
}
