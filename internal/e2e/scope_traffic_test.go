package e2e

// These tests send mixed traffic, with nothing configured, to APIs that keep
// several limits on one host, or one limit behind many kinds of call.

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/polite/polite"
)

// scopedRun is how long the traffic lasts.
const scopedRun = 2 * time.Minute

// A scopedLimit admits n calls in each period for each value of by. It covers the
// calls in whose method, path, credential or body match occurs.
type scopedLimit struct {
	match  string
	by     func(*http.Request) string
	n      int
	per    time.Duration
	bucket bool // a token bucket, rather than a window on the clock
	voice  scopedVoice
}

type scopedVoice int

const (
	statesWait scopedVoice = iota
	bare429
	reportsQuota
)

func byCredential(req *http.Request) string { return req.Header.Get("Authorization") }

func byPath(req *http.Request) string { return req.URL.Path }

type scopedCounter struct {
	window time.Time
	used   int
	tokens *rate.Limiter
}

type scopedAPI struct {
	limits   []scopedLimit
	mu       sync.Mutex
	counters map[string]*scopedCounter
	refusals int
}

func (a *scopedAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	time.Sleep(20*msec + rand.N(10*msec))
	defer time.Sleep(25 * msec)
	a.mu.Lock()
	defer a.mu.Unlock()
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	call := fmt.Sprint(req.Method, " ", req.URL.Path, " ", byCredential(req), " ", string(body))
	for _, l := range a.limits {
		if strings.Contains(call, l.match) && !a.admit(l, req, resp.Header) {
			resp.StatusCode = http.StatusTooManyRequests
			a.refusals++
			break
		}
	}
	return resp, nil
}

func (a *scopedAPI) admit(l scopedLimit, req *http.Request, header http.Header) bool {
	key, now := l.match, time.Now()
	if l.by != nil {
		key += l.by(req)
	}
	c := a.counters[key]
	if c == nil {
		c = &scopedCounter{tokens: rate.NewLimiter(rate.Limit(float64(l.n)/l.per.Seconds()), l.n)}
		a.counters[key] = c
	}
	if window := now.Truncate(l.per); !window.Equal(c.window) {
		c.window, c.used = window, 0
	}
	ok, wait := c.used < l.n, int(math.Ceil(c.window.Add(l.per).Sub(now).Seconds()))
	if l.bucket {
		ok, wait = c.tokens.Allow(), 1
	} else if ok {
		c.used++
	}
	if l.voice == reportsQuota {
		header.Set("RateLimit", fmt.Sprintf("limit=%d, remaining=%d, reset=%d", l.n, l.n-c.used, wait))
	}
	if !ok && l.voice != bare429 {
		header.Set("Retry-After", strconv.Itoa(wait))
	}
	return ok
}

// scopedCalls takes turns among requests such as "GET /users/{name} credential body".
// Each {id} and {name} is new, and {tenant} is one of twenty.
type scopedCalls []string

func nameOf(i int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, strconv.Itoa(i*7919))
}

func (cs scopedCalls) send(ctx context.Context, transport http.RoundTripper, i int) (served bool) {
	fill := strings.NewReplacer("{id}", strconv.Itoa(i), "{name}", nameOf(i), "{tenant}", strconv.Itoa(1000+i/len(cs)%20))
	words := append(strings.Fields(fill.Replace(cs[i%len(cs)])), "", "")
	req, err := http.NewRequestWithContext(ctx, words[0], "https://api.test"+words[1], strings.NewReader(words[3]))
	if err != nil {
		panic(err)
	}
	req.Header.Set("Authorization", words[2])
	resp, err := transport.RoundTrip(req)
	return err == nil && resp.StatusCode == http.StatusOK
}

func manyRoutes(credential string) scopedCalls {
	routes := scopedCalls{
		"GET /users/{name}", "GET /users/{name}/repos", "GET /orders/{id}", "PUT /orders/{id}",
		"GET /search", "POST /notes", "GET /teams/{name}/members/{id}", "DELETE /files/{id}",
	}
	for i := range routes {
		routes[i] += " " + credential
	}
	return routes
}

// A scopedJob keeps eight workers busy, and must get a share of its limit through.
type scopedJob struct {
	calls     scopedCalls
	perSecond float64
}

type scopedWorld struct {
	limits     []scopedLimit
	jobs       []scopedJob
	doomed     []scopedCalls // each a service that is always refused
	bystanders scopedCalls   // a service that no limit stands in the way of
}

