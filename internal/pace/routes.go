package pace

const (
	// trackedRoutes is how many routes' health is remembered.
	trackedRoutes = 16

	// A route is broken if it has failed brokenAfter times in a row when another
	// is served.
	brokenAfter = 3

	// After crawlAfter calls in a row have been served on new routes, as when
	// paths hold names, any new route is expected to be served too.
	crawlAfter = 8
)

// routeHealth tells an outage from a broken endpoint, by what has become of the
// calls on each route.
type routeHealth struct {
	routes  [trackedRoutes]route
	oldest  uint8
	crawled uint8 // calls in a row that were served on new routes
	unwell  bool  // some route may have failures
}

type route struct {
	tag         uint16 // of its hash; 0 for none
	failures    uint8  // in a row
	served      bool   // and not found broken since
	unavailable bool   // the last failure was a bare 503
}

func routeTag(hash uint64) uint16 { return uint16(hash^hash>>16^hash>>32^hash>>48) | 1 }

// find returns the route with this hash, or nil.
func (h *routeHealth) find(hash uint64) *route {
	tag := routeTag(hash)
	for i := range h.routes {
		if h.routes[i].tag == tag {
			return &h.routes[i]
		}
	}
	return nil
}

func (h *routeHealth) add(hash uint64) *route {
	r := &h.routes[h.oldest]
	h.oldest = (h.oldest + 1) % trackedRoutes
	*r = route{tag: routeTag(hash)}
	return r
}

// served records a call that did not fail, and reports whether it follows a bare 503.
func (h *routeHealth) served(hash uint64) (eased bool) {
	r := h.find(hash)
	switch {
	case r == nil:
		r, h.crawled = h.add(hash), min(h.crawled+1, crawlAfter)
	case r.served:
		h.crawled = 0
	}
	eased = r.unavailable
	*r = route{tag: r.tag, served: true}
	if h.unwell {
		h.findBroken()
	}
	return eased
}

// findBroken is for when the host is known to be up.
func (h *routeHealth) findBroken() {
	h.unwell = false
	for i := range h.routes {
		if r := &h.routes[i]; r.failures >= brokenAfter {
			r.served, r.unavailable = false, false
		}
	}
}

func (h *routeHealth) failed(hash uint64, unavailable bool) {
	r := h.find(hash)
	if r == nil {
		r = h.add(hash)
		r.served = h.crawled == crawlAfter
	}
	r.failures, r.unavailable = min(r.failures+1, brokenAfter), unavailable
	h.unwell = true
}

// wasServed reports whether a failure on the route is news.
func (h *routeHealth) wasServed(hash uint64) bool {
	if r := h.find(hash); r != nil {
		return r.served
	}
	return h.crawled == crawlAfter
}

func (h *routeHealth) healthy(hash uint64) bool {
	r := h.find(hash)
	return r != nil && r.served && r.failures == 0
}

func (h *routeHealth) failing(hash uint64) bool {
	r := h.find(hash)
	return r != nil && r.failures > 0
}

func (h *routeHealth) broken(hash uint64) bool {
	r := h.find(hash)
	return r != nil && !r.served && r.failures == brokenAfter
}
