package politeredis_test

import (
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/polite/polite"
	"github.com/polite/polite/politeredis"
)

// Every replica runs this, and together they send at most 25 calls a second.
// The program in the directory example can be run.
func Example() {
	store, err := politeredis.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}), politeredis.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client, err := polite.Wrap(http.DefaultClient, polite.Config{
		Hosts:     map[string]polite.Policy{"api.example.com": {Rates: []polite.Rate{polite.PerSecond(25)}}},
		Store:     store,
		FleetSize: 10, // for a replica that starts while Redis is down
	})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get("https://api.example.com/v1/items")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
}
