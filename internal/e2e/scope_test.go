package e2e

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

var oneAttempt = polite.Policy{MaxAttempts: 1}

// held checks that a call would have to wait.
func (r *rig) held(target string, headers ...string) {
	r.Helper()
	r.unsent(r.do(polite.WithoutWait(r.ctx), target, headers...), r.now())
}

// spared checks that a call is sent at once.
func (r *rig) spared(target string, headers ...string) {
	r.Helper()
	assert.NoError(r, r.do(polite.WithoutWait(r.ctx), target, headers...).err, target)
}

func TestRefusalHoldsOnlyCallsLikeIt(t *testing.T) {
	underPolicy(t, oneAttempt, func(r *rig) {
		r.on("items/1", says(429, "Retry-After: 60"))
		r.do(r.ctx, "items/1", "Authorization: ann")

		r.held("items/2", "Authorization: ann")
		r.spared("items/2", "Authorization: bob")
		r.spared("PUT items/2", "Authorization: ann")
		r.spared("users/1", "Authorization: ann")
		r.held("items/1", "Authorization: ann")
	})
}

func TestScopeHostHoldsEveryCall(t *testing.T) {
	for _, reply := range []scripted{says(429, "Retry-After: 60"), says(200, "RateLimit: limit=9, remaining=0, reset=60")} {
		underPolicy(t, polite.Policy{MaxAttempts: 1, Scope: polite.ScopeHost}, func(r *rig) {
			r.on("a", reply)
			r.do(r.ctx, "a")
			r.held("PUT b", "Authorization: bob")
		})
	}
}

func TestGlobalRefusalHoldsEveryScope(t *testing.T) {
	underPolicy(t, oneAttempt, func(r *rig) {
		r.on("a", says(429, "Retry-After: 5"))
		r.on("a", says(429, "Retry-After: 60", "X-RateLimit-Global: true"))
		r.do(r.ctx, "a")
		r.do(r.ctx, "a")
		r.held("b")
		r.held("c")
	})
}

func TestWaitingCallsAreSortedByARefusal(t *testing.T) {
	for _, reply := range []scripted{says(429, "Retry-After: 60"), says(200, "RateLimit: limit=9, remaining=0, reset=60")} {
		underPolicy(t, oneAttempt, func(r *rig) {
			r.on("job", reply.after(100*msec))
			r.queueMany(1000, "job")
			assert.Equal(r, 100*msec, r.do(r.ctx, "chat").at)
			assert.Len(r, r.attempts("job"), 1)
		})
	}
}

func TestConfiguredLimitsSpanScopes(t *testing.T) {
	underPolicy(t, polite.Policy{MaxAttempts: 1, Rates: []polite.Rate{polite.PerSecond(1)}}, func(r *rig) {
		r.on("a", says(429, "Retry-After: 60"))
		r.queue("a", "b", "c")
		r.expect("a@0s b@1s c@2s")
	})
}

func TestRefusedRouteHoldsItselfAndSparesItsBucket(t *testing.T) {
	quota := []string{"X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 4000", "X-RateLimit-Resource: core"}
	for _, mode := range []polite.ScopeMode{polite.ScopeInferred, polite.ScopeHost} {
		underPolicy(t, polite.Policy{MaxAttempts: 1, Scope: mode, Routes: map[string][]polite.Rate{"POST /": nil}}, func(r *rig) {
			r.always("*", says(200, quota...))
			r.do(r.ctx, "issues")
			r.on("issues", says(429, append(quota, "Retry-After: 60")...))
			r.do(r.ctx, "POST issues")

			r.spared("issues")
			r.held("POST gists", "Authorization: another")
		})
	}
}

func TestLongWaitOfOneCallerSparesThoseThatMetAnotherLimit(t *testing.T) {
	underPolicy(t, oneAttempt, func(r *rig) {
		r.on("a", says(429, "Retry-After: 1"), says(429, "Retry-After: 1"), says(429, "Retry-After: 30000"))
		for _, caller := range []string{"ann", "bob", "bob"} {
			r.do(r.ctx, "a", "Authorization: "+caller)
			time.Sleep(2 * time.Second)
		}
		r.spared("a", "Authorization: ann")
		r.held("a", "Authorization: bob")
	})
}

func TestSpentDayOfOneCallerSparesThoseThatDrewAMinuteLow(t *testing.T) {
	underPolicy(t, oneAttempt, func(r *rig) {
		left := func(status, day, minute int, more ...string) scripted {
			return says(status, append(more, fmt.Sprint("X-DayLimit-Remaining: ", day), fmt.Sprint("X-MinLimit-Remaining: ", minute))...)
		}
		r.on("a", left(200, 900, 6), left(429, 0, 5, "Retry-After: 30000"), left(200, 899, 5), left(200, 898, 4))
		r.do(r.ctx, "a", "Authorization: ann")
		r.do(r.ctx, "a", "Authorization: bob")
		for range 2 {
			time.Sleep(time.Second)
			r.spared("a", "Authorization: ann")
			r.held("a", "Authorization: bob")
		}
	})
}

