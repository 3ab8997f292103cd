// Example runs five replicas against an API that takes 50 calls a second: first
// each on its own, then sharing a Redis. The API and the replicas are simulated
// in this process, and share nothing but that Redis.
//
//	go run ./politeredis/example -redis localhost:6379
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/polite/polite"
	"github.com/polite/polite/politeredis"
	"github.com/polite/polite/politetest"
)

const (
	replicas  = 5
	callsEach = 20
	limit     = 50
)

func main() {
	addr := flag.String("redis", "localhost:6379", "the Redis server's `address`")
	flag.Parse()
	if err := run(os.Stdout, *addr); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, addr string) error {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close() //nolint:errcheck // nothing is left to write
	// Calls would go on without Redis, which would spoil the comparison.
	if err := client.Ping(context.Background()).Err(); err != nil {
		return fmt.Errorf("no Redis at %s: %w", addr, err)
	}
	store, err := politeredis.New(client, politeredis.Config{Prefix: "polite-example"})
	if err != nil {
		return err
	}
	return errors.Join(fleet(out, "each on its own", nil), fleet(out, "sharing Redis", store))
}

func fleet(out io.Writer, title string, store polite.Store) error {
	api := politetest.New(politetest.Config{
		Limit: limit, Algorithm: politetest.TokenBucket, Burst: 10, Dialect: politetest.RetryAfter,
	})
	began := time.Now()
	errs := make([]error, replicas)
	var running sync.WaitGroup
	for i := range replicas {
		running.Go(func() { errs[i] = replica(api, store) })
	}
	running.Wait()
	counts := api.Counts()
	_, err := fmt.Fprintf(out, "%s: %d calls in %.1f s, %d refused\n", title, counts.Admitted, time.Since(began).Seconds(), counts.Refused)
	return errors.Join(append(errs, err)...)
}

// replica is what each process of a real fleet would run.
func replica(api http.RoundTripper, store polite.Store) error {
	client, err := polite.Wrap(&http.Client{Transport: api}, polite.Config{
		Default:   polite.Policy{Rates: []polite.Rate{polite.PerSecond(limit)}},
		Store:     store,
		FleetSize: replicas,
	})
	if err != nil {
		return err
	}
	for range callsEach {
		resp, err := client.Get("https://api.example.com/items")
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
	return nil
}
