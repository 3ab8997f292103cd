package cost

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/polite/polite"
	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
)

// plenty is a rate and a quota that no benchmark reaches.
const plenty = 1_000_000_000

// needs is what a workload asks of a client.
type needs struct {
	rate       bool // a rate that never binds
	manyHosts  bool
	oneAtATime bool
}

// A client is one of the two stacks that are compared.
type client func(*testing.B, http.RoundTripper, needs) http.RoundTripper

func ours(b *testing.B, base http.RoundTripper, n needs) http.RoundTripper {
	config := polite.Config{Base: base}
	if n.rate {
		config.Default.Rates = []polite.Rate{{N: plenty, Per: time.Second, Burst: plenty}}
	}
	if n.oneAtATime {
		config.Default.MaxInFlight, config.Default.MaxQueue = 1, -1
	}
	transport, err := polite.New(config)
	require.NoError(b, err)
	return transport
}

// theirs is go-retryablehttp over x/time/rate, with the least that a user
// would add for what the two lack: a sync.Map of hosts, a channel as a queue.
func theirs(_ *testing.B, base http.RoundTripper, n needs) http.RoundTripper {
	limited := func() http.RoundTripper { return peer.Limited(base, rate.NewLimiter(plenty, plenty)) }
	one := limited()
	switch {
	case n.manyHosts:
		var hosts sync.Map
		return peer.Retryable(job.Func(func(req *http.Request) (*http.Response, error) {
			host, ok := hosts.Load(req.URL.Host)
			if !ok {
				host, _ = hosts.LoadOrStore(req.URL.Host, limited())
			}
			return host.(http.RoundTripper).RoundTrip(req)
		}))
	case n.oneAtATime:
		turn := make(chan struct{}, 1)
		return peer.Retryable(job.Func(func(req *http.Request) (*http.Response, error) {
			turn <- struct{}{}
			defer func() { <-turn }()
			return one.RoundTrip(req)
		}))
	}
	return peer.Retryable(one)
}

type workload struct {
	id, about string
	run       func(*testing.B, client)
}

func workloads() []workload {
	return []workload{
		{"get", "Unthrottled GET", get(needs{}, answer())},
		{"rate", "… under a configured rate", get(needs{rate: true}, answer())},
		{"quota", "… with three quota headers", get(needs{}, reporting(nil))},
		{"headers", "… and six ordinary headers as well", get(needs{}, reporting(ordinaryHeaders()))},
		{"parallel", "In parallel, a host for each core", parallel},
		{"waiting=10", "10 calls waiting", waiting(10)},
		{"waiting=1000", "1,000 calls waiting", waiting(1000)},
		{"waiting=100000", "100,000 calls waiting", waiting(100_000)},
		{"hosts=1", "1 host", hosts(1)},
		{"hosts=1000", "1,000 hosts in turn", hosts(1000)},
		{"hosts=100000", "100,000 hosts in turn", hosts(100_000)},
	}
}

func BenchmarkCall(b *testing.B) {
	for _, w := range workloads() {
		b.Run(w.id+"/polite", func(b *testing.B) { w.run(b, ours) })
		b.Run(w.id+"/peer", func(b *testing.B) { w.run(b, theirs) })
	}
}

func BenchmarkIdleHost(b *testing.B) {
	b.Run("polite", func(b *testing.B) { idleHost(b, ours) })
	b.Run("peer", func(b *testing.B) { idleHost(b, theirs) })
}

func response(h http.Header) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: h, Body: http.NoBody}
}

// answer is a base that allocates nothing, so that every allocation counted is
// the client's.
func answer() http.RoundTripper {
	resp := response(http.Header{})
	return job.Func(func(*http.Request) (*http.Response, error) { return resp, nil })
}

// reporting is like answer, with a quota that counts down. It serves one goroutine.
func reporting(others http.Header) http.RoundTripper {
	responses := make([]*http.Response, 256)
	for i := range responses {
		h := http.Header{}
		for name := range others {
			h.Set(name, others.Get(name))
		}
		h.Set("X-RateLimit-Limit", strconv.Itoa(plenty))
		h.Set("X-RateLimit-Remaining", strconv.Itoa(plenty-1-i))
		h.Set("X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10))
		responses[i] = response(h)
	}
	served := -1
	return job.Func(func(*http.Request) (*http.Response, error) {
		served++
		return responses[served%len(responses)], nil
	})
}

func ordinaryHeaders() http.Header {
	return http.Header{
		"Cache-Control":  {"private, max-age=60"},
		"Content-Length": {"0"},
		"Content-Type":   {"application/json; charset=utf-8"},
		"Date":           {time.Now().UTC().Format(http.TimeFormat)},
		"Server":         {"nginx"},
		"X-Request-Id":   {"9f1c2b7e4d3a4c58"},
	}
}

func request(host int) *http.Request {
	u := &url.URL{Scheme: "https", Host: fmt.Sprintf("shop%d.example.com", host), Path: "/items"}
	return &http.Request{Method: http.MethodGet, URL: u, Host: u.Host, Header: http.Header{}}
}

func call(b *testing.B, transport http.RoundTripper, req *http.Request) {
	resp, err := transport.RoundTrip(req)
	if err == nil {
		resp.Body.Close()
	} else if req.Context().Err() == nil {
		b.Error(err)
	}
}

func get(n needs, base http.RoundTripper) func(*testing.B, client) {
	return func(b *testing.B, c client) {
		transport, req := c(b, base, n), request(0)
		b.ReportAllocs()
		for b.Loop() {
			call(b, transport, req)
		}
	}
}

func parallel(b *testing.B, c client) {
	transport := c(b, answer(), needs{manyHosts: true})
	var next atomic.Int32
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		req := request(int(next.Add(1)))
		for pb.Next() {
			call(b, transport, req)
		}
	})
}

func hosts(n int) func(*testing.B, client) {
	return func(b *testing.B, c client) {
		transport := c(b, answer(), needs{manyHosts: true})
		requests := make([]*http.Request, n)
		for i := range requests {
			requests[i] = request(i)
			call(b, transport, requests[i])
		}
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			call(b, transport, requests[i%n])
		}
	}
}

// waiting times calls that each pass through a queue of n others. One is in
// flight at a time, so the base can start and stop the timer.
func waiting(n int) func(*testing.B, client) {
	return func(b *testing.B, c client) {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		var starting, running sync.WaitGroup
		served, warm := 0, 2*n // by then every goroutine has grown its stack
		base := job.Func(func(*http.Request) (*http.Response, error) {
			switch served++; served {
			case 1:
				starting.Wait()
			case warm:
				b.ResetTimer()
			case warm + b.N:
				b.StopTimer()
				cancel()
			}
			// Like a real base, let others run; or one goroutine could lap an empty queue.
			runtime.Gosched()
			return response(nil), nil
		})
		transport, req := c(b, base, needs{oneAtATime: true}), request(0).WithContext(ctx)
		b.ReportAllocs()
		starting.Add(n + 1)
		for range n + 1 {
			running.Go(func() {
				starting.Done()
				for ctx.Err() == nil && !b.Failed() {
					call(b, transport, req)
				}
			})
		}
		running.Wait()
	}
}

// idleHost reports the heap that stays in use for each host called once.
func idleHost(b *testing.B, c client) {
	const n = 10_000
	for b.Loop() {
		transport := c(b, answer(), needs{rate: true, manyHosts: true})
		before := liveHeap()
		for i := range n {
			call(b, transport, request(i))
		}
		b.ReportMetric((liveHeap()-before)/n, "B/host")
		runtime.KeepAlive(transport)
	}
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
