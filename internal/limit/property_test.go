package limit

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/mono"
)

// A trial is one random rule, with every call it has let go.
type trial struct {
	*rand.Rand
	rule Rule
	set  *Set
	now  mono.Time
	sent []entry
}

func forRandomRules(t *testing.T, test func(*testing.T, *trial)) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := Rule{N: 1 + random.Int64N(20), Per: time.Duration(1+random.IntN(90_000)) * time.Millisecond, Kind: Kind(seed % 3)}
		if rule.Kind == Bucket {
			rule.Burst = random.Int64N(10)
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			test(t, &trial{Rand: random, rule: rule, set: setOf(rule), now: at(0)})
		})
	}
}

func (tr *trial) cost() int64 { return 1 + tr.Int64N(tr.rule.capacity())*tr.Int64N(2) }

// idle sometimes lets up to two periods pass.
func (tr *trial) idle() {
	if tr.IntN(4) == 0 {
		tr.now = tr.now.Add(time.Duration(tr.Int64N(2 * int64(tr.rule.Per))))
	}
}

func (tr *trial) send(n int64) {
	tr.now = send(tr.set, tr.now, requests(n))
	tr.sent = append(tr.sent, entry{tr.now, n})
}

// allows is the rule's definition, checked against the whole history.
func (tr *trial) allows(now mono.Time, n int64) bool {
	r := tr.rule
	for i := len(tr.sent) - 1; i >= 0; i-- {
		then, most := tr.sent[i].at, float64(r.N)
		switch {
		case r.Kind == Bucket:
			const roundingError = 1e-5
			most = float64(r.capacity()) + now.Sub(then).Seconds()*r.PerSecond() + roundingError
		case r.Kind == Sliding && now.Sub(then) >= r.Per,
			r.Kind == Fixed && then.UnixNano()/int64(r.Per) != now.UnixNano()/int64(r.Per):
			return true
		}
		if n += tr.sent[i].n; float64(n) > most {
			return false
		}
	}
	return true
}

func TestDueIsTheFirstMomentTheRuleAllows(t *testing.T) {
	forRandomRules(t, func(t *testing.T, tr *trial) {
		for i := range 100 {
			tr.idle()
			n := tr.cost()
			due := max(tr.now, tr.set.Due(tr.now, nil, requests(n)))
			require.True(t, tr.allows(due, n), "call %d goes early under %+v", i, tr.rule)
			if sooner := due.Add(-time.Millisecond); !sooner.Before(tr.now) {
				require.False(t, tr.allows(sooner, n), "call %d goes late under %+v", i, tr.rule)
			}
			tr.send(n)
		}
	})
}

// A call is turned away on this forecast, so it must never be too late.
func TestDueBehindOthersIsALowerBound(t *testing.T) {
	forRandomRules(t, func(t *testing.T, tr *trial) {
		for range 20 {
			tr.idle()
			var ahead Tally
			costs := make([]int64, tr.IntN(30))
			for i := range costs {
				costs[i] = tr.cost()
				ahead.Add(requests(costs[i]))
			}
			n := tr.cost()
			forecast := tr.set.Due(tr.now, &ahead, requests(n))
			for _, cost := range append(costs, n) {
				tr.send(cost)
			}
			require.LessOrEqual(t, forecast.Sub(tr.now), time.Microsecond, "%+v", tr.rule)
		}
	})
}

func TestDueBehindPlainCallsIsExact(t *testing.T) {
	forRandomRules(t, func(t *testing.T, tr *trial) {
		for range 20 {
			tr.idle()
			var ahead Tally
			for range tr.IntN(50) {
				ahead.Add(nil)
			}
			forecast := max(tr.now, tr.set.Due(tr.now, &ahead, nil))
			for range ahead.Calls() + 1 {
				tr.send(1)
			}
			require.WithinDuration(t, tr.now.Std(), forecast.Std(), time.Microsecond, "%+v", tr.rule)
		}
	})
}

func TestLargeSlidingWindowIsSafeInBoundedMemory(t *testing.T) {
	rule := Rule{N: 5_000_000, Per: time.Hour, Kind: Sliding}
	tr := &trial{Rand: rand.New(rand.NewPCG(1, 0)), rule: rule, set: setOf(rule), now: at(0)}
	log := tr.set.accounts[0].counter.(*sliding)
	var total, inWindow int64
	oldest, longest := 0, 0
	for range 100_000 {
		tr.now = tr.now.Add(time.Duration(tr.Int64N(int64(100 * time.Millisecond))))
		n := 1 + tr.Int64N(1000)
		tr.send(n)
		total, inWindow = total+n, inWindow+n
		for ; tr.now.Sub(tr.sent[oldest].at) >= rule.Per; oldest++ {
			inWindow -= tr.sent[oldest].n
		}
		if inWindow > rule.N {
			require.Failf(t, "over the limit", "%d in the hour to %v", inWindow, tr.now)
		}
		longest = max(longest, len(log.entries))
	}
	assert.LessOrEqual(t, longest, 2*logEntries+1)
	assert.Greater(t, float64(total), 0.99*rule.PerSecond()*tr.now.Sub(at(0)).Seconds(), "sharing entries costs too much")
}
