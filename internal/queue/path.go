package queue

import (
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// A Path is the gates that a call must pass, widest first. It has at least one.
type Path []Step

// A Step is one gate of a Path.
type Step struct {
	Gate gate.Gate

	// TakesTurns gives the calls beneath the gate, together, one turn in each round
	// at the wider gates, however many they are. Otherwise they go by their ranks.
	TakesTurns bool
}

// Hold returns what keeps c from going, were nobody ahead of it.
func (p Path) Hold(c *gate.Call, now mono.Time) gate.Hold {
	var hold gate.Hold
	for _, step := range p {
		hold = hold.And(step.Gate.Hold(c, now))
	}
	return hold
}

// A forecast is a path's hold, and the gate that is sure to last longest.
type forecast struct {
	gate.Hold
	gate gate.Gate
}

func (f forecast) and(hold gate.Hold, g gate.Gate) forecast {
	if f.gate == nil || hold.Sure.After(f.Sure) {
		f.gate = g
	}
	return forecast{f.And(hold), f.gate}
}

// forecast returns what keeps c from going behind the calls in ahead, which may be nil.
func (p Path) forecast(c *gate.Call, ahead *limit.Tally, now mono.Time) forecast {
	var f forecast
	for _, step := range p {
		f = f.and(step.Gate.Hold(c, now), step.Gate)
	}
	if ahead == nil {
		return f
	}
	behind := *c
	behind.Ahead = ahead
	start := max(now, f.Told) // the server's word holds the calls ahead as well
	for _, step := range p {
		hold := step.Gate.Hold(&behind, start)
		f = f.and(gate.Sure(hold.Sure, hold.Reason), step.Gate)
	}
	return f
}