func TestSpentQuotaDoesNotHoldANewCredential(t *testing.T) {
	for _, bucket := range []string{"", "core"} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			left := func(n int) scripted {
				return says(200, fmt.Sprintf("RateLimit: limit=60, remaining=%d, reset=3600", n), "X-RateLimit-Resource: "+bucket)
			}
			r.on("a", left(0), left(59), left(58), left(59))
			r.do(r.ctx, "a", "Authorization: old")

			r.spared("a", "Authorization: new")
			r.spared("a", "Authorization: new")
			r.spared("a", "Authorization: newer")
			r.advanceTo(10 * time.Minute)
			r.held("a", "Authorization: old")
		})
	}
}

func TestOneHeaderWithTwoRemainders(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		const header = "X-Ms-Ratelimit-Remaining-Subscription-Resource-Requests: "
		for i := range 40 {
			method, left := "GET ", "499"
			if i%3 == 2 {
				method, left = "PUT ", "11999"
			}
			r.on("zone", says(200, header+left).after(50*msec))
			r.spared(method + "zone")
		}
		var remainders []int64
		for _, q := range r.Snapshot() {
			remainders = append(remainders, q.Remaining)
		}
		assert.Subset(r, remainders, []int64{499, 11999})
	})
}

func (r *rig) prompt(model string, promptSize int) ended {
	body := fmt.Sprintf(`{"messages":[{"content":%q}],"model":%q}`, strings.Repeat("x", promptSize), model)
	req := r.request(polite.WithoutWait(r.ctx), "POST chat", strings.NewReader(body), "Content-Type: application/json")
	sent := len(r.attempts("chat"))
	e := r.launch(req)()
	for _, got := range r.attempts("chat")[sent:] {
		assert.True(r, got.body == body, "the body arrives whole")
	}
	return e
}

func TestModelIsFoundInTheBody(t *testing.T) {
	for name, c := range map[string]struct {
		bodies     polite.BodyMode
		promptSize int
		found      bool
	}{
		"short":          {polite.BodiesRead, 10, true},
		"long":           {polite.BodiesRead, 200 << 10, true},
		"past the bound": {polite.BodiesRead, 300 << 10, false},
		"bodies ignored": {polite.BodiesIgnored, 10, false},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{Bodies: c.bodies}, func(r *rig) {
				r.on("chat", says(429, "Retry-After: 60"))
				r.prompt("large", c.promptSize)
				require.Error(r, r.prompt("large", c.promptSize).err)
				assert.Equal(r, c.found, r.prompt("small", c.promptSize).err == nil)
			})
		})
	}
}

func TestLookingForTheModelLeavesASharedReaderAlone(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		const body = `{"model":"large"}`
		file := strings.NewReader(body)
		open := func() (io.ReadCloser, error) {
			_, err := file.Seek(0, io.SeekStart)
			return io.NopCloser(struct{ io.Reader }{file}), err
		}
		first, err := open()
		require.NoError(r, err)
		req := r.request(r.ctx, "POST chat", first, "Content-Type: application/json")
		req.GetBody, req.ContentLength = open, int64(len(body))
		r.launch(req)()
		assert.Equal(r, body, r.attempts("chat")[0].body)
	})
}

