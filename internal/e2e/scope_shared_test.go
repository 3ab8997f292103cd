package e2e

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// The readings of a quota that resets each second prove little, and light traffic can make
// them look like those of two. To split it would cost refusals for as long as a job ran.
func TestLightTrafficDoesNotSplitOneBriefQuota(t *testing.T) {
	mixes := []scopedCalls{
		{"GET /a key", "POST /b key", "GET /c/{id} key"},
		{"GET /items/{id} ann", "GET /items/{id} bob", "GET /items/{id} cy"},
		{"GET /items/{id} {name}"},
	}
	for seed := range 18 {
		synctest.Test(t, func(t *testing.T) {
			calls, n := mixes[seed%3], []int{2, 5, 15}[seed/3%3]
			api, transport := newScopedAPI(t, scopedLimit{n: n, per: sec, voice: reportsQuota})
			dice := rand.New(rand.NewPCG(uint64(seed), 5))
			var sent atomic.Int64
			send := func(ctx context.Context, kind int) {
				calls[kind:kind+1].send(ctx, transport, 1e6+int(sent.Add(1)))
			}
			var light sync.WaitGroup
			for range 50 {
				kind := dice.IntN(len(calls))
				for range []int{1, 2, n}[dice.IntN(3)] {
					light.Go(func() { send(t.Context(), kind) })
				}
				time.Sleep(time.Duration(dice.ExpFloat64() * float64(2*sec)))
			}
			light.Wait()

			before := api.refusals
			served := scopedJob{calls: calls}.run(t.Context(), transport)
			assert.Less(t, float64(api.refusals-before)/float64(served), 0.15, "seed %d", seed)
		})
	}
}
