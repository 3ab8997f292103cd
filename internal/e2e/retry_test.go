package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestBackoffDoublesAndJitterOnlyAdds(t *testing.T) {
	schedule := []time.Duration{250 * msec, 500 * msec, sec, 2 * sec, 4 * sec, 8 * sec, 16 * sec, 30 * sec, 30 * sec}
	for name, reply := range map[string]scripted{
		"no hint":   says(429),
		"zero hint": says(429, "Retry-After: 0"),
		"past hint": says(429, "Retry-After: Fri, 31 Dec 1999 23:00:00 GMT"),
		"fault":     says(500),
	} {
		t.Run(name, func(t *testing.T) {
			totals := map[time.Duration]bool{}
			for range 10 {
				underPolicy(t, polite.Policy{MaxFaults: -1}, func(r *rig) {
					r.always("a", reply)
					totals[r.do(r.ctx, "a").at] = true
					times := r.times("a")
					require.Len(r, times, 10, "the default MaxAttempts")
					for i, delay := range schedule {
						r.between(delay, delay+delay/4, times[i+1]-times[i])
					}
				})
			}
			assert.Greater(t, len(totals), 1, "no jitter")
		})
	}
}

func TestServersWaitIsJitteredByAtMostATenth(t *testing.T) {
	for _, code := range []int{429, 503, 500} {
		waits := map[time.Duration]bool{}
		for range 20 {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("a", says(code, "Retry-After: 1"))
				at := r.do(r.ctx, "a").at
				r.afterWait(sec, at)
				waits[at] = true
			})
		}
		assert.Greater(t, len(waits), 1, "no jitter after a %d", code)
	}
}

func TestAttemptsPerOutcome(t *testing.T) {
	const final, doubtful, fault, refusal = 1, 2, 3, 10
	for want, replies := range map[int][]scripted{
		final: {
			says(200), says(304), says(400), says(401), says(403), says(404), says(409), says(418), says(420), says(501), says(505),
			says(200, "Retry-After: 1"), says(404, "Retry-After: 1"), says(200, "X-Should-Retry: true"),
			says(403, "X-RateLimit-Remaining: 7").with("Resource not accessible by integration"),
			says(429, "X-Should-Retry: false"), says(500, "X-Should-Retry: false"), says(503, "Stripe-Should-Retry: false"),
			fails(&net.DNSError{IsNotFound: true}), fails(&tls.CertificateVerificationError{Err: io.EOF}),
			fails(tls.RecordHeaderError{}), fails(errors.New(`unsupported protocol scheme "ftp"`)),
		},
		doubtful: {
			says(403, "Retry-After: 1"), says(403, "RateLimit: limit=5, remaining=0, reset=1"), says(403, "Retry-After: 1").with("Forbidden"),
		},
		fault: {
			says(408), says(425), says(500), says(502), says(503), says(504), says(500, "Retry-After: 1"),
			says(400, "X-Should-Retry: true"), says(409, "Stripe-Should-Retry: true"),
			fails(io.ErrUnexpectedEOF), fails(&net.DNSError{IsTimeout: true}),
		},
		refusal: {
			says(429), says(529), says(418, "Retry-After: 1"), says(420, "Retry-After: 1"),
			says(403, "Retry-After: 1").with("Too many requests"), says(403, "RateLimit: limit=5, remaining=0, reset=1").with("Rate limited"),
			says(503, "Retry-After: 1"), says(503, "RateLimit: limit=5, remaining=0, reset=1"),
		},
	} {
		for _, reply := range replies {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.always("a", reply)
				e := r.do(r.ctx, "a")
				assert.Len(r, r.times("a"), want, "%+v", reply)
				assert.Equal(r, reply.code, e.code)
				assert.Equal(r, reply.err, e.err, "the base's error is passed on unchanged")
			})
		}
	}
}

func TestAttemptCaps(t *testing.T) {
	for _, tc := range []struct {
		policy   polite.Policy
		replies  []scripted // the last is repeated
		attempts int
	}{
		{polite.Policy{MaxAttempts: 1}, []scripted{says(429)}, 1},
		{polite.Policy{MaxAttempts: 4}, []scripted{says(429)}, 4},
		{polite.Policy{MaxAttempts: 2}, []scripted{says(500)}, 2},
		{polite.Policy{MaxFaults: 5}, []scripted{says(500)}, 5},
		{polite.Policy{MaxFaults: 1}, []scripted{says(429), says(429), says(500)}, 3},
		{polite.Policy{}, []scripted{says(500), says(429), says(500), says(429), says(500)}, 5},
	} {
		underPolicy(t, tc.policy, func(r *rig) {
			r.on("a", tc.replies...)
			r.always("a", tc.replies[len(tc.replies)-1])
			r.queue("a")
			assert.Len(r, r.times("a"), tc.attempts, "%+v", tc)
		})
	}
}

func TestFaultBudgetKeepsAnOutageFromBeingAmplified(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.always("down", says(502))
		for range 500 {
			require.Equal(r, 502, r.do(r.ctx, "down").code)
		}
		retries := len(r.times("down")) - 500
		assert.GreaterOrEqual(r, retries, 50)
		assert.LessOrEqual(r, retries, 70)
		assert.Contains(r, r.reasons(polite.EventGiveUp), "budget")

		r.on("refused", says(429), says(429), says(429))
		assert.Equal(r, 200, r.do(r.ctx, "refused").code, "refusals need no budget")
		r.on("blip", says(502), says(502))
		assert.Equal(r, 200, r.do(r.ctx, "https://other.test/blip").code, "each quota has its own")
	})
}

