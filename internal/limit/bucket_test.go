package limit

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A live bucket is a Limiter, and a stored one only the time at which it will be full.
func TestBucketAgreesWithLedger(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := Rule{N: 1 + random.Int64N(100), Per: time.Duration(1+random.IntN(9000)) * time.Millisecond, Burst: random.Int64N(30)}
		live, stored, now := setOf(rule), Ledger{Rule: rule}, at(0)
		for range 200 {
			n := 1 + random.Int64N(2*rule.capacity())
			now = now.Add(time.Duration(random.Int64N(int64(stored.Refill(n)))))
			if random.IntN(3) == 0 {
				live.Settle(now, now, Requests, -n)
				stored.Refund(sinceEpoch(now), sinceEpoch(now), n)
			} else {
				live.Spend(now, now, requests(n))
				stored.Spend(sinceEpoch(now), n)
			}
			due := max(now, live.Due(now, nil, requests(n)))
			require.InDelta(t, 0, stored.Due(sinceEpoch(now), 0, n, 0)-sinceEpoch(due), float64(time.Microsecond), "seed %d", seed)
		}
	}
}
