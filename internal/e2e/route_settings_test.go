package e2e

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

type costs = map[string][]polite.Cost

func TestBackoffKeepsToItsBounds(t *testing.T) {
	type bounds = polite.Policy
	for name, tc := range map[string]struct {
		fallback, host bounds
		first, most    time.Duration
	}{
		"defaults":                {first: 250 * msec, most: 30 * sec},
		"both":                    {host: bounds{MinBackoff: 10 * msec, MaxBackoff: 2 * sec}, first: 10 * msec, most: 2 * sec},
		"inherited":               {fallback: bounds{MinBackoff: 10 * msec, MaxBackoff: sec}, first: 10 * msec, most: sec},
		"only a short greatest":   {host: bounds{MaxBackoff: msec}, first: msec, most: msec},
		"only a long least":       {host: bounds{MinBackoff: time.Minute}, first: time.Minute, most: time.Minute},
		"under inherited least":   {fallback: bounds{MinBackoff: sec}, host: bounds{MaxBackoff: msec}, first: msec, most: msec},
		"over inherited longest":  {fallback: bounds{MaxBackoff: msec}, host: bounds{MinBackoff: sec}, first: sec, most: sec},
		"no greatest to speak of": {host: bounds{MaxBackoff: math.MaxInt64}, first: 250 * msec, most: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			tc.host.MaxFaults = 10
			underConfig(t, polite.Config{Default: tc.fallback, Hosts: map[string]polite.Policy{"api.test": tc.host}}, func(r *rig) {
				r.always("a", says(500))
				r.do(r.ctx, "a")
				times := r.times("a")
				require.Len(r, times, 10)
				for i := range 9 {
					least := tc.first << i
					r.between(min(least-time.Microsecond, tc.most), min(least*5/4+time.Microsecond, tc.most), times[i+1]-times[i])
				}
			})
		})
	}
}

func TestBackoffFollowsAnUpdate(t *testing.T) {
	underPolicy(t, polite.Policy{MinBackoff: time.Minute}, func(r *rig) {
		r.always("a", says(500))
		r.start(r.ctx, "a")
		r.update(polite.Policy{MaxBackoff: msec})
		r.expect("a@0s a@1m0s a@1m0.001s")
	})
}

func TestMinBackoffDoesNotLengthenAWaitThatTheServerNames(t *testing.T) {
	underPolicy(t, polite.Policy{MinBackoff: 20 * sec}, func(r *rig) {
		r.queueMany(30, "a")
		r.on("a", says(429, "Retry-After: 1"))
		assert.Equal(r, 200, r.do(r.deadlineIn(5*sec), "a").code)
		r.afterWait(sec, r.now())
	})
}

func TestMaxBackoffBoundsEveryHoldAfterABareRefusal(t *testing.T) {
	underPolicy(t, polite.Policy{MaxBackoff: 5 * msec}, func(r *rig) {
		r.always("a", says(429))
		r.do(r.ctx, "a")
		r.do(r.ctx, "a")
		assert.Less(r, r.now(), 20*10*msec)
	})
}

func TestWaitFromRefusedOutranksTheHeader(t *testing.T) {
	for wait, want := range map[time.Duration]time.Duration{sec: sec, 0: time.Minute} {
		refused := func(resp *http.Response) (bool, time.Duration) {
			return resp.StatusCode == http.StatusTooManyRequests, wait
		}
		underPolicy(t, polite.Policy{Refused: refused}, func(r *rig) {
			r.on("a", says(429, "Retry-After: 60"))
			r.do(r.ctx, "a")
			r.afterWait(want, r.times("a")[1])
		})
	}
}

func TestBadBackoffsCostsAndSafeRoutesAreNamed(t *testing.T) {
	for cause, p := range map[string]polite.Policy{
		"MinBackoff: -1s is negative":          {MinBackoff: -sec},
		"MaxBackoff: -1s is negative":          {MaxBackoff: -sec},
		"MinBackoff: 2s is above MaxBackoff":   {MinBackoff: 2 * sec, MaxBackoff: sec},
		`Costs: route "search"`:                {Costs: costs{"search": {{N: 1}}}},
		`Costs["/a"][0]: field N is -1`:        {Costs: costs{"/a": {{N: -1}}}},
		`Costs["/a"][0]: field Unit`:           {Costs: costs{"/a": {{N: 1, Unit: "a/b"}}}},
		`Costs["/a"][1]: 2 tokens is a second`: {Costs: costs{"/a": {{N: 1, Unit: "tokens"}, {N: 2, Unit: "Token"}}}},
		`SafeRetry[1]: route "POST"`:           {SafeRetry: []string{"/a", "POST"}},
	} {
		_, err := polite.New(polite.Config{Hosts: map[string]polite.Policy{"api.test": p}})
		assert.ErrorContains(t, err, `Hosts["api.test"].`+cause)
	}
	for field, p := range map[string]polite.Policy{"MinBackoff": {MinBackoff: sec}, "MaxBackoff": {MaxBackoff: sec}} {
		p.Group = "g"
		_, err := polite.New(polite.Config{Hosts: map[string]polite.Policy{"a.test": {Group: "g"}, "b.test": p}})
		assert.ErrorContains(t, err, field+": differs")
	}
}

