package politefile

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// servers is an API that passes each call to the server that its credential or path names.
type servers map[string]*politetest.Server

func (s servers) RoundTrip(req *http.Request) (*http.Response, error) {
	return s[req.Header.Get("Authorization")+req.URL.Path[1:]].RoundTrip(req)
}

// offerInTurn makes 300 calls to each server at random times, and counts those that fail.
func offerInTurn(t *testing.T, fleet []*polite.Transport, byPath bool, names ...string) map[string]int {
	random := rand.New(rand.NewPCG(1, 2))
	var calls sync.WaitGroup
	var mu sync.Mutex
	failed := map[string]int{}
	for _, name := range slices.Repeat(names, 300) {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(sec)))
		transport := fleet[random.IntN(len(fleet))]
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*sec)
			defer cancel()
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil)
			if byPath {
				req.URL.Path += name
			} else {
				req.Header.Set("Authorization", name)
			}
			if resp, err := transport.RoundTrip(req); err != nil || resp.StatusCode != http.StatusOK {
				mu.Lock()
				defer mu.Unlock()
				failed[name]++
			}
		})
	}
	calls.Wait()
	return failed
}

func hourly(limit int) politetest.Config {
	return politetest.Config{Limit: limit, Window: time.Hour, Dialect: politetest.XRateLimit, Latency: 20 * ms}
}

// The first readings are shared as the whole host's, before they are known not to be.
func TestWindowOfSomeCallsDoesNotHoldTheFleet(t *testing.T) {
	for name, c := range map[string]struct {
		others politetest.Config
		byPath bool
	}{
		"a quota for each credential": {others: hourly(1000)},
		"a quota for each route":      {others: hourly(1000), byPath: true},
		"a quota on one route":        {others: politetest.Config{Latency: 20 * ms}, byPath: true},
	} {
		for _, processes := range []int{1, 4} {
			t.Run(fmt.Sprint(name, " in ", processes), func(t *testing.T) {
				path := tempPath(t)
				synctest.Test(t, func(t *testing.T) {
					store, err := New(path) // in the bubble, since its goroutine may stay for the first lease
					require.NoError(t, err)
					store.sync = func(*os.File) error { return nil }
					api := servers{"a": politetest.New(hourly(200)), "b": politetest.New(c.others), "c": politetest.New(c.others)}
					var fleet []*polite.Transport
					for range processes {
						transport, err := polite.New(polite.Config{Base: api, Store: store})
						require.NoError(t, err)
						fleet = append(fleet, transport)
					}
					failed := offerInTurn(t, fleet, c.byPath, "a", "b", "c")
					assert.Equal(t, map[string]int{"a": 100}, failed)
					assert.LessOrEqual(t, api["a"].Counts().Refused, processes)
					time.Sleep(time.Minute)
				})
			})
		}
	}
}

func TestRunsOfOneCallLeaveTheReserveOfAReportedWindow(t *testing.T) {
	path := tempPath(t)
	synctest.Test(t, func(t *testing.T) {
		api := politetest.New(politetest.Config{Limit: 20, Window: time.Hour, Dialect: politetest.XRateLimit})
		run := func(priority int) error {
			transport := newTransport(t, path, polite.Config{Base: api, Default: polite.Policy{Reserve: 0.2}})
			return get(polite.WithPriority(polite.WithoutWait(t.Context()), priority), transport, "")
		}
		for range 30 {
			_ = run(0)
		}
		assert.Equal(t, 16, api.Counts().Admitted)
		for range 4 {
			assert.NoError(t, run(1))
		}
		assert.Zero(t, api.Counts().Refused)
	})
}
