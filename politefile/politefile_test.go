package politefile

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

func TestPaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("USERPROFILE", dir)
	path := filepath.Join(dir, "a b", "é", "quotas")
	newRig(t, path).Member("a", polite.PerHour(1)).Gets(0)

	names := []string{"a b/é/quotas", "~/a b/é/quotas", "./x/../a b/é/quotas"}
	if os.Symlink(path, "link") == nil { // Windows may not allow it
		names = append(names, "link")
	}
	var rigs []*storetest.Rig
	for _, name := range names {
		rigs = append(rigs, newRig(t, name))
	}
	t.Chdir(t.TempDir())
	for i, r := range rigs {
		assert.Equal(t, rigs[0].Store.(*Store).path, r.Store.(*Store).path, "so that all take one lock")
		r.Member("a", polite.PerHour(1)).Gets(time.Duration(i+1) * time.Hour)
	}

	for name, want := range map[string]string{
		"": "is empty", " ": "is empty", dir: "not a regular file", "new/": "names a directory",
		filepath.Join(path, "below"): "quotas",
	} {
		_, err := New(name)
		assert.ErrorContains(t, err, want, "%q", name)
	}
}

func TestFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("files have the access list of their directory")
	}
	dir := filepath.Join(t.TempDir(), "made")
	newRig(t, filepath.Join(dir, "new")).Member("a").Gets(0)

	names, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	for _, name := range append(names, dir) {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&0o077, name)
	}
}

// The bubble would not end with a goroutine left in it.
func TestStoresNoSecretAndLeavesNoGoroutine(t *testing.T) {
	path := tempPath(t)
	synctest.Test(t, func(t *testing.T) {
		store, err := New(path)
		require.NoError(t, err)
		transport, err := polite.New(polite.Config{
			Base:  politetest.New(politetest.Config{Limit: 1, Window: time.Minute, Dialect: politetest.IETFDraft6}),
			Store: store,
			Default: polite.Policy{
				Partition: polite.PartitionByHeader("Authorization"),
				Routes:    map[string][]polite.Rate{"/secret": {polite.PerHour(1)}},
			},
		})
		require.NoError(t, err)
		req, err := http.NewRequest(http.MethodGet, "https://secret:secret@secret.test/secret?secret", nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "secret")
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()
	})
	assert.Greater(t, len(readFile(t, path)), 200)
	assert.NotContains(t, string(readFile(t, path)), "secret")
}

func TestNamesStayText(t *testing.T) {
	r := newRig(t, tempPath(t))
	const odd = "\x00\xff\n"
	a := r.Member(odd, polite.Rate{N: 1, Per: sec, Unit: odd}).Costing(odd, 1).Holding(odd, time.Hour).Seeing(9, 9, time.Hour)
	a.Quotas[0].Reported[0].Name = odd
	a.Gets(0, sec)
	assert.Equal(t, map[string]time.Duration{odd: time.Hour}, a.Ask(0).Holds)
}

