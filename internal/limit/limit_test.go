package limit

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/mono"
)

const sec = time.Second

// at returns a time d after the start of a UTC day.
func at(d time.Duration) mono.Time {
	return mono.Of(time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)).Add(d)
}

func setOf(rules ...Rule) *Set {
	s := new(Set)
	s.Apply(rules, at(0))
	return s
}

func tokens(n int64) Cost { return Cost(nil).With("tokens", n) }

func requests(n int64) Cost { return Cost(nil).With(Requests, n) }

// send spends c at the first moment from now on that s allows, and returns it.
func send(s *Set, now mono.Time, c Cost) mono.Time {
	now = max(now, s.Due(now, nil, c))
	s.Spend(now, now, c)
	return now
}

// timeline sends calls as fast as s allows, and returns their times.
func timeline(s *Set, from time.Duration, costs ...Cost) string {
	now := at(from)
	var times []string
	for _, c := range costs {
		now = send(s, now, c)
		times = append(times, now.Sub(at(0)).Round(time.Millisecond).String())
	}
	return strings.Join(times, " ")
}

func TestTimelines(t *testing.T) {
	five := make([]Cost, 5)
	for name, tc := range map[string]struct {
		rules []Rule
		costs []Cost
		want  string
	}{
		"no rules":    {nil, five, "4s 4s 4s 4s 4s"},
		"leaky":       {[]Rule{{N: 2, Per: sec}}, five, "4s 4.5s 5s 5.5s 6s"},
		"burst of 1":  {[]Rule{{N: 2, Per: sec, Burst: 1}}, five, "4s 4.5s 5s 5.5s 6s"},
		"burst":       {[]Rule{{N: 1, Per: sec, Burst: 3}}, five, "4s 4s 4s 5s 6s"},
		"sliding":     {[]Rule{{N: 2, Per: 10 * sec, Kind: Sliding}}, five, "4s 4s 14s 14s 24s"},
		"fixed":       {[]Rule{{N: 2, Per: 10 * sec, Kind: Fixed}}, five, "4s 4s 10s 10s 20s"},
		"together":    {[]Rule{{N: 1, Per: sec}, {N: 3, Per: 10 * sec, Kind: Fixed}}, five, "4s 5s 6s 10s 11s"},
		"debt":        {[]Rule{{N: 1, Per: sec, Burst: 2}}, []Cost{requests(10), nil, nil}, "4s 13s 14s"},
		"other units": {[]Rule{{N: 1, Per: sec, Unit: "tokens"}}, []Cost{tokens(5), nil, tokens(0), tokens(1)}, "4s 4s 4s 9s"},
		"weighted sliding": {
			[]Rule{{N: 1, Per: sec}, {N: 10, Per: time.Minute, Unit: "tokens", Kind: Sliding}},
			[]Cost{tokens(3), tokens(3), tokens(3), tokens(5), tokens(10)}, "4s 5s 6s 1m5s 2m5s",
		},
	} {
		assert.Equal(t, tc.want, timeline(setOf(tc.rules...), 4*sec, tc.costs...), name)
	}
}

func TestLatenessIsMostlyMadeUp(t *testing.T) {
	const gap = time.Millisecond
	s := setOf(Rule{N: 1, Per: gap})
	s.Spend(at(0), at(5*gap), nil)
	assert.WithinRange(t, s.Due(at(5*gap), nil, nil).Std(), at(gap).Std(), at(gap+gap/20).Std())

	// Lateness that is small beside the gap must not shorten the next one.
	s = setOf(Rule{N: 1, Per: sec})
	s.Spend(at(0), at(gap), nil)
	assert.Equal(t, at(gap+sec), s.Due(at(gap), nil, nil))
}

func TestEarlierTimeMintsNothing(t *testing.T) {
	for kind := range Fixed + 1 {
		s := setOf(Rule{N: 2, Per: 10 * sec, Kind: kind})
		s.Spend(at(time.Minute), at(time.Minute), nil)
		s.Spend(at(0), at(0), nil)
		assert.Equal(t, "1m10s", timeline(s, time.Minute, nil), "kind %d", kind)
	}
}

