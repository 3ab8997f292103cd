package idem

import (
	"net/http"
	"sync"
	"time"

	"github.com/polite/polite/internal/match"
)

const (
	// To forget a route costs one more rejected attempt on it.
	maxRoutes = 1024
	lifetime  = time.Hour
)

// A Route is a host, a method, and a path with its ids left out.
type Route struct {
	host  string
	shape uint64
}

// RouteOf returns the route of req.
func RouteOf(req *http.Request) Route {
	return Route{match.Host(req.URL), match.Shape(req.Method, req.URL.Path)}
}

// Routes is a set of the routes that have lately rejected a key. The zero value
// is empty, and safe for concurrent use.
type Routes struct {
	mu    sync.Mutex
	added map[Route]time.Time
}

// Add puts route in the set, if need be in place of any other.
func (r *Routes) Add(route Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == nil {
		r.added = map[Route]time.Time{}
	}
	for other := range r.added {
		if len(r.added) < maxRoutes {
			break
		}
		delete(r.added, other)
	}
	r.added[route] = time.Now()
}

// Remove takes route out of the set.
func (r *Routes) Remove(route Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.added, route)
}

// Has reports whether route is in the set.
func (r *Routes) Has(route Route) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	added, ok := r.added[route]
	return ok && time.Since(added) < lifetime
}
