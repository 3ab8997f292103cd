// Bulk runs one job against a local rate-limited API, first with plain retry
// (go-retryablehttp as it comes) and then with polite:
//
//	go run ./examples/bulk
//
// With -url it runs the job against a server of yours, and only with polite, so
// as not to flood it:
//
//	go run ./examples/bulk -url http://localhost:8080/items -n 50
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// perSecond is what the local API allows.
const perSecond = 20

func main() {
	log.SetFlags(0)
	log.SetPrefix("bulk: ")
	var j job
	flag.StringVar(&j.url, "url", "", "GET this `URL` instead of a local API")
	flag.IntVar(&j.calls, "n", 200, "how many calls to make")
	flag.IntVar(&j.workers, "workers", 16, "how many goroutines make them")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("no arguments are taken; give a server as -url URL")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, j, log.New(os.Stdout, "", 0))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, j job, out *log.Logger) error {
	if j.calls < 1 || j.workers < 1 {
		return errors.New("-n and -workers must be at least 1")
	}
	if j.url == "" {
		return compare(ctx, j, out)
	}
	j.url = strings.TrimSpace(j.url)
	if u, err := url.Parse(j.url); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("-url must be a URL that starts with http:// or https://")
	}

	var refusals atomic.Int64
	client, err := polite.Wrap(http.DefaultClient, polite.Config{
		OnEvent: func(_ context.Context, e polite.Event) {
			if e.Kind == polite.EventRefusal {
				refusals.Add(1)
			}
		},
	})
	if err != nil {
		return err
	}
	r := j.run(ctx, "polite", client, func() int { return int(refusals.Load()) }, out)
	summarize(out, r)
	return r.err
}

// compare runs j with each client, against a fresh API each time.
func compare(ctx context.Context, j job, out *log.Logger) error {
	local := func(name string, client *http.Client) result {
		api := politetest.New(politetest.Config{Limit: perSecond, Dialect: politetest.IETFDraft8})
		server := httptest.NewServer(api)
		defer server.Close()
		j.url = server.URL
		return j.run(ctx, name, client, func() int { return api.Counts().Refused }, out)
	}

	out.Printf("%d calls from %d goroutines to a local API that allows %d a second.", j.calls, j.workers, perSecond)
	out.Print("Neither client is told the limit; retry is go-retryablehttp, which obeys Retry-After.")
	retrying := retryablehttp.NewClient()
	retrying.Logger = nil
	retried := local("retry", retrying.StandardClient())
	paced := local("polite", &http.Client{Transport: new(polite.Transport)})
	summarize(out, retried, paced)
	return paced.err
}

func summarize(out *log.Logger, results ...result) {
	out.Printf("\n%-8s %12s %9s %8s", "client", "completed", "refusals", "time")
	for _, r := range results {
		out.Printf("%-8s %12s %9d %7.1fs", r.client, fmt.Sprintf("%d/%d", r.completed, r.calls), r.refusals, r.took.Seconds())
	}
}

// get makes one call. Its error leaves out the URL, which may hold a secret.
func get(ctx context.Context, client *http.Client, target string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // Do's error is always a *url.Error
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return errors.New(resp.Status)
	}
	return nil
}
