package polite_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// With no settings at all, calls follow the quota that the server reports.
func Example() {
	api := politetest.New(politetest.Config{Limit: 5, Window: 100 * time.Millisecond, Dialect: politetest.Discord})
	server := httptest.NewServer(api)
	defer server.Close()

	client := &http.Client{Transport: new(polite.Transport)}
	for range 12 {
		resp, err := client.Get(server.URL)
		if err != nil {
			panic(err)
		}
		resp.Body.Close()
	}
	fmt.Println(api.Counts().Executed, "calls served")
	// Output: 12 calls served
}

func ExampleWrap() {
	existing := &http.Client{Transport: politetest.New(politetest.Config{}), Timeout: time.Minute}

	client, err := polite.Wrap(existing, polite.Config{Hosts: map[string]polite.Policy{
		"api.example.com":    {Rates: []polite.Rate{polite.PerSecond(50)}},
		"*.shop.example.com": {Rates: []polite.Rate{{N: 2, Per: time.Second, Burst: 40}}},
	}})
	if err != nil {
		log.Fatal(err)
	}

	start := time.Now()
	for range 6 {
		resp, err := client.Get("https://api.example.com/items")
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
	}
	fmt.Println("spaced 20 ms apart:", time.Since(start) >= 100*time.Millisecond)
	// Output: spaced 20 ms apart: true
}

func ExampleNew_badSetting() {
	_, err := polite.New(polite.Config{Hosts: map[string]polite.Policy{
		"api.example.com": {Spread: 50},
	}})
	fmt.Println(err)
	// Output: polite: Hosts["api.example.com"].Spread: 50 is not a share; the whole quota is 1
}

func ExampleParseRate() {
	for _, text := range []string{"10 per second", "1,000/Day", "90000 tokens/min burst 1000"} {
		rate, err := polite.ParseRate(text)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %q in %v, burst %d\n", rate.N, rate.Unit, rate.Per, rate.Burst)
	}
	// Output:
	// 10 "" in 1s, burst 0
	// 1000 "" in 24h0m0s, burst 0
	// 90000 "tokens" in 1m0s, burst 1000
}

// exampleClient returns a client of an in-memory API that answers 200.
func exampleClient(p polite.Policy) *http.Client {
	transport, err := polite.New(polite.Config{Base: politetest.New(politetest.Config{}), Default: p})
	if err != nil {
		log.Fatal(err)
	}
	return &http.Client{Transport: transport}
}

// tryNow sends a request if it can go at once, and prints whether it could.
func tryNow(ctx context.Context, client *http.Client, path, token string) *http.Response {
	req, err := http.NewRequestWithContext(polite.WithoutWait(ctx), http.MethodGet, "https://api.example.com"+path, nil)
	if err != nil {
		log.Fatal(err)
	}
	req.Header.Set("Authorization", token)
	resp, err := client.Do(req)
	if err != nil {
		fmt.Println(token, path, "would have to wait")
		return nil
	}
	resp.Body.Close()
	fmt.Println(token, path, resp.StatusCode)
	return resp
}

// A call whose wait cannot fit fails at once, and is known not to have been sent.
func ExampleWaitError() {
	client := exampleClient(polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}})
	client.Timeout = time.Minute
	for range 2 {
		resp, err := client.Get("https://api.example.com/report")
		if wait, ok := errors.AsType[*polite.WaitError](err); ok {
			fmt.Println("not sent; try again in", time.Until(wait.RetryAt).Round(time.Minute))
		} else if err == nil {
			resp.Body.Close()
			fmt.Println(resp.StatusCode)
		}
	}
	// Output:
	// 200
	// not sent; try again in 1h0m0s
}

// Each credential has its own quota, and within that so has the search route.
func ExamplePolicy_layers() {
	client := exampleClient(polite.Policy{
		Partition: polite.PartitionByHeader("Authorization"),
		Rates:     []polite.Rate{{N: 5000, Per: time.Hour, Window: polite.SlidingWindow}},
		Routes:    map[string][]polite.Rate{"GET /search/": {polite.PerMinute(1)}},
	})
	ctx := context.Background()
	tryNow(ctx, client, "/search/code", "ann")
	tryNow(ctx, client, "/search/issues", "ann")
	tryNow(ctx, client, "/user", "ann")
	tryNow(ctx, client, "/search/code", "bob")
	// Output:
	// ann /search/code 200
	// ann /search/issues would have to wait
	// ann /user 200
	// bob /search/code 200
}

