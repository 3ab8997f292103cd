package compare

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// What a plain client gets can be worked out, which checks the servers and the
// counting at once.
func TestWhatAPlainClientIsServed(t *testing.T) {
	down := failing(http.StatusBadGateway, "")
	service := stream{request: `POST /items/{id} {"model":"small"}`, tenants: 4, perSecond: 20, lasts: 50 * second}
	for name, c := range map[string]struct {
		server server
		served float64
	}{
		"healthy":          {unlimited(0), 1},
		"half the rate":    {silentBucket(10, 10), 0.5},
		"for each token":   {forEachToken(silentBucket(1, 1)), 0.18},
		"one slot":         {slots(1, 50*ms), 0.5}, // Erlang B, at a load of 1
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
	service := []stream{{request: getItem, perSecond: 5, lasts: 10 * second}}
	inTime := situation{server: unlimited(2 * second), streams: service}.simulate(t, plain(), 0)[0]
	assert.InDelta(t, 2*second+latency, inTime.time, float64(jitter))
	assert.Zero(t, situation{server: unlimited(deadline), streams: service}.simulate(t, plain(), 0)[0])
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
		assert.True(t, got.servedAll(), c.name)
		assert.Positive(t, got.refused, c.name)
	}
}

func TestLosses(t *testing.T) {
	all := []contender{{name: "us"}, {name: "a"}, {name: "b"}}
	job := func(name string, a, b result) row { return row{name, true, []result{{1, 0.05, 100 * second}, a, b}} }
	service := func(name string, a, b result) row { return row{name, false, []result{{0.8, 0, time.Second}, a, b}} }
	assert.Equal(t, `| Case | Winner | How | The winner | us |
|---|---|---|---|---|
| slower | b | is quicker | 100.0% / 90.0% / 80 s | 100.0% / 5.0% / 100 s |
| ruder | a | is refused less | 100.0% / 0.0% / 200 s | 100.0% / 5.0% / 100 s |
| fewer | b | serves more calls | 90.0% / 50.0% / 2.00 s | 80.0% / 0.0% / 1.00 s |
| later | a | is quicker | 80.0% / 20.0% / 0.05 s | 80.0% / 0.0% / 1.00 s |
`, losses(all, []row{
		job("slower", result{1, 0, 90 * second}, result{1, 0.9, 80 * second}),
		job("ruder", result{1, 0, 200 * second}, result{1, 1, 100 * second}),
		job("within the margin, or by skipping work", result{1, 0.04, 98 * second}, result{0.999, 0, second}),
		service("fewer", result{0.8, 0, 50 * ms}, result{0.9, 0.5, 2 * second}),
		service("later", result{0.8, 0.2, 50 * ms}, result{0.7, 0, 10 * ms}),
	}).String())
}
