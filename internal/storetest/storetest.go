// Package storetest is the conformance suite of [polite.Store]. Every store in
// this repository passes it, so a fleet behaves the same on any of them.
package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// Host is the host of every quota that a [Member] draws on.
const Host = "api.test"

// Midnight is when a [Rig]'s clock starts, since the Unix epoch.
const Midnight = 1_800_057_600 * time.Second

const (
	ms    = time.Millisecond
	sec   = time.Second
	day   = 24 * time.Hour
	grace = 25 * ms // how late the last call of a lease may be
)

// A Subject is a store under test, and the means to act on it from outside.
type Subject struct {
	polite.Store

	// SetClock stops the store's clock at a time.
	SetClock func(time.Time)

	// Lose deletes all that is stored.
	Lose func()

	// Snapshot copies all that is stored, and returns a function that puts it back.
	Snapshot func() (restore func())
}

// Run runs the suite. It calls open for an empty store in each subtest, and no
// two subtests run at once.
func Run(t *testing.T, open func(*testing.T) Subject) {
	for _, group := range []struct {
		name string
		test func(suite)
	}{
		{"rates", testRates},
		{"calendar windows", testCalendarWindows},
		{"series", testSeries},
		{"lease size", testLeaseSize},
		{"narrow quotas", testNarrowQuotas},
		{"settlements", testSettlements},
		{"rolling deploy", testRollingDeploy},
		{"random fleets", testRandomFleets},
		{"pauses", testPauses},
		{"reported windows", testReportedWindows},
		{"withdrawal", testWithdrawal},
		{"members", testMembers},
		{"lost record", testLostRecord},
		{"rejoining", testRejoining},
		{"requests", testRequests},
		{"span", testSpan},
		{"bookings", testBookings},
		{"spent", testSpent},
		{"reserve", testReserve},
		{"holds", testHolds},
		{"paces", testPaces},
		{"searches", testSearches},
		{"one pace", testOnePace},
		{"other limits", testOtherLimits},
		{"reported quotas", testReportedQuotas},
	} {
		t.Run(group.name, func(t *testing.T) { group.test(suite{t, open}) })
	}
}

type suite struct {
	t    *testing.T
	open func(*testing.T) Subject
}

func (s suite) run(name string, test func(*Rig)) {
	s.t.Run(name, func(t *testing.T) { test(NewRig(t, s.open(t))) })
}

// A Rig is a store on a clock that the test moves.
type Rig struct {
	*testing.T
	Subject
	Now time.Duration // since Midnight
}

// NewRig sets the subject's clock to [Midnight].
func NewRig(t *testing.T, s Subject) *Rig {
	r := &Rig{T: t, Subject: s}
	r.Pass(0)
	return r
}

// Pass moves the clock on.
func (r *Rig) Pass(d time.Duration) {
	r.Now += d
	r.SetClock(time.Unix(0, int64(Midnight+r.Now)))
}

func (r *Rig) lose() {
	r.Lose()
	r.Pass(0) // a test's clock may be kept in the store
}

// A Member makes requests as a Transport would.
type Member struct {
	rig *Rig
	polite.LeaseRequest
}

// Member returns a patient member that draws on the quota of [Host].
func (r *Rig) Member(name string, rates ...polite.Rate) *Member {
	return &Member{r, polite.LeaseRequest{
		Member: name, Cost: map[string]int{"": 1}, MaxWait: 1000 * time.Hour,
		Quotas: []polite.SharedQuota{{Quota: polite.QuotaID{Host: Host}, Rates: rates}},
	}}
}

// On puts a route's quota below the host's.
func (m *Member) On(route string, rates ...polite.Rate) *Member {
	m.Quotas = append([]polite.SharedQuota{{Quota: polite.QuotaID{Host: Host, Route: route}, Rates: rates}}, m.Quotas...)
	return m
}

// Costing sets what each call costs in a unit.
func (m *Member) Costing(unit string, n int) *Member { m.Cost[unit] = n; return m }

// Spanning sets how long the member needs a lease to last.
func (m *Member) Spanning(d time.Duration) *Member { m.Span = d; return m }

