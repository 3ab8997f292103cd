package pace

import "slices"

// trackedRoutes is how many routes' health is remembered.
const trackedRoutes = 16

// routes tells an outage from a broken endpoint, by what last became of a call on
// each of the routes that have been served.
type routes struct {
	known   []route // the least recently served first
	crawled bool    // there have been more, as when paths hold names
}

type route struct {
	hash           uint64
	served, failed uint64 // the latest Seq of each, since slow work is answered after later failures
}

func (rs *routes) index(hash uint64) int {
	return slices.IndexFunc(rs.known, func(r route) bool { return r.hash == hash })
}

func (rs *routes) served(hash, seq uint64) {
	r := route{hash: hash}
	if i := rs.index(hash); i >= 0 {
		r = rs.known[i]
		rs.known = slices.Delete(rs.known, i, i+1)
	} else if len(rs.known) == trackedRoutes {
		rs.known, rs.crawled = slices.Delete(rs.known, 0, 1), true
	}
	r.served = max(r.served, seq)
	rs.known = append(rs.known, r)
}

func (rs *routes) failed(hash, seq uint64) {
	if i := rs.index(hash); i >= 0 {
		rs.known[i].failed = max(rs.known[i].failed, seq)
	}
}

func (rs *routes) anyServed() bool { return len(rs.known) > 0 }

// proven reports whether trouble on the route is news.
func (rs *routes) proven(hash uint64) bool { return rs.crawled || rs.index(hash) >= 0 }

func (rs *routes) healthy(hash uint64) bool {
	i := rs.index(hash)
	return i >= 0 && rs.known[i].served > rs.known[i].failed
}
