package compare

import (
	"net/http"
	"sync/atomic"
	"time"
)

// A node is a server with no limiter. It works on a call that fails, or whose caller
// has left, as long as on any other.
type node struct {
	best       time.Duration // to answer when idle
	slowsAt    int           // calls in progress that double that, and past which it is fivefold; 0: none
	failsAbove int           // calls in progress
	status     int           // that it then answers with
}

func (n node) start() http.Handler {
	var inProgress atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		busy := int(inProgress.Add(1))
		defer inProgress.Add(-1)
		time.Sleep(n.takes(busy))
		if busy > n.failsAbove {
			w.WriteHeader(n.status)
		}
	})
}

func (n node) takes(busy int) time.Duration {
	switch {
	case n.slowsAt == 0:
		return n.best
	case busy > n.slowsAt:
		return 5 * n.best
	}
	return n.best + n.best*time.Duration(busy)/time.Duration(n.slowsAt)
}