func TestFits(t *testing.T) {
	for kind, want := range map[Kind]bool{Bucket: true, Sliding: false, Fixed: false} {
		rules := []Rule{{N: 10, Per: sec, Unit: "tokens", Kind: kind}}
		assert.True(t, Fits(rules, tokens(10).With(Requests, 99)))
		assert.Equal(t, want, Fits(rules, tokens(11)))
	}
}

func TestSettle(t *testing.T) {
	// 60 of 60 a minute were spent at 0 s. When may 30 more go?
	for _, tc := range []struct {
		kind  Kind
		when  time.Duration
		extra int64
		want  string
	}{
		{Bucket, sec, -20, "10s"},
		{Bucket, sec, 20, "50s"},
		{Sliding, sec, -30, "1s"},
		{Sliding, sec, -29, "1m0s"},
		{Sliding, sec, 40, "1m1s"},
		{Fixed, sec, -30, "1s"},
		{Fixed, sec, -29, "1m0s"},
		{Fixed, 61 * sec, 40, "2m0s"},
	} {
		s := setOf(Rule{N: 60, Per: time.Minute, Burst: 60, Unit: "tokens", Kind: tc.kind})
		send(s, at(0), tokens(60))
		s.Settle(at(0), at(tc.when), "tokens", tc.extra)
		s.Settle(at(0), at(tc.when), "images", 1000)
		assert.Equal(t, tc.want, timeline(s, tc.when, tokens(30)), "%+v", tc)
	}
}

func TestRefundNeverExceedsTheAllowance(t *testing.T) {
	for kind := range Fixed + 1 {
		s := setOf(Rule{N: 60, Per: time.Minute, Burst: 60, Kind: kind})
		send(s, at(0), requests(60))
		s.Settle(at(0), at(59*sec), Requests, -60)
		assert.Equal(t, []int64{0}, s.Used(at(59*sec)), "kind %d", kind)
	}
}

func TestLateRefundDoesNotReachTheNextWindow(t *testing.T) {
	for _, kind := range []Kind{Sliding, Fixed} {
		s := setOf(Rule{N: 60, Per: time.Minute, Kind: kind})
		timeline(s, 0, requests(60), requests(60))
		s.Settle(at(0), at(61*sec), Requests, -60)
		assert.Equal(t, []int64{60}, s.Used(at(61*sec)), "kind %d", kind)
	}
}

func TestFixedWindowFollowsTheWallClock(t *testing.T) {
	var lead time.Duration
	rule := Rule{N: 1, Per: time.Minute, Kind: Fixed}
	s := &Set{[]account{{rule, &wallFixed{lead: func() time.Duration { return lead }}}}}
	s.Spend(at(sec), at(sec), nil)
	assert.Equal(t, at(60*sec), s.Due(at(2*sec), nil, nil))

	lead = 20 * sec
	assert.Equal(t, at(40*sec), s.Due(at(2*sec), nil, nil), "after a short sleep")
	lead = -time.Hour
	assert.Equal(t, at(time.Hour+60*sec), s.Due(at(2*sec), nil, nil), "set back")
	lead = time.Hour + 20*sec
	assert.Zero(t, s.Due(at(2*sec), nil, nil), "after a long sleep")
	assert.False(t, s.Spent(at(2*sec)))

	s.Spend(at(2*sec), at(2*sec), nil)
	assert.Equal(t, at(40*sec), s.Due(at(3*sec), nil, nil))
	s.Settle(at(sec), at(3*sec), Requests, -1)
	assert.True(t, s.Spent(at(3*sec)), "a call from before the sleep was in another window")
	s.Settle(at(2*sec), at(3*sec), Requests, -1)
	assert.False(t, s.Spent(at(3*sec)))
}

func TestApplyGivesNoFreshBurst(t *testing.T) {
	for from := range Fixed + 1 {
		for to := range Fixed + 1 {
			for _, per := range []time.Duration{time.Minute, time.Hour} {
				s := setOf(Rule{N: 10, Per: time.Minute, Burst: 10, Kind: from})
				send(s, at(0), requests(7))
				s.Apply([]Rule{{N: 10, Per: per, Burst: 10, Kind: to}}, at(0))
				assert.Equal(t, []int64{7}, s.Used(at(0)), "kind %d to %d per %v", from, to, per)
			}
		}
	}
}

