package e2e

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

// stamping is a server that admits every call, with the headers given for the nth.
func stamping(headers func(n int, req *http.Request) []string) *voicedAPI {
	n := 0
	return &voicedAPI{voice: func(req *http.Request) (scripted, bool) {
		n++
		return says(200, headers(n, req)...), true
	}}
}

func quotaOf(limit, remaining int, reset time.Duration) []string {
	return []string{
		fmt.Sprint("X-RateLimit-Limit: ", limit),
		fmt.Sprint("X-RateLimit-Remaining: ", max(0, remaining)),
		fmt.Sprint("X-RateLimit-Reset: ", int(reset.Seconds())),
	}
}

func unenforcedQuotas() map[string]func(int, *http.Request) []string {
	return map[string]func(int, *http.Request) []string{
		"zeros for no quota":   func(int, *http.Request) []string { return quotaOf(0, 0, 0) },
		"spent, with no reset": func(int, *http.Request) []string { return quotaOf(100, 0, 0)[:2] },
		"spent for an hour":    func(int, *http.Request) []string { return quotaOf(100, 0, time.Hour) },
		"soft limit":           func(n int, _ *http.Request) []string { return quotaOf(100, 100-n, time.Hour) },
		"soft usage": func(n int, _ *http.Request) []string {
			return []string{fmt.Sprintf("Sforce-Limit-Info: api-usage=%d/100", n)}
		},
		"zeros from a cache": func(n int, _ *http.Request) []string {
			if n%20 == 0 {
				return quotaOf(5000, 0, time.Hour)
			}
			return quotaOf(5000, 5000-n, time.Hour)
		},
	}
}

func TestQuotaThatIsNotEnforcedFailsNoCall(t *testing.T) {
	for name, headers := range unenforcedQuotas() {
		t.Run(name+"/service", func(t *testing.T) {
			underConfig(t, polite.Config{Base: stamping(headers)}, func(r *rig) {
				lost, late := r.voicedService(1000, 10, "items")
				assert.Zero(r, lost)
				assert.Less(r, late, 50)
			})
		})
		t.Run(name+"/job", func(t *testing.T) {
			underConfig(t, polite.Config{Base: stamping(headers)}, func(r *rig) {
				assert.Zero(r, r.voicedJob(1000, "items"))
				assert.Less(r, r.now(), 30*sec)
			})
		})
	}
}

func TestQuotaThatIsEnforcedIsTestedOnce(t *testing.T) {
	calls := 0
	api := &voicedAPI{voice: func(*http.Request) (scripted, bool) {
		calls++
		if calls > 100 {
			return says(429, quotaOf(100, 0, time.Hour)...), false
		}
		return says(200, quotaOf(100, 100-calls, time.Hour)...), true
	}}
	underConfig(t, polite.Config{Base: api}, func(r *rig) {
		lost, _ := r.voicedService(3000, 10, "items")
		assert.Equal(r, 2900, lost)
		assert.Equal(r, 101, calls)
	})
}

func TestQuotaOfOneRouteIsNotChargedForOthers(t *testing.T) {
	updates := 0
	api := stamping(func(_ int, req *http.Request) []string {
		if !strings.HasPrefix(req.URL.Path, "/tickets") {
			return nil
		}
		updates++
		return quotaOf(20, 20-updates, time.Minute)
	})
	underConfig(t, polite.Config{Base: api}, func(r *rig) {
		r.isServed(r.ctx, "tickets")
		for range 100 {
			r.isServed(r.ctx, "users")
		}
		for range 15 {
			r.isServed(r.ctx, "tickets")
		}
		assert.Less(r, r.now(), 10*sec)
	})
}

func TestSpentQuotaOfOneRouteHoldsNoOther(t *testing.T) {
	searches, window := 0, time.Time{}
	api := &voicedAPI{voice: func(req *http.Request) (scripted, bool) {
		if !strings.HasPrefix(req.URL.Path, "/search") {
			return says(200), true
		}
		if !time.Now().Before(window) {
			searches, window = 0, time.Now().Add(time.Minute)
		}
		searches++
		quota := quotaOf(20, 20-searches, time.Until(window)+sec)
		if searches > 20 {
			return says(429, quota...), false
		}
		return says(200, quota...), true
	}}
	underConfig(t, polite.Config{Base: api}, func(r *rig) {
		r.calls.Go(func() { assert.Zero(r, r.voicedJob(70, "search")) })
		lost, late := r.voicedService(900, 5, "items")
		assert.Zero(r, lost)
		assert.Less(r, late, 10)
		r.calls.Wait()
	})
}

func TestSnapshotOfAQuotaWithNoLimit(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(200, "X-RateLimit-Limit: -1", fmt.Sprint("X-RateLimit-Remaining: ", int64(math.MaxInt64))))
		r.do(r.ctx, "a")
		assert.EqualValues(r, int64(math.MaxInt64), r.Snapshot()[0].Remaining)
	})
}