func TestScopesAreShownWithoutSecrets(t *testing.T) {
	var log bytes.Buffer
	cfg := polite.Config{Default: oneAttempt, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	underConfig(t, cfg, func(r *rig) {
		r.always("secret-path", says(429, "Retry-After: 60"))
		for _, tenant := range []string{"secret-ann", "secret-bob"} {
			r.do(r.ctx, "secret-path", "Authorization: "+tenant)
			for range 3 {
				r.spared("secret-path/open", "Authorization: secret-ann")
				r.on("secret-path", says(200))
				r.spared("secret-path", "Authorization: secret-eve")
			}
		}

		var held []string
		for _, q := range r.Snapshot() {
			if !q.HeldUntil.IsZero() {
				held = append(held, q.Quota.Scope)
			}
		}
		require.Len(r, held, 2)
		assert.NotEqual(r, held[0], held[1])
		assert.Equal(r, "scope scope", r.reasons(polite.EventLearn))
		assert.Contains(r, log.String(), `level=INFO msg="polite: learn" host=api.test scope=`+held[0])

		for range 4 {
			time.Sleep(time.Minute)
			r.spared("open")
		}
		assert.Equal(r, "scope scope", r.reasons(polite.EventForget))
		assert.Len(r, r.Snapshot(), 1)
		assert.NotContains(r, fmt.Sprint(held, r.events, log.String()), "secret")
	})
}

func TestOutageOfOneTenantSparesTheOthers(t *testing.T) {
	underPolicy(t, oneAttempt, func(r *rig) {
		for range 20 {
			r.do(r.ctx, "a", "Authorization: ann")
		}
		r.on("a", slices.Repeat([]scripted{says(500)}, 5)...)
		for range 5 {
			r.do(r.ctx, "a", "Authorization: ann")
		}
		r.held("a", "Authorization: ann")
		r.spared("a", "Authorization: bob")
	})
}

// keepHolds makes a memoryStore hand back every hold that it has been told of.
func keepHolds(s *memoryStore) {
	until, read := map[string]time.Time{}, 0
	s.edit = func(lease *polite.Lease) {
		for ; read < len(s.asked); read++ {
			for scope, left := range s.asked[read].Quotas[0].Holds {
				until[scope] = time.Now().Add(left)
			}
		}
		lease.Holds = map[string]time.Duration{}
		for scope, end := range until {
			if left := time.Until(end); left > 0 {
				lease.Holds[scope] = left
			}
		}
	}
}

func TestFleetSharesANarrowPauseAsNarrow(t *testing.T) {
	inFleet(t, 2, polite.Config{Default: oneAttempt}, func(store *memoryStore, rigs []*rig) {
		a, b := rigs[0], rigs[1]
		keepHolds(store)
		a.on("secret/1", says(429, "Retry-After: 10"))
		a.do(a.ctx, "secret/1")

		b.held("secret/2")
		b.spared("other")
		b.always("secret/3", says(200).after(100*msec))
		b.queueMany(5, "secret/3")
		b.spared("other")
		times := b.times("secret/3")
		b.afterWait(10*sec, times[0])
		assert.Greater(t, times[1], times[0], "one probe goes first")

		assert.NotContains(t, fmt.Sprint(store.requests()), "secret")
		for _, req := range store.requests() {
			assert.Zero(t, req.Quotas[0].Pause)
			assert.Equal(t, polite.QuotaID{Host: "api.test"}, req.Quotas[0].Quota)
		}
	})
}

func TestFleetSharesABanAsAPause(t *testing.T) {
	inFleet(t, 2, polite.Config{Default: oneAttempt}, func(store *memoryStore, rigs []*rig) {
		keepHolds(store)
		rigs[0].always("*", says(429, "Retry-After: 10"))
		rigs[0].queue("a", "b")
		assert.Positive(t, store.lastRequest().Quotas[0].Pause, "which members that know no scopes obey too")
		rigs[1].held("c")
	})
}

func TestBoundsScopes(t *testing.T) { boundsScopes(t, 30_000) }

// boundsScopes makes calls that each have a new path and credential, and that
// the server keeps apart.
func boundsScopes(t *testing.T, calls int) {
	for name, reply := range map[string]func(i int) (int, http.Header){
		"readings": func(i int) (int, http.Header) {
			return 200, headerOf(fmt.Sprintf("RateLimit: limit=%d, remaining=9, reset=3600", 10+i))
		},
		"refusals": func(i int) (int, http.Header) {
			if i%4 == 0 {
				return 429, headerOf("Retry-After: 5")
			}
			return 200, nil
		},
	} {
		for shape, path := range map[string]func(i int) string{
			"ids":   func(i int) string { return fmt.Sprint("items/", i) },
			"names": func(i int) string { return nameOf(i%500) + "/" + nameOf(i) },
		} {
			t.Run(name+" by "+shape, func(t *testing.T) {
				sent := 0
				base := baseFunc(func(*http.Request) (*http.Response, error) {
					sent++
					code, header := reply(sent)
					return &http.Response{StatusCode: code, Header: header, Body: http.NoBody}, nil
				})
				underPolicy(t, oneAttempt, func(r *rig) {
					transport, err := polite.New(polite.Config{Base: base, Default: oneAttempt})
					require.NoError(r, err)
					before := boundsHeap()
					for i := range calls {
						_, _ = transport.RoundTrip(r.request(polite.WithoutWait(r.ctx), path(i), nil, "Authorization: "+nameOf(i))) // some are held
						time.Sleep(msec)
					}
					assert.Less(r, boundsHeap()-before, int64(16*boundsMiB))
					assert.Less(r, len(transport.Snapshot()), 5000)
					assert.Positive(r, sent)
				})
			})
		}
	}
}
