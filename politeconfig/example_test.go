package politeconfig_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/polite/polite"
	"github.com/polite/polite/politeconfig"
	"github.com/polite/polite/politetest"
)

func ExampleParse() {
	cfg, err := politeconfig.Parse([]byte(`
default:
  max_in_flight: 16
hosts:
  api.example.com:
    rates: [10/s, 5000/h sliding]
    max_pause: 65m
    keys: trusted
    partition: header:Authorization
`))
	if err != nil {
		log.Fatal(err)
	}
	policy := cfg.Hosts["api.example.com"]
	fmt.Println(policy.Rates, policy.MaxPause)
	// Output: [10/s 5000/h sliding] 1h5m0s
}

// Settings can be replaced while calls are under way, such as on SIGHUP. A file
// with a mistake changes nothing.
func ExampleParse_reload() {
	transport, err := polite.New(polite.Config{Base: politetest.New(politetest.Config{})})
	if err != nil {
		log.Fatal(err)
	}
	reload := func(text string) error {
		cfg, err := politeconfig.Parse([]byte(text))
		if err != nil {
			return err
		}
		// Update replaces the Logger and the hooks too, so set any here.
		return transport.Update(cfg)
	}
	call := func() string {
		req, _ := http.NewRequestWithContext(polite.WithoutWait(context.Background()), http.MethodGet, "https://api.example.com/", nil)
		resp, err := transport.RoundTrip(req)
		if _, unsent := errors.AsType[*polite.WaitError](err); unsent {
			return "not sent"
		}
		defer resp.Body.Close()
		return resp.Status
	}

	fmt.Println(reload("default: {rates: 1/h sliding}"), call(), call())
	fmt.Println(reload("default: {rates: 2}"), call())
	fmt.Println(reload("default: {rates: 2/h sliding}"), call(), call())
	// Output:
	// <nil> 200 OK not sent
	// politeconfig: line 1: rates: rate "2": expected a period, as in "10/s" not sent
	// <nil> 200 OK not sent
}
