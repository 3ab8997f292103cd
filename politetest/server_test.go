package politetest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func post(ctx context.Context, key string, body io.Reader) *http.Request {
	req := httptest.NewRequestWithContext(ctx, http.MethodPost, "https://api.example.com/items?page=2", body)
	if key != "" {
		req.Header["idempotency-key"] = []string{key} // not canonical, on purpose
	}
	return req
}

// call returns the response to a POST, and its body.
func call(t *testing.T, s *Server, key string) (*http.Response, string) {
	t.Helper()
	resp, err := s.RoundTrip(post(t.Context(), key, nil))
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp, string(body)
}

func TestNoLimit(t *testing.T) {
	s := New(Config{Dialect: GitHub})
	for range 100 {
		resp, _ := call(t, s, "ignored")
		assert.Equal(t, http.StatusOK, resp.StatusCode)
		assert.Empty(t, resp.Header.Get("X-RateLimit-Limit"))
	}
	assert.Equal(t, Counts{Admitted: 100, Executed: 100}, s.Counts())
}

func TestInvalidConfig(t *testing.T) {
	for want, c := range map[string]Config{
		"negative Limit or Burst":                         {Limit: -1},
		"negative Window, ServiceTime, Latency or Jitter": {Jitter: -1},
		"unknown Algorithm 9":                             {Algorithm: 9},
		"unknown Dialect -1":                              {Dialect: -1},
		"a Burst needs a TokenBucket or a LeakyBucket":    {Limit: 1, Burst: 5},
		"RefusalStatus 42 is not between 200 and 599":     {RefusalStatus: 42},
	} {
		assert.PanicsWithValue(t, "politetest: "+want, func() { New(c) })
	}
}

func TestDialects(t *testing.T) {
	// Each is the second request, 1.5 s in, to a bucket of 3 that gains one every
	// 10 s. The server's clock is an hour ahead: Unix time 946688401.5.
	for dialect, tc := range map[Dialect]struct {
		admitted   string
		status     int
		retryAfter string
	}{
		Silent:     {"", 429, ""},
		RetryAfter: {"", 429, "9"},
		IETFDraft6: {"Ratelimit-Limit: 3|Ratelimit-Policy: 6;w=60|Ratelimit-Remaining: 1|Ratelimit-Reset: 19|", 429, "9"},
		IETFDraft7: {"Ratelimit: limit=3, remaining=1, reset=19|Ratelimit-Policy: 6;w=60|", 429, "9"},
		IETFDraft8: {`Ratelimit: "default";r=1;t=19|Ratelimit-Policy: "default";q=6;w=60|`, 429, "9"},
		XRateLimit: {"X-Ratelimit-Limit: 3|X-Ratelimit-Remaining: 1|X-Ratelimit-Reset: 946688420|", 429, "9"},
		GitHub:     {"X-Ratelimit-Limit: 3|X-Ratelimit-Remaining: 1|X-Ratelimit-Reset: 946688420|X-Ratelimit-Resource: core|X-Ratelimit-Used: 2|", 403, ""},
		OpenAI:     {"X-Ratelimit-Limit-Requests: 3|X-Ratelimit-Remaining-Requests: 1|X-Ratelimit-Reset-Requests: 18.5s|", 429, "9"},
		Anthropic:  {"Anthropic-Ratelimit-Requests-Limit: 3|Anthropic-Ratelimit-Requests-Remaining: 1|Anthropic-Ratelimit-Requests-Reset: 2000-01-01T01:00:20Z|", 429, "9"},
		Discord:    {"X-Ratelimit-Bucket: default|X-Ratelimit-Limit: 3|X-Ratelimit-Remaining: 1|X-Ratelimit-Reset: 946688420.000|X-Ratelimit-Reset-After: 18.500|", 429, "9"},
		Heroku:     {"Ratelimit-Remaining: 1|", 429, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New(Config{Algorithm: TokenBucket, Limit: 6, Window: time.Minute, Burst: 3, Dialect: dialect, Skew: time.Hour})
			call(t, s, "")
			time.Sleep(1500 * ms)
			resp, _ := call(t, s, "")
			var got strings.Builder
			require.NoError(t, resp.Header.WriteSubset(&got, map[string]bool{"Date": true}))
			assert.Equal(t, tc.admitted, strings.ReplaceAll(got.String(), "\r\n", "|"), "dialect %d", dialect)
			assert.Equal(t, "Sat, 01 Jan 2000 01:00:01 GMT", resp.Header.Get("Date"))

			call(t, s, "")
			resp, _ = call(t, s, "")
			assert.Equal(t, tc.status, resp.StatusCode, "dialect %d", dialect)
			assert.Equal(t, tc.retryAfter, resp.Header.Get("Retry-After"), "dialect %d", dialect)
			assert.Equal(t, dialect == OpenAI, resp.Header.Get("Retry-After-Ms") == "8500", "dialect %d", dialect)
		})
	}
}

func TestPolicyOfAShortWindowIsScaledToASecond(t *testing.T) {
	resp, _ := call(t, New(Config{Limit: 5, Window: 250 * ms, Dialect: IETFDraft7}), "")
	assert.Equal(t, "20;w=1", resp.Header.Get("RateLimit-Policy"))
}

func TestOverASocket(t *testing.T) {
	s := New(Config{Limit: 1, Window: time.Hour, RefusalStatus: http.StatusServiceUnavailable, Handler: http.NotFoundHandler()})
	server := httptest.NewServer(s)
	defer server.Close()
	for _, want := range []int{http.StatusNotFound, http.StatusServiceUnavailable} {
		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, want, resp.StatusCode)
	}
	assert.Equal(t, Counts{Admitted: 1, Refused: 1, Executed: 1}, s.Counts())
}

func TestLeakyBucketServesEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		served := make(chan time.Duration, 5)
		s := New(Config{Algorithm: LeakyBucket, Limit: 10, Burst: 3, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			served <- time.Since(start)
		})})
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { call(t, s, "") })
		}
		wg.Wait()
		require.Equal(t, Counts{Admitted: 3, Refused: 2, Executed: 3}, s.Counts())
		assert.Equal(t, []time.Duration{0, 100 * ms, 200 * ms}, []time.Duration{<-served, <-served, <-served})
	})
}

func TestDeduplication(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		orders := 0
		s := New(Config{KeyHeader: "Idempotency-Key", ServiceTime: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			orders++
			w.Header().Set("Location", "/orders")
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, strconv.Itoa(orders))
		})})
		var first sync.WaitGroup
		first.Go(func() {
			resp, _ := call(t, s, "a")
			assert.Empty(t, resp.Header.Get("Idempotent-Replayed"))
		})
		synctest.Wait()
		resp, _ := call(t, s, "a")
		assert.Equal(t, http.StatusConflict, resp.StatusCode)

		first.Wait()
		resp, body := call(t, s, "a")
		assert.Equal(t, http.StatusCreated, resp.StatusCode)
		assert.Equal(t, "1", body)
		assert.Equal(t, "/orders", resp.Header.Get("Location"))
		assert.Equal(t, "true", resp.Header.Get("Idempotent-Replayed"))

		for _, key := range []string{"b", "", ""} {
			call(t, s, key)
		}
		assert.Equal(t, Counts{Admitted: 6, Executed: 4}, s.Counts())
	})
}

func TestOldestKeyIsForgotten(t *testing.T) {
	s := New(Config{KeyHeader: "Idempotency-Key"})
	for i := range maxKeys + 1 {
		call(t, s, strconv.Itoa(i))
	}
	call(t, s, "1")
	assert.Equal(t, maxKeys+1, s.Counts().Executed)
	call(t, s, "0")
	assert.Equal(t, maxKeys+2, s.Counts().Executed)
}

func TestPanicDropsTheConnectionAndFreesTheKey(t *testing.T) {
	s := New(Config{KeyHeader: "Idempotency-Key", Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		panic(http.ErrAbortHandler)
	})})
	for range 2 {
		_, err := s.RoundTrip(post(t.Context(), "a", nil))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
	assert.Equal(t, 2, s.Counts().Executed)
}

type trackedBody struct {
	io.Reader
	closed int
}

func (b *trackedBody) Close() error { b.closed++; return nil }

func TestRoundTripDeliversTheRequest(t *testing.T) {
	s := New(Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Host+" "+r.URL.String()+" "+r.Header.Get("Idempotency-Key")+" ")
		_, _ = io.Copy(w, r.Body)
	})})
	body := &trackedBody{Reader: strings.NewReader("hello")}
	req := post(t.Context(), "a", body)
	resp, err := s.RoundTrip(req)
	require.NoError(t, err)
	got, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "api.example.com /items?page=2 a hello", string(got))
	assert.Equal(t, 1, body.closed)
	assert.Same(t, req, resp.Request)
	assert.Equal(t, "https://api.example.com/items?page=2", req.URL.String())
}

func TestBrokenBodyIsNotSent(t *testing.T) {
	s, broken := New(Config{}), errors.New("broken")
	body := &trackedBody{Reader: iotest.ErrReader(broken)}
	_, err := s.RoundTrip(post(t.Context(), "", body))
	require.ErrorIs(t, err, broken)
	assert.Equal(t, 1, body.closed)
	assert.Zero(t, s.Counts())
}

func TestRoundTripEndsWithItsContext(t *testing.T) {
	deaf := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
	for name, tc := range map[string]struct {
		config  Config
		stalled bool
		want    Counts
	}{
		"reading the body": {stalled: true},
		"on the way out":   {config: Config{Latency: time.Minute}},
		"in the bucket":    {config: Config{Algorithm: LeakyBucket, Limit: 2, Burst: 9, StartSpent: true, Latency: time.Second}, want: Counts{Admitted: 1}},
		"in service":       {config: Config{ServiceTime: time.Hour}, want: Counts{Admitted: 1, Executed: 1}},
		"in the handler":   {config: Config{Handler: deaf}, want: Counts{Admitted: 1, Executed: 1}},
		"on the way back":  {config: Config{Latency: 1500 * ms}, want: Counts{Admitted: 1, Executed: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var body io.Reader
				if tc.stalled {
					body, _ = io.Pipe()
				}
				s, start := New(tc.config), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := s.RoundTrip(post(ctx, "", body))
				require.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, time.Second, time.Since(start))
				time.Sleep(time.Minute)
				assert.Equal(t, tc.want, s.Counts())
			})
		})
	}
}

func TestLatencyIsSeeded(t *testing.T) {
	trips := func(seed uint64) (took []time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			s := New(Config{Latency: 100 * ms, Jitter: 40 * ms, ServiceTime: time.Second, Seed: seed})
			for range 50 {
				start := time.Now()
				call(t, s, "")
				took = append(took, time.Since(start))
				assert.InDelta(t, 1120*ms, time.Since(start), float64(20*ms))
			}
		})
		return took
	}
	first := trips(1)
	assert.Equal(t, first, trips(1))
	assert.NotEqual(t, first, trips(2))
}
