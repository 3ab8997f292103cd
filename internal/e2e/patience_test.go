package e2e

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestWaitPastTheDeadlineEndsAtOnce(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.queue("a", "b", "c")
		wait := r.waitError(r.do(r.deadlineIn(2500*msec), "late"), 0)
		assert.WithinDuration(r, r.began.Add(3*sec), wait.RetryAt, 0)
		assert.ErrorIs(r, wait, context.DeadlineExceeded)
		assert.True(r, wait.Timeout())

		r.start(r.deadlineIn(3500*msec), "d")
		r.expect("a@0s b@1s c@2s d@3s")
	})
}

func TestClientTimeoutIsADeadline(t *testing.T) {
	underPolicy(t, paced(polite.PerMinute(1)), func(r *rig) {
		r.queue("a")
		_, err := (&http.Client{Transport: r.Transport, Timeout: 10 * sec}).Get("https://api.test/late")
		r.unsent(ended{err: err, at: r.now()}, 0)
		assert.True(r, os.IsTimeout(err))
	})
}

func TestWaitOfUnknownLengthEndsAtTheDeadline(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.on("a", says(200).after(time.Minute))
		r.queue("a")
		ctx := r.deadlineIn(5 * sec)
		assert.True(r, r.waitError(r.do(ctx, "late"), 5*sec).Timeout())
		r.advanceTo(6 * sec)
		assert.True(r, r.waitError(r.do(ctx, "expired"), 6*sec).Timeout())
		r.expect("a@0s")
	})
}

func TestPauseEndsTheWaitingCallsThatItDooms(t *testing.T) {
	for name, routes := range map[string]map[string][]polite.Rate{"on the host": nil, "on a route below it": {"/items/": nil}} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Scope: polite.ScopeHost, Rates: []polite.Rate{polite.PerMinute(12)}, Routes: routes}, func(r *rig) {
				r.on("a", says(429, "Retry-After: 60").after(sec))
				r.queue("a", "items/patient")
				doomed := r.start(r.deadlineIn(30*sec), "items/doomed")
				r.afterWait(61*sec, r.waitError(doomed(), sec).RetryAt.Sub(r.began))
				r.expectOrder("a a items/patient")
			})
		})
	}
}

func TestPauseAndTheCallsAheadAddUp(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		r.alike()
		r.on("a", says(429, "Retry-After: 10"))
		r.queueMany(10, "a") // the last of them cannot go before 19 s
		r.unsent(r.do(r.deadlineIn(15*sec), "late"), 0)
	})
}

func TestCallNeedsARoundTripToSpare(t *testing.T) {
	underPolicy(t, paced(polite.PerMinute(6)), func(r *rig) {
		r.always("*", says(200).after(2*sec))
		r.do(r.ctx, "a")
		// The next slot is 8 s away.
		assert.True(r, r.waitError(r.do(r.deadlineIn(9*sec), "POST tight"), 2*sec).Timeout())
		assert.True(r, r.waitError(r.do(r.deadlineIn(9*sec), "GET tight"), 2*sec).Timeout())
		r.start(r.deadlineIn(11*sec), "GET read")
		r.start(r.deadlineIn(21*sec), "POST roomy")
		r.expect("a@0s read@10s roomy@20s")
	})
}

func TestHoldLongerThanMaxPauseEndsCallsAtOnce(t *testing.T) {
	for name, reply := range map[string]scripted{
		"refusal":         says(429, "Retry-After: 600"),
		"exhausted quota": says(429, "RateLimit: limit=10, remaining=0, reset=600"),
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, paced(polite.PerMinute(30)), func(r *rig) {
				r.alike()
				r.on("a", reply.with("come back later").after(sec))
				first, waiting := r.start(r.ctx, "a"), r.start(r.ctx, "waiting")
				assert.Equal(r, ended{resp: first().resp, code: reply.code, body: "come back later", at: sec}, first())

				for _, e := range []ended{waiting(), r.do(r.ctx, "new")} {
					wait := r.waitError(e, sec)
					r.afterWait(600*sec, wait.RetryAt.Sub(r.began))
					assert.NotErrorIs(r, wait, context.DeadlineExceeded)
					assert.False(r, wait.Timeout())
					assert.ErrorContains(r, wait, "MaxPause")
				}

				r.advanceTo(6 * time.Minute) // what is left now fits
				r.afterWait(600*sec, r.do(r.ctx, "later").at)
				r.expectOrder("a later")
			})
		})
	}
}