func TestWaitForTheLockEndsWithTheContext(t *testing.T) {
	path := tempPath(t)
	unlock, err := lockFile(path)
	require.NoError(t, err)
	r := newRigWhileLocked(t, path)
	a := r.Member("a", storetest.Fixed(3, day))
	a.Calls = 1

	before := runtime.NumGoroutine()
	for range 50 {
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		_, err = r.Lease(ctx, a.LeaseRequest)
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	assert.Less(t, runtime.NumGoroutine(), before+10)
	require.NoError(t, unlock())
	assert.Equal(t, 3, a.TakesAll(), "a request that was given up spends nothing")
}

// newRigWhileLocked leaves the clock alone, since a goroutine of the store is about to read it.
func newRigWhileLocked(t *testing.T, path string) *storetest.Rig {
	store, err := New(path)
	require.NoError(t, err)
	return &storetest.Rig{T: t, Subject: storetest.Subject{Store: store}}
}

func TestReportThatWaitedForTheLockKeepsItsTimes(t *testing.T) {
	r := newRig(t, tempPath(t))
	var readings atomic.Int64
	r.Store.(*Store).now = func() time.Time { // the first is when it is asked
		return time.Unix(0, int64(storetest.Midnight)).Add(time.Duration(min(readings.Add(1)-1, 1)) * 3 * sec)
	}
	lease := r.Member("a").Seeing(9, 10, time.Minute).Pausing(4*sec).Holding("over", sec).Holding("on", 5*sec).Ask(0)
	assert.Equal(t, sec, lease.Wait)
	assert.Equal(t, map[string]time.Duration{"on": 2 * sec}, lease.Holds)

	r.Pass(10 * sec)
	r.Member("b").Seeing(0, 10, 50*sec).IsPaused(50 * sec)
}

func TestLockIsNotTakenBackFromOneWhoWaits(t *testing.T) {
	path := tempPath(t)
	for range 20 {
		unlock, err := lockFile(path)
		require.NoError(t, err)
		var served atomic.Bool
		go func() {
			unlock, err := lockFile(path)
			served.Store(true)
			if assert.NoError(t, err) {
				assert.NoError(t, unlock())
			}
		}()
		require.Eventually(t, func() bool {
			next := flock.New(path + ".next")
			free, err := next.TryLock()
			return err == nil && next.Unlock() == nil && !free
		}, 10*sec, ms)

		require.NoError(t, unlock())
		unlock, err = lockFile(path)
		require.NoError(t, err)
		assert.True(t, served.Load())
		require.NoError(t, unlock())
	}
}

func TestBurstSharesItsSyncs(t *testing.T) {
	store, err := New(tempPath(t))
	require.NoError(t, err)
	var syncs atomic.Int64
	store.sync = func(*os.File) error {
		syncs.Add(1)
		time.Sleep(20 * ms)
		return nil
	}
	leaseAll(t, store, "a", 2000, polite.PerMinute(1))
	assert.Less(t, syncs.Load(), int64(200))
}

func TestNothingNewIsNotWritten(t *testing.T) {
	path := tempPath(t)
	r := newRig(t, path)
	r.Member("a").Ask(1000)
	written := readFile(t, path)
	r.Pass(100 * ms)
	r.Member("a").Ask(1000)
	assert.Equal(t, written, readFile(t, path))
}

func TestFileIsBounded(t *testing.T) {
	t.Run("what has lapsed is dropped, and nothing else", func(t *testing.T) {
		path := tempPath(t)
		r := newRig(t, path)
		daily := r.Member("a", storetest.Fixed(3, day))
		daily.Gets(0)
		leaseAll(t, r.Store.(*Store), "a", 500, polite.PerMinute(1))
		require.Greater(t, len(readFile(t, path)), 50_000)
		r.Pass(3 * time.Minute)
		r.Member("b").On("/other").Ask(0)
		assert.Less(t, len(readFile(t, path)), 1000)
		assert.Equal(t, 2, daily.TakesAll())
	})
	t.Run("members, rates, windows and holds without end", func(t *testing.T) {
		r, records := newRig(t, tempPath(t)), map[key]*record{}
		var sizes []int
		for i := range 1200 {
			name := fmt.Sprintf("%04d", i)
			m := r.Member(name, storetest.Fixed(1e6+i, time.Hour)).Seeing(1e6, 0, time.Hour).Holding(name, time.Hour)
			m.Quotas[0].Reported[0].Name = name
			req, err := newRequest(m.LeaseRequest)
			require.NoError(t, err)
			req.answer(records, storetest.Midnight+time.Duration(i)*ms)
			if i%100 == 99 {
				value, err := records[req.quotas[0].key].encode()
				require.NoError(t, err)
				sizes = append(sizes, len(value))
			}
		}
		assert.Equal(t, sizes[10], sizes[11])
	})
	t.Run("a window of millions", func(t *testing.T) {
		path := tempPath(t)
		r := newRig(t, path)
		a := r.Member("a", storetest.Sliding(5_000_000, time.Hour))
		for range 1000 {
			require.Equal(t, 2000, a.Ask(2000).Calls)
			r.Pass(5 * sec)
		}
		assert.Less(t, len(readFile(t, path)), minAppended+10_000)
	})
}
