package pace

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

type meteredAlgorithm func(n int64, window time.Duration) meteredServer

func meteredAlgorithms() map[string]meteredAlgorithm {
	return map[string]meteredAlgorithm{
		"fixed": meteredFixedWindow, "log": meteredSlidingLog, "counter": meteredSlidingCounter, "bucket": meteredBucket,
	}
}

func TestMeterUsesAQuotaWithoutExceedingIt(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		for _, window := range []time.Duration{5 * time.Second, time.Minute} {
			run := meteredRun{server: algorithm(100, window), lasts: 40 * window}
			run.play(&meteredCalls{workers: 16})
			assert.Greater(t, run.speed(100, window), 0.95, "%s of %v", name, window)
			assert.Less(t, run.refusals(), 0.002, "%s of %v", name, window)
		}
	}
}

func TestMeterFollowsAResetInUnixTime(t *testing.T) {
	for _, window := range []time.Duration{5 * time.Second, time.Minute} {
		run := meteredRun{server: meteredFixedWindow(100, window).inUnixTime(), lasts: 40 * window}
		run.play(&meteredCalls{workers: 16})
		assert.Greater(t, run.speed(100, window), 0.95, window)
		assert.Less(t, run.refusals(), 0.002, window)
	}
}

// A reset in whole seconds says nothing of how a window of one second comes back.
func TestRefillCheckFindsAShortSlidingCounter(t *testing.T) {
	run := meteredRun{server: meteredSlidingCounter(20, time.Second), lasts: 3 * time.Minute}
	run.play(&meteredCalls{workers: 16})
	assert.Greater(t, run.speed(20, time.Second), 0.8)
	assert.Less(t, run.refusals(), 0.01)
}

func TestFailedRefillChecksBecomeRare(t *testing.T) {
	job := &meteredCalls{workers: 16}
	run := meteredRun{server: meteredFixedWindow(20, time.Second), lasts: 5 * time.Minute}
	run.play(job)
	assert.Less(t, job.refused, 10)
}

func TestExpiryWinsBackWhatRoundingLoses(t *testing.T) {
	run := meteredRun{server: meteredSlidingLog(50, time.Second), lasts: 2 * time.Minute}
	run.play(&meteredCalls{workers: 16})
	assert.Greater(t, run.speed(50, time.Second), 0.93)
	assert.Less(t, run.refusals(), 0.005)
}

func TestSharingMakesRoomForOtherClients(t *testing.T) {
	for _, name := range []string{"bucket", "fixed"} {
		clients := []*meteredCalls{{client: 0, workers: 8}, {client: 1, workers: 8}, {client: 2, workers: 8}, {client: 3, workers: 8}}
		run := meteredRun{server: meteredAlgorithms()[name](100, 5*time.Second), lasts: 5 * time.Minute}
		run.play(clients...)
		assert.Greater(t, run.speed(100, 5*time.Second), 0.95, name)
		assert.Less(t, run.refusals(), 0.02, name)
	}
}

func TestReserveIsLeftForOtherCalls(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		for _, window := range []time.Duration{time.Second, 10 * time.Second, time.Minute} {
			t.Run(fmt.Sprint(name, window), func(t *testing.T) {
				urgent := &meteredCalls{perSecond: 5 / window.Seconds(), deadline: window / 2, from: window}
				run := meteredRun{server: algorithm(100, window), lasts: 60 * window}
				run.play(urgent, &meteredCalls{workers: 16, reserve: 0.2})
				assert.Zero(t, urgent.failed)
				assert.Less(t, urgent.late, urgent.served/50)
				assert.Less(t, run.refusals(), 0.002)

				// A bucket's reserve is set aside once, and a window's each time.
				want := 0.74
				if name == "bucket" {
					want = 0.97
				}
				assert.Greater(t, run.speed(100, window), want)
			})
		}
	}
}

func TestReserveIsWhole(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		server, least := algorithm(100, time.Minute), int64(100)
		run := meteredRun{lasts: 20 * time.Minute, server: func(now mono.Time, route uint64) meteredReply {
			reply := server(now, route)
			least = min(least, reply.remaining)
			return reply
		}}
		run.play(&meteredCalls{workers: 16, reserve: 0.3})
		assert.InDelta(t, 30, least, 3, name)
	}
}

func TestReserveOfEverythingStillLetsACallGo(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		job := &meteredCalls{workers: 4, reserve: 1}
		run := meteredRun{server: algorithm(10, time.Minute), lasts: 10 * time.Minute}
		run.play(job)
		assert.GreaterOrEqual(t, job.served, 5, name)
	}
}