func ExampleWithCost() {
	client := exampleClient(polite.Policy{
		Rates: []polite.Rate{{N: 10_000, Per: time.Minute, Unit: "tokens", Window: polite.SlidingWindow}},
	})
	ctx := polite.WithCost(context.Background(), "tokens", 8000)
	resp := tryNow(ctx, client, "/first", "ann")
	tryNow(ctx, client, "/second", "ann")

	polite.SettleCost(resp, "tokens", 1200) // the true figure, from the response
	tryNow(ctx, client, "/second", "ann")
	// Output:
	// ann /first 200
	// ann /second would have to wait
	// ann /second 200
}

// The server does the work, but its first reply is lost. It is trusted to know
// the key again, so the write is repeated without being executed twice.
func ExampleKeyMode() {
	api := politetest.New(politetest.Config{KeyHeader: "Idempotency-Key"})
	client, err := polite.Wrap(&http.Client{Transport: &losesFirstReply{api: api}}, polite.Config{
		Default: polite.Policy{Keys: polite.KeysTrusted},
	})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Post("https://api.example.com/charges", "text/plain", strings.NewReader("42.00"))
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	fmt.Println("attempts:", polite.StatsOf(resp).Attempts, "executed:", api.Counts().Executed)
	// Output: attempts: 2 executed: 1
}

type losesFirstReply struct {
	api  http.RoundTripper
	lost bool
}

func (l *losesFirstReply) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.api.RoundTrip(req)
	if err != nil || l.lost {
		return resp, err
	}
	l.lost = true
	resp.Body.Close()
	return nil, errors.New("connection reset")
}

func ExampleEvent() {
	transport, err := polite.New(polite.Config{
		Base: politetest.New(politetest.Config{Limit: 1, Window: time.Hour, StartSpent: true, Dialect: politetest.RetryAfter}),
		OnEvent: func(_ context.Context, e polite.Event) {
			fmt.Printf("%s %s %d %q\n", e.Quota.Host, e.Kind, e.Status, e.Reason)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := (&http.Client{Transport: transport}).Get("https://api.example.com/items")
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	// Output:
	// api.example.com attempt 429 ""
	// api.example.com refusal 429 ""
	// api.example.com give-up 429 "max-pause"
}

func ExampleTransport_Snapshot() {
	transport, err := polite.New(polite.Config{
		Base:    politetest.New(politetest.Config{Limit: 5000, Window: time.Hour, Dialect: politetest.IETFDraft8}),
		Default: polite.Policy{Rates: []polite.Rate{polite.PerSecond(10)}},
	})
	if err != nil {
		log.Fatal(err)
	}
	tryNow(context.Background(), &http.Client{Transport: transport}, "/items", "ann")
	for _, s := range transport.Snapshot() {
		fmt.Printf("%s: %g a second (%s), %d left\n", s.Quota.Host, s.Pace, s.Reason, s.Remaining)
	}
	// Output:
	// ann /items 200
	// api.example.com: 10 a second (rate), 4999 left
}

func ExampleTransport_Update() {
	client := exampleClient(polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}})
	ctx := context.Background()
	tryNow(ctx, client, "/first", "ann")
	tryNow(ctx, client, "/second", "ann")

	if err := client.Transport.(*polite.Transport).Update(polite.Config{}); err != nil {
		log.Fatal(err)
	}
	tryNow(ctx, client, "/second", "ann")
	// Output:
	// ann /first 200
	// ann /second would have to wait
	// ann /second 200
}

func ExampleWrapRetryable() {
	existing := retryablehttp.NewClient()
	existing.HTTPClient.Transport, existing.Logger = &losesFirstReply{api: politetest.New(politetest.Config{})}, nil

	client, err := polite.WrapRetryable(existing, polite.Config{})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get("https://api.example.com/items")
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	fmt.Println(resp.StatusCode, "after", polite.StatsOf(resp).Attempts, "attempts")
	// Output: 200 after 2 attempts
}
