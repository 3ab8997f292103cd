// File is a user's program that needs politefile. See .ci/install.
package main

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/politefile"
)

func main() {
	api := httptest.NewServer(http.NotFoundHandler())
	if err := run(api.URL); err != nil {
		log.Fatal(err)
	}
	if _, ok := errors.AsType[*polite.WaitError](run(api.URL)); !ok {
		log.Fatal("a second run was not held to the hour's one call")
	}
	fmt.Println("ok  two runs shared a rate")
}

// run makes one call through a Store and a Transport of its own.
func run(url string) error {
	store, err := politefile.New("state/quotas")
	if err != nil {
		return err
	}
	client, err := polite.Wrap(&http.Client{Timeout: 20 * time.Second}, polite.Config{
		Default: polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}},
		Store:   store,
	})
	if err != nil {
		return err
	}
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
