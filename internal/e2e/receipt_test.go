package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestStatsOf(t *testing.T) {
	underPolicy(t, paced(polite.PerMinute(6)), func(r *rig) {
		assert.Equal(r, polite.Stats{Attempts: 1}, polite.StatsOf(r.do(r.ctx, "a").resp))

		r.on("b", says(502).after(sec), says(200).after(sec))
		resp, err := (&http.Client{Transport: r.Transport, Timeout: time.Hour}).Get("https://api.test/b")
		require.NoError(r, err)
		resp.Body.Close()
		assert.Equal(r, polite.Stats{Attempts: 2, Waited: 19 * sec}, polite.StatsOf(resp))
		assert.Zero(r, polite.StatsOf(nil))
	})
}

func TestStatsDoNotCarryOverInAReusedContext(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(502))
		ctx := r.do(r.ctx, "a").resp.Request.Context()
		assert.Equal(r, polite.Stats{Attempts: 1}, polite.StatsOf(r.do(ctx, "b").resp))
	})
}

func TestSettleCost(t *testing.T) {
	// A call of 300 waits behind one that was estimated and is settled after 1 s.
	for name, tc := range map[string]struct {
		window   polite.Window
		estimate int
		settled  []int
		next     time.Duration
	}{
		"not settled":    {0, 600, nil, 30 * sec},
		"overstated":     {0, 600, []int{400}, 10 * sec},
		"understated":    {0, 600, []int{900}, time.Minute},
		"settled again":  {0, 600, []int{900, 400, 400}, 10 * sec},
		"sliding window": {polite.SlidingWindow, 600, []int{300}, sec},
		"fixed window":   {polite.FixedWindow, 600, []int{300}, sec},
		"still too much": {polite.FixedWindow, 600, []int{301}, time.Minute},
	} {
		underPolicy(t, paced(tokensPerMinute(600, tc.window)), func(r *rig) {
			resp := r.do(r.costing(tc.estimate), "a").resp
			next := r.start(r.costing(300), "b")
			r.advanceTo(sec)
			for _, n := range tc.settled {
				polite.SettleCost(resp, "TOKENS", n)
			}
			assert.Equal(r, tc.next, next().at, name)
		})
	}
}

func TestSettleCostWithoutAnEstimate(t *testing.T) {
	underPolicy(t, paced(tokensPerMinute(600, 0)), func(r *rig) {
		polite.SettleCost(r.do(r.ctx, "a").resp, "tokens", 600)
		polite.SettleCost(nil, "tokens", 600)
		assert.Equal(r, 30*sec, r.do(r.costing(300), "b").at)
	})
}

func TestSettleCostInRequests(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(1)), func(r *rig) {
		polite.SettleCost(r.do(polite.WithCost(r.ctx, "", 2), "batch").resp, "", 5)
		assert.Equal(r, 5*sec, r.do(r.ctx, "b").at)
	})
}

func TestRefusalSpendsNoTokens(t *testing.T) {
	tokens := polite.Rate{N: 90_000, Per: time.Minute, Unit: "tokens", Window: polite.SlidingWindow}
	underPolicy(t, paced(tokens), func(r *rig) {
		r.on("a", says(429, "Retry-After: 1"))
		r.afterWait(sec, r.do(r.costing(50_000), "a").at)
	})
}

func TestCostIsNotJudgedByALimitThatVaries(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		for _, limit := range []string{"2000000", "30000"} {
			r.on("a", says(200, "X-RateLimit-Limit-Tokens: "+limit, "X-RateLimit-Remaining-Tokens: "+limit, "X-RateLimit-Reset-Tokens: 1s"))
			r.do(r.costing(10), "a")
		}
		assert.Equal(r, 200, r.do(r.costing(50_000), "a").code)
	})
}

func TestSettleCostOutlastsItsQuota(t *testing.T) {
	for _, meanwhile := range []string{"https://api.test/b", "https://other.test/b"} {
		underPolicy(t, paced(tokensPerMinute(600, 0)), func(r *rig) {
			stream := r.do(r.costing(10), "a").resp
			r.advanceTo(3 * time.Minute)
			r.do(r.costing(0), meanwhile) // which forgets the idle quota
			polite.SettleCost(stream, "tokens", 1210)
			assert.Equal(r, 5*time.Minute, r.do(r.costing(600), "c").at)
		})
	}
}

func TestRefundOfASlowRefusalTakesNoOtherCallsTokens(t *testing.T) {
	policy := paced(tokensPerMinute(600, polite.SlidingWindow))
	policy.Refused = func(resp *http.Response) (bool, time.Duration) {
		time.Sleep(200 * msec) // as reading a body may
		return resp.StatusCode == http.StatusBadRequest, 0
	}
	underPolicy(t, policy, func(r *rig) {
		r.on("a", says(400).after(time.Minute-100*msec))
		for _, name := range []string{"a", "b", "c"} {
			r.start(polite.WithoutRetry(r.costing(600)), name)
		}
		r.expect("a@0s b@1m0s c@2m0s")
	})
}

func TestRefundOfASlowRefusalLeavesABucketAsIfNeverCharged(t *testing.T) {
	policy := paced(tokensPerMinute(600, 0))
	policy.Learning = polite.LearnOff
	underPolicy(t, policy, func(r *rig) {
		// Half of a's charge has drained when b takes the room that this made.
		r.on("a", says(429).after(30*sec+100*msec))
		r.start(polite.WithoutRetry(r.costing(600)), "a")
		r.start(r.costing(300), "b")
		c := r.start(r.costing(600), "c")
		r.between(time.Minute, time.Minute+100*msec, c().at)
	})
}

func TestARetryWithoutABodyCostsNothing(t *testing.T) {
	for _, code := range []int{429, 502} {
		underPolicy(t, paced(tokensPerMinute(600, polite.SlidingWindow)), func(r *rig) {
			r.on("a", says(code))
			req := r.request(r.costing(300), "PUT a", strings.NewReader("text"))
			req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
			a := r.launch(req)()
			require.Equal(r, code, a.code)

			polite.SettleCost(a.resp, "tokens", 100)
			assert.Less(r, r.do(r.costing(500), "b").at, 5*sec, code)
			assert.GreaterOrEqual(r, r.do(r.costing(1), "c").at, time.Minute, code)
		})
	}
}
