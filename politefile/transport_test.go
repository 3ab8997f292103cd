package politefile

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

// newTransport returns a process's transport, on a disk that takes 10 ms to sync.
func newTransport(t *testing.T, path string, cfg polite.Config) *polite.Transport {
	store, err := New(path)
	require.NoError(t, err)
	store.sync = func(*os.File) error {
		time.Sleep(10 * ms)
		return nil
	}
	cfg.Store = store
	transport, err := polite.New(cfg)
	require.NoError(t, err)
	return transport
}

func get(ctx context.Context, transport http.RoundTripper, token string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", token)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// The processes take turns, since a bubble's clock stands while one waits for a lock.
func TestBurstOfTenantsIsNoOutage(t *testing.T) {
	const tenants = 2000
	path := tempPath(t)
	synctest.Test(t, func(t *testing.T) {
		api := politetest.New(politetest.Config{})
		var outages atomic.Int64
		for range 2 {
			transport := newTransport(t, path, polite.Config{
				Base:    api,
				Default: polite.Policy{Rates: []polite.Rate{polite.PerMinute(1)}, Partition: polite.PartitionByHeader("Authorization")},
				OnEvent: func(_ context.Context, e polite.Event) {
					if e.Kind == polite.EventStoreDown {
						outages.Add(1)
					}
				},
			})
			ctx, cancel := context.WithTimeout(t.Context(), 20*sec)
			var callers sync.WaitGroup
			for tenant := range tenants {
				callers.Go(func() { _ = get(ctx, transport, fmt.Sprint(tenant)) })
			}
			callers.Wait()
			cancel()
			time.Sleep(5 * sec)
		}
		assert.Equal(t, tenants, api.Counts().Admitted)
		assert.Zero(t, outages.Load())
	})
}

func TestSlowDiskIsNoOutage(t *testing.T) {
	path := tempPath(t)
	synctest.Test(t, func(t *testing.T) {
		api := politetest.New(politetest.Config{})
		for range 3 {
			store, err := New(path)
			require.NoError(t, err)
			store.sync = func(*os.File) error {
				time.Sleep(2 * sec)
				return nil
			}
			transport, err := polite.New(polite.Config{
				Base: api, Store: store, Default: polite.Policy{Rates: []polite.Rate{storetest.Fixed(2, day)}},
			})
			require.NoError(t, err)
			_ = get(polite.WithoutWait(t.Context()), transport, "")
			time.Sleep(time.Minute)
		}
		assert.Equal(t, 2, api.Counts().Admitted)
	})
}

// Cron starts a job under timeout(1), which kills it while it waits for its quota.
func TestRunsKilledWhileWaitingLeaveLaterRunsTheirQuota(t *testing.T) {
	const perDay, days = 12, 3
	for _, rate := range []polite.Rate{storetest.Fixed(perDay, day), storetest.Sliding(perDay, day), storetest.Bucket(perDay, day, 1)} {
		t.Run(rate.String(), func(t *testing.T) {
			path := tempPath(t)
			synctest.Test(t, func(t *testing.T) {
				api := politetest.New(politetest.Config{})
				for range days * 24 {
					transport := newTransport(t, path, polite.Config{Base: api, Default: polite.Policy{Rates: []polite.Rate{rate}}})
					ctx, kill := context.WithCancel(t.Context())
					time.AfterFunc(5*time.Minute, kill)
					nextRun := time.After(time.Hour)
					for range 3 {
						_ = get(ctx, transport, "")
					}
					<-nextRun
				}
				assert.Equal(t, days*perDay, api.Counts().Admitted)
			})
		})
	}
}

func TestRunsShareACalendarWindow(t *testing.T) {
	path := tempPath(t)
	synctest.Test(t, func(t *testing.T) { // from 1 January 2000
		api := politetest.New(politetest.Config{})
		rates := []polite.Rate{storetest.Daily(2, "Asia/Tokyo"), storetest.Monthly(5)}
		for _, run := range []struct {
			after time.Duration
			total int
		}{{0, 2}, {14 * time.Hour, 2}, {time.Hour, 4}, {day, 5}, {29 * day, 5}, {9 * time.Hour, 7}} {
			time.Sleep(run.after)
			transport := newTransport(t, path, polite.Config{Base: api, Default: polite.Policy{Rates: rates}})
			for range 3 {
				_ = get(polite.WithoutWait(t.Context()), transport, "")
			}
			assert.Equal(t, run.total, api.Counts().Admitted, time.Now().UTC())
		}
		time.Sleep(time.Minute)
	})
}

func TestSnapshotCountsWhatOtherRunsHaveSpent(t *testing.T) {
	for _, rate := range []polite.Rate{storetest.Fixed(10, day), storetest.Sliding(10, day)} {
		path := tempPath(t)
		synctest.Test(t, func(t *testing.T) {
			cfg := polite.Config{Base: politetest.New(politetest.Config{}), Default: polite.Policy{Rates: []polite.Rate{rate}}}
			var last *polite.Transport
			for _, left := range []int64{6, 2, 0, 0} {
				last = newTransport(t, path, cfg)
				for range 4 {
					_ = get(polite.WithoutWait(t.Context()), last, "")
				}
				assert.Equal(t, left, last.Snapshot()[0].Remaining, rate)
			}
			time.Sleep(day + sec)
			for _, s := range last.Snapshot() {
				assert.EqualValues(t, 10, s.Remaining, "the window has passed")
			}
			require.NoError(t, get(t.Context(), last, ""))
			assert.EqualValues(t, 9, last.Snapshot()[0].Remaining)
		})
	}
}

// A hard link stands in for a file that is mounted alone.
func TestFileWithTwoNamesHasOneLock(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the file itself cannot be locked")
	}
	first, second := filepath.Join(t.TempDir(), "quota"), filepath.Join(t.TempDir(), "quota")
	require.NoError(t, os.WriteFile(first, nil, 0o600))
	require.NoError(t, os.Link(first, second))

	unlock, err := lockFile(first)
	require.NoError(t, err)
	var released atomic.Bool
	time.AfterFunc(50*ms, func() { released.Store(true); _ = unlock() })
	unlockSecond, err := lockFile(second)
	require.NoError(t, err)
	assert.True(t, released.Load())
	assert.NoError(t, unlockSecond())
}
