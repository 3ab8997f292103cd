package pace

import (
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// openingWindow is how many calls may follow the very first at once, and each
// further admission makes room for windowGrowth more. Up to 256 workers reach
// full speed in two round trips, yet do not all run into a small limit together.
const (
	openingWindow = 64
	windowGrowth  = 3
)

// A ramp lets calls in gradually, at the start and after a pause. It holds none
// for longer than answerWait.
type ramp struct {
	window int // calls allowed in flight
	ends   mono.Time
}

func (r *ramp) begin(window int, now mono.Time) { *r = ramp{window, now.Add(answerWait)} }

func (r *ramp) hold(flying int) gate.Hold {
	if r.window == 0 || flying < r.window {
		return gate.Hold{}
	}
	return gate.Optional(r.ends, gate.Scout)
}

func (r *ramp) admitted(now mono.Time) {
	if now.Before(r.ends) {
		r.window += windowGrowth
	}
}
