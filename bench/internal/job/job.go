// Package job makes the calls that clients are measured on: a bulk job, from a
// pool of workers, or a service, whose calls arrive at random.
package job

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A Job is what to call, and how hard.
type Job struct {
	URL     string
	Calls   int           // in all
	Workers int           // for each transport
	Timeout time.Duration // of each call, or 0
}

// Run shares the calls among the workers of all transports, and returns how
// many did not end in 200. Once ctx ends it starts no more, and counts no more.
func (j Job) Run(ctx context.Context, transports ...http.RoundTripper) (failed int) {
	var started, failures atomic.Int64
	var workers sync.WaitGroup
	for _, transport := range transports {
		client := &http.Client{Transport: transport, Timeout: j.Timeout}
		for range j.Workers {
			workers.Go(func() {
				for ctx.Err() == nil && started.Add(1) <= int64(j.Calls) {
					if !get(ctx, client, j.URL) && ctx.Err() == nil {
						failures.Add(1)
						time.Sleep(rest)
					}
				}
			})
		}
	}
	workers.Wait()
	return int(failures.Load())
}

// rest follows a failure, so that a client that fails at once cannot keep
// virtual time from advancing.
const rest = time.Second

func get(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

// Func is a function as an [http.RoundTripper].
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Func) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
