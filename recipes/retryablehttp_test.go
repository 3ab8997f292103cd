package recipes

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func migrate(old *retryablehttp.Client) (*retryablehttp.Client, error) {
	return polite.WrapRetryable(old, polite.Config{})
}

// oldClient returns a client as it might be before it is migrated.
func oldClient() *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax, client.RetryWaitMax = nil, 1, time.Millisecond
	return client
}

func bodyOf(t *testing.T, resp *http.Response) string {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func TestRetryableLoops(t *testing.T) {
	t.Parallel()
	swapTransport := func(old *retryablehttp.Client) (_ *retryablehttp.Client, err error) {
		old.HTTPClient, err = polite.Wrap(old.HTTPClient, polite.Config{})
		return old, err
	}
	for want, adopt := range map[int]func(*retryablehttp.Client) (*retryablehttp.Client, error){
		oldClient().RetryMax + 1: migrate, multiplied: swapTransport,
	} {
		t.Run(fmt.Sprint(want, " attempts"), func(t *testing.T) {
			t.Parallel()
			server := serve(t, reply(http.StatusBadGateway, "last"))
			client, err := adopt(oldClient())
			require.NoError(t, err)

			_, err = get(t.Context(), client.StandardClient(), server.url)
			assert.ErrorContains(t, err, "giving up after 2 attempt(s)")
			assert.Equal(t, want, server.count())
		})
	}
}

func TestRetryableWriteIsRepeatedOnlyWhenSafe(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusInternalServerError, "may have run"))
	old := oldClient()
	old.RetryMax, old.ErrorHandler = 4, retryablehttp.PassthroughErrorHandler
	client, err := migrate(old)
	require.NoError(t, err)

	resp, err := client.Post(server.url, "text/plain", []byte("order"))
	require.NoError(t, err)
	assert.Equal(t, "may have run", bodyOf(t, resp))
	server.assertRepeated(t, 2, "order")
}

// go-retryablehttp rewinds a file for each try, while net/http may still be
// sending it after an early answer.
func TestRetryableUploadIsIntact(t *testing.T) {
	t.Parallel()
	want := make([]byte, 1<<20)
	for i := range want {
		want[i] = byte(i / 4099)
	}
	for name, upload := range map[string]func(*retryablehttp.Client, string, io.ReadSeeker) (*http.Response, error){
		"its own request": func(c *retryablehttp.Client, url string, file io.ReadSeeker) (*http.Response, error) {
			return c.Post(url, "", file)
		},
		"standard request": func(c *retryablehttp.Client, url string, file io.ReadSeeker) (*http.Response, error) {
			req, _ := http.NewRequest(http.MethodPut, url, struct {
				io.ReadSeeker
				io.Closer
			}{file, http.NoBody})
			req.ContentLength = int64(len(want))
			return c.StandardClient().Do(req)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := &stallingFile{ReadSeeker: bytes.NewReader(want), stalled: make(chan struct{})}
			var refused atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if refused.Swap(true) {
					if got, _ := io.ReadAll(req.Body); !bytes.Equal(got, want) {
						_, _ = io.WriteString(w, "corrupt")
					}
					return
				}
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer func() { _ = conn.Close() }()
				<-file.stalled
				_, _ = io.WriteString(conn, "HTTP/1.1 429 x\r\nRetry-After-Ms: 1\r\nContent-Length: 0\r\n\r\n")
				_, _ = io.Copy(io.Discard, conn)
			}))
			defer server.Close()
			client, err := migrate(oldClient())
			require.NoError(t, err)

			resp, err := upload(client, server.URL, file)
			require.NoError(t, err)
			assert.Empty(t, bodyOf(t, resp))
		})
	}
}

// A stallingFile is on a network disk: its reads are slow, and the fifth slower.
type stallingFile struct {
	io.ReadSeeker
	reads   atomic.Int32
	stalled chan struct{}
}

func (f *stallingFile) Read(p []byte) (int, error) {
	time.Sleep(5 * time.Millisecond)
	if f.reads.Add(1) == 5 {
		close(f.stalled)
		time.Sleep(100 * time.Millisecond)
	}
	return f.ReadSeeker.Read(p)
}

func TestRetryableStandardClient(t *testing.T) {
	t.Parallel()
	server := serve(t, refuse(), reply(http.StatusOK, "done"))
	client, err := migrate(oldClient())
	require.NoError(t, err)

	resp, err := client.StandardClient().Post(server.url, "text/plain", io.MultiReader(strings.NewReader("stream")))
	require.NoError(t, err)
	assert.Equal(t, "done", bodyOf(t, resp))
	server.assertRepeated(t, 2, "stream")
	assert.Equal(t, 2, polite.StatsOf(resp).Attempts)
}

func TestRetryableFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, "{}"), func(url string, auth http.RoundTripper) error {
		old := oldClient()
		old.HTTPClient.Transport = auth
		client, err := migrate(old)
		require.NoError(t, err)
		_, err = get(t.Context(), client.StandardClient(), url)
		return err
	})
}
