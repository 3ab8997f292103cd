package compare

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	api "github.com/polite/polite/politetest"
)

func silentBucket(perSecond, burst int) server {
	return simple(api.Config{Algorithm: api.TokenBucket, Limit: perSecond, Burst: burst})
}

// What a plain client gets can be worked out, which checks the servers and the
// counting at once.
func TestWhatAPlainClientIsServed(t *testing.T) {
	down := failing(http.StatusBadGateway, "")
	service := stream{request: `POST /items/{id} {"model":"small"}`, tenants: 4, perSecond: 20, lasts: 50 * second, deadline: 3 * second}
	for name, c := range map[string]struct {
		server server
		served float64
	}{
		"healthy":          {unlimited(0), 1},
		"half the rate":    {silentBucket(10, 10), 0.5},
		"for each token":   {forEachToken(silentBucket(1, 1)), 0.18},
		"one slot":         {simple(api.Config{Handler: node{50 * ms, 0, 1, http.StatusBadGateway}.start()}), 0.37}, // 1/e, at a load of 1
		"down for a fifth": {split(during(20*second, 10*second), down, unlimited(0)), 0.8},
		"down at random":   {split(atRandom(0.3), down, unlimited(0)), 0.7},
		"its model":        {split(mentions("small"), down, unlimited(0)), 0},
		"another model":    {split(mentions("large"), down, unlimited(0)), 1},
		"refused with 200": {worded(silentBucket(10, 10), http.StatusOK, "{}"), 0.5},
	} {
		got := situation{server: c.server, streams: []stream{service}}.simulate(t, plain(), 0)[0]
		assert.InDelta(t, c.served, got.served, 0.04, name)
		assert.InDelta(t, 1, got.served+got.refused, 1e-9, name)
	}
}

func TestALateAnswerIsNotServed(t *testing.T) {
	service := []stream{{request: getItem, perSecond: 5, lasts: 10 * second, deadline: 3 * second}}
	inTime := situation{server: unlimited(2 * second), streams: service}.simulate(t, plain(), 0)[0]
	assert.InDelta(t, 2*second+latency, inTime.time, float64(jitter))
	assert.Zero(t, situation{server: unlimited(3 * second), streams: service}.simulate(t, plain(), 0)[0])
}

func TestPeersResendAWholeBodyAfterAnyRefusalOrFault(t *testing.T) {
	limited := worded(silentBucket(5, 5), http.StatusOK, "{}")
	flaky := split(atRandom(0.2), failing(http.StatusBadGateway, ""), limited)
	s := situation{
		server:  split(mentions("whole"), flaky, failing(http.StatusNotFound, "")),
		streams: []stream{{request: "POST /items whole", calls: 40, workers: 4}, {request: "GET /whole", calls: 1, workers: 1}},
	}
	for _, c := range contenders()[2:] {
		got := s.simulate(t, c, 0)[0]
		assert.InDelta(t, 1, got.served, 0, c.name)
		assert.Positive(t, got.refused, c.name)
	}
}

func TestLosses(t *testing.T) {
	job := func(a, b result) row { return row{"job", true, []result{{1, 0.05, 100 * second}, a, b}} }
	service := func(a, b result) row { return row{"service", false, []result{{0.5, 0, time.Second}, a, b}} }
	for want, w := range map[string]row{
		"2 is quicker false":      job(result{1, 0, 90 * second}, result{1, 0.9, 80 * second}),
		"1 is quicker true":       job(result{1, 0, 40 * second}, result{1, 0.9, 80 * second}),
		"1 is refused less false": job(result{1, 0, 200 * second}, result{1, 1, 100 * second}),
		"0  false":                job(result{1, 0.04, 98 * second}, result{0.98, 0, second}),
		"2 serves more true":      service(result{0.5, 0, 50 * ms}, result{0.9, 0.5, 2 * second}),
		"1 is quicker false":      service(result{0.5, 0.2, 50 * ms}, result{0.4, 0, 10 * ms}),
	} {
		assert.Equal(t, want, fmt.Sprintf("%d %s %t", w.loss().winner, w.loss().way, w.bad()))
	}
}

func TestTables(t *testing.T) {
	ts := newTables([]contender{{name: "us"}, {name: "them"}})
	ts.add(group{about: "kind"}, []row{
		{"won", false, []result{{1, 0, second}, {0.6, 0.4, second}}},
		{"lost", false, []result{{0.5, 0.1, 3 * second}, {0.8, 1, second}}},
	})
	assert.Contains(t, ts.means.String(), "| kind | 75% / 5% / 3.00 s | 70% / 70% / 1.00 s |")
	assert.Contains(t, ts.worst.String(), "| kind | 50% / 10% | 60% / 100% |")
	assert.Contains(t, ts.losses.String(), "| kind | 1 | lost | them serves more | 80% / 100% / 1.00 s | 50% / 10% / 3.00 s |")
}
