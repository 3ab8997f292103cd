package politefile

import (
	"crypto/rand"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
)

// tenantRequest asks for one call on a tenant's own quota.
func tenantRequest(member string, tenant int, rate polite.Rate) polite.LeaseRequest {
	id := polite.QuotaID{Host: storetest.Host, Partition: fmt.Sprint(tenant)}
	return polite.LeaseRequest{
		Member: member, Calls: 1, Cost: map[string]int{"": 1},
		Quotas: []polite.SharedQuota{{Quota: id, Rates: []polite.Rate{rate}}},
	}
}

// leaseAll asks for a call for each of so many tenants, all at once.
func leaseAll(t testing.TB, store *Store, member string, tenants int, rate polite.Rate) {
	var callers sync.WaitGroup
	for tenant := range tenants {
		callers.Go(func() {
			lease, err := store.Lease(t.Context(), tenantRequest(member, tenant, rate))
			assert.NoError(t, err)
			assert.Equal(t, 1, lease.Calls)
		})
	}
	callers.Wait()
}

// BenchmarkLease takes turns between a lease and a bare write and sync of about
// as many bytes, so that both meet the disk in the same state. The goal is 2 ms
// beyond the sync, with 10,000 quotas.
func BenchmarkLease(b *testing.B) {
	rate, member := storetest.Sliding(1_000_000, day), rand.Text()
	for _, quotas := range []int{1, 10_000} {
		b.Run(fmt.Sprint("quotas=", quotas), func(b *testing.B) {
			path := tempPath(b)
			store, err := New(path)
			require.NoError(b, err)
			leaseAll(b, store, member, quotas, rate)
			bare, err := os.Create(path + ".bare")
			require.NoError(b, err)

			var leasing, syncing time.Duration
			for i := 0; b.Loop(); i++ {
				began := time.Now()
				lease, err := store.Lease(b.Context(), tenantRequest(member, i%quotas, rate))
				leasing += time.Since(began)
				require.NoError(b, err)
				require.Equal(b, 1, lease.Calls)

				began = time.Now()
				_, err = bare.Write(make([]byte, 200))
				require.NoError(b, err)
				require.NoError(b, bare.Sync())
				syncing += time.Since(began)
			}
			require.NoError(b, bare.Close())
			each := func(d time.Duration) float64 { return d.Seconds() * 1000 / float64(b.N) }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(each(leasing), "lease-ms")
			b.ReportMetric(each(syncing), "bare-sync-ms")
			b.ReportMetric(each(leasing-syncing), "beyond-ms")
			b.ReportMetric(float64(len(readFile(b, path)))/1000, "file-kB")
		})
	}
}

// BenchmarkBurst has 10,000 tenants ask at once.
func BenchmarkBurst(b *testing.B) {
	store, err := New(tempPath(b))
	require.NoError(b, err)
	for b.Loop() {
		leaseAll(b, store, "member", 10_000, storetest.Fixed(1_000_000, day))
	}
}
