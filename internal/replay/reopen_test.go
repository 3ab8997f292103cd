package replay

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rewinding returns a request whose readers are all r, as go-retryablehttp's are.
func rewinding(r io.ReadSeeker) *http.Request {
	return &http.Request{Body: io.NopCloser(r), GetBody: func() (io.ReadCloser, error) {
		_, err := r.Seek(0, io.SeekStart)
		return io.NopCloser(r), err
	}}
}

// A slow is a seeker whose first Read takes a while, and is not ended by Close.
type slow struct {
	io.ReadSeeker
	delay time.Duration
}

func (s *slow) Read(p []byte) (int, error) {
	delay := s.delay
	s.delay = 0
	time.Sleep(delay)
	return s.ReadSeeker.Read(p)
}

func fileWith(t *testing.T, content string) *os.File {
	name := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	f, err := os.Open(name)
	require.NoError(t, err)
	return f
}

// everyKind returns a request with content for each way of sending it again.
func everyKind(t *testing.T, content string) map[string]*http.Request {
	skipped := fileWith(t, "header"+content)
	_, err := skipped.Seek(int64(len("header")), io.SeekStart)
	require.NoError(t, err)
	return map[string]*http.Request{
		"buffer":           {Body: io.NopCloser(bytes.NewBufferString(content))},
		"bytes":            {Body: io.NopCloser(bytes.NewReader([]byte(content)))},
		"shared string":    rewinding(strings.NewReader(content)),
		"shared seeker":    rewinding(&slow{ReadSeeker: strings.NewReader(content)}),
		"GetBody":          {Body: text(content), GetBody: func() (io.ReadCloser, error) { return text(content), nil }},
		"file":             {Body: fileWith(t, content)},
		"file with length": {Body: fileWith(t, content), ContentLength: int64(len(content))},
		"end of a file":    {Body: skipped},
		"section":          {Body: io.NopCloser(io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))))},
	}
}

func TestEveryAttemptGetsTheWholeBody(t *testing.T) {
	for _, size := range []int{10, MaxCopy + 10} {
		content := string(noise(size))
		for name, req := range everyKind(t, content) {
			b := bodyOf(req)
			first := next(t, &b)
			_, err := first.Read(make([]byte, 3))
			require.NoError(t, err)
			for range 2 {
				require.True(t, b.Replayable(t.Context()), name)
				later := next(t, &b)
				_, _ = first.Read(make([]byte, 3)) // as after an early answer
				assert.True(t, content == readAll(t, later), "%s of %d bytes", name, size)
				later.Close()
			}
			first.Close()
			b.Close()
			if f, ok := req.Body.(*os.File); ok {
				assert.ErrorIs(t, f.Close(), os.ErrClosed, name)
			}
		}
	}
}

func TestLookingTakesNothingFromAnAttempt(t *testing.T) {
	const content = "0123456789"
	kinds := everyKind(t, content)
	kinds["stream with length"] = &http.Request{Body: text(content), ContentLength: int64(len(content))}
	for name, req := range kinds {
		b := bodyOf(req)
		for range 2 {
			for limit, want := range map[int]string{4: "0123", 10: content, 2 * MaxCopy: content} {
				start, whole := b.Start(t.Context(), limit)
				assert.Equal(t, want, string(start), name)
				assert.Equal(t, want == content, whole, name)
			}
			view := b.View(req)
			assert.Equal(t, content, readAll(t, view.Body), name)
			view.Body.Close()

			attempt := next(t, &b)
			start := make([]byte, 3)
			_, err := io.ReadFull(attempt, start)
			require.NoError(t, err)
			b.Start(t.Context(), 100)
			assert.Equal(t, content, string(start)+readAll(t, attempt), name)
			attempt.Close()
		}
		b.Close()
	}
}

func TestStartDoesNotWaitForAStreamOfUnknownLength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, w := piped("abc")
		b := bodyOf(&http.Request{Body: src})
		start, whole := b.Start(t.Context(), 100)
		assert.Empty(t, start)
		assert.False(t, whole)
		assert.Zero(t, src.read.Load())

		go finish(w)
		assert.Equal(t, "abcdef", readAll(t, next(t, &b)))
		start, whole = b.Start(t.Context(), 100)
		assert.Equal(t, "abcdef", string(start))
		assert.True(t, whole)
	})
}

func TestViewOfALongBodyEndsInAnError(t *testing.T) {
	content := string(noise(2 * MaxCopy))
	kinds := everyKind(t, content)
	kinds["stream"] = &http.Request{Body: text(content)}
	kinds["stream with length"] = &http.Request{Body: text(content), ContentLength: 2 * MaxCopy}
	for name, req := range kinds {
		b := bodyOf(req)
		seen, err := io.ReadAll(b.View(req).Body)
		assert.ErrorIs(t, err, errUnseen, name)
		assert.True(t, content[:MaxCopy] == string(seen), name)
		attempt := next(t, &b)
		assert.True(t, content == readAll(t, attempt), name)
		attempt.Close()
		b.Close()
	}
}

func TestRetryWaitsForAReadInProgress(t *testing.T) {
	for delay, want := range map[time.Duration]error{time.Second: nil, time.Hour: errInUse} {
		synctest.Test(t, func(t *testing.T) {
			defer time.Sleep(delay)
			req := rewinding(&slow{strings.NewReader("abcdef"), delay})
			b := bodyOf(req)
			next(t, &b).Close()
			resent, err := b.GetBody(req.GetBody)() // as net/http does
			require.NoError(t, err)
			go func() { _, _ = resent.Read(make([]byte, 3)) }()
			synctest.Wait()
			assert.True(t, b.InUse())

			began := time.Now()
			second, err := b.Next(t.Context())
			assert.Equal(t, min(delay, recallWait), time.Since(began))
			require.ErrorIs(t, err, want)
			if err == nil {
				assert.Equal(t, "abcdef", readAll(t, second))
			}
		})
	}
}

func TestChangedFileIsNotSentWhole(t *testing.T) {
	for _, changed := range []string{"abcxef", "abc", "abcdefg"} {
		f := fileWith(t, "abcdef")
		b := bodyOf(&http.Request{Body: f})
		assert.Equal(t, "abcdef", readAll(t, next(t, &b)))
		require.NoError(t, os.WriteFile(f.Name(), []byte(changed), 0o600))
		second := next(t, &b)
		_, err := io.ReadAll(second)
		assert.ErrorIs(t, err, errChanged, changed)
		second.Close()
		b.Close()
	}
}

func TestFileStaysOpenForAnUploadThatOutlivesTheCall(t *testing.T) {
	f := fileWith(t, "abc")
	b := bodyOf(&http.Request{Body: f})
	attempt := next(t, &b)
	b.Close()
	assert.Equal(t, "abc", readAll(t, attempt))
	attempt.Close()
	assert.ErrorIs(t, f.Close(), os.ErrClosed)
}

func TestPipeIsCopiedThoughItIsAFile(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = w.WriteString("abc")
	require.NoError(t, err)
	require.NoError(t, w.Close())
	b := bodyOf(&http.Request{Body: r})
	defer b.Close()
	next(t, &b).Close()
	require.True(t, b.Replayable(t.Context()))
	assert.Equal(t, "abc", readAll(t, next(t, &b)))
}
