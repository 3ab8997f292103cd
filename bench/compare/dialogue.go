package compare

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polite/polite/bench/internal/job"
)

// A dialogueCase is one of the simulations of Palantir's Dialogue, with its nodes
// behind one name. Calls are evenly spaced, and there is no network.
type dialogueCase struct {
	name, published string
	nodes           []node
	downFor         time.Duration // from the start, every answer is a 500
	method          string
	clients         int // transports
	senders         []sender
	ends            time.Duration // when calls that have not ended count as failed
}

// A sender's calls are spread at random over its credentials. The first is the one judged.
type sender struct {
	calls       int
	gap         time.Duration
	credentials int
}

// dialogue returns the cases as SimulationTest.java of October 2024 sets them up, with
// the better figures that report.md gives for Dialogue's concurrency limiter.
func dialogue() []dialogueCase {
	slowing := func(best time.Duration) node { return node{best, 30, 40, http.StatusInternalServerError} }
	slots := func(n int, work time.Duration) node { return node{work, 0, n, http.StatusTooManyRequests} }
	return []dialogueCase{{
		name: "slowdown_and_error_thresholds", published: "100% / 155.93 s",
		nodes:  []node{slowing(600 * ms), slowing(800 * ms), slowing(second)},
		method: http.MethodGet, clients: 10, senders: []sender{{10_000, second / 500, 1}}, ends: 10 * minute,
	}, {
		name: "steady_vs_bursty_client (the steady one)", published: "0.45 s",
		nodes:  []node{slots(1, 5*ms)},
		method: http.MethodPost, clients: 1, senders: []sender{{60, second, 1}, {10_000, 50, 1}}, ends: 2 * minute,
	}, {
		name: "fairness_across_multiple_clients", published: "88% / 32.04 s",
		nodes:  []node{slots(2, 150*ms)},
		method: http.MethodPost, clients: 1, senders: []sender{{1800, second / 30, 10}}, ends: 2 * minute,
	}, {
		name: "all_nodes_500", published: "74% / 3.35 s",
		nodes: []node{slots(2000, 600*ms), slots(2000, 600*ms)}, downFor: 10 * second,
		method: http.MethodPost, clients: 10, senders: []sender{{2000, second / 100, 1}}, ends: 10 * minute,
	}, {
		name: "one_big_spike", published: "100% / 1.58 s",
		nodes:  []node{slots(100, 150*ms), slots(100, 150*ms)},
		method: http.MethodPost, clients: 1, senders: []sender{{1000, second / 30_000, 1}}, ends: 10 * second,
	}}
}

// server hands the calls to the nodes in turn.
func (dc dialogueCase) server() http.RoundTripper {
	turns := make(chan http.Handler, len(dc.nodes))
	for _, n := range dc.nodes {
		turns <- n.start()
	}
	up := time.Now().Add(dc.downFor)
	return job.Func(func(req *http.Request) (*http.Response, error) {
		next, w := <-turns, httptest.NewRecorder()
		turns <- next
		if time.Now().Before(up) {
			w.WriteHeader(http.StatusInternalServerError)
		}
		next.ServeHTTP(w, req)
		return w.Result(), req.Context().Err()
	})
}

// simulate returns the share of the first sender's calls that was served, and the mean
// time of those that were answered.
func (dc dialogueCase) simulate(t *testing.T, c contender, seed uint64) (r result) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		defer time.AfterFunc(dc.ends, cancel).Stop()
		clients := c.several(dc.clients, dc.server())

		var mu sync.Mutex
		var served, answered int
		var running sync.WaitGroup
		for i, s := range dc.senders {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			for n := range s.calls {
				credential := strconv.Itoa(100*i + random.IntN(s.credentials))
				running.Go(func() {
					time.Sleep(time.Duration(n) * s.gap)
					start := time.Now()
					status := dc.call(ctx, clients, credential)
					mu.Lock()
					defer mu.Unlock()
					if i == 0 && status != 0 {
						answered, r.time = answered+1, r.time+time.Since(start)
					}
					if i == 0 && status == http.StatusOK {
						served++
					}
				})
			}
		}
		running.Wait()
		r.served, r.time = float64(served)/float64(dc.senders[0].calls), r.time/time.Duration(max(1, answered))
	})
	return r
}

// call returns the status of the answer, or 0 if there was none.
func (dc dialogueCase) call(ctx context.Context, client http.RoundTripper, credential string) int {
	req, err := http.NewRequestWithContext(ctx, dc.method, "http://api.test/endpoint", strings.NewReader("{}"))
	if err != nil {
		return 0
	}
	req.Header.Set("Authorization", "Bearer "+credential)
	resp, err := client.RoundTrip(req)
	if err != nil {
		return 0
	}
	resp.Body.Close()
	return resp.StatusCode
}
