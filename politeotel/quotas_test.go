package politeotel_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func TestCallsAddUpOverQuotas(t *testing.T) {
	for name, limit := range map[string]int{"named": 0, "past the cap": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, limit).start(politetest.New(politetest.Config{Latency: time.Second}), polite.Policy{
					Partition:  polite.PartitionByHeader("Authorization"),
					Routes:     map[string][]polite.Rate{"GET /items": {polite.PerMinute(6)}},
					TotalRates: []polite.Rate{{N: 100, Per: time.Second, Burst: 100}},
				})
				var wg sync.WaitGroup
				for _, url := range []string{apiURL, "https://second.test/items"} {
					for range 3 {
						for _, tenant := range []string{"a", "b"} {
							wg.Go(func() { r.get(url, tenant) })
						}
					}
					synctest.Wait() // the first host to be held keeps its name
				}
				assert.EqualValues(t, 4, r.scrape("polite_request_active").sum())
				assert.EqualValues(t, 8, r.scrape("polite_request_waiting").sum())
				assert.EqualValues(t, 4, r.scrape("polite_request_waiting")[`polite_quota_route="GET /items",`+server])

				wg.Wait()
				assert.Zero(t, r.scrape("polite_request_active").sum())
				assert.Zero(t, r.scrape("polite_request_waiting").sum())
			})
		})
	}
}

func TestPaceSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(admitting(), polite.Policy{
			Routes:     map[string][]polite.Rate{"GET /items": {polite.PerMinute(30)}},
			TotalRates: []polite.Rate{polite.PerSecond(50)},
		})
		r.get(apiURL)
		assert.Equal(t, series{
			`polite_quota_route="GET /items",polite_reason="rate",` + server: 0.5,
			`polite_quota_total="true",polite_reason="rate",` + server:       50,
		}, r.scrape("polite_quota_pace_per_second"))
		assert.Empty(t, r.scrape("polite_quota_remaining"), "the server reports none")
	})
}

func TestPartitionsShowTheWorstOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(script(
			reply(200, "RateLimit", "limit=1000, remaining=900, reset=100"),
			reply(200, "RateLimit", "limit=1000, remaining=500, reset=3000"),
			reply(200, "RateLimit", "limit=1000, remaining=700, reset=200"),
			reply(200, "X-RateLimit-Limit-Tokens", "9000", "X-RateLimit-Remaining-Tokens", "8000"),
			reply(429, "Retry-After", "90"),
			reply(429, "Retry-After", "30"),
		), polite.Policy{Partition: polite.PartitionByHeader("Authorization"), MaxAttempts: 1})
		for _, tenant := range []string{"a", "b", "c", "d", "e", "f"} {
			r.get(apiURL, tenant)
		}

		const requests = `polite_quota_unit="requests",` + server
		assert.Equal(t, series{requests: 500, `polite_quota_unit="tokens",` + server: 8000}, r.scrape("polite_quota_remaining"))
		assert.InDelta(t, 3000, r.scrape("polite_quota_reset_seconds")[requests], 1)
		assert.InDelta(t, 90, r.scrape("polite_quota_hold_seconds")[server], 1)

		time.Sleep(100 * time.Second)
		assert.Equal(t, series{server: 0}, r.scrape("polite_quota_hold_seconds"))
	})
}

func TestGaugesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(admitting(), polite.Policy{})
		r.get(apiURL)
		require.Len(t, r.scrape("polite_request_active"), 1)
		time.Sleep(time.Hour)
		assert.Empty(t, r.scrape("polite_request_active"), "once the quota is forgotten")

		r.get(apiURL)
		require.Len(t, r.scrape("polite_request_active"), 1)
		require.NoError(t, r.registration.Unregister())
		assert.Empty(t, r.scrape("polite_request_active"), "once unregistered")
	})
}
