package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestShapeIsToldFromTheReadings(t *testing.T) {
	for name, want := range map[string]state{"fixed": inWindow, "log": inLog, "counter": inRefill, "bucket": inRefill} {
		r := run{server: algorithms()[name](100, 10*sec).in(voice{unixTime: true}), lasts: 3 * time.Minute}
		r.play(&flow{workers: 8})
		q := r.clients[0].quotas[0]
		assert.Equal(t, want, q.state(q.view()), name)
	}
}

func TestChangedLimitIsFollowed(t *testing.T) {
	for name, algorithm := range algorithms() {
		r := run{server: algorithm(100, 10*sec).then(time.Minute, algorithm(25, 10*sec)), lasts: 5 * time.Minute}
		fl := &flow{workers: 8}
		r.play(fl)
		assert.Greater(t, fl.served, (6*100+24*25)*9/10, name)
		assert.Less(t, r.refusals(), 0.02, name)
	}
}

func TestQuotaThatIsNotEnforcedCostsNoCall(t *testing.T) {
	for name, s := range map[string]server{
		"soft":        fixedWindow(100, time.Minute).unenforced(),
		"always zero": always(reply{limit: 100, reset: 30 * sec}),
		"cached":      always(reply{limit: 1000, remaining: 900, reset: 30 * sec}).cached(50, reply{limit: 1000, reset: 30 * sec}),
	} {
		fl := &flow{perSecond: 10, together: 1, deadline: 5 * sec}
		(&run{server: s, lasts: 5 * time.Minute}).play(fl)
		assert.Zero(t, fl.failed, name)
		assert.Less(t, fl.late(), fl.served/20, name)
	}
}

func TestRoutesThatReportNoQuotaDoNotWaitForIt(t *testing.T) {
	const free = 2
	r := run{server: fixedWindow(20, time.Minute).only(func(route uint64) bool { return route != free }), lasts: 3 * time.Minute}
	others := &flow{perSecond: 5, together: 1, deadline: 5 * sec, route: func(int) uint64 { return free }}
	r.play(others, &flow{workers: 4, from: 5 * sec})
	assert.Zero(t, others.failed)
	assert.Zero(t, others.late())
}

func TestReserveIsLeftForOtherCalls(t *testing.T) {
	for name, algorithm := range algorithms() {
		r := run{server: algorithm(200, time.Minute), lasts: 10 * time.Minute}
		urgent := &flow{perSecond: 0.2, together: 1, deadline: 5 * sec}
		r.play(urgent, &flow{workers: 8, reserve: 0.2})
		assert.Zero(t, urgent.failed, name)
		assert.Less(t, urgent.medianWait(), 100*msec, name)
	}
}

func TestMembersOfAFleetTakeEvenShares(t *testing.T) {
	for _, name := range []string{"counter", "bucket"} {
		r := run{server: algorithms()[name](200, 10*sec), lasts: 5 * time.Minute, fleet: true}
		flows := []*flow{{client: 0, workers: 16}, {client: 1, workers: 4}, {client: 2, workers: 4}}
		r.play(flows...)
		for _, fl := range flows {
			assert.InEpsilon(t, 2000, fl.served, 0.1, name)
		}
	}
}

func TestNarrowForgetsAShapeUnlessItWasStated(t *testing.T) {
	for stated, want := range map[bool]state{false: inWindow, true: inRefill} {
		r := run{server: algorithms()["bucket"](100, 10*sec).in(voice{saysRefills: stated}), lasts: time.Minute}
		r.play(&flow{workers: 8})
		q := r.clients[0].quotas[0]
		assert.Equal(t, inRefill, q.state(q.view()))

		r.clients[0].Narrow()
		assert.Equal(t, want, q.state(q.view()))
	}
}

// A refusal costs a whole window here, after which the counter looks like a fixed window.
func TestCounterThatOpensEmptyIsNotRefusedAtEachReset(t *testing.T) {
	for _, n := range []int64{280, 1000} {
		r := draw{shape: "counter", n: n, window: time.Minute, voice: voice{unixTime: true, roundsDown: true}}.run(30)
		r.play(&flow{workers: 64})
		assert.Greater(t, r.speed(n, time.Minute), 0.9, n)
	}
}