// Leaving sets the share that the member's calls must leave.
func (m *Member) Leaving(share float64) *Member { m.Reserve = share; return m }

// Settling adds corrections to the next request.
func (m *Member) Settling(s ...polite.Settlement) *Member { m.Settled = s; return m }

// Pausing adds a pause on the narrowest quota to the next request.
func (m *Member) Pausing(d time.Duration) *Member { m.Quotas[0].Pause = d; return m }

// Holding adds a hold on the narrowest quota to the next request.
func (m *Member) Holding(scope string, d time.Duration) *Member {
	if m.Quotas[0].Holds == nil {
		m.Quotas[0].Holds = map[string]time.Duration{}
	}
	m.Quotas[0].Holds[scope] = d
	return m
}

// Pacing adds a learned pace on the narrowest quota to the next request.
func (m *Member) Pacing(pace float64) *Member { m.Quotas[0].Pace = pace; return m }

// Having adds the member's own counts to the next request.
func (m *Member) Having(spent ...int) *Member { m.Quotas[0].Spent = spent; return m }

// Knowing adds the fleet's counts, as the member last heard them, to the next request.
func (m *Member) Knowing(spent ...int) *Member { m.Quotas[0].FleetSpent = spent; return m }

// Seeing adds a server's count to the next request.
func (m *Member) Seeing(remaining, limit int, reset time.Duration) *Member {
	m.Quotas[0].Reported = []polite.ReportedQuota{{Name: "core", Limit: limit, Remaining: remaining, Reset: reset}}
	return m
}

// Ask sends the request, and then forgets the news in it.
func (m *Member) Ask(calls int) polite.Lease {
	m.rig.Helper()
	m.Calls = calls
	lease, err := m.rig.Lease(m.rig.Context(), m.LeaseRequest)
	require.NoError(m.rig, err)
	m.Settled = nil
	for i, q := range m.Quotas {
		m.Quotas[i] = polite.SharedQuota{Quota: q.Quota, Rates: q.Rates, Stamp: lease.Stamp, Members: lease.Members[i]}
	}
	return lease
}

// Gets checks that single calls are reserved after these waits.
func (m *Member) Gets(waits ...time.Duration) {
	m.rig.Helper()
	var got []time.Duration
	for range waits {
		lease := m.Ask(1)
		require.Equal(m.rig, 1, lease.Calls, "calls in %+v", lease)
		got = append(got, lease.Wait)
	}
	assert.Equal(m.rig, waits, got)
}

// IsPaused checks that the server holds the member's next call for d.
func (m *Member) IsPaused(d time.Duration) {
	m.rig.Helper()
	lease := m.Ask(1)
	assert.Equal(m.rig, []any{0, d, true}, []any{lease.Calls, lease.Wait, lease.Paused})
}

// IsPutOff checks that the member gets nothing and is to ask again after d,
// though the server does not hold it.
func (m *Member) IsPutOff(d time.Duration) {
	m.rig.Helper()
	lease := m.Ask(1)
	assert.Equal(m.rig, []any{0, d, false}, []any{lease.Calls, lease.Wait, lease.Paused})
}

// TakesAll returns how many calls can go at once.
func (m *Member) TakesAll() (calls int) {
	defer func(wait time.Duration) { m.MaxWait = wait }(m.MaxWait)
	for m.MaxWait = 0; m.Ask(1).Calls == 1; {
		calls++
		require.Less(m.rig, calls, 10_000, "nothing limits it")
	}
	return calls
}

// Bucket returns a rate with a burst.
func Bucket(n int, per time.Duration, burst int) polite.Rate {
	return polite.Rate{N: n, Per: per, Burst: burst}
}

// Sliding returns a sliding window.
func Sliding(n int, per time.Duration) polite.Rate {
	return polite.Rate{N: n, Per: per, Window: polite.SlidingWindow}
}

// Fixed returns a fixed window.
func Fixed(n int, per time.Duration) polite.Rate {
	return polite.Rate{N: n, Per: per, Window: polite.FixedWindow}
}

// Tokens returns r, counted in tokens.
func Tokens(r polite.Rate) polite.Rate { r.Unit = "tokens"; return r }
