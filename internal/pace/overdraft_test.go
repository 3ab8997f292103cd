package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/mono"
)

func unenforcedQuotas() map[string]meteredServer {
	stale := meteredReply{limit: 1e6, reset: time.Hour}
	return map[string]meteredServer{
		"zeros":                  meteredAlways(meteredReply{}),
		"zero of 100":            meteredAlways(meteredReply{limit: 100}),
		"zero, reset in 1s":      meteredAlways(meteredReply{limit: 100, reset: time.Second}),
		"zero, reset in 1h":      meteredAlways(meteredReply{limit: 100, reset: time.Hour}),
		"soft hour":              meteredFixedWindow(100, time.Hour).unenforced(),
		"soft minute":            meteredFixedWindow(100, time.Minute).unenforced(),
		"soft log":               meteredSlidingLog(100, time.Minute).unenforced(),
		"soft bucket":            meteredBucket(100, time.Minute).unenforced(),
		"cached among real ones": meteredFixedWindow(1e6, time.Hour).cached(20, stale),
		"cached among none":      meteredAlways(meteredReply{silent: true}).cached(20, stale),
		"seldom cached":          meteredAlways(meteredReply{silent: true}).cached(300, stale),
	}
}

func TestUnenforcedQuotaDoesNotFailAService(t *testing.T) {
	for name, server := range unenforcedQuotas() {
		service := &meteredCalls{perSecond: 20, deadline: 3 * time.Second}
		run := meteredRun{server: server, lasts: 5 * time.Minute}
		run.play(service)
		assert.LessOrEqual(t, service.failed, 1, name)
		assert.Less(t, service.late, service.served/25, name)
	}
}

// Slow answers leave it unknown for seconds whether an overdraft was admitted.
func TestUnenforcedQuotaWithSlowAnswersFailsFewCalls(t *testing.T) {
	for name, server := range unenforcedQuotas() {
		service := &meteredCalls{perSecond: 20, deadline: 5 * time.Second}
		run := meteredRun{server: server, lasts: 3 * time.Minute, work: 2 * time.Second}
		run.play(service)
		assert.Less(t, service.failed, 100, name)
	}
}

func TestJobStopsBelievingZerosThatKeepAdmitting(t *testing.T) {
	servers := unenforcedQuotas()
	for _, name := range []string{"zeros", "zero of 100", "zero, reset in 1s", "cached among real ones", "cached among none", "seldom cached"} {
		run := meteredRun{server: servers[name], lasts: time.Minute}
		run.play(&meteredCalls{workers: 16})
		assert.Greater(t, run.speed(16, 44*time.Millisecond), 0.9, name)
	}
}

func TestEnforcedQuotaIsSeldomOverdrawn(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		for _, window := range []time.Duration{10 * time.Second, time.Minute, time.Hour} {
			for _, work := range []time.Duration{0, 2 * time.Second} {
				t.Run(fmt.Sprint(name, window, work), func(t *testing.T) {
					service := &meteredCalls{perSecond: 20, deadline: 3 * time.Second}
					run := meteredRun{server: algorithm(100, window), lasts: 5 * time.Minute, work: work}
					run.play(service)
					assert.Less(t, service.refused, service.started/200)
					assert.Greater(t, run.speed(100, window), 0.8)
				})
			}
		}
	}
}

func TestQuotaIsBelievedAgainWhenItMoves(t *testing.T) {
	job := &meteredCalls{workers: 16}
	run := meteredRun{server: meteredAlways(meteredReply{limit: 100}).then(10*time.Second, meteredFixedWindow(100, time.Minute)), lasts: 10 * time.Minute}
	run.play(job)
	assert.Greater(t, job.served, 3000)
	assert.Less(t, job.refused, 3)
}

func TestQuotaIsBelievedAgainWhenItRefuses(t *testing.T) {
	hard := meteredAlways(meteredReply{refused: true, limit: 100, reset: time.Hour})
	service := &meteredCalls{perSecond: 20, deadline: 3 * time.Second}
	run := meteredRun{server: meteredFixedWindow(100, time.Hour).unenforced().then(time.Minute, hard), lasts: 30 * time.Minute}
	run.play(service)
	assert.Greater(t, service.served, 1100)
	assert.Less(t, service.refused, 5)
}

func TestZerosBesideAnotherLimitDoNotSetThePace(t *testing.T) {
	bucket := meteredBucket(20, time.Second)
	run := meteredRun{lasts: 5 * time.Minute, server: func(now mono.Time, route uint64) meteredReply {
		return meteredReply{refused: bucket(now, route).refused, limit: 100}
	}}
	run.play(&meteredCalls{workers: 16})
	assert.Greater(t, run.speed(20, time.Second), 0.4)
	assert.Less(t, run.refusals(), 0.05)
}
