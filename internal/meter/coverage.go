package meter

import "slices"

const (
	// maxRoutes is how many routes of each sort a coverage remembers.
	maxRoutes = 32

	// maxTrend bounds coverage.trend, and so how many new routes can reverse it.
	maxTrend = 2
)

// A coverage is what is known of the routes that draw on a quota: those whose
// answers report it. A route not seen before is taken to be like the latest new
// ones, so that ever-new paths neither escape a quota on the whole host nor
// fall under one that is on a few routes.
type coverage struct {
	reporting, silent recentRoutes
	trend             int8 // negative if new routes have lately been silent

	// The calls in flight that the quota was not charged for: their costs by
	// Seq, and the sum.
	exemptCalls map[uint64]int64
	exemptCost  int64
}

// clone returns a copy of c that has no call in flight.
func (c *coverage) clone() coverage {
	return coverage{reporting: slices.Clone(c.reporting), silent: slices.Clone(c.silent), trend: c.trend}
}

// partial reports whether some route is known not to draw on the quota.
func (c *coverage) partial() bool { return len(c.silent) > 0 }

// includes reports whether a call on route is taken to draw on the quota.
func (c *coverage) includes(route uint64) bool {
	if !c.partial() || route == 0 || c.reporting.has(route) {
		return true
	}
	return c.trend >= 0 && !c.silent.has(route)
}

// learn records whether an answer on route reported the quota. A route that has
// done so still draws on it when an error page or a cache leaves it out.
func (c *coverage) learn(route uint64, reported bool) {
	switch {
	case c.reporting.has(route):
		c.reporting.touch(route)
	case reported:
		if len(c.reporting) > 0 { // the first says nothing of any other
			c.trend = min(c.trend+1, maxTrend)
		}
		c.silent.remove(route)
		c.reporting.touch(route)
	default:
		if !c.silent.has(route) {
			c.trend = max(c.trend-1, -maxTrend)
		}
		c.silent.touch(route)
	}
}

// exempt records a call that is being sent without a charge.
func (c *coverage) exempt(seq uint64, cost int64) {
	if c.exemptCalls == nil {
		c.exemptCalls = map[uint64]int64{}
	}
	c.exemptCalls[seq] = cost
	c.exemptCost += cost
}

// answered records the end of a call, exempt or not.
func (c *coverage) answered(seq uint64) {
	if len(c.exemptCalls) > 0 {
		c.exemptCost -= c.exemptCalls[seq]
		delete(c.exemptCalls, seq)
	}
}

// recentRoutes holds the latest maxRoutes routes to be touched, oldest first.
type recentRoutes []uint64

func (rs recentRoutes) has(route uint64) bool { return slices.Contains(rs, route) }

func (rs *recentRoutes) touch(route uint64) {
	if n := len(*rs); n > 0 && (*rs)[n-1] == route {
		return
	}
	rs.remove(route)
	if len(*rs) == maxRoutes {
		rs.remove((*rs)[0])
	}
	*rs = append(*rs, route)
}

func (rs *recentRoutes) remove(route uint64) {
	if i := slices.Index(*rs, route); i >= 0 {
		*rs = slices.Delete(*rs, i, i+1)
	}
}
