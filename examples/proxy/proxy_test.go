package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/servertest"
	"github.com/polite/polite/politetest"
)

// A rig is a running proxy, with its upstream and its log.
type rig struct {
	*testing.T
	url, settings string
	reloads       chan os.Signal

	mu  sync.Mutex
	log strings.Builder
}

func start(t *testing.T, settings string, api http.Handler) *rig {
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	r := &rig{T: t, settings: filepath.Join(t.TempDir(), "polite.yaml"), reloads: make(chan os.Signal)}
	r.save(settings)
	logger := slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := run(t.Context(), options{upstream.URL, r.settings, "127.0.0.1:0"}, r.reloads, logger)
		assert.ErrorIs(t, err, context.Canceled)
	})
	r.url = r.awaitLog(`url=(\S+)`)[1]
	return r
}

func (r *rig) save(settings string) {
	require.NoError(r, os.WriteFile(r.settings, []byte(settings), 0o600))
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) awaitLog(pattern string) []string {
	r.Helper()
	line := regexp.MustCompile(pattern)
	require.Eventually(r, func() bool { return line.MatchString(r.logged()) }, 10*time.Second, time.Millisecond, pattern)
	return line.FindStringSubmatch(r.logged())
}

type answer struct {
	status           int
	retryAfter, body string
}

func (r *rig) call(ctx context.Context, method, path, body string, header http.Header) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, r.url+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header, req.Close = header.Clone(), true
	if header == nil {
		req.Header = http.Header{}
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header.Get("Retry-After"), string(text)}, err
}

func (r *rig) do(method, body string) answer {
	a, err := r.call(r.Context(), method, "/", body, nil)
	assert.NoError(r, err)
	return a
}

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %s", r.Method, r.RequestURI, body)
})

func TestCurlsShareAQuota(t *testing.T) {
	curl := servertest.LookPath(t, "curl")
	api := politetest.New(politetest.Config{Limit: 3, Window: time.Hour, Dialect: politetest.GitHub, Handler: echo})
	r := start(t, "{}", api)
	send := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), curl, append([]string{"-qsSi", "--noproxy", "*"}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	assert.Contains(t, send(r.url+"/a%2Fb?q=1;2&a=%20"), "GET /a%2Fb?q=1;2&a=%20 ")
	assert.Contains(t, send("-d", "x=1", "-H", "Transfer-Encoding: chunked", r.url+"/items"), "POST /items x=1")
	assert.Contains(t, send("--request-target", "http://other.test/items", r.url), "GET /items ", "there is one upstream")
	send(r.url + "/items") // one may go, to find out whether the quota is enforced
	assert.Regexp(t, `(?s)^HTTP/1.1 429 .*Retry-After: \d+\r\n.*call not sent`, send(r.url+"/items"))
	assert.Equal(t, 3, api.Counts().Executed)
}

func TestAHeldCallIsA429WithTheWait(t *testing.T) {
	api := politetest.New(politetest.Config{Limit: 1, Window: time.Hour, StartSpent: true, Dialect: politetest.RetryAfter})
	r := start(t, "default: {scope: host}", api)
	assert.Equal(t, "rate limit exceeded\n", r.do(http.MethodGet, "").body)

	got := r.do(http.MethodPost, "x")
	assert.Equal(t, http.StatusTooManyRequests, got.status)
	seconds, err := strconv.Atoi(got.retryAfter)
	require.NoError(t, err)
	assert.InDelta(t, 3600, seconds, 60)
	assert.Equal(t, politetest.Counts{Refused: 1}, api.Counts())
}

func TestAFullQueueIsA429AndReloadingFreesTheRest(t *testing.T) {
	api := politetest.New(politetest.Config{})
	r := start(t, "default: {rates: 1/h, max_queue: 1}", api)
	require.Equal(t, http.StatusOK, r.do(http.MethodGet, "").status)
	answers := make(chan answer)
	for range 2 {
		go func() { answers <- r.do(http.MethodGet, "") }()
	}
	assert.Equal(t, answer{http.StatusTooManyRequests, "1", "polite: queue is full\n"}, <-answers)

	r.save("default: {rates: 100}")
	r.reloads <- syscall.SIGHUP
	r.awaitLog(`settings are unchanged.*line 1: rates`)
	assert.Equal(t, 1, api.Counts().Executed)

	r.save("default: {rates: none}")
	r.reloads <- syscall.SIGHUP
	assert.Equal(t, http.StatusOK, (<-answers).status)
}

