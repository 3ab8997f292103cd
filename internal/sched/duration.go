package sched

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// routeSlots is how many routes of a host are timed apart. A route that shares
// its slot with a busier one goes by the host's times.
const routeSlots = 64

// durations is how long a host's calls take to be answered.
type durations struct {
	all    estimate
	routes *[routeSlots]routeEstimate // nil until a call has had a deadline
}

type routeEstimate struct {
	shape uint64
	estimate
}

// An estimate smooths a round trip and its deviation as TCP does (RFC 6298).
type estimate struct{ mean, deviation time.Duration }

func (e *estimate) add(took time.Duration) {
	if e.mean == 0 {
		e.mean = took
	}
	e.deviation += ((took - e.mean).Abs() - e.deviation) / 4
	e.mean += (took - e.mean) / 8
}

func slotOf(shape uint64) uint64 { return (shape >> 1) % routeSlots }

func (d *durations) add(r *Request, took time.Duration) {
	d.all.add(took)
	if r.Deadline.IsZero() && d.routes == nil {
		return
	}
	if d.routes == nil {
		d.routes = new([routeSlots]routeEstimate)
	}
	route := &d.routes[slotOf(r.shape)]
	if route.shape != r.shape {
		*route = routeEstimate{shape: r.shape}
	}
	route.add(took)
}

// latest returns the last moment at which r can be sent and be expected to
// finish, or zero if it has no deadline. Any later it would spend quota for
// nothing, and leave the fate of a write unknown.
func (d *durations) latest(r *Request, now mono.Time) mono.Time {
	if r.Deadline.IsZero() {
		return r.Deadline
	}
	left := max(0, r.Deadline.Sub(now))
	e, own := d.all, false
	if d.routes != nil && d.routes[slotOf(r.shape)].shape == r.shape {
		e, own = d.routes[slotOf(r.shape)].estimate, true
	}
	// Where the times may be those of slower calls, the deadline says more.
	unlike := e.mean >= left || !own && e.deviation > e.mean/2
	if unlike {
		return r.Deadline.Add(-min(e.mean, left/2))
	}
	spare := min(max(4*e.deviation, e.mean/4), (left-e.mean)/2)
	return r.Deadline.Add(-e.mean - spare)
}
