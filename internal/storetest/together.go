package storetest

// This file holds a fleet with no rate given to what one process does.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/politetest"
)

const (
	jobCalls   = 1500
	jobWorkers = 32
)

// A crew is how a job is spread over processes.
type crew struct {
	processes int
	distance  time.Duration
	lifetime  time.Duration // if not 0, each is killed after about so long, and another starts
}

type result struct{ seconds, refusals float64 }

// job has the crew do one.
func (s suite) job(t *testing.T, server politetest.Config, c crew) (r result) {
	s.inFleet(t, func(f *fleet) {
		server.Latency = 20 * ms
		f.api, f.distance = politetest.New(server), c.distance
		began, next := time.Now(), upTo(jobCalls)
		var all sync.WaitGroup
		for range c.processes {
			all.Go(func() {
				for killed := true; killed; {
					ctx, cancel := context.WithCancel(f.Context())
					kill := time.AfterFunc(c.lifetime/2+rand.N(c.lifetime+1), func() {
						if c.lifetime > 0 {
							cancel()
						}
					})
					f.process(ctx, "/items", jobWorkers/c.processes, next)
					killed = ctx.Err() != nil
					kill.Stop()
					cancel()
				}
			})
		}
		all.Wait()
		r = result{time.Since(began).Seconds(), float64(f.refused.Load())}
	})
	return r
}

// typical returns the run of median time among three. A run's time varies by a fifth with
// the order of its first few calls, and about one in 25 of a large crew's takes twice as long.
func (s suite) typical(t *testing.T, server politetest.Config, c crew) result {
	runs := make([]result, 3)
	for i := range runs {
		t.Run("run", func(t *testing.T) { runs[i] = s.job(t, server, c) })
	}
	slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.seconds, b.seconds) })
	return runs[1]
}

func testOnePace(s suite) { s.compareWithOne(crew{processes: 8, distance: 50 * ms}) }

// RunSlow runs the part of the suite that takes minutes: few processes, many, and
// some that are killed.
func RunSlow(t *testing.T, open func(*testing.T) Subject) {
	suite{t, open}.compareWithOne(crew{processes: 2}, crew{processes: 32}, crew{processes: 8, lifetime: 20 * sec})
}

func (s suite) compareWithOne(crews ...crew) {
	servers := []politetest.Config{
		{Limit: 20, Algorithm: politetest.LeakyBucket, Dialect: politetest.RetryAfter},
		{Limit: 20, Algorithm: politetest.TokenBucket},
		{Limit: 100, Window: 5 * sec, Dialect: politetest.RetryAfter},
	}
	alone := make([]result, len(servers))
	for i, server := range servers {
		alone[i] = s.typical(s.t, server, crew{processes: 1})
	}
	for _, c := range crews {
		s.t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			var slower, refusals float64
			for i, server := range servers {
				got := s.typical(t, server, c)
				t.Logf("%+v, and alone %+v", got, alone[i])
				assert.Less(t, got.seconds, 1.6*alone[i].seconds)
				slower += got.seconds / alone[i].seconds / float64(len(servers))
				refusals += got.refusals / alone[i].refusals / float64(len(servers))
			}
			assert.Less(t, slower, 1.25)
			assert.Less(t, refusals, 2.0)
		})
	}
}

// A routed API has a server for each first segment of a path.
type routed map[string]http.RoundTripper

func (r routed) RoundTrip(req *http.Request) (*http.Response, error) {
	return r[strings.Split(req.URL.Path, "/")[1]].RoundTrip(req)
}

func testOtherLimits(s suite) {
	s.inFleet(s.t, func(f *fleet) {
		f.api = routed{
			"slow": politetest.New(politetest.Config{Limit: 2, Algorithm: politetest.TokenBucket, Latency: 20 * ms}),
			"fast": politetest.New(politetest.Config{Limit: 50, Algorithm: politetest.TokenBucket, Latency: 20 * ms}),
			"free": politetest.New(politetest.Config{Latency: 20 * ms}),
		}
		var all sync.WaitGroup
		all.Go(func() { f.process(f.Context(), "/slow", 4, upTo(150)) })
		time.Sleep(10 * sec)
		for path, within := range map[string]time.Duration{"/fast": 28 * sec, "/free": 7 * sec} {
			all.Go(func() {
				began := time.Now()
				f.process(f.Context(), path, 4, upTo(1000))
				assert.Less(f, time.Since(began), within, path)
			})
		}
		all.Wait()
	})
}

func testReportedQuotas(s suite) {
	for _, runs := range [][]int{{8, 8, 4}, slices.Repeat([]int{10}, 10)} {
		s.t.Run(fmt.Sprint("runs of ", runs, " use all of it"), func(t *testing.T) {
			s.inFleet(t, func(f *fleet) {
				limit := 0
				for _, calls := range runs {
					limit += calls
				}
				f.api = politetest.New(politetest.Config{Limit: limit, Window: time.Hour, Dialect: politetest.XRateLimit, Latency: 20 * ms})
				began := time.Now()
				for _, calls := range runs {
					assert.Equal(f, calls, f.process(f.Context(), "/items", 1, upTo(calls)))
					time.Sleep(sec)
				}
				assert.Less(f, time.Since(began), time.Minute)
			})
		})
	}
	for name, algorithm := range map[string]politetest.Algorithm{"window": politetest.FixedWindow, "bucket": politetest.TokenBucket} {
		s.t.Run("shares of a "+name+" are even", func(t *testing.T) {
			s.inFleet(t, func(f *fleet) {
				f.api = politetest.New(politetest.Config{Limit: 100, Window: 5 * sec, Algorithm: algorithm, Dialect: politetest.XRateLimit, Latency: 20 * ms})
				next, served := upTo(2400), make([]int, 4)
				var all sync.WaitGroup
				for i := range served {
					all.Go(func() { served[i] = f.process(f.Context(), "/items", 8, next) })
				}
				all.Wait()
				assert.Less(f, slices.Max(served), 720)
				assert.Greater(f, slices.Min(served), 480)
			})
		})
	}
}
