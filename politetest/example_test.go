package politetest_test

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/polite/polite/politetest"
)

func Example() {
	api := politetest.New(politetest.Config{Limit: 2, Window: time.Hour, Dialect: politetest.XRateLimit})
	client := &http.Client{Transport: api} // or serve it: httptest.NewServer(api)

	for range 3 {
		resp, err := client.Get("https://api.example.com/items")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.StatusCode, "remaining:", resp.Header.Get("X-RateLimit-Remaining"))
	}
	fmt.Printf("%+v\n", api.Counts())
	// Output:
	// 200 remaining: 1
	// 200 remaining: 0
	// 429 remaining: 0
	// {Admitted:2 Refused:1 Executed:2}
}