func scopedWorlds() map[string]scopedWorld {
	items := func(credential string) scopedCalls { return scopedCalls{"GET /items/{id} " + credential} }
	prompt := func(model string) scopedCalls { return scopedCalls{`POST /chat key {"model":"` + model + `"}`} }
	return map[string]scopedWorld{
		"bad paths": {
			limits:     []scopedLimit{{match: "/eviction", per: time.Minute}, {match: "/export", per: time.Minute}},
			doomed:     []scopedCalls{{"POST /pods/{name}/eviction"}, {"GET /export"}},
			bystanders: manyRoutes(""),
		},
		"bad paths that state no wait": {
			limits:     []scopedLimit{{match: "/eviction", per: sec, voice: bare429}, {match: "/export", per: sec, voice: bare429}},
			doomed:     []scopedCalls{{"POST /pods/{name}/eviction"}, {"GET /export"}},
			bystanders: manyRoutes(""),
		},
		"each method": {
			limits:     []scopedLimit{{match: "history", n: 50, per: 10 * sec}},
			jobs:       []scopedJob{{scopedCalls{"GET /api/history"}, 5}},
			bystanders: scopedCalls{"POST /api/chat"},
		},
		"writes apart": {
			limits:     []scopedLimit{{match: "PUT ", n: 10, per: sec, bucket: true}},
			jobs:       []scopedJob{{scopedCalls{"PUT /zones/{name}"}, 10}},
			bystanders: scopedCalls{"GET /zones/{name}"},
		},
		"two silent limits": {
			limits: []scopedLimit{
				{match: "/a/", n: 5, per: sec, bucket: true, voice: bare429}, {match: "/b/", n: 30, per: sec, bucket: true, voice: bare429},
			},
			jobs: []scopedJob{{scopedCalls{"GET /a/{id}"}, 5}, {scopedCalls{"GET /b/{name}"}, 30}},
		},
		"each endpoint reported": {
			limits: []scopedLimit{
				{match: "/apps/", n: 25, per: 10 * sec, voice: reportsQuota}, {match: "/profiles/", n: 200, per: 10 * sec, voice: reportsQuota},
			},
			jobs:       []scopedJob{{scopedCalls{"GET /v1/apps/{id}/groups"}, 2.5}, {scopedCalls{"GET /v1/profiles/{name}"}, 20}},
			bystanders: scopedCalls{"GET /v1/unreported"},
		},
		"two routes that report the same small limit": {
			limits: []scopedLimit{
				{match: "/orders ", n: 2, per: sec, voice: reportsQuota}, {match: "/items", n: 2, per: sec, voice: reportsQuota},
			},
			jobs: []scopedJob{{scopedCalls{"POST /orders a"}, 2}, {scopedCalls{"GET /orders/{id}/items a"}, 2}},
		},
		"tenants that report a limit of a second": {
			limits:     []scopedLimit{{by: byCredential, n: 15, per: sec, voice: reportsQuota}},
			jobs:       []scopedJob{{manyRoutes("a"), 15}, {manyRoutes("b"), 15}, {items("c"), 15}},
			bystanders: manyRoutes("{tenant}"),
		},
		"one quota of a second behind routes": {
			limits: []scopedLimit{{n: 5, per: sec, voice: reportsQuota}},
			jobs:   []scopedJob{{manyRoutes("{tenant}"), 5}},
		},
		"each channel reported": {
			limits:     []scopedLimit{{by: byPath, n: 20, per: 10 * sec, voice: reportsQuota}},
			jobs:       []scopedJob{{scopedCalls{"POST /channels/7/messages"}, 2}},
			bystanders: scopedCalls{"POST /channels/{tenant}/messages"},
		},
		"busy tenants": {
			limits:     []scopedLimit{{by: byCredential, n: 100, per: 10 * sec}},
			jobs:       []scopedJob{{items("ann"), 10}, {manyRoutes("bob"), 10}},
			bystanders: items("{tenant}"),
		},
		"busy tenant reported": {
			limits:     []scopedLimit{{by: byCredential, n: 100, per: 10 * sec, voice: reportsQuota}},
			jobs:       []scopedJob{{manyRoutes("ann"), 10}},
			bystanders: manyRoutes("{tenant}"),
		},
		"each model": {
			limits: []scopedLimit{
				{match: "large", n: 10, per: 10 * sec, voice: reportsQuota}, {match: "small", n: 100, per: 10 * sec, voice: reportsQuota},
			},
			jobs: []scopedJob{{prompt("large"), 1}, {prompt("small"), 10}},
		},
		"a verb after the id": {
			limits:     []scopedLimit{{match: ":export", n: 50, per: 10 * sec}},
			jobs:       []scopedJob{{scopedCalls{"POST /docs/{id}:export"}, 5}},
			bystanders: scopedCalls{"POST /docs/{id}:get"},
		},
		"each account in the path, with no wait stated": {
			limits:     []scopedLimit{{match: "/7777/", n: 20, per: sec, voice: bare429}},
			jobs:       []scopedJob{{scopedCalls{"GET /accounts/7777/items/{id}"}, 20}},
			bystanders: scopedCalls{"GET /accounts/{tenant}/items/{id}"},
		},
		"only writes reported": {
			limits:     []scopedLimit{{match: "write", n: 50, per: 10 * sec, voice: reportsQuota}},
			jobs:       []scopedJob{{scopedCalls{"PUT /zones/{name} key write", "POST /notes key write", "DELETE /files/{id} key write"}, 5}},
			bystanders: scopedCalls{"GET /zones/{name} key", "GET /notes key", "GET /files/{id} key"},
		},
		"five busy tenants": {
			limits:     []scopedLimit{{by: byCredential, n: 10, per: sec, bucket: true}},
			jobs:       []scopedJob{{items("a"), 10}, {items("b"), 10}, {items("c"), 10}, {items("d"), 10}, {items("e"), 10}},
			bystanders: items("{tenant}"),
		},
		"three busy tenants reported": {
			limits:     []scopedLimit{{by: byCredential, n: 50, per: 10 * sec, voice: reportsQuota}},
			jobs:       []scopedJob{{manyRoutes("a"), 5}, {items("b"), 5}, {manyRoutes("c"), 5}},
			bystanders: manyRoutes("{tenant}"),
		},
		"five banned tenants": {
			limits:     []scopedLimit{{match: "banned", per: time.Minute}},
			doomed:     []scopedCalls{manyRoutes("banned-a"), manyRoutes("banned-b"), items("banned-c"), items("banned-d"), items("banned-e")},
			bystanders: manyRoutes("{tenant}"),
		},
		"one limit behind signatures": {
			limits: []scopedLimit{{n: 20, per: sec, bucket: true}},
			jobs:   []scopedJob{{manyRoutes("{name}"), 20}},
		},
		"one limit behind two routes": {
			limits: []scopedLimit{{n: 20, per: sec, bucket: true, voice: bare429}},
			jobs:   []scopedJob{{scopedCalls{"GET /a/{id}", "GET /a/{id}", "PUT /b/{name}"}, 20}},
		},
		"one limit behind all routes but one": {
			limits:     []scopedLimit{{match: "/v1/", n: 40, per: 10 * sec}},
			jobs:       []scopedJob{{scopedCalls{"GET /v1/a", "GET /v1/b/{id}", "PUT /v1/c/{id}", "GET /v1/d/{name}", "GET /v1/e", "POST /v1/f"}, 4}},
			bystanders: scopedCalls{"GET /health"},
		},
		"one quota behind tenants": {
			limits: []scopedLimit{{n: 100, per: 10 * sec, voice: reportsQuota}},
			jobs:   []scopedJob{{manyRoutes("{tenant}"), 10}},
		},
	}
}

