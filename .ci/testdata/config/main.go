// Config is a user's program that needs politeconfig. See .ci/install.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/politeconfig"
	"github.com/polite/polite/politetest"
)

func main() {
	cfg, err := politeconfig.Parse([]byte("hosts: {api.test: {rates: 10/s, reserve: 20%}}"))
	if err != nil {
		log.Fatal(err)
	}
	client, err := polite.Wrap(&http.Client{Transport: politetest.New(politetest.Config{})}, cfg)
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	for range 2 {
		resp, err := client.Get("http://api.test/")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
	}
	if took := time.Since(start); took < 90*time.Millisecond {
		log.Fatalf("two calls at 10/s took %v", took)
	}
	fmt.Println("ok  settings were read from text")
}
