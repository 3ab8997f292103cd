package e2e

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func TestQueueKeepsToItsRates(t *testing.T) {
	// The calls come 4 s into a minute, after a quiet spell.
	for name, tc := range map[string]struct {
		rates    []polite.Rate
		timeline string
	}{
		"none":           {nil, "a@4s b@4s c@4s d@4s e@4s"},
		"leaky bucket":   {[]polite.Rate{polite.PerSecond(2)}, "a@4s b@4.5s c@5s d@5.5s e@6s"},
		"token bucket":   {[]polite.Rate{{N: 1, Per: sec, Burst: 3}}, "a@4s b@4s c@4s d@5s e@6s"},
		"sliding window": {[]polite.Rate{{N: 2, Per: 10 * sec, Window: polite.SlidingWindow}}, "a@4s b@4s c@14s d@14s e@24s"},
		"fixed window":   {[]polite.Rate{{N: 2, Per: 10 * sec, Window: polite.FixedWindow}}, "a@4s b@4s c@10s d@10s e@20s"},
		"several": {
			[]polite.Rate{polite.PerSecond(1), {N: 3, Per: 10 * sec, Window: polite.SlidingWindow}},
			"a@4s b@5s c@6s d@14s e@15s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, paced(tc.rates...), func(r *rig) {
				r.advanceTo(4 * sec)
				r.queue("a", "b", "c", "d", "e")
				r.expect(tc.timeline)
			})
		})
	}
}

func TestQuietSpellEarnsNoMoreThanTheBurst(t *testing.T) {
	underPolicy(t, paced(polite.Rate{N: 1, Per: sec, Burst: 2}), func(r *rig) {
		r.queue("a", "b", "c")
		r.advanceTo(50 * sec)
		r.queue("d", "e", "f")
		r.expect("a@0s b@0s c@1s d@50s e@50s f@51s")
	})
}

func TestSlowAnswersDoNotSlowTheQueue(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(10)), func(r *rig) {
		r.always("*", says(200).after(time.Minute))
		r.queue("a", "b", "c")
		r.expect("a@0s b@100ms c@200ms")
	})
}

func TestRateMirrorsEachServerAlgorithm(t *testing.T) {
	for name, tc := range map[string]struct {
		server politetest.Algorithm
		rate   polite.Rate
		took   time.Duration
	}{
		"leaky":   {politetest.LeakyBucket, polite.PerMinute(10), 294 * sec},
		"token":   {politetest.TokenBucket, polite.Rate{N: 10, Per: time.Minute, Burst: 10}, 4 * time.Minute},
		"sliding": {politetest.SlidingLog, polite.Rate{N: 10, Per: time.Minute, Window: polite.SlidingWindow}, 4 * time.Minute},
		"fixed":   {politetest.FixedWindow, polite.Rate{N: 10, Per: time.Minute, Window: polite.FixedWindow}, 4 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := politetest.New(politetest.Config{Limit: 10, Window: time.Minute, Algorithm: tc.server})
				r := newRig(t, polite.Config{Base: server, Default: paced(tc.rate)})
				r.queueMany(50, "a")
				r.calls.Wait()
				assert.Equal(t, politetest.Counts{Admitted: 50, Executed: 50}, server.Counts())
				assert.Equal(t, tc.took, r.now().Round(msec))
			})
		})
	}
}

func TestJobThatFitsTheHourGoesAtThePaceOfTheSecond(t *testing.T) {
	for _, hourly := range []polite.Rate{
		{N: 5000, Per: time.Hour, Window: polite.SlidingWindow},
		{N: 5000, Per: time.Hour, Window: polite.FixedWindow},
		{N: 5000, Per: time.Hour, Burst: 5000},
	} {
		underPolicy(t, paced(polite.PerSecond(10), hourly), func(r *rig) {
			r.queueMany(500, "a")
			assert.Equal(r, 49900*msec, r.times("a")[499].Round(msec), "%v", hourly)
		})
	}
}

