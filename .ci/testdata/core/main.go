// Core is a user's program that needs only the core module. See .ci/install.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func main() {
	api := httptest.NewServer(politetest.New(politetest.Config{Limit: 2, Window: time.Second}))
	client := &http.Client{Transport: &polite.Transport{}}
	for range 5 {
		resp, err := client.Get(api.URL)
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			log.Fatal(resp.Status)
		}
	}
	fmt.Println("ok  5 calls passed a limit of 2 a second")
}
