package politeredis

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/fleettest"
)

const (
	ms    = time.Millisecond
	sec   = time.Second
	grace = 25 * ms
	host  = "api.test"
)

// A rig is a Store on a real Redis, whose script reads a clock that the test sets.
type rig struct {
	*testing.T
	*Store
	client *redis.Client
	now    time.Duration // since a midnight
}

const midnight = 1_800_057_600 * sec

func newRig(t *testing.T) *rig {
	client := redis.NewClient(&redis.Options{Addr: fleettest.StartRedis(t).Addr})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	store, err := New(client, Config{})
	require.NoError(t, err)
	before, after, ok := strings.Cut(ratesLua+recordLua+leaseLua, "redis.call('TIME')")
	require.True(t, ok)
	store.script = redis.NewScript(before + "{0, redis.call('GET', 'clock')}" + after)
	r := &rig{T: t, Store: store, client: client}
	r.pass(0)
	return r
}

// run runs a subtest on an empty Redis.
func (r *rig) run(name string, test func(*rig)) {
	r.Run(name, func(t *testing.T) {
		sub := &rig{T: t, Store: r.Store, client: r.client}
		sub.flush()
		test(sub)
	})
}

func (r *rig) pass(d time.Duration) {
	r.now += d
	require.NoError(r, r.client.Set(r.Context(), "clock", (midnight+r.now).Microseconds(), 0).Err())
}

func (r *rig) flush() {
	require.NoError(r, r.client.FlushAll(r.Context()).Err())
	r.pass(0)
}

func (r *rig) mainKey() string { return r.key(polite.QuotaID{Host: host}) }

// A member makes requests as a Transport would.
type member struct {
	rig *rig
	polite.LeaseRequest
}

func (r *rig) member(name string, rates ...polite.Rate) *member {
	return &member{r, polite.LeaseRequest{
		Member: name, Cost: map[string]int{"": 1}, MaxWait: 1000 * time.Hour,
		Quotas: []polite.SharedQuota{{Quota: polite.QuotaID{Host: host}, Rates: rates}},
	}}
}

// on puts a route's quota below the host's.
func (m *member) on(route string, rates ...polite.Rate) *member {
	m.Quotas = append([]polite.SharedQuota{{Quota: polite.QuotaID{Host: host, Route: route}, Rates: rates}}, m.Quotas...)
	return m
}

func (m *member) costing(unit string, n int) *member { m.Cost[unit] = n; return m }

func (m *member) settling(s ...polite.Settlement) *member { m.Settled = s; return m }

func (m *member) pausing(d time.Duration) *member { m.Quotas[0].Pause = d; return m }

func (m *member) having(spent ...int) *member { m.Quotas[0].Spent = spent; return m }

func (m *member) seeing(remaining, limit int, reset time.Duration) *member {
	m.Quotas[0].Reported = []polite.ReportedQuota{{Name: "core", Limit: limit, Remaining: remaining, Reset: reset}}
	return m
}

func (m *member) ask(calls int) polite.Lease {
	m.rig.Helper()
	m.Calls = calls
	lease, err := m.rig.Lease(m.rig.Context(), m.LeaseRequest)
	require.NoError(m.rig, err)
	m.Settled = nil
	for i := range m.Quotas {
		q := &m.Quotas[i]
		q.Pause, q.Reported, q.Spent, q.Stamp, q.Members = 0, nil, nil, lease.Stamp, lease.Members[i]
	}
	return lease
}

// gets checks that single calls are reserved after these waits.
func (m *member) gets(waits ...time.Duration) {
	m.rig.Helper()
	var got []time.Duration
	for range waits {
		lease := m.ask(1)
		require.Equal(m.rig, 1, lease.Calls, "calls in %+v", lease)
		got = append(got, lease.Wait)
	}
	assert.Equal(m.rig, waits, got)
}

// takesAll returns how many calls can go at once.
func (m *member) takesAll() (calls int) {
	defer func(wait time.Duration) { m.MaxWait = wait }(m.MaxWait)
	for m.MaxWait = 0; m.ask(1).Calls == 1; {
		calls++
		require.Less(m.rig, calls, 10_000, "nothing limits it")
	}
	return calls
}

func bucketOf(n int, per time.Duration, burst int) polite.Rate {
	return polite.Rate{N: n, Per: per, Burst: burst}
}

func slidingOf(n int, per time.Duration) polite.Rate {
	return polite.Rate{N: n, Per: per, Window: polite.SlidingWindow}
}

func fixedOf(n int, per time.Duration) polite.Rate {
	return polite.Rate{N: n, Per: per, Window: polite.FixedWindow}
}

func tokens(r polite.Rate) polite.Rate { r.Unit = "tokens"; return r }
