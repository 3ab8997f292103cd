package politetest

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
)

const maxKeys = 10_000

// A replyCache executes each idempotency key once.
type replyCache struct {
	mu    sync.Mutex
	byKey map[string]*httptest.ResponseRecorder // nil: still running
	done  []string                              // keys that have a reply, oldest first
}

func (c *replyCache) serve(w http.ResponseWriter, r *http.Request, key string, execute http.HandlerFunc) {
	reply, seen := c.claim(key)
	switch {
	case !seen:
		reply = c.record(key, r, execute)
	case reply == nil:
		http.Error(w, "idempotency key in use", http.StatusConflict)
		return
	default:
		w.Header().Set("Idempotent-Replayed", "true")
	}
	for name, values := range reply.Header() {
		w.Header()[name] = slices.Clone(values)
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()) // fails only if the caller has gone
}

func (c *replyCache) claim(key string) (reply *httptest.ResponseRecorder, seen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey == nil {
		c.byKey = make(map[string]*httptest.ResponseRecorder)
	}
	if reply, seen = c.byKey[key]; !seen {
		c.byKey[key] = nil
	}
	return reply, seen
}

// record executes r and keeps its reply. A handler that panics leaves none,
// which frees the key.
func (c *replyCache) record(key string, r *http.Request, execute http.HandlerFunc) (reply *httptest.ResponseRecorder) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if reply == nil {
			delete(c.byKey, key)
			return
		}
		c.byKey[key] = reply
		if c.done = append(c.done, key); len(c.done) > maxKeys {
			delete(c.byKey, c.done[0])
			c.done = c.done[1:]
		}
	}()
	recorder := httptest.NewRecorder()
	execute(recorder, r)
	return recorder
}