func TestRemainderTooLargeForAFloat(t *testing.T) {
	now := meteredStart()
	p, c := New(now), Call{Seq: 1, Sent: now}
	p.Sent(&c, now)
	reading := dialect.Reading{Name: "quota", Remaining: math.MaxInt64, Reset: now.Add(time.Minute), Grain: time.Second}
	p.Answered(&c, now, &Answer{Admission: Admitted, Readings: []dialect.Reading{reading}}, meteredOptions(), nil)
	assert.Equal(t, int64(math.MaxInt64), p.State(now, meteredOptions()).Remaining)
	assert.Equal(t, int64(math.MaxInt64), p.Budgets(now, meteredOptions())[0].Remaining)
}

func TestClonedMetersShareNothing(t *testing.T) {
	play := func() *Pacer {
		run := meteredRun{server: meteredSlidingLog(50, time.Second).only(isRouteOne), lasts: 10 * time.Second}
		run.play(&meteredCalls{workers: 4}, &meteredCalls{workers: 4, route: onRoute(2)})
		return run.pacers[0]
	}
	original := play()
	clone, now := original.meters.clone(), original.LastUsed()
	assert.Empty(t, clone.all[0].coverage.exemptCalls)
	for i := range uint64(2 * maxRoutes) {
		c := &Call{Seq: 1<<20 + i, Sent: now, Route: 1 + i}
		clone.sent(&flight{}, c)
		a := meteredReply{silent: i%2 == 0, limit: 50, remaining: 9}.answer(now)
		clone.read(&flight{}, c, now, &a)
	}
	assert.Equal(t, play().meters, original.meters)
}

func TestClientsWithSlowAnswersUseMostOfAShortWindow(t *testing.T) {
	const n = 72
	run := meteredRun{server: meteredFixedWindow(n, time.Second), lasts: 100 * time.Second, work: 500 * time.Millisecond}
	var flows []*meteredCalls
	for client := range 10 {
		flows = append(flows, &meteredCalls{client: client, workers: 8})
	}
	run.play(flows...)
	assert.Greater(t, run.speed(n, time.Second), 0.7)
	assert.Less(t, run.refusals(), 0.05)
}

func TestClientsOfOneQuotaDoNotStormIt(t *testing.T) {
	for _, tt := range []struct {
		algorithm string
		n         int64
		window    time.Duration
		work      time.Duration
		clients   int
	}{
		{"bucket", 89, time.Minute, 2 * time.Second, 10},
		{"counter", 23, 30 * time.Second, 2 * time.Second, 3},
		{"log", 41, 30 * time.Second, 0, 8},
		{"fixed", 73, time.Second, 0, 10},
	} {
		var clients []*meteredCalls
		for i := range tt.clients {
			clients = append(clients, &meteredCalls{client: i, workers: 8})
		}
		server := meteredAlgorithms()[tt.algorithm](tt.n, tt.window).stating(tt.window)
		run := meteredRun{server: server, lasts: 100 * tt.window, work: tt.work}
		run.play(clients...)
		assert.Less(t, run.refusals(), 0.15, tt.algorithm)
		assert.Greater(t, run.speed(tt.n, tt.window), 0.8, tt.algorithm)
	}
}

func TestCounterIsFoundThoughAnswersTakeHalfItsWindow(t *testing.T) {
	run := meteredRun{server: meteredSlidingCounter(36, 2*time.Second).stating(2 * time.Second), lasts: 5 * time.Minute, work: time.Second}
	run.play(&meteredCalls{workers: 64})
	assert.Greater(t, run.speed(36, 2*time.Second), 0.75)
}

func TestResetIsKeptAtItsEarliestInAWindow(t *testing.T) {
	run := meteredRun{server: meteredFixedWindow(500, time.Minute), lasts: 30 * time.Second, work: 2 * time.Second}
	run.play(&meteredCalls{workers: 8})
	end := truncate(meteredStart(), time.Minute).Add(time.Minute).Std()
	assert.WithinRange(t, run.pacers[0].meters.all[0].reset.Std(), end, end.Add(1500*time.Millisecond))
}

func TestLargeQuotaIsLearnedAfterItsAmpleStart(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		run := meteredRun{server: algorithm(2000, 10*time.Second), lasts: 2 * time.Minute}
		run.play(&meteredCalls{workers: 32})
		assert.Greater(t, run.speed(2000, 10*time.Second), 0.95, name)
		assert.Less(t, run.refusals(), 0.002, name)
	}
}
