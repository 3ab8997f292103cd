package compare

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/polite/polite/bench/internal/job"
	"github.com/polite/polite/bench/internal/peer"
	api "github.com/polite/polite/politetest"
)

// The network between every client and server.
const (
	latency = 50 * ms
	jitter  = 10 * ms
)

// patience stops a job that will never finish, which then counts as failed.
const patience = 24 * time.Hour

// An outcome is what one run of a scenario did.
type outcome struct {
	took     time.Duration
	failed   int          // calls that the client gave up on
	timeline []api.Counts // responses, by the second in which they arrived
}

func (o outcome) total() (sum api.Counts) {
	for _, c := range o.timeline {
		sum.Admitted += c.Admitted
		sum.Refused += c.Refused
	}
	return sum
}

func simulate(t *testing.T, s scenario, c contender, seed uint64) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Duration(rand.New(rand.NewPCG(seed, 1)).Int64N(int64(second)))) // off the clock's whole seconds
		o = s.run(t.Context(), simple(s.server)(seed), c)
	})
	return o
}

func (s scenario) run(ctx context.Context, server http.RoundTripper, c contender) outcome {
	// Not a deadline, which some clients would see coming and act on.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(cmp.Or(s.lasts, patience), cancel).Stop()

	var o outcome
	var mu sync.Mutex
	start := time.Now()
	watched := job.Func(func(req *http.Request) (*http.Response, error) {
		resp, err := server.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		at := int(time.Since(start) / second)
		o.timeline = append(o.timeline, make([]api.Counts, at+1-len(o.timeline))...)
		if peer.Refused(resp) {
			o.timeline[at].Refused++
		} else {
			o.timeline[at].Admitted++
		}
		return resp, nil
	})
	transports := make([]http.RoundTripper, max(s.clients, 1))
	for i := range transports {
		transports[i] = c.build(watched)
	}
	o.failed = job.Job{URL: "http://api.test/items", Calls: s.calls, Workers: cmp.Or(s.workers, 32)}.Run(ctx, transports...)
	o.took = time.Since(start)
	if s.lasts == 0 {
		o.failed = s.calls - o.total().Admitted // includes those that patience cut off
	}
	return o
}