func TestRefusalsLeaveTheFaultBudgetAlone(t *testing.T) {
	underPolicy(t, polite.Policy{Learning: polite.LearnOff}, func(r *rig) {
		for range 50 {
			r.on("a", says(429, "Retry-After: 1"))
			r.do(r.ctx, "a")
		}
		r.on("b", says(502), says(502))
		assert.Equal(r, 200, r.do(r.ctx, "b").code)
	})
}

func TestFaultHoldsNoOtherCall(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(500, "Retry-After: 30"))
		r.queue("a")
		assert.Zero(r, r.do(r.ctx, "b").at)
	})
}

func TestSentCallEndsWithItsLastOutcome(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	kept := long[:64<<10]

	t.Run("out of attempts", func(t *testing.T) {
		underPolicy(t, polite.Policy{MaxAttempts: 2}, func(r *rig) {
			r.on("a", fails(io.ErrUnexpectedEOF), says(429, "Request-Id: 2").with(long))
			e := r.do(r.ctx, "a")
			assert.Equal(r, ended{resp: e.resp, code: 429, body: long, at: e.at}, e)
			assert.Equal(r, "2", e.resp.Header.Get("Request-Id"))

			r.on("b", says(500), fails(io.ErrUnexpectedEOF))
			assert.Same(r, io.ErrUnexpectedEOF, r.do(r.ctx, "b").err)
		})
	})
	t.Run("the retry would miss the deadline", func(t *testing.T) {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(429, "Retry-After: 60").with(long))
			e := r.do(r.deadlineIn(30*sec), "a")
			assert.Equal(r, ended{resp: e.resp, code: 429, body: long}, e)
		})
	})
	t.Run("cancelled while it waits", func(t *testing.T) {
		for _, tc := range []struct {
			reply scripted
			whole bool
		}{{says(429).with(kept), true}, {says(500).with(kept), true}, {says(429).with(long), false}} {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("a", tc.reply)
				ctx, cancel := context.WithCancel(r.ctx)
				call := r.start(ctx, "a")
				cancel()
				e := call()
				require.NoError(r, e.err)
				assert.Equal(r, tc.reply.code, e.code)
				assert.Len(r, e.body, len(kept))
				assert.Equal(r, tc.whole, e.bodyErr == nil, "only a body that was cut ends in an error: %v", e.bodyErr)
			})
		}
	})
}

// endlessBody counts what is read from it.
type endlessBody struct{ read int }

func (b *endlessBody) Read(p []byte) (int, error) {
	b.read += len(p)
	return len(p), nil
}

func TestDiscardedResponseIsDrainedWithinLimits(t *testing.T) {
	retryAfter := func(t *testing.T, body io.ReadCloser) (took time.Duration) {
		replies := []*http.Response{{StatusCode: http.StatusTooManyRequests, Body: body, ContentLength: -1}, {StatusCode: http.StatusOK, Body: http.NoBody}}
		r := newRig(t, polite.Config{Base: baseFunc(func(*http.Request) (resp *http.Response, _ error) {
			resp, replies = replies[0], replies[1:]
			return resp, nil
		})})
		e := r.do(r.ctx, "a")
		require.Equal(t, 200, e.code)
		return e.at
	}
	synctest.Test(t, func(t *testing.T) {
		text := strings.NewReader("slow down")
		short := &closeCounter{Reader: text}
		retryAfter(t, short)
		assert.Zero(t, text.Len(), "left unread, so its connection is lost")
		assert.Equal(t, 1, short.closed())

		endless := new(endlessBody)
		long := &closeCounter{Reader: endless}
		retryAfter(t, long)
		assert.LessOrEqual(t, endless.read, 128<<10)
		assert.Equal(t, 1, long.closed())

		stalled, _ := io.Pipe()
		assert.Less(t, retryAfter(t, stalled), 2*sec)
	})
}

func TestProbesRotateAmongWaitingCalls(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(10)), func(r *rig) {
		r.alike()
		for _, name := range []string{"a", "b", "c"} {
			r.on(name, says(429), says(429))
		}
		r.queue("a", "b", "c")
		r.calls.Wait()
		probed := map[string]bool{}
		for _, s := range r.attempts("*")[1:4] {
			probed[s.name] = true
		}
		assert.Len(r, probed, 3)
	})
}

func TestAlwaysRefusedRequestBacksOffAlone(t *testing.T) {
	for _, rates := range [][]polite.Rate{nil, {polite.PerSecond(10)}} {
		t.Run(fmt.Sprint(rates), func(t *testing.T) {
			underPolicy(t, paced(rates...), func(r *rig) {
				r.always("*", says(200).after(100*msec))
				r.always("poison", says(429))
				poison := r.start(r.ctx, "poison")
				for range 200 {
					require.Equal(r, 200, r.do(r.ctx, "other").code)
				}
				assert.Less(r, r.now(), 30*sec, "20 s of work")
				assert.Equal(r, 429, poison().code)
				assert.Greater(r, poison().at, time.Minute)
			})
		})
	}
}
