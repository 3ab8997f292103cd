package e2e

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"

	"github.com/polite/polite"
)

// A voicedAPI takes 40 ms over a call, and answers as its voice says. Only the
// header X-Served, which no client heeds, tells that the call was served.
type voicedAPI struct {
	mu      sync.Mutex
	voice   func(req *http.Request) (reply scripted, served bool)
	refused int
}

func (a *voicedAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Body.Close()
	time.Sleep(20 * msec)
	a.mu.Lock()
	reply, served := a.voice(req)
	if !served {
		a.refused++
	}
	a.mu.Unlock()
	time.Sleep(20*msec + reply.delay)
	header := headerOf(reply.headers...)
	header.Set("X-Served", strconv.FormatBool(served))
	return &http.Response{StatusCode: reply.code, Header: header, Body: io.NopCloser(strings.NewReader(reply.body))}, nil
}

// bucketSaying serves perSecond calls a second, and refuses the rest so.
func bucketSaying(perSecond int, refusal scripted) *voicedAPI {
	bucket := rate.NewLimiter(rate.Limit(perSecond), perSecond)
	return &voicedAPI{voice: func(*http.Request) (scripted, bool) {
		if bucket.Allow() {
			return says(200), true
		}
		return refusal, false
	}}
}

// pointsBucket restores 100 points a second, charges what cost says, and reports
// in the body alone, as Shopify does.
func pointsBucket(cost func(*http.Request) int) *voicedAPI {
	bucket := rate.NewLimiter(100, 1000)
	return &voicedAPI{voice: func(req *http.Request) (scripted, bool) {
		n := cost(req)
		result, served := `"data":{"a":1}`, bucket.AllowN(time.Now(), n)
		if !served {
			result = `"errors":[{"extensions":{"code":"THROTTLED"}}]`
		}
		return says(200).with(fmt.Sprintf(`{%s,"extensions":{"cost":{"requestedQueryCost":%d,"throttleStatus":`+
			`{"maximumAvailable":1000,"currentlyAvailable":%v,"restoreRate":100}}}}`, result, n, math.Floor(bucket.Tokens()))), served
	}}
}

func (r *rig) isServed(ctx context.Context, target string) bool {
	resp, err := r.RoundTrip(r.request(ctx, target, strings.NewReader(mutationBody), typeJSON))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.Header.Get("X-Served") == "true"
}

