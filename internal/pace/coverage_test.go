package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func isRouteOne(route uint64) bool { return route == 1 }

func onRoute(route uint64) func(int) uint64 { return func(int) uint64 { return route } }

func everNewRoutes(n int) uint64 { return 100 + uint64(n) }

func TestQuotaHoldsOnlyTheRoutesThatReportIt(t *testing.T) {
	for name, algorithm := range meteredAlgorithms() {
		for _, route := range []func(int) uint64{onRoute(2), everNewRoutes} {
			job := &meteredCalls{workers: 8, from: time.Second}
			others := &meteredCalls{perSecond: 30, deadline: 5 * time.Second, route: route}
			run := meteredRun{server: algorithm(20, 30*time.Second).only(isRouteOne), lasts: 5 * time.Minute, work: 300 * time.Millisecond}
			run.play(job, others)
			assert.Zero(t, others.failed, name)
			assert.Less(t, others.late, others.served/50, name)
			assert.Greater(t, job.served, 180, "the %s was charged for other routes", name)
			assert.Less(t, job.refused, 4, name)
		}
	}
}

func TestEverNewRoutesDoNotEscapeAQuota(t *testing.T) {
	job := &meteredCalls{workers: 32, route: everNewRoutes}
	health := &meteredCalls{perSecond: 5, deadline: time.Second}
	covered := func(route uint64) bool { return route != 1 && route%50 != 0 }
	run := meteredRun{server: meteredFixedWindow(100, 10*time.Second).only(covered), lasts: 10 * time.Minute}
	run.play(health, job)
	assert.Less(t, job.refused, 3)
	assert.Greater(t, job.served, 5900)
	assert.Zero(t, health.failed)

	c := run.pacers[0].meters.all[0].coverage
	assert.Len(t, c.reporting, maxRoutes)
	assert.LessOrEqual(t, len(c.silent), maxRoutes)
}

func TestRouteStaysCoveredWhenAnAnswerLeavesTheQuotaOut(t *testing.T) {
	job := &meteredCalls{workers: 16}
	run := meteredRun{server: meteredFixedWindow(100, 10*time.Second).cached(7, meteredReply{silent: true}), lasts: 5 * time.Minute}
	run.play(job)
	assert.Less(t, job.refused, job.served/200)
}

func TestQuotaThatIsNoLongerReportedIsForgotten(t *testing.T) {
	job := &meteredCalls{workers: 4}
	run := meteredRun{server: meteredFixedWindow(10, time.Minute).then(time.Second, meteredAlways(meteredReply{silent: true})), lasts: time.Minute}
	run.play(job)
	assert.Greater(t, job.served, 1500)
	assert.True(t, run.pacers[0].meters.empty())
}
