package pace

// This file is how far another client's pace is trusted. It may have been learned
// on another endpoint, or under a limit that has since been lifted.

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// A start pace that has drawn no refusal for this long is retested.
	startPaceLasts = 30 * time.Second

	// A job's queue is soon at its longest. One that sets this many records is a
	// service's, whose calls would pile up.
	growingQueue = 6
)

// A startPace is another client's, under which this one has yet to be refused. A
// call that is short of time may skip it.
type startPace struct {
	since    mono.Time // zero if the pace is our own
	refusals uint32    // of the quota by then
	longest  int32     // the queue has been
	records  int       // times that rose
}

func (in *inference) onStartPace(p *Pacer) bool {
	return !in.startPace.since.IsZero() && in.startPace.refusals == p.history.Refused
}

// startPaceRefused reports whether the latest refusal is the first under a start pace.
func (in *inference) startPaceRefused(p *Pacer) bool {
	return !in.startPace.since.IsZero() && in.startPace.refusals+1 == p.history.Refused
}

// addPace has w wait until due for the learned pace.
func (in *inference) addPace(w *Wait, p *Pacer, due mono.Time) {
	if in.onStartPace(p) {
		w.ease(due, Learned)
	} else {
		w.pace(due, Learned)
	}
}

// reviewStartPace gives up a start pace that does harm, as c is sent.
func (in *inference) reviewStartPace(p *Pacer, c *Call) {
	if !in.onStartPace(p) {
		return
	}
	b := &in.startPace
	if c.Waiting > b.longest {
		b.longest = c.Waiting
		b.records++
	}
	switch skipped := c.Sent.Before(in.search.next); {
	case skipped, b.records >= growingQueue:
		in.search, in.startPace = search{}, startPace{}
	case in.search.binding && c.Sent.Sub(b.since) >= startPaceLasts:
		in.startPace = startPace{}
		in.retest(&p.traffic, 0, c.Sent)
	}
}

// PaceToShare returns the pace for other clients to start at, or 0. There is none
// during a retest, or a client that ends in one would leave them a pace that it
// was about to drop.
func (p *Pacer) PaceToShare() float64 {
	in, pace := p.inferred, p.LearnedPace()
	switch {
	case !in.limits() || in.search.retesting():
		return 0
	case pace > 0:
		return max(pace, in.search.target) // to which it may still be climbing
	case p.rtt > 0:
		// A server that queues a burst limits the rate, but looks like one with slots.
		return float64(in.slots.window) / p.rtt.Seconds()
	}
	return 0
}
