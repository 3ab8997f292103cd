package compare

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
	api "github.com/polite/polite/politetest"
)

// A server starts an API. Those with more than one limit, or another way to
// refuse, are put together from politetest's.
type server func(seed uint64) http.RoundTripper

// simple is one politetest server, behind the usual network.
func simple(c api.Config) server {
	c.Latency, c.Jitter = latency, jitter
	return func(seed uint64) http.RoundTripper {
		seeded := c
		seeded.Seed = seed
		return api.New(seeded)
	}
}

func unlimited(serviceTime time.Duration) server {
	return simple(api.Config{ServiceTime: serviceTime})
}

// failing gives every request status, with retryAfter if it is not empty.
func failing(status int, retryAfter string) server {
	return simple(api.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		w.WriteHeader(status)
	})})
}

// A test is started with its server, and then picks out some of its requests.
type test func(seed uint64) func(*http.Request) bool

// split gives the requests that pass a test to one server, and the rest to another.
func split(t test, passed, rest server) server {
	return func(seed uint64) http.RoundTripper {
		passes, these, those := t(seed), passed(seed), rest(seed)
		return job.Func(func(req *http.Request) (*http.Response, error) {
			if passes(req) {
				return these.RoundTrip(req)
			}
			return those.RoundTrip(req)
		})
	}
}

// mentions picks out the requests with text in their method, path or body.
func mentions(text string) test {
	return func(uint64) func(*http.Request) bool {
		return func(req *http.Request) bool {
			var body []byte
			if req.Body != nil {
				body, _ = io.ReadAll(req.Body) // from memory
				req.Body = io.NopCloser(strings.NewReader(string(body)))
			}
			return strings.Contains(req.Method+" "+req.URL.Path+" "+string(body), text)
		}
	}
}

func during(from, lasts time.Duration) test {
	return func(uint64) func(*http.Request) bool {
		begin := time.Now().Add(from)
		return func(*http.Request) bool { return time.Since(begin) >= 0 && time.Since(begin) < lasts }
	}
}

func atRandom(share float64) test {
	return func(seed uint64) func(*http.Request) bool {
		random := rand.New(rand.NewPCG(seed, 2))
		var mu sync.Mutex
		return func(*http.Request) bool {
			mu.Lock()
			defer mu.Unlock()
			return random.Float64() < share
		}
	}
}

// forEachToken starts s anew for each Authorization header.
func forEachToken(s server) server {
	return func(seed uint64) http.RoundTripper {
		var servers sync.Map
		return job.Func(func(req *http.Request) (*http.Response, error) {
			own, _ := servers.LoadOrStore(req.Header.Get("Authorization"), s(seed))
			return own.(http.RoundTripper).RoundTrip(req)
		})
	}
}

// worded rewrites the 429s of s as status with a JSON body. Their Retry-After is
// removed, and its seconds replace any WAIT in the body.
func worded(s server, status int, body string) server {
	return func(seed uint64) http.RoundTripper {
		inner := s(seed)
		return job.Func(func(req *http.Request) (*http.Response, error) {
			resp, err := inner.RoundTrip(req)
			if err != nil || resp.StatusCode != http.StatusTooManyRequests {
				return resp, err
			}
			text := strings.ReplaceAll(body, "WAIT", resp.Header.Get("Retry-After"))
			resp.StatusCode, resp.Status = status, http.StatusText(status)
			resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
			resp.Header.Del("Retry-After")
			resp.Header.Set("Content-Type", "application/json")
			resp.Header.Set(peer.RefusalMark, "1")
			return resp, nil
		})
	}
}
