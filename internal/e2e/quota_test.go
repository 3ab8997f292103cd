package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func perUser(p polite.Policy) polite.Policy {
	p.Partition = polite.PartitionByHeader("authorization")
	return p
}

// as starts calls with a user's credential.
func (r *rig) as(user string, targets ...string) {
	for _, target := range targets {
		r.start(r.ctx, target, "Authorization: Bearer "+user)
	}
}

func TestEachPartitionHasTheRatesToItself(t *testing.T) {
	underPolicy(t, perUser(paced(polite.PerSecond(1))), func(r *rig) {
		r.as("ann", "a1", "a2")
		r.as("bob", "b1", "b2")
		r.queue("none1", "none2")
		r.expect("a1@0s b1@0s none1@0s a2@1s b2@1s none2@1s")
	})
}

func TestOneTenantNeverHoldsAnother(t *testing.T) {
	for name, reply := range map[string]scripted{
		"refusal":         says(429, "Retry-After: 60"),
		"global refusal":  says(429, "Retry-After: 60", "X-RateLimit-Global: true"),
		"exhausted quota": says(200, "RateLimit: limit=9, remaining=0, reset=60"),
		"named bucket":    inBucket("core", 0),
		"slow answer":     says(200).after(time.Minute),
	} {
		t.Run(name, func(t *testing.T) {
			total := []polite.Rate{{N: 9, Per: sec, Burst: 9}}
			underPolicy(t, perUser(polite.Policy{MaxQueue: 2, MaxInFlight: 1, TotalRates: total}), func(r *rig) {
				r.on("a", reply)
				r.as("ann", "a", "a", "a", "a")
				r.as("bob", "a")
				times := r.times("a")
				assert.Zero(r, times[1], "bob's")
				r.afterWait(time.Minute, times[2])
			})
		})
	}
}

func TestRoutesMatchAsServeMuxDoes(t *testing.T) {
	underPolicy(t, polite.Policy{Routes: map[string][]polite.Rate{
		"POST /items/{id}": {polite.PerSecond(1)},
		"/items/":          {polite.PerMinute(1)},
	}}, func(r *rig) {
		r.queue("POST items/1", "POST items/2?q=x", "GET items/3", "DELETE items/4/tags", "POST other", "POST other")
		r.expect("items/1@0s items/3@0s other@0s other@0s items/2@1s items/4/tags@1m0s")
	})
}

func TestLimitsLayer(t *testing.T) {
	underPolicy(t, perUser(polite.Policy{
		Routes:     map[string][]polite.Rate{"/s/": {polite.PerMinute(6)}},
		Rates:      []polite.Rate{polite.PerMinute(20)},
		TotalRates: []polite.Rate{polite.PerSecond(1)},
	}), func(r *rig) {
		r.as("ann", "s/a1", "s/a2", "a3", "a4", "a5")
		r.as("bob", "s/b1", "b2")
		// s/a2 lets ann's later calls pass, and then must wait 3 s after a5.
		r.expect("s/a1@0s s/b1@1s a3@3s b2@4s a4@6s a5@9s s/a2@12s")
	})
}

func TestRouteIsChargedWhenItsCallIsSent(t *testing.T) {
	underPolicy(t, polite.Policy{Scope: polite.ScopeHost, Routes: map[string][]polite.Rate{"/s": {polite.PerMinute(6)}}, Learning: polite.LearnHeaders}, func(r *rig) {
		r.on("a", says(429, "Retry-After: 60"))
		r.queue("a", "s", "s", "s")
		times := r.times("s")
		r.afterWait(time.Minute, times[0])
		assert.Equal(r, []time.Duration{times[0], times[0] + 10*sec, times[0] + 20*sec}, times)
	})
}

func TestRefusalOnARouteHoldsThatRouteAlone(t *testing.T) {
	underPolicy(t, polite.Policy{Routes: map[string][]polite.Rate{"/search/": nil}}, func(r *rig) {
		r.on("search/a", says(429, "Retry-After: 60"))
		r.do(polite.WithoutRetry(r.ctx), "search/a")
		r.queue("search/b")
		assert.Zero(r, r.do(r.ctx, "items").at)
		r.afterWait(time.Minute, r.times("search/b")[0])
	})
}

func TestGlobalRefusalOnARouteHoldsTheHost(t *testing.T) {
	underPolicy(t, polite.Policy{Routes: map[string][]polite.Rate{"/search": nil}, MaxAttempts: 1}, func(r *rig) {
		r.on("search", says(429, "Retry-After: 60", "X-RateLimit-Scope: global"))
		r.do(r.ctx, "search")
		r.afterWait(time.Minute, r.do(r.ctx, "items").at)
	})
}

func TestGroupPutsHostsOnOneQuota(t *testing.T) {
	shop := polite.Policy{Group: "shop", Rates: []polite.Rate{polite.PerSecond(1)}}
	underConfig(t, polite.Config{Hosts: map[string]polite.Policy{"api.test": shop, "*.shop.test": shop}}, func(r *rig) {
		r.alike()
		r.queue("a", "https://eu.shop.test/b", "https://us.shop.test/c", "https://other.test/d")
		r.expect("a@0s d@0s b@1s c@2s")

		r.on("e", says(429, "Retry-After: 60"))
		r.do(polite.WithoutRetry(r.ctx), "e")
		r.afterWait(time.Minute, r.do(r.ctx, "https://eu.shop.test/f").at-3*sec)
	})
}

// inBucket answers as Datadog does, with a reset in a minute.
func inBucket(name string, remaining int) scripted {
	return says(200, "X-RateLimit-Name: "+name, "X-RateLimit-Limit: 5000", fmt.Sprint("X-RateLimit-Remaining: ", remaining), "X-RateLimit-Reset: 60")
}

