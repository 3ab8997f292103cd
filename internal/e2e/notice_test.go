package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// holdsSoFar returns each EventHold as its reason and duration.
func (r *rig) holdsSoFar() (holds []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == polite.EventHold {
			holds = append(holds, fmt.Sprint(e.Reason, " ", e.Duration.Truncate(sec)))
		}
	}
	return holds
}

func TestLongWaitIsAnnouncedOnceAsItBegins(t *testing.T) {
	for want, tc := range map[string]struct {
		rates []polite.Rate
		first scripted
	}{
		"rate 1h0m0s":  {rates: []polite.Rate{{N: 1, Per: time.Hour, Window: polite.SlidingWindow}}},
		"pause 1h0m0s": {first: says(429, "Retry-After: 3600")},
		"quota 1h0m0s": {first: says(200, "RateLimit: limit=10, remaining=0, reset=3600")},
	} {
		t.Run(want, func(t *testing.T) {
			underPolicy(t, polite.Policy{Rates: tc.rates, MaxPause: -1}, func(r *rig) {
				r.on("a", tc.first)
				r.queueMany(50, "a")
				assert.Equal(r, []string{want}, r.holdsSoFar())

				// Neither newcomers nor calls that leave repeat it.
				r.advanceTo(time.Minute)
				ctx, cancel := context.WithCancel(polite.WithPriority(r.ctx, 1))
				r.start(ctx, "a")
				cancel()
				r.advanceTo(59 * time.Minute)
				assert.Equal(r, []string{want}, r.holdsSoFar())
			})
		})
	}
}

func TestEachQuotaAnnouncesItsOwnWait(t *testing.T) {
	p := polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}, Partition: polite.PartitionByHeader("Tenant")}
	underPolicy(t, p, func(r *rig) {
		for _, tenant := range slices.Repeat([]string{"x", "y"}, 5) {
			r.start(r.ctx, "a", "Tenant: "+tenant)
		}
		assert.Equal(r, []string{"rate 1h0m0s", "rate 1h0m0s"}, r.holdsSoFar())
	})
}

func TestQueueThatKeepsMovingIsNotAnnounced(t *testing.T) {
	for name, p := range map[string]polite.Policy{"rate": paced(polite.PerSecond(1)), "in flight": {MaxInFlight: 1}} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, p, func(r *rig) {
				r.always("a", says(200).after(sec))
				r.queueMany(30, "a")
				assert.Len(r, r.times("a"), 30)
				assert.Empty(r, r.holdsSoFar())
			})
		})
	}
}

func TestWaitOfUnknownLengthIsAnnouncedOnceItIsLong(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.always("a", says(200).after(time.Minute))
		r.queueMany(5, "a")
		r.advanceTo(4 * sec)
		assert.Empty(r, r.holdsSoFar())
		r.advanceTo(6 * sec)
		assert.Equal(r, []string{"in-flight 0s"}, r.holdsSoFar())
		assert.Len(r, r.times("a"), 5)
		assert.Len(r, r.holdsSoFar(), 1)
	})
}

func TestLearnedPaceIsAnnouncedAndSoIsItsEnd(t *testing.T) {
	server := func(limit int) *politetest.Server {
		return politetest.New(politetest.Config{Limit: limit, Window: sec, Algorithm: politetest.TokenBucket, Latency: 5 * msec})
	}
	var current *politetest.Server
	base := baseFunc(func(req *http.Request) (*http.Response, error) { return current.RoundTrip(req) })
	underConfig(t, polite.Config{Base: base}, func(r *rig) {
		current = server(20)
		for range 300 {
			r.do(r.ctx, "a")
		}
		i := slices.IndexFunc(r.events, func(e polite.Event) bool { return e.Kind == polite.EventLearn })
		require.GreaterOrEqual(r, i, 0)
		assert.EqualValues(r, "learned", r.events[i].Reason)
		assert.Positive(r, r.events[i].Pace)

		current = server(1e6)
		for range 3000 {
			r.do(r.ctx, "a")
		}
		assert.Zero(r, r.Snapshot()[0].Pace)
		assert.Equal(r, r.reasons(polite.EventLearn), r.reasons(polite.EventForget))
	})
}

func TestSnapshotShowsAConfiguredWindow(t *testing.T) {
	rates := []polite.Rate{{N: 1000, Per: 24 * time.Hour, Window: polite.FixedWindow}, {N: 10, Per: time.Hour, Window: polite.SlidingWindow}}
	underPolicy(t, paced(rates...), func(r *rig) {
		r.queueMany(3, "a")
		r.advanceTo(time.Minute)
		s := r.Snapshot()[0]
		assert.EqualValues(r, 7, s.Remaining)
		assert.WithinDuration(r, r.began.Add(time.Hour), s.Reset, 0)

		r.on("a", says(200, "RateLimit: limit=100, remaining=2, reset=30"))
		r.do(r.ctx, "a")
		assert.EqualValues(r, 2, r.Snapshot()[0].Remaining, "the server's is tighter")
	})
}