func TestSpentQuotaIsTestedOnceBeforeCallsAreLostToIt(t *testing.T) {
	const spent = "RateLimit: limit=10, remaining=0, reset=600"
	for _, timeout := range []time.Duration{5 * sec, time.Hour} {
		start := func(r *rig, then scripted) (calls []func() ended) {
			r.on("a", says(200, "RateLimit: limit=10, remaining=1, reset=600"), says(200, spent))
			r.always("a", then.after(100*msec))
			r.do(r.ctx, "a")
			r.do(r.ctx, "a")
			for range 10 {
				calls = append(calls, r.start(r.deadlineIn(timeout), "a"))
			}
			return calls
		}
		underPolicy(t, polite.Policy{}, func(r *rig) {
			calls := start(r, says(429, spent))
			assert.Equal(r, 429, calls[0]().code)
			for _, call := range calls[1:] {
				r.unsent(call(), 100*msec)
			}
			r.advanceTo(4 * time.Minute)
			r.unsent(r.do(r.deadlineIn(timeout), "a"), 4*time.Minute)
			assert.Len(r, r.times("a"), 3)
		})
		underPolicy(t, polite.Policy{}, func(r *rig) {
			for _, call := range start(r, says(200, spent)) {
				assert.Equal(r, 200, call().code, "it is not enforced")
			}
		})
	}
}

func TestHoldOfExactlyMaxPauseIsSatOut(t *testing.T) {
	for wait, maxPause := range map[time.Duration]time.Duration{5 * time.Minute: 0, time.Minute: time.Minute, 48 * time.Hour: -1} {
		underPolicy(t, polite.Policy{MaxPause: maxPause}, func(r *rig) {
			r.on("a", says(429, "Retry-After: "+wait.String()))
			e := r.do(r.ctx, "a")
			assert.Equal(r, 200, e.code, "MaxPause %v", maxPause)
			r.afterWait(wait, e.at)
		})
	}
}

func TestOwnRatesDoNotCountTowardMaxPause(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}, MaxPause: 10 * sec}, func(r *rig) {
		r.on("a", says(429, "Retry-After: 1"))
		r.queue("a", "b")
		r.expect("a@0s a@1h0m0s b@2h0m0s")
	})
}

func TestNothingButRefusalsForMaxPause(t *testing.T) {
	underPolicy(t, polite.Policy{MaxPause: time.Minute, MaxAttempts: -1}, func(r *rig) {
		r.alike()
		r.always("*", says(429, "Retry-After: 7"))
		var calls []func() ended
		for range 20 {
			calls = append(calls, r.start(r.ctx, "a"))
		}
		assert.Len(r, r.times("a"), 10, "one probe every 7 s")
		for _, call := range calls {
			r.between(time.Minute, 70*sec, call().at)
		}
		assert.Equal(r, 429, calls[0]().code)
		assert.False(r, r.waitError(calls[19](), r.now()).Timeout())

		r.unsent(r.do(r.ctx, "b"), r.now())
		r.advanceTo(80 * sec)
		r.on("probe", says(429, "Retry-After: 7").after(100*msec))
		r.queueMany(5, "probe")
		assert.Len(r, r.times("probe"), 1)

		r.always("*", says(200))
		r.advanceTo(100 * sec)
		r.queueMany(5, "recovered")
		assert.Len(r, r.times("recovered"), 5)
	})
}

func TestAbsurdWaitIsProbed(t *testing.T) {
	for name, reply := range map[string]scripted{
		"Retry-After": says(429, "Retry-After: 2592000"),
		"reset":       says(429, "RateLimit: limit=10, remaining=0, reset=2592000"),
	} {
		for maxPause, belief := range map[time.Duration]time.Duration{0: time.Hour, 3 * time.Hour: 3 * time.Hour} {
			t.Run(name+" for "+belief.String(), func(t *testing.T) {
				underPolicy(t, polite.Policy{MaxPause: maxPause}, func(r *rig) {
					r.alike()
					r.on("a", reply)
					r.do(r.ctx, "a")
					r.advanceTo(belief - sec)
					r.unsent(r.do(r.ctx, "early"), belief-sec)

					r.advanceTo(belief + sec)
					require.Equal(r, 200, r.do(r.ctx, "probe").code)
					assert.Equal(r, 200, r.do(r.ctx, "next").code)
				})
			})
		}
	}
}

func TestWaitTooLargeForADurationIsMalformed(t *testing.T) {
	for _, value := range []string{"99999999999999999999", "9223372036854775807", "1e30"} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(429, "Retry-After: "+value))
			r.between(250*msec, 313*msec, r.do(r.ctx, "a").at)
		})
	}
}

func TestQuickWriteIsNotHeldToASlowOnesRoundTrip(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(50)), func(r *rig) {
		r.on("chat", says(200).after(40*sec))
		r.do(r.ctx, "POST chat")
		for range 3 {
			assert.Equal(r, 200, r.do(r.deadlineIn(10*sec), "POST embed").code)
		}
	})
}
