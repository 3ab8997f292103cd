package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A job is many GETs of one URL from a pool of workers.
type job struct {
	url            string
	calls, workers int
}

type result struct {
	client                     string
	calls, completed, refusals int
	took                       time.Duration
	err                        error // why the job is incomplete
}

// run does the job with client, printing its progress every second.
func (j job) run(ctx context.Context, name string, client *http.Client, refusals func() int, out *log.Logger) result {
	r := result{client: name, calls: j.calls}
	start := time.Now()
	outcomes := j.start(ctx, client)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	out.Println()
	for running := true; running; {
		select {
		case err, ok := <-outcomes:
			if running = ok; running {
				r.record(err)
				continue
			}
		case <-ticker.C:
		}
		r.refusals, r.took = refusals(), time.Since(start)
		out.Printf("%-6s %5.1fs  %d of %d completed, %d refusals", name, r.took.Seconds(), r.completed, r.calls, r.refusals)
	}
	if r.completed < r.calls {
		first := cmp.Or(r.err, context.Cause(ctx))
		r.err = fmt.Errorf("%d of %d calls were not completed; the first failure: %w", r.calls-r.completed, r.calls, first)
	}
	return r
}

func (r *result) record(err error) {
	if err == nil {
		r.completed++
	} else if r.err == nil {
		r.err = err
	}
}

// start returns each call's outcome, on a channel that is closed after the last.
func (j job) start(ctx context.Context, client *http.Client) <-chan error {
	outcomes := make(chan error)
	var started atomic.Int64
	var workers sync.WaitGroup
	for range min(j.workers, j.calls) {
		workers.Go(func() {
			for ctx.Err() == nil && started.Add(1) <= int64(j.calls) {
				outcomes <- get(ctx, client, j.url)
			}
		})
	}
	go func() {
		workers.Wait()
		close(outcomes)
	}()
	return outcomes
}
