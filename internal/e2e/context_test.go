package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

func TestUrgentCallTakesTheNextSlot(t *testing.T) {
	for name, policy := range map[string]polite.Policy{
		"one line":         paced(polite.PerSecond(1)),
		"across routes":    {Rates: []polite.Rate{polite.PerSecond(1)}, Routes: map[string][]polite.Rate{"/bulk": nil, "/urgent": nil}},
		"across tenants":   {TotalRates: []polite.Rate{polite.PerSecond(1)}, Partition: polite.PartitionByHeader("User")},
		"within one route": {Rates: []polite.Rate{polite.PerSecond(1)}, Routes: map[string][]polite.Rate{"/": nil}},
	} {
		underPolicy(t, policy, func(r *rig) {
			r.queueMany(500, "bulk")
			r.advanceTo(2500 * msec)
			e := r.do(polite.WithPriority(r.deadlineIn(sec), 1), "urgent", "User: ann")
			assert.NoError(r, e.err, name)
			assert.Equal(r, 3*sec, e.at, name)
		})
	}
}

func TestPriorityIsStrictAndEqualsKeepTheirOrder(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		for i, priority := range []int{0, -1, 0, 2, 1, 2} {
			r.start(polite.WithPriority(r.ctx, priority), fmt.Sprint(i))
		}
		r.expectOrder("0 3 5 4 2 1")
	})
}

func (r *rig) costing(tokens int) context.Context { return polite.WithCost(r.ctx, "Tokens", tokens) }

func tokensPerMinute(n int, window polite.Window) polite.Rate {
	rate := polite.Rate{N: n, Per: time.Minute, Unit: "tokens", Window: window}
	if window == 0 {
		rate.Burst = n
	}
	return rate
}

func TestRequestsAndTokensHoldTogether(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1), tokensPerMinute(600, 0)), func(r *rig) {
		r.start(r.costing(300), "a")
		r.start(r.costing(300), "b")
		r.start(r.ctx, "free")
		r.start(r.costing(100), "c")
		r.expect("a@0s b@1s free@2s c@10s")
	})
}

func TestCostInRequests(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.start(polite.WithCost(r.ctx, "", 5), "batch")
		r.start(polite.WithCost(r.ctx, "", 0), "free")
		r.start(r.costing(1000), "a") // no rate counts tokens
		r.queue("b")
		r.expect("batch@0s free@0s a@5s b@6s")
	})
}

func TestCostAboveTheBurstIsPaidOffByWaiting(t *testing.T) {
	underPolicy(t, paced(polite.Rate{N: 10, Per: sec, Burst: 100, Unit: "tokens"}), func(r *rig) {
		r.start(r.costing(400), "large")
		r.start(r.costing(10), "next")
		r.expect("large@0s next@31s")
	})
}

func TestCostThatCanNeverFitFailsAtOnce(t *testing.T) {
	for name, rates := range map[string][]polite.Rate{
		"sliding":  {tokensPerMinute(1000, polite.SlidingWindow)},
		"fixed":    {tokensPerMinute(1000, polite.FixedWindow)},
		"reported": nil,
	} {
		underPolicy(t, paced(rates...), func(r *rig) {
			if rates == nil {
				r.on("a", says(200, "X-RateLimit-Limit-Tokens: 1000", "X-RateLimit-Remaining-Tokens: 990", "X-RateLimit-Reset-Tokens: 600ms"))
			}
			r.do(r.costing(10), "a")
			assert.Equal(r, ended{err: polite.ErrCostTooHigh}, r.do(r.costing(1001), "b"), name)
			assert.Equal(r, 200, r.do(r.costing(1000), "c").code, name)
		})
	}
}

