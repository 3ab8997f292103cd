package politeconfig_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func partition(t *testing.T, text string) func(*http.Request) string {
	return parse(t, "default:\n  partition: "+text).Default.Partition
}

func post(t *testing.T, body string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, "http://api.test/?a=1&Key=k%201", strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("X-Tenant", "acme")
	return req
}

func TestPartitions(t *testing.T) {
	const body = `{"messages": [{"model": "no"}], "user": {"id": 12345678901234567890}, "model": "m\/1", "beta": true}`
	for text, want := range map[string]string{
		"header:X-Tenant":    "acme",
		"'Header: x-tenant'": "acme",
		"header X-Tenant":    "acme",
		"{header: X-Tenant}": "acme",
		"header:X-Other":     "",
		"query:Key":          "k 1",
		"query:key":          "",
		"json:model":         "m/1",
		"JSON:$.model":       "m/1",
		"json:user.id":       "12345678901234567890",
		"json:beta":          "true",
		"json:user":          "",
		"json:id":            "",
		"json:model.name":    "",
		"none":               "",
	} {
		req := post(t, body)
		assert.Equal(t, want, partition(t, text)(req), text)
		left, err := io.ReadAll(req.Body)
		require.NoError(t, err)
		assert.Equal(t, body, string(left), text)
	}
}

func TestBodiesWithoutTheField(t *testing.T) {
	model := partition(t, "json:model")
	for _, body := range []string{"", "model=m", `["model", "m"]`, `{"a": }`, `{"model": "m`, `{"a":` + strings.Repeat("[", 1<<20)} {
		assert.Empty(t, model(post(t, body)), "%.20s", body)
	}

	req := post(t, `{"model": "m"}`)
	req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
	assert.Empty(t, model(req))

	stream := strings.NewReader(`{"model": "m"}`)
	assert.Empty(t, model(httptest.NewRequest(http.MethodPost, "/", stream)))
	assert.EqualValues(t, stream.Size(), stream.Len(), "a body that cannot be copied was read")
}

func TestOnlyTheFirstMiBIsSearched(t *testing.T) {
	model := partition(t, "json:model")
	after := func(n int) string { return `{"prompt": "` + strings.Repeat("a", n) + `", "model": "m"}` }
	assert.Equal(t, "m", model(post(t, after(1<<20-100))))

	long := strings.NewReader(after(4 << 20))
	req := post(t, "")
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(long), nil }
	assert.Empty(t, model(req))
	assert.EqualValues(t, 1<<20, long.Size()-int64(long.Len()))
}

func TestEachValueHasAQuotaAndEachBodyArrivesWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := parse(t, "default: {rates: 1/min, partition: json:model}")
		cfg.Base = politetest.New(politetest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
		})})
		transport, err := polite.New(cfg)
		require.NoError(t, err)

		wait := func(body string) time.Duration {
			start := time.Now()
			req := post(t, body)
			req.GetBody, req.ContentLength = nil, -1 // a stream
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			echo, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.True(t, body == string(echo), "the body changed")
			return time.Since(start)
		}
		assert.Zero(t, wait(`{"model": "a"}`))
		assert.Zero(t, wait(`{"model": "b"}`))
		assert.Zero(t, wait(`{"model": "c", "prompt": "`+strings.Repeat("a", 2<<20)+`"}`))
		assert.GreaterOrEqual(t, wait(`{"n": 2, "model": "a"}`), time.Minute)
	})
}
