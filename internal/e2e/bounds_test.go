package e2e

// These tests read the size of the heap, so none of them is parallel. They log
// what they measure, and assert only on memory.

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

const (
	boundsMiB    = 1 << 20
	boundsQuotas = 50_000 // the documented cap
	boundsBytes  = 256e6  // and what they may take in all
)

// boundsHeap returns the bytes that are in use.
func boundsHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// boundsAllocated returns the bytes that f allocates, kept or not.
func boundsAllocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// A boundsBase refuses the path /pause for a day, and answers all else with the
// headers that it makes.
type boundsBase func(*http.Request) http.Header

func (b boundsBase) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == "/pause" {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"86400"}}, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Header: b(req), Body: http.NoBody}, nil
}

func boundsTransport(t testing.TB, policy polite.Policy, base boundsBase) *polite.Transport {
	policy.Partition = polite.PartitionByHeader("Tenant")
	transport, err := polite.New(polite.Config{Base: base, Default: policy})
	require.NoError(t, err)
	return transport
}

type boundsTarget struct{ host, tenant, path string }

func (to boundsTarget) get(transport *polite.Transport) error {
	req := &http.Request{URL: &url.URL{Scheme: "https", Host: to.host, Path: to.path}}
	if to.tenant != "" {
		req.Header = http.Header{"Tenant": {to.tenant}}
	}
	_, err := transport.RoundTrip(req)
	return err
}

// A boundsFlood is calls that each make a quota.
type boundsFlood struct {
	name   string
	policy polite.Policy
	target func(id int) boundsTarget
}

func boundsFloods() []boundsFlood {
	// At one an hour each quota is worth keeping, second only to a paused one.
	owing := polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}}
	return []boundsFlood{
		{"hosts", polite.Policy{}, func(id int) boundsTarget { return boundsTarget{host: strconv.Itoa(id) + ".test"} }},
		{"partitions", owing, func(id int) boundsTarget { return boundsTarget{host: "tenants.test", tenant: strconv.Itoa(id)} }},
		{"buckets", polite.Policy{}, func(id int) boundsTarget { return boundsTarget{host: "buckets.test", path: "/" + strconv.Itoa(id)} }},
	}
}

// boundsBucketPerPath names a bucket for every path but the empty one.
func boundsBucketPerPath(req *http.Request) http.Header {
	if req.URL.Path == "" {
		return nil
	}
	return http.Header{"X-Ratelimit-Bucket": {req.URL.Path}}
}

// One flood of all three kinds, since crossing the cap takes seconds.
func TestBoundsQuotas(t *testing.T) {
	floods := boundsFloods()
	mixed := boundsFlood{target: func(id int) boundsTarget { return floods[id%len(floods)].target(id) }}
	mixed.run(t, boundsQuotas+1000)
}