func TestSpentBucketHoldsOnlyItsOwnRoutes(t *testing.T) {
	for _, header := range []string{"X-RateLimit-Resource", "X-RateLimit-Bucket", "X-RateLimit-Name"} {
		for _, code := range []int{200, 403, 429} {
			t.Run(fmt.Sprint(header, " on a ", code), func(t *testing.T) {
				named := func(code int, name string, remaining int) scripted {
					reply := inBucket(name, remaining)
					reply.code, reply.headers[0] = code, header+": "+name
					return reply
				}
				underPolicy(t, polite.Policy{}, func(r *rig) {
					r.always("*", named(200, "core", 4000))
					r.on("search/code", named(200, "search", 4000))
					r.on("search/issues", named(code, "search", 0))
					r.queue("user", "search/code", "search/issues", "search/code", "user", "repos/never/seen")

					assert.Equal(r, []time.Duration{0, 0}, r.times("user"))
					assert.Equal(r, []time.Duration{0}, r.times("repos/never/seen"))
					r.afterWait(time.Minute, r.times("search/code")[1])
				})
			})
		}
	}
}

func TestSpentBucketHoldsNewIDsOnItsRoute(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		for i, remaining := range []int{4003, 4002, 4001, 4000, 0} {
			r.on(fmt.Sprint("monitors/", i), inBucket("monitors", remaining))
			r.do(r.ctx, fmt.Sprint("monitors/", i))
		}
		assert.Zero(r, r.do(r.ctx, "dashboards").at)
		r.afterWait(time.Minute, r.do(r.ctx, "monitors/77").at)
	})
}

func TestWaitingCallsMoveWhenAHostFirstNamesABucket(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(200, "RateLimit: limit=50, remaining=0, reset=20"))
		r.on("b", inBucket("b", 40).after(sec))
		r.queue("a", "a", "b")
		assert.Equal(r, []time.Duration{0, sec}, r.times("a"))
	})
}

func TestDiscordScopes(t *testing.T) {
	discord := func(code, remaining int, more ...string) scripted {
		return says(code, append(more, "X-RateLimit-Bucket: abcd", "X-RateLimit-Limit: 5",
			fmt.Sprint("X-RateLimit-Remaining: ", remaining), "X-RateLimit-Reset-After: 30")...)
	}
	for name, tc := range map[string]struct {
		reply        scripted
		otherChannel time.Duration
	}{
		"spent":  {discord(200, 0), 0},
		"user":   {discord(429, 0, "Retry-After: 30", "X-RateLimit-Scope: user"), 0},
		"shared": {discord(429, 3, "Retry-After: 30", "X-RateLimit-Scope: shared"), 0},
		"global": {says(429, "Retry-After: 30", "X-RateLimit-Scope: global", "X-RateLimit-Global: true"), 30 * sec},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{MaxAttempts: 1}, func(r *rig) {
				const one, two = "api/v10/channels/1/messages", "api/v10/channels/2/messages"
				r.always("*", discord(200, 4))
				r.on(one, discord(200, 4), tc.reply)
				r.queue("POST "+two, "POST "+one, "POST "+one, "POST "+two, "POST "+one)
				r.afterWait(tc.otherChannel, r.times(two)[1])
				assert.GreaterOrEqual(r, r.times(one)[2], 30*sec)
			})
		})
	}
}

func TestSecondaryLimitHoldsEveryBucket(t *testing.T) {
	underPolicy(t, polite.Policy{Scope: polite.ScopeHost, MaxAttempts: 1}, func(r *rig) {
		r.on("user", says(200, "X-RateLimit-Resource: core", "X-RateLimit-Remaining: 4000"))
		r.on("search", says(403, "Retry-After: 60", "X-RateLimit-Resource: search", "X-RateLimit-Remaining: 20"))
		r.queue("user", "search", "user")
		r.afterWait(time.Minute, r.times("user")[1])
	})
}

func TestIdleQuotaIsForgottenUnlessItHoldsSomething(t *testing.T) {
	underConfig(t, polite.Config{Hosts: map[string]polite.Policy{"owing.test": paced(polite.PerHour(1))}}, func(r *rig) {
		r.on("pause", says(429, "Retry-After: 1800"))
		r.on("spend", says(200, "RateLimit: limit=9, remaining=0, reset=1800"))
		r.on("slow", says(200).after(20*time.Minute))
		r.queue("https://idle.test/", "https://busy.test/slow", "https://owing.test/", "https://paused.test/pause", "https://spent.test/spend")
		hosts := func() (names []string) {
			for _, s := range r.Snapshot() {
				names = append(names, s.Quota.Host)
			}
			return names
		}
		r.advanceTo(119 * sec)
		require.Len(r, hosts(), 5)

		r.advanceTo(121 * sec)
		r.queue("https://new.test/")
		assert.Equal(r, []string{"busy.test", "new.test", "owing.test", "paused.test", "spent.test"}, hosts())

		r.advanceTo(2 * time.Hour)
		assert.Empty(r, hosts())
	})
}

func TestQuotaOutlastsALongPause(t *testing.T) {
	underPolicy(t, paced(polite.Rate{N: 2, Per: sec, Burst: 40}), func(r *rig) {
		r.always("*", says(429, "Retry-After: 130").after(50*msec))
		once := polite.WithoutRetry(r.ctx)
		r.do(once, "a")
		r.advanceTo(131 * sec)
		for range 40 {
			r.start(once, "b")
		}
		r.advanceTo(132 * sec)
		assert.Len(r, r.attempts("b"), 1, "probes")
	})
}