func TestNoHeaderRaisesAConfiguredRate(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.always("*", says(200, "RateLimit: limit=100000, remaining=99999, reset=1"))
		r.queue("a", "b", "c")
		r.expect("a@0s b@1s c@2s")
	})
}

func TestCancelledCallGivesItsPlaceBack(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		ctx, cancel := context.WithCancelCause(r.ctx)
		r.queue("a")
		head := r.start(ctx, "gone")
		r.queue("b")
		for range 100 {
			r.start(ctx, "gone")
		}
		r.queue("c")

		r.advanceTo(999 * msec)
		cause := errors.New("no longer wanted")
		cancel(cause)
		assert.Equal(r, ended{err: cause, at: 999 * msec}, head())
		assert.Same(r, cause, r.do(ctx, "gone").err)
		r.expect("a@0s b@1s c@2s")
	})
}

func TestRetriesGoThroughTheQueueAheadOfNewCalls(t *testing.T) {
	for name, reply := range map[string]scripted{"refusal": says(429, "Retry-After: 1"), "fault": says(502)} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerMinute(12)}, MaxQueue: 2, Learning: polite.LearnOff}, func(r *rig) {
				r.on("a", reply.after(sec))
				r.queue("a", "b", "c") // so the queue is full when the retry comes
				r.expect("a@0s a@5s b@10s c@15s")
			})
		})
	}
}

func TestMaxQueue(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerSecond(1)}, MaxQueue: 2}, func(r *rig) {
		r.queue("a", "b", "c")
		assert.Equal(r, ended{err: polite.ErrQueueFull}, r.do(r.ctx, "surplus"))
		r.queue("https://other.test/elsewhere")
		r.advanceTo(sec)
		r.queue("d")
		r.expect("a@0s elsewhere@0s b@1s c@2s d@3s")
	})
}

func TestMaxQueueIsTenThousandByDefault(t *testing.T) {
	underPolicy(t, paced(polite.PerHour(1)), func(r *rig) {
		req := r.request(r.ctx, "a", nil)
		for range 10_002 {
			r.calls.Go(func() { _, _ = r.RoundTrip(req) })
		}
		synctest.Wait()
		assert.Equal(r, 10_000, r.onlyQuota().Waiting)
		assert.Equal(r, "queue-full", r.reasons(polite.EventGiveUp))
	})
}

func TestMaxInFlight(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 2, Learning: polite.LearnOff}, func(r *rig) {
		r.always("*", says(200).after(sec))
		r.on("a", says(200).after(5*sec))
		r.queue("a", "b", "c", "d", "e")
		r.expect("a@0s b@0s c@1s d@2s e@3s")
	})
}

func TestCallIsInFlightUntilItsBodyEnds(t *testing.T) {
	for name, end := range map[string]func(io.ReadCloser){
		"closed":         func(body io.ReadCloser) { body.Close() },
		"read":           func(body io.ReadCloser) { _, _ = io.ReadAll(body) },
		"read and twice": func(body io.ReadCloser) { _, _ = io.ReadAll(body); body.Close(); body.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
				r.on("a", says(200).with("a long download"))
				r.on("b", says(200).after(sec))
				resp, err := r.RoundTrip(r.request(r.ctx, "a", nil))
				require.NoError(r, err)
				r.queue("b", "c")
				_, err = resp.Body.Read(make([]byte, 1))
				require.NoError(r, err)

				r.advanceTo(7 * sec)
				end(resp.Body)
				r.expect("a@0s b@7s c@8s")
			})
		})
	}
}

func TestRetryDoesNotWaitForItsOwnPlaceInFlight(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.on("a", says(429).with(strings.Repeat("x", 100<<10)), fails(io.ErrUnexpectedEOF), says(502).with("oops"))
		assert.Equal(r, 200, r.do(r.deadlineIn(time.Minute), "a").code)
		assert.Zero(r, r.Snapshot()[0].InFlight)
	})
}