// serve sends calls at random times, each with five seconds to finish, and
// returns the share that failed or were held up.
func (cs scopedCalls) serve(ctx context.Context, transport http.RoundTripper, perSecond float64) float64 {
	var calls sync.WaitGroup
	var hindered atomic.Int64
	arrivals := rand.New(rand.NewPCG(1, uint64(len(cs[0]))))
	n := 0
	for end := time.Now().Add(scopedRun); time.Now().Before(end); n++ {
		i := n
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 5*sec)
			defer cancel()
			began := time.Now()
			if !cs.send(ctx, transport, i) || time.Since(began) > 500*msec {
				hindered.Add(1)
			}
		})
		time.Sleep(time.Duration(arrivals.ExpFloat64() / perSecond * float64(sec)))
	}
	calls.Wait()
	return float64(hindered.Load()) / float64(n)
}

func (j scopedJob) run(ctx context.Context, transport http.RoundTripper) (served int64) {
	ctx, cancel := context.WithTimeout(ctx, scopedRun)
	defer cancel()
	var workers sync.WaitGroup
	var next, done atomic.Int64
	for range 8 {
		workers.Go(func() {
			for ctx.Err() == nil {
				if j.calls.send(ctx, transport, int(next.Add(1))) {
					done.Add(1)
				} else {
					time.Sleep(sec)
				}
			}
		})
	}
	workers.Wait()
	return done.Load()
}

func newScopedAPI(t *testing.T, limits ...scopedLimit) (*scopedAPI, *polite.Transport) {
	api := &scopedAPI{limits: limits, counters: map[string]*scopedCounter{}}
	transport, err := polite.New(polite.Config{Base: api})
	require.NoError(t, err)
	return api, transport
}

func TestScopesUnderTraffic(t *testing.T) {
	for name, w := range scopedWorlds() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, transport := newScopedAPI(t, w.limits...)
				var streams sync.WaitGroup
				var served atomic.Int64
				for _, job := range w.jobs {
					streams.Go(func() {
						n := job.run(t.Context(), transport)
						served.Add(n)
						assert.Greater(t, float64(n)/scopedRun.Seconds(), 0.75*job.perSecond, "calls a second of %s", job.calls[0])
					})
				}
				for _, calls := range w.doomed {
					streams.Go(func() { calls.serve(t.Context(), transport, 0.5) })
				}
				if w.bystanders != nil {
					assert.Less(t, w.bystanders.serve(t.Context(), transport, 5), 0.03, "bystanders hindered")
				}
				streams.Wait()
				if w.jobs != nil {
					assert.Less(t, float64(api.refusals)/float64(served.Load()), 0.08, "refusals per call")
				}
			})
		})
	}
}

func TestBanOnTheHostDrawsAHandfulOfCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, transport := newScopedAPI(t, scopedLimit{per: 4 * time.Minute})
		manyRoutes("{tenant}").serve(t.Context(), transport, 20)
		assert.LessOrEqual(t, api.refusals, 10)
	})
}
