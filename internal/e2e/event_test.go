package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestEventsTellTheLifeOfACall(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerMinute(6)}, MaxAttempts: 3, Learning: polite.LearnOff}, func(r *rig) {
		r.on("b", says(429, "Retry-After: 30").after(sec), fails(io.EOF), says(502))
		r.do(r.ctx, "PUT a")
		r.do(r.ctx, "PUT b")
		var story []string
		for _, e := range r.events {
			assert.Equal(r, polite.QuotaID{Host: "api.test"}, e.Quota)
			if e.Kind != polite.EventHold {
				assert.Equal(r, "PUT", e.Method)
			}
			story = append(story, fmt.Sprintf("%s #%d %d %v %v %s", e.Kind, e.Attempt, e.Status, e.Err, e.Duration.Truncate(sec), e.Reason))
		}
		assert.Equal(r, []string{
			"attempt #1 200 <nil> 0s ",
			"hold #0 0 <nil> 10s rate",
			"wait #0 0 <nil> 10s rate",
			"attempt #1 429 <nil> 1s ",
			"refusal #1 429 <nil> 30s ",
			"retry #1 429 <nil> 30s refusal",
			"hold #0 0 <nil> 30s pause",
			"wait #1 429 <nil> 30s pause",
			"attempt #2 0 EOF 0s ",
			"retry #2 0 EOF 10s fault",
			"wait #2 0 EOF 0s backoff",
			"hold #0 0 <nil> 9s rate",
			"wait #2 0 EOF 9s rate",
			"attempt #3 502 <nil> 0s ",
			"give-up #3 502 <nil> 0s attempts",
		}, story)
	})
}

func TestEventSaysWhyACallWaited(t *testing.T) {
	for reason, tc := range map[string]struct {
		policy polite.Policy
		first  scripted
	}{
		"rate":      {paced(polite.PerSecond(1)), says(200)},
		"in-flight": {polite.Policy{MaxInFlight: 1}, says(200).after(sec)},
		"scout":     {polite.Policy{}, says(200).after(100 * msec)},
		"quota":     {polite.Policy{}, says(200, "RateLimit: limit=9, remaining=0, reset=5")},
		"pause":     {polite.Policy{MaxAttempts: 1}, says(429, "Retry-After: 5")},
	} {
		underPolicy(t, tc.policy, func(r *rig) {
			r.alike()
			r.on("a", tc.first)
			r.queue("a", "b")
			r.calls.Wait()
			assert.Equal(r, reason, r.reasons(polite.EventWait))
		})
	}
}

func TestEventSaysWhyACallWasGivenUp(t *testing.T) {
	policy := polite.Policy{MaxQueue: 1, Rates: []polite.Rate{polite.PerMinute(1), tokensPerMinute(5, polite.FixedWindow)}}
	for reason, act := range map[string]func(*rig){
		"":           func(r *rig) { r.on("a", says(404)); r.queue("a") },
		"deadline":   func(r *rig) { r.queue("a"); r.do(r.deadlineIn(sec), "b") },
		"queue-full": func(r *rig) { r.queue("a", "b", "c") },
		"no-wait":    func(r *rig) { r.queue("a"); r.do(polite.WithoutWait(r.ctx), "b") },
		"cost":       func(r *rig) { r.do(r.costing(6), "a") },
		"max-pause":  func(r *rig) { r.on("a", says(429, "Retry-After: 3000")); r.queue("a") },
		"attempts":   func(r *rig) { r.on("a", says(429)); r.do(polite.WithoutRetry(r.ctx), "a") },
		"unsafe":     func(r *rig) { r.on("a", says(502)); r.queue("POST a") },
		"body": func(r *rig) {
			r.on("a", says(429))
			r.launch(r.request(r.ctx, "POST a", io.LimitReader(new(endlessBody), 1<<20+1)))
		},
		"canceled": func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			r.queue("a")
			r.start(ctx, "b")
		},
	} {
		underPolicy(t, policy, func(r *rig) {
			act(r)
			r.calls.Wait()
			assert.Equal(r, reason, r.reasons(polite.EventGiveUp))
		})
	}
}

func TestHookGetsTheCallsContextAndMayUseTheTransport(t *testing.T) {
	type callKey struct{}
	underPolicy(t, polite.Policy{}, func(r *rig) {
		events := 0
		require.NoError(r, r.Update(polite.Config{OnEvent: func(ctx context.Context, _ polite.Event) {
			events++
			assert.Equal(r, "mine", ctx.Value(callKey{}))
			assert.Len(r, r.Snapshot(), 1)
		}}))
		r.on("a", says(429))
		r.do(context.WithValue(r.ctx, callKey{}, "mine"), "a")
		assert.Equal(r, 5, events)
	})
}

// logged returns what act makes a Transport log.
func logged(t *testing.T, p polite.Policy, act func(*rig)) string {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	underConfig(t, polite.Config{Default: p, Logger: logger}, act)
	return log.String()
}

func TestLogLevels(t *testing.T) {
	log := logged(t, polite.Policy{MaxAttempts: 2}, func(r *rig) {
		r.do(r.ctx, "uneventful")
		r.on("a", says(429, "Retry-After: 5"), says(502))
		r.do(r.ctx, "a")
	})
	assert.Regexp(t, `^.*level=INFO msg="polite: refusal" host=api.test .*status=429 duration=5.*
.*level=INFO msg="polite: retry" .*reason=refusal.*
.*level=INFO msg="polite: hold" host=api.test reason=pause duration=5.* until=2000-01-01T00:00:05.*
.*level=DEBUG msg="polite: wait" .*reason=pause.*
.*level=WARN msg="polite: give-up" .*reason=attempts attempt=2 status=502
$`, log)
}

func TestSecretsReachNoLogErrorOrSnapshot(t *testing.T) {
	const url = "https://SECRET:SECRET@api.test/api/webhooks/1/SECRET?token=SECRET"
	policy := perUser(polite.Policy{Routes: map[string][]polite.Rate{"/api/webhooks/{id}/{token}": nil}, MaxQueue: 1})
	var shown string
	log := logged(t, policy, func(r *rig) {
		send := func(ctx context.Context) func() ended {
			return r.launch(r.request(ctx, "POST "+url, streamOf("SECRET"), "Authorization: SECRET", "Idempotency-Key: SECRET"))
		}
		r.on("api/webhooks/1/SECRET",
			says(429, "Retry-After: 60", "X-RateLimit-Bucket: b", "X-RateLimit-Remaining: 0", "Set-Cookie: SECRET").with("SECRET"),
			fails(errors.New("cannot reach "+url)))
		send(r.ctx)
		full, late := send(r.ctx)().err, send(r.deadlineIn(sec))().err
		require.ErrorIs(r, full, polite.ErrQueueFull)
		require.ErrorIs(r, late, context.DeadlineExceeded)
		shown = fmt.Sprintf("%v %v %+v", full, late, r.Snapshot())
		r.calls.Wait()
		for _, e := range r.events {
			shown += fmt.Sprintf("%+v", e.Quota)
		}
	})
	assert.Contains(t, log, "reason=fault")
	assert.Contains(t, log, "partition=")
	assert.NotContains(t, log+shown, "SECRET")
	assert.NotContains(t, log+shown, "webhooks/1")
}
