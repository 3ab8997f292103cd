package e2e

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// bulkJob makes 10 calls from each of 10 goroutines, all of which must succeed.
func bulkJob(t *testing.T, api politetest.Config, p polite.Policy) (refused int, took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		api.Latency = 50 * msec
		server := politetest.New(api)
		r := newRig(t, polite.Config{Base: server, Default: p})
		for range 10 {
			req := r.request(r.ctx, "a", nil)
			r.calls.Go(func() {
				for range 10 {
					if resp, err := r.RoundTrip(req); assert.NoError(t, err) {
						resp.Body.Close()
					}
				}
			})
		}
		r.calls.Wait()
		assert.Equal(t, 100, server.Counts().Executed)
		refused, took = server.Counts().Refused, r.now()
	})
	return refused, took
}

func TestHeadersSetThePaceBeforeAnyRefusal(t *testing.T) {
	for _, dialect := range []politetest.Dialect{
		politetest.IETFDraft6, politetest.IETFDraft7, politetest.IETFDraft8, politetest.XRateLimit, politetest.GitHub, politetest.Discord,
	} {
		refused, took := bulkJob(t, politetest.Config{Limit: 20, Window: time.Minute, Dialect: dialect}, polite.Policy{})
		assert.Zero(t, refused, "dialect %d", dialect)
		assert.LessOrEqual(t, took, 5*time.Minute+5*sec, "five windows of dialect %d", dialect)
	}
}

func TestLearningModes(t *testing.T) {
	telling := politetest.Config{Limit: 20, Window: time.Minute, Dialect: politetest.IETFDraft7}
	refused, _ := bulkJob(t, telling, polite.Policy{Learning: polite.LearnHeaders})
	assert.Zero(t, refused)
	refused, _ = bulkJob(t, telling, polite.Policy{Learning: polite.LearnOff})
	assert.Positive(t, refused)

	silent := politetest.Config{Limit: 2, Algorithm: politetest.LeakyBucket, Dialect: politetest.RetryAfter}
	learned, _ := bulkJob(t, silent, polite.Policy{})
	unlearned, _ := bulkJob(t, silent, polite.Policy{Learning: polite.LearnHeaders, MaxAttempts: -1})
	assert.Less(t, learned, unlearned/2)
}

func TestRefusalHoldsUntilTheResetInEveryMode(t *testing.T) {
	for _, learning := range []polite.LearnMode{polite.LearnAll, polite.LearnHeaders, polite.LearnOff} {
		underPolicy(t, polite.Policy{Learning: learning}, func(r *rig) {
			r.on("a", says(403, "RateLimit: limit=9, remaining=0, reset=40"))
			r.afterWait(40*sec, r.do(r.ctx, "a").at)
		})
	}
}

func TestSpread(t *testing.T) {
	api := politetest.Config{Limit: 100, Window: 10 * time.Minute, Dialect: politetest.IETFDraft7}
	_, took := bulkJob(t, api, polite.Policy{})
	assert.Less(t, took, 2*sec, "a job that fits a long quota is not slowed")
	_, took = bulkJob(t, api, polite.Policy{Spread: 1})
	assert.InDelta(t, 10, took.Minutes(), 1)

	api.Window = 30 * sec
	_, took = bulkJob(t, api, polite.Policy{})
	assert.InDelta(t, 25, took.Seconds(), 7, "the last tenth of a short one is spread")
	_, took = bulkJob(t, api, polite.Policy{Spread: -1})
	assert.Less(t, took, 2*sec)
}

func TestNewHostGetsAScout(t *testing.T) {
	for answer, timeline := range map[time.Duration]string{100 * msec: "a@0s b@100ms c@100ms", time.Minute: "a@0s b@500ms c@500ms"} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(200).after(answer))
			r.queue("a", "b", "c")
			r.expect(timeline)
		})
	}
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(200).after(time.Minute))
		r.queue("a")
		r.start(r.deadlineIn(400*msec), "hurried")
		r.expect("a@0s hurried@100ms")
	})
}

func TestOneRefusalHoldsTheHostAndCallsResumeGradually(t *testing.T) {
	for _, learning := range []polite.LearnMode{polite.LearnAll, polite.LearnHeaders, polite.LearnOff} {
		t.Run(fmt.Sprint("mode ", learning), func(t *testing.T) {
			underPolicy(t, polite.Policy{Learning: learning}, func(r *rig) {
				r.alike()
				r.always("held", says(200).after(100*msec))
				r.queueMany(100, "before")
				r.on("refused", says(429, "Retry-After: 5"))
				r.do(polite.WithoutRetry(r.ctx), "refused")
				r.queueMany(50, "held")
				assert.Zero(r, r.do(r.ctx, "https://other.test/a").at)

				times := r.times("held")
				require.Len(r, times, 50)
				r.afterWait(5*sec, times[0])
				assert.GreaterOrEqual(r, times[1]-times[0], 100*msec, "one probe goes first")
				assert.Greater(r, times[10], times[1], "a stampede")
				assert.Less(r, times[49], 15*sec)
			})
		})
	}
}

func TestPauseMetByTheFirstCallDoesNotBecomeThePace(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("a", says(200).after(100*msec))
		r.on("a", says(429, "Retry-After: 60")) // another program had spent the quota
		r.queueMany(20, "a")
		assert.Less(r, r.times("a")[20], 3*time.Minute)
	})
}
