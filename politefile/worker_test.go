package politefile

// This file runs copies of the test binary as the processes that share a file.

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

const workerEnv = "POLITEFILE_WORKER"

// orders is what a process is told through its environment.
type orders struct {
	Path  string
	Rates []polite.Rate

	// Each of Callers makes Calls to URL. With no URL, it takes leases itself.
	URL     string
	Callers int
	Calls   int

	FileSizeLimit uint64 // makes writes past that offset fail, as on a full disk
}

// A process prints one of these for each call, and stops at the first that is not sent.
const (
	sent   = "sent"
	held   = "held"
	failed = "failed"
)

func TestMain(m *testing.M) {
	text := os.Getenv(workerEnv)
	if text == "" {
		os.Exit(m.Run())
	}
	var o orders
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		log.Fatal(err)
	}
	if err := o.carryOut(); err != nil {
		log.Fatal(err)
	}
}

func (o orders) carryOut() error {
	if o.FileSizeLimit > 0 {
		if err := limitFileSize(o.FileSizeLimit); err != nil {
			return err
		}
	}
	store, err := New(o.Path)
	if err != nil {
		return err
	}
	client, err := polite.Wrap(&http.Client{Timeout: time.Minute}, polite.Config{Default: polite.Policy{Rates: o.Rates}, Store: store})
	if err != nil {
		return err
	}
	call := func() string { return o.get(client) }
	if o.URL == "" {
		call = func() string { return o.lease(store) }
	}
	var callers sync.WaitGroup
	for range max(1, o.Callers) {
		callers.Go(func() {
			for i, outcome := 0, sent; i < o.Calls && outcome == sent; i++ {
				outcome = call()
				fmt.Println(outcome)
			}
		})
	}
	callers.Wait()
	return nil
}

func (o orders) get(client *http.Client) string {
	resp, err := client.Get(o.URL)
	if _, ok := errors.AsType[*polite.WaitError](err); ok {
		return held
	}
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return failed
	}
	return sent
}

// lease pads its record, so that the file is compacted every few leases.
func (o orders) lease(store *Store) string {
	req := tenantRequest("worker", 0, o.Rates[0])
	req.Quotas[0].Holds = map[string]time.Duration{strings.Repeat("x", minAppended/4): day}
	lease, err := store.Lease(context.Background(), req)
	switch {
	case err != nil:
		return failed
	case lease.Calls == 0:
		return held
	}
	return sent
}

// run runs a process and counts its calls by outcome. It calls onCall, which may
// be nil, as each is reported.
func (o orders) run(t *testing.T, onCall func(calls int, p *os.Process)) map[string]int {
	text, err := json.Marshal(o)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), workerEnv+"="+string(text), "GORACE=atexit_sleep_ms=0")
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	outcomes, lines := map[string]int{}, bufio.NewScanner(out)
	for calls := 1; lines.Scan(); calls++ {
		outcomes[lines.Text()]++
		if onCall != nil {
			onCall(calls, cmd.Process)
		}
	}
	if err := cmd.Wait(); onCall == nil {
		require.NoError(t, err, complaints.String())
	}
	require.NotContains(t, complaints.String(), "politefile")
	return outcomes
}

// killAfter kills a process some time after it has reported so many calls.
func killAfter(n int, delay time.Duration) func(int, *os.Process) {
	return func(calls int, p *os.Process) {
		if calls == n {
			time.Sleep(delay)
			_ = p.Kill() // it may have ended
		}
	}
}

// avoidMidnight keeps a test of a daily window within one day.
func avoidMidnight() {
	if left := time.Until(time.Now().Truncate(day).Add(day)); left < time.Minute {
		time.Sleep(left)
	}
}

// atOnce runs n subtests together, however few processors there are.
func atOnce(t *testing.T, n int, test func(t *testing.T, i int)) {
	var subtests sync.WaitGroup
	for i := range n {
		subtests.Go(func() { t.Run("process", func(t *testing.T) { test(t, i) }) })
	}
	subtests.Wait()
}