func TestAWriteIsNeverDuplicated(t *testing.T) {
	faults := map[int]http.HandlerFunc{
		http.StatusBadGateway:          func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		http.StatusInternalServerError: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
	}
	for status, fault := range faults {
		for _, body := range []string{"", "x=1"} {
			var writes atomic.Int64
			r := start(t, "{}", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.Method == http.MethodPost {
					writes.Add(1)
					fault(w, req)
				}
			}))
			r.do(http.MethodGet, "") // net/http resends only on a connection that it has used
			got := r.do(http.MethodPost, body)
			assert.Equal(t, status, got.status)
			assert.Empty(t, got.retryAfter)
			assert.EqualValues(t, 1, writes.Load(), "status %d, body %q", status, body)
		}
	}
}

func TestARefusedWriteIsSentAgainWhole(t *testing.T) {
	api := politetest.New(politetest.Config{Limit: 9, Window: 200 * time.Millisecond, StartSpent: true, Dialect: politetest.OpenAI, Handler: echo})
	body := strings.Repeat("x", 2<<20)
	got := start(t, "{}", api).do(http.MethodPost, body)
	assert.Equal(t, http.StatusOK, got.status)
	assert.Len(t, got.body, len("POST / ")+len(body))
	assert.Equal(t, 1, api.Counts().Executed)
}

func TestTheWriteOfACallerThatLeftIsNotSent(t *testing.T) {
	api := politetest.New(politetest.Config{})
	r := start(t, "default: {rates: 1/h, max_queue: 1}", api)
	r.do(http.MethodGet, "")

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ended := make(chan struct{}, 2)
	for range 2 {
		go func() {
			_, _ = r.call(ctx, http.MethodPost, "/", "x=1", nil)
			ended <- struct{}{}
		}()
	}
	<-ended // one finds the queue full, so the other is in it
	leave()
	r.awaitLog(`give-up.*reason=canceled`)
	assert.Equal(t, 1, api.Counts().Executed)
}

func TestPartitionByAFieldOfTheBody(t *testing.T) {
	r := start(t, "default: {rates: 1/h, partition: json:model}", echo)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for _, body := range []string{`{"model":"a"}`, `{"model":"b"}`} {
		got, err := r.call(ctx, http.MethodPost, "/", body, nil)
		require.NoError(t, err)
		assert.Equal(t, "POST / "+body, got.body)
	}
}

func TestALongBodyIsRefused(t *testing.T) {
	w := httptest.NewRecorder()
	withBodyInMemory(echo).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", maxBody+1))))
	assert.Equal(t, http.StatusRequestEntityTooLarge, w.Code)
}

func TestNoSecretIsLogged(t *testing.T) {
	var calls atomic.Int64
	r := start(t, "default: {partition: header:Authorization, max_attempts: 1}", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if calls.Add(1) > 1 {
			w.Header().Set("Retry-After", "3600")
			http.Error(w, req.RequestURI, http.StatusTooManyRequests)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = fmt.Fprintf(conn, "%s\r\n\r\n", req.RequestURI) // not HTTP
			assert.NoError(t, conn.Close())
		}
	}))
	header := http.Header{"Authorization": {"Bearer SECRET"}, "Cookie": {"id=SECRET"}}
	for _, want := range []int{http.StatusBadGateway, http.StatusTooManyRequests, http.StatusTooManyRequests} {
		got, err := r.call(t.Context(), http.MethodPost, "/botSECRET/send?token=SECRET", `{"model":"SECRET"}`, header)
		require.NoError(t, err)
		assert.Equal(t, want, got.status)
	}
	assert.Regexp(t, `(?s)no answer.*refusal.*give-up`, r.logged())
	assert.NotContains(t, r.logged(), "SECRET")
}

func TestBadOptions(t *testing.T) {
	const api, local = "http://127.0.0.1:1", "127.0.0.1:0"
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for o, want := range map[options]string{
		{"", "", local}:                          "-upstream must be a URL",
		{"api.test/SECRET", "", local}:           "-upstream must be a URL",
		{"http://u:SECRET@a.test", "", local}:    "no password or query",
		{api + "?key=SECRET", "", local}:         "no password or query",
		{api, "missing.yaml", local}:             "missing.yaml",
		{api, "go.mod", local}:                   "go.mod: politeconfig:",
		{api, "", ":0"}:                          "-listen must be a loopback address",
		{api, "", "0.0.0.0:0"}:                   "-listen must be a loopback address",
		{api, "", "8080"}:                        "-listen must be a loopback address",
		{" " + api + "\n", "polite.yaml", local}: "context canceled",
	} {
		err := run(ctx, o, nil, slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "SECRET")
	}
}
