package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestWireWrites(t *testing.T) {
	wireBothProtocols(t, wireJob{writes: 300, oneIn: 3, fates: wireAllFates()})
}

// Where the server never leaves a write in doubt, none may be lost.
func TestWireLosesNoWrite(t *testing.T) {
	wireBothProtocols(t, wireJob{writes: 200, oneIn: 5, fates: wireClearFates(), lossless: true})
}

func wireClearFates() []wireFate {
	return []wireFate{wireLastOnConn, wireRefused, wireStalled, wireEndless}
}

// An early 429 is not clear: over HTTP/1.1, the failed upload can hide it.
func wireAllFates() []wireFate {
	return append(wireClearFates(), wireEarly, wireCutBefore, wireCutUpload, wireCutRunning, wireCutAfter, wireAborted, wireFailed)
}

// A wireJob is a number of writes, of which one in oneIn meets each of fates in turn.
type wireJob struct {
	writes, oneIn int
	fates         []wireFate
	lossless      bool
}

func (j wireJob) plan() []wireWrite {
	random := rand.New(rand.NewPCG(1, 2))
	writes := make([]wireWrite, j.writes)
	for id := range writes {
		w := &writes[id]
		w.id, w.fate, w.size = id, wireServed, 1+random.IntN(2<<10)
		w.stream, w.trusted = random.IntN(3) == 0, random.IntN(3) == 0
		if id%j.oneIn == 0 {
			w.fate = j.fates[id/j.oneIn%len(j.fates)]
		}
		switch {
		case w.fate == wireEarly || w.fate == wireCutUpload:
			w.size = 1 + random.IntN(1<<20+1<<17) // at times too long to be copied
		case random.IntN(10) == 0, w.fate == wireCutRunning && id%2 == 0:
			w.size, w.stream = 0, false // what net/http is readiest to resend by itself
		}
	}
	return writes
}

// A wireResult is what the caller of a write got.
type wireResult struct {
	status int
	body   string
	err    error
}

func wireBothProtocols(t *testing.T, job wireJob) {
	for major := 1; major <= 2; major++ {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			t.Parallel()
			writes := job.plan()
			server := wireServe(t, major, writes)
			results := wireSendAll(t, server, major)
			server.stop()
			wireAccount(t, writes, results, job.lossless)
		})
	}
}

// wireSendAll makes every write. It uses several clients, since over HTTP/2 a
// cut takes all of one client's writes with it.
func wireSendAll(t *testing.T, server *wireServer, major int) []wireResult {
	const clients, workersEach = 4, 8
	var (
		results    = make([]wireResult, len(server.writes))
		next, open atomic.Int64
		workers    sync.WaitGroup
		transports []*polite.Transport
	)
	for range clients {
		base := server.Client().Transport.(*http.Transport).Clone()
		base.MaxIdleConnsPerHost = workersEach
		defer base.CloseIdleConnections()
		// Refusals here have nothing to do with the pace.
		policy := polite.Policy{Learning: polite.LearnOff, MaxInFlight: workersEach}
		ignoring, err := polite.New(polite.Config{Base: base, Default: policy})
		require.NoError(t, err)
		policy.Keys = polite.KeysTrusted
		trusting, err := polite.New(polite.Config{Base: base, Default: policy})
		require.NoError(t, err)
		transports = append(transports, ignoring, trusting)

		for range workersEach {
			workers.Go(func() {
				for id := next.Add(1) - 1; id < int64(len(results)); id = next.Add(1) - 1 {
					w, client := &server.writes[id], http.Client{Transport: ignoring}
					if w.trusted {
						client.Transport = trusting
					}
					resp, err := client.Do(wireRequest(t, server.URL, w, &open))
					if results[id].err = err; err == nil {
						body, err := io.ReadAll(io.LimitReader(resp.Body, 100))
						resp.Body.Close()
						results[id] = wireResult{resp.StatusCode, string(body), err}
						assert.Equal(t, major, resp.ProtoMajor)
					}
				}
			})
		}
	}
	workers.Wait()

	for _, transport := range transports {
		for _, q := range transport.Snapshot() {
			assert.Zero(t, q.Waiting+q.InFlight, "%+v", q)
		}
	}
	// net/http may close a request's body after the call has returned.
	assert.Eventually(t, func() bool { return open.Load() == 0 }, 30*time.Second, time.Millisecond, "request bodies were left open")
	return results
}

func wireRequest(t *testing.T, url string, w *wireWrite, open *atomic.Int64) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/"+strconv.Itoa(w.id), nil)
	if !assert.NoError(t, err) || w.size == 0 {
		return req
	}
	payload := w.payload()
	open.Add(1)
	req.Body = &wireBody{rest: bytes.NewReader(payload), onClose: func() { open.Add(-1) }}
	if !w.stream {
		// Copies are not counted: net/http's HTTP/2 client takes some for itself,
		// and drops them unclosed when it has to dial.
		req.GetBody = func() (io.ReadCloser, error) {
			return &wireBody{rest: bytes.NewReader(payload), onClose: func() {}}, nil
		}
	}
	if w.id%2 == 0 {
		req.ContentLength = int64(w.size)
	}
	return req
}

// A wireBody, like a file, cannot be read once it is closed.
type wireBody struct {
	rest    io.Reader
	onClose func()
	closed  atomic.Bool
}

func (b *wireBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.rest.Read(p)
}

func (b *wireBody) Close() error {
	if !b.closed.Swap(true) {
		b.onClose()
	}
	return nil
}

// wireAccount holds what each caller was told against what the server did.
func wireAccount(t *testing.T, writes []wireWrite, results []wireResult, lossless bool) {
	outcomes, met := map[string]int{}, map[wireFate]bool{}
	for id, r := range results {
		w := &writes[id]
		executed := int(w.executed.Load())
		about := fmt.Sprintf("write %d (%s, trusted %t, stream %t, %d bytes) got %d, %v", id, w.fate, w.trusted, w.stream, w.size, r.status, r.err)
		require.LessOrEqual(t, executed, 1, "duplicate: %s", about)
		require.True(t, !lossless || r.status == http.StatusOK && r.err == nil, "lost: %s", about)
		met[w.fate] = met[w.fate] || w.arrivals.Load() > 0

		switch {
		case r.status == http.StatusOK:
			outcomes["done"]++
			require.Equal(t, 1, executed, about)
			require.True(t, r.err != nil || r.body == "/"+strconv.Itoa(id), "another's answer: %s", about)
		case r.status == http.StatusTooManyRequests:
			outcomes["refused"]++
			require.Zero(t, executed, about)
			require.True(t, w.stream && w.size > 1<<20, "not retried: %s", about)
		case executed == 1:
			outcomes["failed after execution"]++
		default:
			outcomes["failed before execution"]++
		}
	}
	t.Log(outcomes)
	for fate, reached := range met {
		assert.True(t, reached, "no write met the fate %q", fate)
	}
}
