package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func (r *rig) onlyQuota() polite.QuotaState {
	r.Helper()
	states := r.Snapshot()
	require.Len(r, states, 1)
	return states[0]
}

func TestSnapshotOfAConfiguredRate(t *testing.T) {
	underPolicy(t, paced(polite.PerSecond(10), polite.PerMinute(120)), func(r *rig) {
		assert.Empty(r, r.Snapshot())
		r.always("a", says(200).after(time.Minute))
		r.queueMany(5, "https://API.test:8443/a")
		r.advanceTo(600 * msec)
		want := polite.QuotaState{Quota: polite.QuotaID{Host: "api.test:8443"}, Pace: 2, Reason: "rate", Remaining: -1, Waiting: 3, InFlight: 2}
		assert.Equal(r, want, r.onlyQuota())

		r.calls.Wait()
		want.Waiting, want.InFlight = 0, 0
		assert.Equal(r, want, r.onlyQuota())
	})
}

func TestSnapshotOfWhatTheServerSaid(t *testing.T) {
	underPolicy(t, polite.Policy{MaxAttempts: 1}, func(r *rig) {
		r.on("a", says(200, "RateLimit: limit=100, remaining=70, reset=600"))
		r.do(r.ctx, "a")
		s := r.onlyQuota()
		assert.EqualValues(r, 70, s.Remaining)
		assert.WithinDuration(r, r.began.Add(600*sec), s.Reset, sec)
		assert.Zero(r, s.HeldUntil)
	})
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(200,
			"X-RateLimit-Limit-Requests: 500", "X-RateLimit-Remaining-Requests: 499", "X-RateLimit-Reset-Requests: 120ms",
			"X-RateLimit-Limit-Tokens: 90000", "X-RateLimit-Remaining-Tokens: 40", "X-RateLimit-Reset-Tokens: 59s"))
		r.do(r.costing(1000), "a")
		assert.Equal(r, "tokens", r.onlyQuota().Unit, "the tightest")
		assert.EqualValues(r, 40, r.onlyQuota().Remaining)
	})
	for reason, reply := range map[polite.Reason]scripted{
		"pause": says(429, "Retry-After: 60"),
		"quota": says(200, "RateLimit: limit=100, remaining=0, reset=60"),
	} {
		underPolicy(t, polite.Policy{MaxAttempts: 1, Rates: []polite.Rate{polite.PerSecond(1)}}, func(r *rig) {
			r.on("a", reply)
			r.do(r.ctx, "a")
			assert.Equal(r, reason, r.onlyQuota().Reason)
			r.afterWait(time.Minute, r.onlyQuota().HeldUntil.Sub(r.began))
		})
	}
}

func TestSnapshotOfALearnedPace(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		for range 3 { // windows of 20 calls in 10 s
			for range 19 {
				r.do(r.ctx, "a")
			}
			r.on("a", says(429, "Retry-After: "+(10*sec-r.now()%(10*sec)).String()))
			r.do(r.ctx, "a")
		}
		assert.EqualValues(r, "learned", r.onlyQuota().Reason)
		assert.Positive(r, r.onlyQuota().Pace)
	})
}

func TestSnapshotNamesEveryQuota(t *testing.T) {
	rates := []polite.Rate{polite.PerSecond(1)}
	underConfig(t, polite.Config{Hosts: map[string]polite.Policy{
		"api.test":  perUser(polite.Policy{TotalRates: rates, Routes: map[string][]polite.Rate{"GET /items/{id}": rates}}),
		"shop.test": {Group: "shops"},
	}}, func(r *rig) {
		r.on("monitors", inBucket("monitors", 4000))
		r.on("items/1", says(200).after(sec))
		r.queue("https://shop.test/", "https://dog.test/monitors")
		r.as("ann", "items/1", "items/2", "other")

		type row struct {
			polite.QuotaID
			waiting, inFlight int
		}
		var rows []row
		for _, s := range r.Snapshot() {
			rows = append(rows, row{s.Quota, s.Waiting, s.InFlight})
		}
		require.Len(r, rows, 6)
		ann := rows[2].Partition
		assert.Regexp(r, "^[0-9a-f]{16,}$", ann)
		assert.Equal(r, []row{
			{polite.QuotaID{Group: "shops"}, 0, 0},
			{polite.QuotaID{Host: "api.test", Total: true}, 0, 1},
			{polite.QuotaID{Host: "api.test", Partition: ann}, 1, 1},
			{polite.QuotaID{Host: "api.test", Partition: ann, Route: "GET /items/{id}"}, 1, 1},
			{polite.QuotaID{Host: "dog.test"}, 0, 0},
			{polite.QuotaID{Host: "dog.test", Bucket: "monitors"}, 0, 0},
		}, rows)
	})
}
