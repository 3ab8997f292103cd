// Redis is a user's program that needs politeredis. See .ci/install.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/polite/polite"
	"github.com/polite/polite/politeredis"
)

func main() {
	api := httptest.NewServer(http.NotFoundHandler())
	if err := replica(api.URL); err != nil {
		log.Fatal(err)
	}
	if _, ok := errors.AsType[*polite.WaitError](replica(api.URL)); !ok {
		log.Fatal("a second replica was not held to the hour's one call")
	}
	fmt.Println("ok  two replicas shared a rate")
}

// replica makes one call through a Transport of its own.
func replica(url string) error {
	server := redis.NewClient(&redis.Options{Network: "unix", Addr: os.Getenv("REDIS_SOCKET")})
	store, err := politeredis.New(server, politeredis.Config{Prefix: fmt.Sprint(os.Getpid())})
	if err != nil {
		return err
	}
	client, err := polite.Wrap(http.DefaultClient, polite.Config{
		Default:      polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}},
		Store:        store,
		StoreTimeout: 10 * time.Second, // a busy machine is not an outage
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
