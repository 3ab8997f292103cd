package compare

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
)

// A result is how one stream fared with one contender.
type result struct {
	served  float64       // per call
	refused float64       // attempts that were refused or failed, per call
	time    time.Duration // a job's, or the median of a service's served calls
}

func (s situation) simulate(t *testing.T, c contender, seed uint64) []result {
	results := make([]result, len(s.streams))
	synctest.Test(t, func(t *testing.T) {
		// The server's windows begin neither with the clock's seconds nor with the calls.
		random := rand.New(rand.NewPCG(seed, 1))
		time.Sleep(time.Duration(random.Int64N(int64(second))))
		server := s.server(seed)
		time.Sleep(time.Duration(random.Int64N(int64(10 * second))))

		refusals := make([]atomic.Int64, len(s.streams))
		client := c.several(s.clients, job.Func(func(req *http.Request) (*http.Response, error) {
			resp, err := server.RoundTrip(req.Clone(req.Context())) // which it may change
			if err == nil && !served(resp) {
				i, _ := strconv.Atoi(req.UserAgent())
				refusals[i].Add(1)
			}
			return resp, err
		}))

		var running sync.WaitGroup
		for i, stream := range s.streams {
			running.Go(func() {
				var calls int
				results[i], calls = stream.run(t.Context(), stream.through(client, strconv.Itoa(i)), seed)
				results[i].refused = float64(refusals[i].Load()) / float64(calls)
			})
		}
		running.Wait()
		time.Sleep(minute) // for the server to finish what its callers gave up on
	})
	return results
}

func served(resp *http.Response) bool { return resp.StatusCode == http.StatusOK && !peer.Refused(resp) }

// through makes each call the stream's next request, from userAgent, and sends
// it with client. One that is not served is an error, whatever its status.
func (s stream) through(client http.RoundTripper, userAgent string) http.RoundTripper {
	var calls atomic.Int64
	return job.Func(func(call *http.Request) (*http.Response, error) {
		n := int(calls.Add(1))
		method, rest, _ := strings.Cut(strings.ReplaceAll(s.request, "{id}", strconv.Itoa(n)), " ")
		path, text, hasBody := strings.Cut(rest, " ")
		var body io.Reader
		if hasBody {
			body = strings.NewReader(text)
		}
		req, err := http.NewRequestWithContext(call.Context(), method, call.URL.String()+path, body)
		if err != nil {
			return nil, err
		}
		req.Header.Set("User-Agent", userAgent)
		req.Header.Set("Authorization", "Bearer token-"+s.token+strconv.Itoa(n%max(s.tenants, 1)))
		if hasBody {
			req.Header.Set("Content-Type", "application/json")
		}
		resp, err := client.RoundTrip(req)
		if err == nil && !served(resp) {
			resp.Body.Close()
			return nil, errors.New(resp.Status)
		}
		return resp, err
	})
}

func (s stream) run(ctx context.Context, transport http.RoundTripper, seed uint64) (r result, calls int) {
	const url = "http://api.test"
	if s.isJob() {
		start := time.Now()
		failed := job.Job{URL: url, Calls: s.calls, Workers: s.workers, Timeout: s.deadline}.Run(ctx, transport)
		return result{served: 1 - float64(failed)/float64(s.calls), time: time.Since(start)}, s.calls
	}

	service := job.Service{URL: url, Deadline: s.deadline, Seed: seed, Phases: []job.Phase{{PerSecond: s.perSecond, Lasts: s.lasts}}}
	all := service.Run(ctx, transport)
	times := job.ServedTimes(all)
	return result{served: float64(len(times)) / float64(len(all)), time: job.Percentile(times, 50)}, len(all)
}
