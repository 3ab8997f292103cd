package recipes

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	miniocredentials "github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func newMinIO(endpoint string, opts minio.Options, settings polite.Config) (*minio.Client, error) {
	// Unlike net/http's, this transport leaves gzipped objects as they are stored.
	base, err := minio.DefaultTransport(opts.Secure)
	if err != nil {
		return nil, err
	}
	settings.Base = withoutRetryAfter{cmp.Or[http.RoundTripper](opts.Transport, base)}
	// Only minio-go can rewind an upload or see an error inside a 200, so polite only paces.
	settings.Default.MaxAttempts = 1
	if opts.Transport, err = polite.New(settings); err != nil {
		return nil, err
	}
	return minio.New(endpoint, &opts)
}

// withoutRetryAfter hides the minute that MinIO asks for, though it has room as soon as a call ends.
type withoutRetryAfter struct{ next http.RoundTripper }

func (t withoutRetryAfter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		resp.Header.Del("Retry-After")
	}
	return resp, err
}

func minioAt(t *testing.T, url string, tries int) *minio.Client {
	opts := minio.Options{Creds: miniocredentials.NewStaticV4("test", "test", ""), Region: region, MaxRetries: tries}
	client, err := newMinIO(strings.TrimPrefix(url, "http://"), opts, polite.Config{})
	require.NoError(t, err)
	return client
}

// minioBusy is the answer of a server with MINIO_API_REQUESTS_MAX=3.
func minioBusy(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Retry-After", "60")
	w.Header().Set("X-RateLimit-Limit", "3")
	w.Header().Set("X-RateLimit-Remaining", "0")
	s3Error(http.StatusTooManyRequests, "TooManyRequests")(w, req)
}

func object(content string, header ...string) http.HandlerFunc {
	return reply(http.StatusOK, content, append(header, "Last-Modified", time.Now().UTC().Format(http.TimeFormat))...)
}

func download(ctx context.Context, client *minio.Client) (string, error) {
	body, _, _, err := minio.Core{Client: client}.GetObject(ctx, "bucket", "key", minio.GetObjectOptions{})
	if err != nil {
		return "", err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	return string(content), err
}

func TestMinIOJobDoesNotSitOutTheMinute(t *testing.T) {
	t.Parallel()
	const workers, each, room = 12, 5, 3
	var inFlight atomic.Int32
	server := serve(t, minioBusy, func(w http.ResponseWriter, req *http.Request) {
		defer inFlight.Add(-1)
		if inFlight.Add(1) > room {
			minioBusy(w, req)
			return
		}
		time.Sleep(20 * time.Millisecond)
		object("content")(w, req)
	})
	client := minioAt(t, server.url, 0)
	ctx, cancel := context.WithTimeout(t.Context(), 55*time.Second)
	defer cancel()

	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range each {
				_, err := download(ctx, client)
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
}

func TestMinIOLongUploadIsCured(t *testing.T) {
	t.Parallel()
	content := bytes.Repeat([]byte("content "), 200_000)
	server := serve(t, minioBusy, s3Error(http.StatusBadRequest, "RequestTimeout"), hangUp, reply(http.StatusOK, ""))
	_, err := minioAt(t, server.url, 0).PutObject(t.Context(), "bucket", "key", bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	require.NoError(t, err)
	require.Equal(t, 4, server.count())
	assert.Greater(t, len(server.attempts()[3].body), len(content), "it is all there, with a signature for each chunk")
}

func TestMinIOLoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	for _, trouble := range []http.HandlerFunc{minioBusy, s3Error(http.StatusInternalServerError, "InternalError"), hangUp} {
		server := serve(t, trouble)
		_, err := download(t.Context(), minioAt(t, server.url, 2))
		assert.Error(t, err)
		assert.Equal(t, 2, server.count())
	}
}

func TestMinIOObjectIsNotUnzipped(t *testing.T) {
	t.Parallel()
	got, err := download(t.Context(), minioAt(t, serve(t, object("as stored", "Content-Encoding", "gzip")).url, 0))
	require.NoError(t, err)
	assert.Equal(t, "as stored", got)
}
