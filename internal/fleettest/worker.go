package fleettest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/polite/polite"
)

const (
	workerEnv     = "POLITE_FLEET_WORKER"
	processHeader = "X-Process"
	sentHeader    = "X-Sent"
)

// A Client says what each process of a [Job] calls through.
type Client struct {
	Name       string // for a test that has several kinds
	File       string
	Redis      []string
	MasterName string // if Redis lists sentinels
	Rates      []polite.Rate
	FailClosed bool
}

// A Builder makes a process's transport. cfg has all but the Store filled in.
type Builder func(c Client, cfg polite.Config) (http.RoundTripper, error)

// orders is what a process is told through its environment.
type orders struct {
	Client
	Process int
	URL     string // empty: calls are answered in the process
	Callers int
	Every   time.Duration // between one caller's calls; 0 for no wait
}

// A Tally is what one process says of its run.
type Tally struct {
	Completed int    // calls that ended with 200
	Refused   int    // attempts that got 429
	Lost      int    // calls that ended otherwise
	FirstLoss string // how
	Downs     int    // store-down events
	Ups       int
}

// Main is TestMain for a package that runs Jobs: their processes are copies of
// the test binary.
func Main(m *testing.M, build Builder) {
	text := os.Getenv(workerEnv)
	if text == "" {
		os.Exit(m.Run())
	}
	if err := work(text, build); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// work says that it is ready, starts calling at the first line of its input and
// stops at the end of it, so that it cannot outlive the test.
func work(text string, build Builder) error {
	w := new(worker)
	if err := json.Unmarshal([]byte(text), &w.orders); err != nil {
		return err
	}
	w.wire = &http.Transport{MaxIdleConnsPerHost: w.Callers}
	transport, err := build(w.Client, polite.Config{
		Base: w, Default: polite.Policy{Rates: w.Rates}, FailClosed: w.FailClosed, OnEvent: w.onEvent,
	})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	input := bufio.NewReader(os.Stdin)
	if _, err := input.ReadString('\n'); err != nil {
		return err
	}
	var stop atomic.Bool
	var callers sync.WaitGroup
	for i := range w.Callers {
		callers.Go(func() {
			next := time.Now().Add(w.Every * time.Duration(i) / time.Duration(w.Callers))
			for ; !stop.Load(); next = next.Add(w.Every) {
				time.Sleep(time.Until(next))
				w.call(transport)
			}
		})
	}
	_, err = io.Copy(io.Discard, input)
	stop.Store(true)
	callers.Wait()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(w.tally)
}

type worker struct {
	orders
	wire *http.Transport

	mu    sync.Mutex
	tally Tally
}

func (w *worker) call(transport http.RoundTripper) {
	err := w.get(transport)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.tally.Completed++
	} else if w.tally.Lost++; w.tally.Lost == 1 {
		w.tally.FirstLoss = err.Error()
	}
}

func (w *worker) get(transport http.RoundTripper) error {
	url := w.URL
	if url == "" {
		url = "http://api.test/"
	}
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return nil
}

// RoundTrip stamps an attempt with the time it was let go, which a busy server
// cannot blur.
func (w *worker) RoundTrip(req *http.Request) (*http.Response, error) {
	if w.URL == "" {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
	}
	req = req.Clone(req.Context())
	req.Header.Set(processHeader, strconv.Itoa(w.Process))
	req.Header.Set(sentHeader, strconv.FormatInt(time.Now().UnixNano(), 10))
	resp, err := w.wire.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tally.Refused++
	}
	return resp, err
}

func (w *worker) onEvent(_ context.Context, e polite.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e.Kind {
	case polite.EventStoreDown:
		w.tally.Downs++
	case polite.EventStoreUp:
		w.tally.Ups++
	}
}
