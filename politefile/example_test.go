package politefile_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/politefile"
)

// Three runs of a tool share a quota of two calls a day.
func Example() {
	dir, err := os.MkdirTemp("", "example") // a real tool would use os.UserCacheDir
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is temporary
	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()

	run := func() error {
		store, err := politefile.New(filepath.Join(dir, "mytool", "quotas"))
		if err != nil {
			return err
		}
		client, err := polite.Wrap(&http.Client{Timeout: time.Minute}, polite.Config{
			Default: polite.Policy{Rates: []polite.Rate{{N: 2, Per: 24 * time.Hour, Window: polite.SlidingWindow}}},
			Store:   store,

			FailClosed: true, // send nothing that the file has not counted
		})
		if err != nil {
			return err
		}
		resp, err := client.Get(api.URL)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}

	for range 3 {
		err := run()
		if wait, ok := errors.AsType[*polite.WaitError](err); ok {
			fmt.Println("try again in", time.Until(wait.RetryAt).Round(time.Hour))
		} else {
			fmt.Println("sent, with error", err)
		}
	}
	// Output:
	// sent, with error <nil>
	// sent, with error <nil>
	// try again in 24h0m0s
}