// BenchmarkBoundsQuotas shows the cost of forgetting. Use -benchtime 1000000x.
func BenchmarkBoundsQuotas(b *testing.B) {
	for _, f := range boundsFloods() {
		b.Run(f.name, func(b *testing.B) {
			transport := boundsTransport(b, f.policy, boundsBucketPerPath)
			var slowest time.Duration
			for id := 0; b.Loop(); id++ {
				start := time.Now()
				if err := f.target(id).get(transport); err != nil {
					b.Fatal(err)
				}
				slowest = max(slowest, time.Since(start))
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}

func (f boundsFlood) run(t *testing.T, calls int) {
	synctest.Test(t, func(t *testing.T) {
		empty := boundsHeap()
		transport := boundsTransport(t, f.policy, boundsBucketPerPath)
		paused := []boundsTarget{{"paused.test", "", "/pause"}, {"tenants.test", "paused", "/pause"}, {"buckets.test", "paused", "/pause"}}
		for _, to := range paused {
			require.NoError(t, to.get(transport))
		}

		var peak int64
		for i := range calls {
			if err := f.target(i).get(transport); err != nil {
				require.NoError(t, err)
			}
			// Just before each time that the cap is reached.
			if i >= boundsQuotas-10 && (i+10)%(boundsQuotas/4) == 0 {
				peak = max(peak, boundsHeap()-empty)
			}
		}
		t.Logf("%d calls: at most %d MiB in use, %d bytes a quota", calls, peak/boundsMiB, peak/boundsQuotas)
		assert.Less(t, peak, int64(boundsBytes))
		assert.LessOrEqual(t, len(transport.Snapshot()), boundsQuotas)
		for _, to := range paused {
			assert.ErrorAs(t, to.get(transport), new(*polite.WaitError), "%v is no longer paused", to)
		}

		time.Sleep(2 * time.Hour)
		require.NoError(t, f.target(calls).get(transport))
		assert.Less(t, boundsHeap()-empty, int64(boundsMiB), "idle quotas are kept")
		runtime.KeepAlive(transport)
	})
}

func TestBoundsPaths(t *testing.T) { boundsPaths(t, 10_000) }

// boundsPaths makes calls to ever-new long, deep paths of a single bucket.
func boundsPaths(t *testing.T, calls int) {
	empty := boundsHeap()
	transport := boundsTransport(t, polite.Policy{}, func(*http.Request) http.Header {
		return http.Header{"X-Ratelimit-Bucket": {"one"}}
	})
	tail := strings.Repeat("/segment", 40)
	for i := range calls {
		require.NoError(t, boundsTarget{host: "api.test", path: "/" + strconv.Itoa(i) + tail}.get(transport))
	}
	kept := boundsHeap() - empty
	t.Logf("%d paths: %d KiB in use", calls, kept>>10)
	assert.Less(t, kept, int64(boundsMiB/2))
	assert.Len(t, transport.Snapshot(), 2, "the host and its bucket")
}

// boundsHeaders returns makers of a megabyte of headers. Each is given a number
// by which to make its names new.
func boundsHeaders() map[string]func(n int) http.Header {
	digits := func() []string { return []string{strings.Repeat("9", boundsMiB)} }
	return map[string]func(int) http.Header{
		"many names": func(n int) http.Header {
			h := http.Header{}
			for i := range boundsMiB / 32 {
				h[fmt.Sprintf("X-Ratelimit-Remaining-U%dx%d", n, i)] = []string{"1000"}
			}
			return h
		},
		"many lines": func(n int) http.Header {
			h := http.Header{}
			for i := range boundsMiB / 16 {
				h.Add("Ratelimit", fmt.Sprintf(`"p%dx%d";r=1000;t=1`, n, i))
			}
			return h
		},
		"a long list": func(n int) http.Header {
			return http.Header{"Ratelimit": {strings.Repeat(fmt.Sprintf(`"p%d";r=1000;t=1,`, n), boundsMiB/16)}}
		},
		"long numbers": func(int) http.Header {
			return http.Header{"X-Ratelimit-Remaining": digits(), "X-Ratelimit-Reset": digits(), "Date": digits(), "Age": digits()}
		},
		"long names": func(int) http.Header {
			return http.Header{"X-Ratelimit-Bucket": digits(), "X-Ratelimit-Remaining-" + digits()[0]: {"1000"}}
		},
	}
}

func TestBoundsHeaders(t *testing.T) {
	for name, flood := range boundsHeaders() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				empty := boundsHeap()
				var resp *http.Response
				transport, err := polite.New(polite.Config{Base: baseFunc(func(*http.Request) (*http.Response, error) { return resp, nil })})
				require.NoError(t, err)
				to := boundsTarget{host: "api.test"}

				for n, status := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
					resp = &http.Response{StatusCode: status, Header: flood(n), Body: http.NoBody}
					resp.Header.Set("Retry-After", "3000")
					allocated := boundsAllocated(func() { err = to.get(transport) })
					require.NoError(t, err)
					const nameCopy = 48 // each name is lowered to be read, and its value is not copied
					assert.Less(t, allocated, uint64(boundsMiB/8+nameCopy*len(resp.Header)))
				}
				resp = nil
				assert.Less(t, boundsHeap()-empty, int64(boundsMiB/8), "headers are kept")
				assert.ErrorAs(t, to.get(transport), new(*polite.WaitError), "Retry-After was drowned out")
			})
		})
	}
}

func BenchmarkBoundsHeaders(b *testing.B) {
	for name, flood := range boundsHeaders() {
		b.Run(name, func(b *testing.B) {
			header := flood(0)
			transport, err := polite.New(polite.Config{Base: boundsBase(func(*http.Request) http.Header { return header })})
			require.NoError(b, err)
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, boundsTarget{host: "api.test"}.get(transport))
			}
		})
	}
}

// boundsStream is endless, and leaves what it is given to fill as it is.
type boundsStream struct{}

func (boundsStream) Read(p []byte) (int, error) { return len(p), nil }

func TestBoundsUpload(t *testing.T) {
	const size = 1 << 30
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		n, err := io.Copy(io.Discard, req.Body)
		assert.NoError(t, err)
		assert.EqualValues(t, size, n)
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	client, err := polite.Wrap(server.Client(), polite.Config{})
	require.NoError(t, err)

	var resp *http.Response
	allocated := boundsAllocated(func() { resp, err = client.Post(server.URL, "", io.LimitReader(boundsStream{}, size)) })
	require.NoError(t, err)
	defer resp.Body.Close()
	t.Logf("1 GiB: %d KiB allocated in all", allocated>>10)
	assert.Less(t, allocated, uint64(16*boundsMiB))
	assert.Equal(t, 1, polite.StatsOf(resp).Attempts, "a stream that was not kept cannot be sent again")
}
