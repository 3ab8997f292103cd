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
	route uint64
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

func slotOf(route uint64) uint64 { return (route >> 1) % routeSlots }

func (d *durations) add(route uint64, hasDeadline bool, took time.Duration) {
	d.all.add(took)
	if !hasDeadline && d.routes == nil {
		return
	}
	if d.routes == nil {
		d.routes = new([routeSlots]routeEstimate)
	}
	slot := &d.routes[slotOf(route)]
	if slot.route != route {
		*slot = routeEstimate{route: route}
	}
	slot.add(took)
}

// latest returns the last moment at which a call can be sent and be expected to
// finish, or zero if it has no deadline. Any later it would spend quota for
// nothing, and leave the fate of a write unknown.
func (d *durations) latest(route uint64, deadline, now mono.Time) mono.Time {
	if deadline.IsZero() {
		return deadline
	}
	left := max(0, deadline.Sub(now))
	e, own := d.all, false
	if d.routes != nil && d.routes[slotOf(route)].route == route {
		e, own = d.routes[slotOf(route)].estimate, true
	}
	// Where the times may be those of slower calls, the deadline says more.
	unlike := e.mean >= left || !own && e.deviation > e.mean/2
	if unlike {
		return deadline.Add(-min(e.mean, left/2))
	}
	spare := min(max(4*e.deviation, e.mean/4), (left-e.mean)/2)
	return deadline.Add(-e.mean - spare)
}