func TestLargeCallIsNotStarvedBySmallOnes(t *testing.T) {
	for _, window := range []polite.Window{0, polite.SlidingWindow, polite.FixedWindow} {
		underPolicy(t, paced(tokensPerMinute(600, window)), func(r *rig) {
			r.do(r.costing(600), "first")
			large := r.start(r.costing(600), "large")
			for range 120 {
				r.start(r.costing(10), "small")
				r.advanceTo(r.now() + sec)
			}
			assert.Equal(r, time.Minute, large().at)
		})
	}
}

func TestTokensAreLearnedFromHeaders(t *testing.T) {
	for vendor, reply := range map[string]scripted{
		"OpenAI": says(200,
			"X-RateLimit-Limit-Requests: 500", "X-RateLimit-Remaining-Requests: 499", "X-RateLimit-Reset-Requests: 120ms",
			"X-RateLimit-Limit-Tokens: 60000", "X-RateLimit-Remaining-Tokens: 20000", "X-RateLimit-Reset-Tokens: 40s"),
		"Anthropic": says(200,
			"Anthropic-RateLimit-Requests-Limit: 500", "Anthropic-RateLimit-Requests-Remaining: 499", "Anthropic-RateLimit-Requests-Reset: 2000-01-01T00:00:01Z",
			"Anthropic-RateLimit-Tokens-Limit: 60000", "Anthropic-RateLimit-Tokens-Remaining: 20000", "Anthropic-RateLimit-Tokens-Reset: 2000-01-01T00:00:40Z"),
	} {
		// The bucket refills by 1,000 a second, so 30,000 are there after 10 s.
		for cost, within := range map[int][2]time.Duration{1000: {0, 0}, 30000: {10 * sec, 44 * sec}} {
			t.Run(fmt.Sprint(vendor, " ", cost), func(t *testing.T) {
				underPolicy(t, polite.Policy{}, func(r *rig) {
					r.alike()
					r.on("a", reply)
					r.do(r.costing(40000), "a")
					r.between(within[0], within[1], r.do(r.costing(cost), "b").at)
				})
			})
		}
	}
}

func TestWithoutRetry(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.on("b", says(502))
		r.on("c", says(429))
		r.queue("a")
		assert.Equal(r, 502, r.do(polite.WithoutRetry(r.ctx), "b").code)
		assert.Equal(r, 429, r.do(polite.WithoutRetry(r.ctx), "c").code)
		r.expect("a@0s b@1s c@2s")
	})
}

func TestWithoutWait(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		now := polite.WithoutWait(r.ctx)
		r.do(now, "a")
		r.queue("b")
		wait := r.waitError(r.do(now, "busy"), 0)
		assert.WithinDuration(r, r.began.Add(2*sec), wait.RetryAt, 0)
		assert.NotErrorIs(r, wait, context.DeadlineExceeded)

		r.advanceTo(2 * sec)
		r.on("c", says(502))
		assert.Equal(r, 502, r.do(now, "c").code)
		r.expect("a@0s b@1s c@2s")
	})
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.on("a", says(200).after(sec))
		r.queue("a")
		r.unsent(r.do(polite.WithoutWait(r.ctx), "busy"), 0)
	})
}

func TestOptionsCombineWithoutChangingTheirParent(t *testing.T) {
	underPolicy(t, paced(tokensPerMinute(60, 0)), func(r *rig) {
		parent := r.costing(60)
		child := polite.WithPriority(polite.WithCost(parent, "tokens", 5), 1)
		r.start(parent, "a")
		r.start(parent, "b")
		r.start(polite.WithCost(child, "images", 1), "c")
		r.expect("a@0s c@5s b@1m5s")
	})
}

func TestBadOptionFailsTheCallUnsent(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		assert.ErrorContains(r, r.do(r.costing(-1), "a").err, "WithCost")
		for _, key := range []string{"", " ", "line\nbreak", "clé", strings.Repeat("k", 256)} {
			assert.ErrorContains(r, r.do(polite.WithIdempotencyKey(r.ctx, key), "POST a").err, "WithIdempotencyKey")
		}
		r.expect("")
	})
}
