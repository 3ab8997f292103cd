package recipes

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

// TestMain lets all tests run at once. They spend their time waiting out real
// backoffs, so the default of one test for each core would only be slower.
// It also keeps the clients from taking credentials or addresses from the environment.
func TestMain(m *testing.M) {
	clients := regexp.MustCompile(`^(ANTHROPIC|AWS|GOOGLE|MINIO|OPENAI|VAULT)_[^=]*`)
	for _, variable := range os.Environ() {
		if name := clients.FindString(variable); name != "" {
			if err := os.Unsetenv(name); err != nil {
				log.Fatal(err)
			}
		}
	}
	if err := flag.Set("test.parallel", "64"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// An api is a server on loopback that remembers what it was sent.
type api struct {
	url string

	mu   sync.Mutex
	seen []attempt
}

type attempt struct {
	at     time.Time
	header http.Header
	body   string
}

// serve answers with each of replies in turn, and from then on with the last.
func serve(t *testing.T, replies ...http.HandlerFunc) *api {
	a := new(api)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		assert.NoError(t, err)
		req.Body = io.NopCloser(bytes.NewReader(body))
		a.mu.Lock()
		a.seen = append(a.seen, attempt{time.Now(), req.Header, string(body)})
		next := replies[min(len(a.seen), len(replies))-1]
		a.mu.Unlock()
		next(w, req)
	}))
	// Not Close, which would also drop the idle connections of other tests.
	t.Cleanup(func() { assert.NoError(t, server.Config.Close()) })
	a.url = server.URL
	return a
}

func (a *api) attempts() []attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.seen)
}

func (a *api) count() int { return len(a.attempts()) }

// sent returns the value that each attempt had in the named header.
func (a *api) sent(header string) (values []string) {
	for _, attempt := range a.attempts() {
		values = append(values, attempt.header.Get(header))
	}
	return values
}

// assertRepeated checks that the server got n attempts at one and the same
// write, whose body holds text.
func (a *api) assertRepeated(t *testing.T, n int, text string) {
	t.Helper()
	attempts := a.attempts()
	assert.Len(t, attempts, n)
	for _, attempt := range attempts {
		assert.Contains(t, attempt.body, text)
		assert.Equal(t, attempts[0].body, attempt.body)
		assert.Len(t, attempt.header["Idempotency-Key"], 1)
	}
	// Later attempts may differ: polite replaces its key after the same refusal twice.
	keys := a.sent("Idempotency-Key")
	assert.Len(t, slices.Compact(keys[:min(2, len(keys))]), 1)
}

// reply answers with a JSON body and the given header names and values.
func reply(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body) // the client may have gone
	}
}

// refuse answers 429, and asks for a wait of a second.
func refuse() http.HandlerFunc {
	return reply(http.StatusTooManyRequests, `{"error":{"message":"slow down"}}`, "Retry-After", "1")
}

// hangUp drops the connection, having read the request.
func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// cutOff drops the connection in the middle of a successful answer.
func cutOff(w http.ResponseWriter, _ *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n ")
	time.Sleep(200 * time.Millisecond)   // for the client to read that much
	_ = conn.(*net.TCPConn).SetLinger(0) // a reset, which is what SDKs retry
	_ = conn.Close()
}

// twoAttempts makes polite give up on refusals soon, so that a test can see
// whether the client above then starts again.
func twoAttempts() polite.Config { return polite.Config{Default: polite.Policy{MaxAttempts: 2}} }

const (
	// maxFaults is polite's default: the attempts of a call that keeps failing.
	maxFaults = 3

	// multiplied is what the server gets if the client above polite also makes
	// two tries.
	multiplied = 2 * maxFaults
)
