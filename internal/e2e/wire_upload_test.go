package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// uploadFile returns a file of random bytes, and its content.
func uploadFile(t *testing.T, size int) (name string, content []byte) {
	content = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	name = filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(name, content, 0o600))
	return name, content
}

// accepting answers 200 to an upload of want, and 400 to any other.
func accepting(want []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if got, err := io.ReadAll(req.Body); err != nil || !bytes.Equal(got, want) {
			w.WriteHeader(http.StatusBadRequest)
		}
	}
}

// A remoteFile's second read is still in progress when the answer comes.
type remoteFile struct {
	io.ReadSeeker
	reads   atomic.Int32
	stalled chan struct{}
}

func (f *remoteFile) Read(p []byte) (int, error) {
	switch n := f.reads.Add(1); {
	case n == 2:
		close(f.stalled)
		time.Sleep(100 * msec)
	case n > 2:
		time.Sleep(20 * msec) // so that a second upload would still be under way
	}
	return f.ReadSeeker.Read(p)
}

func TestFileIsNotRewoundWhileItIsRead(t *testing.T) {
	name, content := uploadFile(t, 256<<10)
	for answer, status := range map[string]string{
		"refused":    "429 Not now\r\nRetry-After-Ms: 1",
		"redirected": "307 Elsewhere\r\nLocation: /other",
	} {
		t.Run(answer, func(t *testing.T) {
			t.Parallel()
			file, err := os.Open(name)
			require.NoError(t, err)
			defer func() { assert.NoError(t, file.Close()) }()
			body := &remoteFile{ReadSeeker: file, stalled: make(chan struct{})}

			var arrived atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if arrived.Add(1) > 1 {
					accepting(content)(w, req)
					return
				}
				conn, _, err := http.NewResponseController(w).Hijack()
				if !assert.NoError(t, err) {
					return
				}
				defer func() { assert.NoError(t, conn.Close()) }()
				<-body.stalled
				_, _ = io.WriteString(conn, "HTTP/1.1 "+status+"\r\nContent-Length: 0\r\n\r\n")
				_, _ = io.Copy(io.Discard, conn)
			}))
			defer server.Close()

			plain := retryablehttp.NewClient()
			plain.Logger = nil
			client, err := polite.WrapRetryable(plain, polite.Config{})
			require.NoError(t, err)
			req, err := retryablehttp.NewRequest(http.MethodPut, server.URL, body)
			require.NoError(t, err)
			got, err := statusOf(client.Do(req))
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, got)
		})
	}
}

func TestLongFileIsSentAgain(t *testing.T) {
	name, content := uploadFile(t, 3<<20)
	var arrived atomic.Int32
	overBothProtocols(t, func(w http.ResponseWriter, req *http.Request) {
		if arrived.Add(1)%2 == 0 {
			accepting(content)(w, req)
			return
		}
		if req.ProtoMajor == 1 {
			_, _ = io.Copy(io.Discard, req.Body) // or a reset may hide the answer
		}
		wireRefuse(w, req, wireRefused)
	}, func(t *testing.T, server *httptest.Server) {
		for _, length := range []int{0, len(content)} {
			file, err := os.Open(name)
			require.NoError(t, err)
			req, err := http.NewRequest(http.MethodPost, server.URL, file)
			require.NoError(t, err)
			req.ContentLength = int64(length)

			status, err := statusOf(politeOver(t, server.Client().Transport, polite.Policy{}).Do(req))
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, status)
			closed := func() bool { _, err := file.Stat(); return err != nil }
			assert.Eventually(t, closed, 10*sec, msec)
		}
	})
}

func TestPartitionMayReadTheBody(t *testing.T) {
	const form = "tenant=acme"
	name := filepath.Join(t.TempDir(), "form")
	require.NoError(t, os.WriteFile(name, []byte(form), 0o600))
	hooks := []func(*http.Request) string{
		func(req *http.Request) string { return req.PostFormValue("tenant") },
		func(req *http.Request) string {
			defer req.Body.Close()
			body, _ := io.ReadAll(req.Body)
			return strings.TrimPrefix(string(body), "tenant=")
		},
	}
	overBothProtocols(t, accepting([]byte(form)), func(t *testing.T, server *httptest.Server) {
		for _, hook := range hooks {
			file, err := os.Open(name)
			require.NoError(t, err)
			for _, body := range []io.Reader{strings.NewReader(form), streamOf(form), file} {
				var tenant string
				partition := func(req *http.Request) string { tenant = hook(req); return tenant }
				client := politeOver(t, server.Client().Transport, polite.Policy{Partition: partition})
				status, err := statusOf(client.Post(server.URL, "application/x-www-form-urlencoded", body))
				require.NoError(t, err)
				assert.Equal(t, http.StatusOK, status, "%T", body)
				assert.Equal(t, "acme", tenant, "%T", body)
			}
		}
	})
}
