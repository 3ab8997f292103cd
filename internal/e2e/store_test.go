package e2e

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

// A stallingStore grants single calls for a fleet of four, until it stalls.
type stallingStore struct{ stalled atomic.Bool }

func (s *stallingStore) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	if s.stalled.Load() {
		<-ctx.Done()
		return polite.Lease{}, ctx.Err()
	}
	return polite.Lease{Calls: min(1, req.Calls), Valid: 50 * msec, Members: []int{4}}, nil
}

func TestFailedStoreLeavesAProcessItsShare(t *testing.T) {
	for name, tc := range map[string]struct {
		reached bool
		gap     time.Duration
	}{"never reached": {false, 200 * msec}, "last seen": {true, 400 * msec}} {
		t.Run(name, func(t *testing.T) {
			store := new(stallingStore)
			underConfig(t, polite.Config{Store: store, FleetSize: 2, Default: paced(polite.PerSecond(10))}, func(r *rig) {
				defer time.Sleep(time.Minute) // for the store's last round trip
				if tc.reached {
					r.do(r.ctx, "before")
				}
				r.advanceTo(sec)
				store.stalled.Store(true)
				r.queueMany(10, "a")

				times := r.times("a")
				r.between(250*msec, 250*msec+tc.gap, times[0]-sec)
				assert.Equal(r, 9*tc.gap, (times[9] - times[0]).Round(msec))
			})
		})
	}
}
