package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

func TestSpentDayKeepsItsWait(t *testing.T) {
	const daily = `{"message":"Daily limit exceeded"}`
	for name, reply := range map[string]scripted{
		"Retry-After":   says(429, "Retry-After: 32400").with(daily),
		"a reset":       says(429, "RateLimit: limit=100, remaining=0, reset=32400").with(daily),
		"a reset alone": says(429, "X-RateLimit-Reset: 32400").with(daily),
		"in the body":   says(429).with(`{"code":"daily_limit_exceeded","retry_after":32400}`),
		"a 403":         says(403, "Retry-After: 32400").with(googleDailyBody),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.always("a", reply)
				assert.Equal(r, reply.code, r.do(r.ctx, "a").code)
				for range 100 {
					r.do(r.ctx, "a")
				}
				assert.LessOrEqual(r, len(r.times("a")), 2)
				assert.Zero(r, r.now(), "the calls end at once")
			})
		})
	}
}

func TestLockOnOneObjectHoldsNoOtherCall(t *testing.T) {
	underPolicy(t, polite.Policy{Scope: polite.ScopeHost}, func(r *rig) {
		r.on("a", says(429).with(`{"error":{"code":"lock_timeout","type":"invalid_request_error"}}`))
		locked := r.start(r.ctx, "POST a")
		assert.Zero(r, r.do(r.ctx, "POST b").at)
		assert.Equal(r, 200, locked().code)
	})
}

func TestWaitInMinutes(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("ads", says(400, `X-Business-Use-Case-Usage: {"1":[{"call_count":100,"estimated_time_to_regain_access":4}]}`).
			with(`{"error":{"type":"OAuthException","code":80004}}`))
		r.afterWait(4*time.Minute, r.do(r.ctx, "ads").at)
	})
}

func TestLimitOfZeroHoldsNothing(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		quotas := []string{"X-RateLimit-Limit: 50, 0", "X-RateLimit-Policy: 50;w=1, 0;w=2678400", "X-RateLimit-Reset: 1, 1400000"}
		r.on("search", says(429, append(quotas, "X-RateLimit-Remaining: 0, 0")...))
		r.always("search", says(200, append(quotas, "X-RateLimit-Remaining: 49, 0")...))
		for range 10 {
			assert.Equal(r, 200, r.do(r.ctx, "search").code)
		}
		assert.Less(r, r.now(), 5*sec)
	})
}
