package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// A crowdedJob keeps about n calls waiting at once.
type crowdedJob struct {
	name   string
	policy polite.Policy
	reply  func(*http.Request) *http.Response
	run    func(n int, call func(timeout time.Duration, path, tenant string))
}

func plainReply(*http.Request) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
}

func crowdedJobs() []crowdedJob {
	type caller = func(time.Duration, string, string)
	return []crowdedJob{
		{"deadlines", paced(polite.PerSecond(1000)), plainReply, func(n int, call caller) {
			for range 3 * n {
				time.Sleep(time.Duration(rand.ExpFloat64() * float64(msec/2)))
				call(time.Duration(n)*msec, "/", "")
			}
		}},
		{"tenants", polite.Policy{Partition: polite.PartitionByHeader("Tenant"), TotalRates: []polite.Rate{polite.PerSecond(500)}}, plainReply,
			func(n int, call caller) {
				for i := range n {
					call(rand.N(time.Duration(n)*2*msec), "/", strconv.Itoa(i))
				}
			}},
		{"new paths", polite.Policy{}, func(*http.Request) *http.Response {
			time.Sleep(50*msec + rand.N(50*msec))
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Header: headerOf("X-RateLimit-Bucket: b")}
		}, func(n int, call caller) {
			call(time.Hour, "/first", "")
			time.Sleep(sec)
			for i := range n {
				call(time.Hour, "/channels/"+strconv.Itoa(i/2)+"/messages", "")
			}
		}},
		{"refusals", paced(polite.PerSecond(1000)), func(req *http.Request) *http.Response {
			if rand.N(10) > 0 {
				return plainReply(req)
			}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody, Header: headerOf("Retry-After: 1")}
		}, func(n int, call caller) {
			for range n {
				call(rand.N(time.Duration(n)*sec), "/", "")
			}
		}},
	}
}

func (j crowdedJob) inBubble(t *testing.T, n int) {
	synctest.Test(t, func(t *testing.T) {
		base := baseFunc(func(req *http.Request) (*http.Response, error) { return j.reply(req), nil })
		transport, err := polite.New(polite.Config{Base: base, Default: j.policy})
		require.NoError(t, err)
		var calls sync.WaitGroup
		j.run(n, func(timeout time.Duration, path, tenant string) {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+path, nil)
				req.Header.Set("Tenant", tenant)
				_, _ = transport.RoundTrip(req)
			})
		})
		calls.Wait()
	})
}

// A walk along the queue for each call tends to copy it, which shows in the
// bytes allocated whatever the machine. With -v this also gives the times.
func TestBoundsWorkOfACallInALongQueue(t *testing.T) {
	for _, j := range crowdedJobs() {
		t.Run(j.name, func(t *testing.T) {
			perCall := func(n int) (bytes uint64, figures string) {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				began := time.Now()
				j.inBubble(t, n)
				took := time.Since(began) / time.Duration(n)
				runtime.ReadMemStats(&after)
				bytes = (after.TotalAlloc - before.TotalAlloc) / uint64(n)
				return bytes, fmt.Sprintf("%d B and %v among %d", bytes, took, n)
			}
			small, few := perCall(400)
			large, many := perCall(4000)
			t.Log(few, "; ", many)
			assert.Less(t, large, small*3/2)
		})
	}
}