func TestApplyKeepsEachAccountWithItsRule(t *testing.T) {
	second, hour := Rule{N: 10, Per: sec, Kind: Sliding}, Rule{N: 100, Per: time.Hour, Kind: Sliding}
	s := setOf(second, hour)
	timeline(s, 0, requests(10), requests(10), requests(3))

	hour.N = 200
	s.Apply([]Rule{{N: 5, Per: time.Minute, Kind: Fixed}, hour, {N: 5, Per: sec, Unit: "tokens"}, second}, at(2*sec))
	assert.Equal(t, []int64{0, 23, 0, 3}, s.Used(at(2*sec)))
}

func TestSpentUntilEveryRuleHasRecovered(t *testing.T) {
	for kind, recovered := range map[Kind]time.Duration{Bucket: 14 * sec, Sliding: 64 * sec, Fixed: 60 * sec} {
		s := setOf(Rule{N: 1, Per: sec}, Rule{N: 6, Per: time.Minute, Kind: kind})
		assert.False(t, s.Spent(at(0)))
		send(s, at(4*sec), nil)
		assert.True(t, s.Spent(at(recovered-time.Millisecond)), "kind %d", kind)
		assert.False(t, s.Spent(at(recovered)), "kind %d", kind)
	}
}

func TestDrainLeavesNeitherBurstNorDebt(t *testing.T) {
	for _, spent := range []int64{0, 100} {
		s := setOf(Rule{N: 1, Per: sec, Burst: 5})
		send(s, at(0), requests(spent))
		s.Drain(at(0))
		assert.Equal(t, "1s 2s", timeline(s, 0, nil, nil))
	}
}

func TestDivide(t *testing.T) {
	rules := []Rule{
		{N: 10, Per: sec, Burst: 9},
		{N: 10, Per: sec, Kind: Fixed},
		{N: 3, Per: sec, Kind: Sliding},
		{N: 1000, Per: sec, Unit: "tokens", Kind: Sliding},
	}
	assert.Equal(t, []Rule{
		{N: 10, Per: 4 * sec, Burst: 2},
		{N: 2, Per: sec, Kind: Fixed},
		{N: 3, Per: 4 * sec},
		{N: 1000, Per: 4 * sec, Unit: "tokens"},
	}, Divide(rules, 4, false))
	assert.Equal(t, Rule{N: 10, Per: 4 * sec}, Divide(rules, 4, true)[1])
	assert.Equal(t, rules, Divide(rules, 1, true))
}

func TestPaceIsTheLowestRateOfRequests(t *testing.T) {
	assert.Zero(t, setOf(Rule{N: 1, Per: sec, Unit: "tokens"}).Pace())
	window := Rule{N: 120, Per: time.Minute, Kind: Fixed}
	assert.Equal(t, 5.0, setOf(Rule{N: 10, Per: sec}, window, Rule{N: 5, Per: sec}).Pace())
	assert.Equal(t, 2.0, setOf(window).Pace())
}

func TestExtremesDoNotOverflow(t *testing.T) {
	assert.Equal(t, Forever, Seconds(math.Inf(1)))
	assert.Equal(t, -Forever, Seconds(-1e300))

	var crowd Tally
	for range 1000 {
		crowd.Add(requests(math.MaxInt32))
	}
	for kind := range Fixed + 1 {
		t.Run(fmt.Sprint("kind ", kind), func(t *testing.T) {
			s := setOf(Rule{N: 1, Per: 365 * 24 * time.Hour, Kind: kind})
			assert.False(t, s.Due(at(0), &crowd, nil).Before(at(Forever)))

			s = setOf(Rule{N: math.MaxInt64, Per: sec, Burst: math.MaxInt32, Kind: kind})
			assert.Equal(t, "0s 0s", timeline(s, 0, requests(math.MaxInt32), nil))
		})
	}
}