func TestCostAsText(t *testing.T) {
	for text, want := range map[string]polite.Cost{
		"5": {N: 5}, "0": {}, "2 requests": {N: 2}, " 100  Units\n": {N: 100, Unit: "units"}, "100units": {N: 100, Unit: "units"},
		"1,500 tokens": {N: 1500, Unit: "tokens"}, "2k input tokens": {N: 2000, Unit: "input-tokens"}, `3 "k"`: {N: 3, Unit: "k"},
	} {
		var got, again polite.Cost
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got)
		written, err := got.MarshalText()
		require.NoError(t, err)
		require.NoError(t, again.UnmarshalText(written))
		assert.Equal(t, want, again)
	}
	for text, cause := range map[string]string{
		"": "expected a number", "-1": "expected a number", "units": "expected a number", "1.5": "whole number",
		"1.000": "ambiguous", "100 units/day": "expected the end", "3000000000": "int", strings.Repeat("1", 300): "bytes long",
	} {
		if text == "3000000000" && math.MaxInt > math.MaxInt32 {
			cause = "from 0 to"
		}
		assert.ErrorContains(t, new(polite.Cost).UnmarshalText([]byte(text)), cause)
	}
	_, err := polite.Cost{N: -1}.MarshalText()
	assert.Error(t, err)
}

func unitsPolicy(c costs) polite.Policy {
	return polite.Policy{Rates: []polite.Rate{{N: 100, Per: time.Minute, Unit: "units", Window: polite.FixedWindow}}, Costs: c}
}

func TestRoutesHaveCosts(t *testing.T) {
	p := unitsPolicy(costs{"/": {{N: 1, Unit: "unit"}}, "GET /search": {{N: 100, Unit: "units"}}, "/free": nil})
	underConfig(t, polite.Config{Default: p, Hosts: map[string]polite.Policy{"api.test": {}}}, func(r *rig) {
		fits := func(e ended) bool { return e.err == nil }
		now := polite.WithoutWait(r.ctx)
		search := r.do(now, "search")
		assert.True(r, fits(search))
		assert.False(r, fits(r.do(now, "other")))
		assert.True(r, fits(r.do(now, "free")))

		polite.SettleCost(search.resp, "units", 90)
		assert.False(r, fits(r.do(polite.WithCost(now, "tokens", 1), "search")), "another unit leaves the route's cost")
		assert.True(r, fits(r.do(polite.WithCost(now, "units", 9), "search")))
		assert.True(r, fits(r.do(now, "other")))
		assert.False(r, fits(r.do(now, "other")))
	})
}

func TestWaitingCallFollowsANewCost(t *testing.T) {
	underPolicy(t, unitsPolicy(costs{"/": {{N: 60, Unit: "units"}}}), func(r *rig) {
		r.queue("a", "b")
		r.advanceTo(sec)
		r.update(unitsPolicy(costs{"/": {{N: 40, Unit: "units"}}}))
		r.expect("a@0s b@1s")
	})
}

func TestSafeRetryByRoute(t *testing.T) {
	cfg := polite.Config{
		Default: polite.Policy{SafeRetry: []string{"post /search", "POST /{index}/count", "POST /books/{verb}"}},
		Hosts:   map[string]polite.Policy{"api.test": {}, "none.test": {SafeRetry: []string{}}},
	}
	for target, attempts := range map[string]int{
		"POST search": 3, "POST books/count": 3, "PATCH search": 1, "POST search/../pay": 1, "POST https://none.test/search": 1,
	} {
		underConfig(t, cfg, func(r *rig) {
			r.always("*", says(500))
			r.send(r.ctx, target, "q")
			assert.Len(r, r.attempts("*"), attempts, target)
		})
	}
}