// voicedJob makes calls with 8 workers, and returns how many were not served.
func (r *rig) voicedJob(calls int, target string) int {
	var next, lost atomic.Int64
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(calls); i = next.Add(1) {
				if !r.isServed(r.ctx, fmt.Sprint(target, "?n=", i)) {
					lost.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return int(lost.Load())
}

// voicedService makes calls at random, each with 5 s to live. It returns how many
// were not served, and how many were served after more than half a second.
func (r *rig) voicedService(calls int, perSecond float64, target string) (lost, late int) {
	arrivals := rand.New(rand.NewPCG(1, uint64(calls)))
	var nLost, nLate atomic.Int64
	var running sync.WaitGroup
	for range calls {
		running.Go(func() {
			ctx, cancel := context.WithTimeout(r.ctx, 5*sec)
			defer cancel()
			start := time.Now()
			switch {
			case !r.isServed(ctx, target):
				nLost.Add(1)
			case time.Since(start) > 500*msec:
				nLate.Add(1)
			}
		})
		time.Sleep(time.Duration(arrivals.ExpFloat64() / perSecond * float64(sec)))
	}
	running.Wait()
	return int(nLost.Load()), int(nLate.Load())
}

var refusalsInBodies = map[string]scripted{
	"Google":  says(403).with(googleRateBody),
	"AWS":     says(400).with(awsThrottleBody),
	"S3":      says(503).with(`<Error><Code>SlowDown</Code></Error>`),
	"GraphQL": says(200).with(graphQLLimitBody),
}

func TestJobFindsALimitInAnyVoice(t *testing.T) {
	for name, refusal := range refusalsInBodies {
		t.Run(name, func(t *testing.T) {
			api := bucketSaying(10, refusal)
			underConfig(t, polite.Config{Base: api}, func(r *rig) {
				assert.Zero(r, r.voicedJob(1500, "POST graphql"))
				assert.Less(r, api.refused, 75)
				assert.Less(r, r.now(), 170*sec, "150 s would be ideal")
			})
		})
	}
}

func TestServiceNearALimitInAnyVoice(t *testing.T) {
	for name, refusal := range refusalsInBodies {
		t.Run(name, func(t *testing.T) {
			underConfig(t, polite.Config{Base: bucketSaying(10, refusal)}, func(r *rig) {
				lost, _ := r.voicedService(1000, 8, "POST graphql")
				assert.Zero(r, lost)
			})
		})
	}
}

func TestJobFollowsABucketOfPoints(t *testing.T) {
	for name, cost := range map[string]func(*http.Request) int{
		"equal costs": func(*http.Request) int { return 50 },
		"varied costs": func(req *http.Request) int {
			n, _ := strconv.Atoi(req.URL.Query().Get("n"))
			return []int{5, 20, 150, 10, 65}[n%5]
		},
	} {
		t.Run(name, func(t *testing.T) {
			api := pointsBucket(cost)
			underConfig(t, polite.Config{Base: api}, func(r *rig) {
				assert.Zero(r, r.voicedJob(600, "POST graphql"))
				assert.Less(r, api.refused, 30)
				assert.Less(r, r.now(), 330*sec, "290 s would be ideal")
			})
		})
	}
}

func TestHealthyCallsDoNotNoticeWhatOnlyLooksLikeALimit(t *testing.T) {
	for name, reply := range map[string]scripted{
		"out of credit": says(429).with(outOfCreditBody),
		"a day's quota": says(403).with(googleDailyBody),
		"told not to":   says(429, "X-Should-Retry: false", "Retry-After: 20"),
		"no permission": says(403, "RateLimit: limit=1, remaining=0, reset=3").with(`{"message":"Missing Permissions"}`),
		"no reason":     says(403, "Retry-After: 2").with("Forbidden"),
	} {
		t.Run(name, func(t *testing.T) {
			api := &voicedAPI{voice: func(req *http.Request) (scripted, bool) {
				if req.URL.RawQuery == "troubled" {
					return reply, false
				}
				return says(200), true
			}}
			underConfig(t, polite.Config{Base: api}, func(r *rig) {
				r.calls.Go(func() { r.voicedService(150, 5, "POST items?troubled") })
				lost, late := r.voicedService(600, 20, "POST items")
				assert.Zero(r, lost)
				assert.Zero(r, late)
				r.calls.Wait()
				assert.LessOrEqual(r, api.refused, 2*150)
			})
		})
	}
}

func TestOverloadTeachesNoPace(t *testing.T) {
	shedding := func() *voicedAPI {
		dice := rand.New(rand.NewPCG(3, 4))
		return &voicedAPI{voice: func(*http.Request) (scripted, bool) {
			if dice.IntN(10) == 0 {
				return says(529), false
			}
			return says(200).after(300 * msec), true
		}}
	}
	underConfig(t, polite.Config{Base: shedding()}, func(r *rig) {
		assert.Zero(r, r.voicedJob(1000, "POST messages"))
		assert.Less(r, r.now(), 60*sec, "43 s would be ideal")
	})
	underConfig(t, polite.Config{Base: shedding()}, func(r *rig) {
		lost, _ := r.voicedService(1000, 20, "POST messages")
		assert.LessOrEqual(r, lost, 2, "a plain client loses 100")
	})
}

func TestUnexplained403IsALimitOnceAWaitHasCuredIt(t *testing.T) {
	api := bucketSaying(10, says(403, "Retry-After: 1").with(`{"error":"Forbidden"}`))
	underConfig(t, polite.Config{Base: api}, func(r *rig) {
		assert.LessOrEqual(r, r.voicedJob(1500, "PUT items"), 8, "only calls of the first round")
		assert.Less(r, api.refused, 75)
	})
}

func TestBanIsSatOutAndTeachesNoPace(t *testing.T) {
	api := new(voicedAPI)
	underConfig(t, polite.Config{Base: api}, func(r *rig) {
		api.voice = func(*http.Request) (scripted, bool) {
			if now := r.now(); now >= 2*sec && now < 122*sec {
				return says(418, "Retry-After: 120").with(`{"code":-1003}`), false
			}
			return says(200), true
		}
		assert.Zero(r, r.voicedJob(4000, "POST order"))
		assert.LessOrEqual(r, api.refused, 8, "only those in flight")
		assert.Less(r, r.now(), 160*sec, "140 s would be ideal")
	})
}
