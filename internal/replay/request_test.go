package replay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A source is a body that counts what is done to it.
type source struct {
	r            io.Reader
	read, closes atomic.Int64
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	s.read.Add(int64(n))
	return n, err
}

func (s *source) Close() error {
	s.closes.Add(1)
	if c, ok := s.r.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

func text(s string) *source { return &source{r: strings.NewReader(s)} }

// piped returns a source that yields start and then waits for the writer.
func piped(start string) (*source, *io.PipeWriter) {
	r, w := io.Pipe()
	return &source{r: struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(start), r), r}}, w
}

// finish ends a piped source with "def".
func finish(w *io.PipeWriter) {
	_, err := io.WriteString(w, "def")
	w.CloseWithError(err)
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func next(t *testing.T, b *Body) io.ReadCloser {
	t.Helper()
	r, err := b.Next(t.Context())
	require.NoError(t, err)
	return r
}

func readAll(t *testing.T, r io.Reader) string {
	t.Helper()
	all, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(all)
}

func TestNoBody(t *testing.T) {
	for want, b := range map[io.ReadCloser]Body{nil: {}, http.NoBody: bodyOf(&http.Request{Body: http.NoBody})} {
		for range 2 {
			assert.Equal(t, want, next(t, &b))
			assert.True(t, b.Replayable(t.Context()))
		}
		b.Close()
	}
}

func TestGetBody(t *testing.T) {
	src := text("abc")
	var failure error
	b := bodyOf(&http.Request{Body: src, GetBody: func() (io.ReadCloser, error) { return text("abc"), failure }})
	first := next(t, &b)
	assert.True(t, b.Replayable(t.Context()))
	assert.Equal(t, "abc", readAll(t, next(t, &b)))
	assert.Zero(t, src.read.Load())

	failure = errors.New("gone")
	_, err := b.Next(t.Context())
	assert.Same(t, failure, err)
	b.Close()
	first.Close()
	assert.EqualValues(t, 1, src.closes.Load())
}

func TestNoBodyOrABufferAllocatesNothing(t *testing.T) {
	post, err := http.NewRequest(http.MethodPost, "/", bytes.NewBufferString("abc"))
	require.NoError(t, err)
	for _, req := range []*http.Request{{}, post} {
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			b := bodyOf(req)
			_, _ = b.Next(t.Context())
			b.Close()
		}))
	}
}

func TestUnsentBodyIsClosedOnceAndUnread(t *testing.T) {
	for _, req := range []*http.Request{
		{},
		{ContentLength: MaxCopy + 1},
		{GetBody: func() (io.ReadCloser, error) { return text("abc"), nil }},
	} {
		src := text("abc")
		req.Body = src
		b := bodyOf(req)
		assert.True(t, b.Replayable(t.Context()))
		b.Close()
		b.Close()
		assert.EqualValues(t, 1, src.closes.Load())
		assert.Zero(t, src.read.Load())
	}
}

func TestKnownLongStreamIsUntouched(t *testing.T) {
	src := text("abc")
	b := bodyOf(&http.Request{Body: src, ContentLength: MaxCopy + 1})
	assert.Same(t, src, next(t, &b))
	assert.False(t, b.Replayable(t.Context()))
	_, err := b.Next(t.Context())
	assert.ErrorIs(t, err, errSpent)
}

// The first attempt stops anywhere, and may go on while the second is made.
func TestStreamReplaysWhateverTheFirstAttemptDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := noise(MaxCopy + 1)
		rnd := rand.New(rand.NewPCG(1, 2))
		for i := range 96 {
			size := []int{0, 1, minRead, 50_000, 50_000, MaxCopy, MaxCopy + 1, 3}[i%8]
			want, sent := data[:size], []int{0, rnd.IntN(size + 1), size}[rnd.IntN(3)]
			src := &source{r: bytes.NewReader(want)}
			if rnd.IntN(2) == 0 {
				src.r = iotest.DataErrReader(io.LimitReader(src.r, int64(size)))
			}
			b := bodyOf(&http.Request{Body: src, ContentLength: int64(rnd.IntN(2) * min(size, MaxCopy))})
			first := next(t, &b)
			start := make([]byte, sent)
			_, err := io.ReadFull(first, start)
			require.NoError(t, err)

			var base sync.WaitGroup
			if rnd.IntN(2) == 0 {
				first.Close()
			} else {
				base.Go(func() {
					defer first.Close()
					rest, err := io.ReadAll(first)
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(want, append(start, rest...)), "round %d", i)
				})
			}
			require.Equal(t, size <= MaxCopy, b.Replayable(t.Context()), "round %d", i)
			if size <= MaxCopy {
				second, third := next(t, &b), next(t, &b)
				require.True(t, string(want) == readAll(t, third), "round %d", i)
				third.Close()
				b.Close()
				require.True(t, string(want) == readAll(t, second), "round %d", i)
			}
			b.Close()
			base.Wait()
			require.EqualValues(t, 1, src.closes.Load(), "round %d", i)
		}
	})
}

func TestStreamIsNotReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := text("abcdef")
		b := bodyOf(&http.Request{Body: src})
		_, err := next(t, &b).Read(make([]byte, 2))
		require.NoError(t, err)
		synctest.Wait()
		assert.EqualValues(t, 2, src.read.Load())
		_, err = b.Next(t.Context())
		assert.ErrorIs(t, err, errSpent, "a part is never replayed")
	})
}

func TestLongStreamDropsItsCopy(t *testing.T) {
	const size = 8 * MaxCopy
	b := bodyOf(&http.Request{Body: &source{r: io.LimitReader(rand.NewChaCha8([32]byte{}), size)}})
	n, err := io.Copy(io.Discard, next(t, &b))
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
	assert.Zero(t, cap(b.provider.(*stream).buf))
	assert.False(t, b.Replayable(t.Context()))
}

func TestBadStreamIsNotReplayable(t *testing.T) {
	for name, req := range map[string]*http.Request{
		"read error":       {Body: &source{r: io.MultiReader(text("abc"), iotest.ErrReader(assert.AnError))}},
		"under its length": {Body: text("abc"), ContentLength: 4},
		"over its length":  {Body: text("abc"), ContentLength: 2},
		"endless":          {Body: &source{r: rand.NewChaCha8([32]byte{})}},
	} {
		b := bodyOf(req)
		next(t, &b).Close()
		assert.False(t, b.Replayable(t.Context()), name)
		b.Close()
		src := req.Body.(*source)
		assert.EqualValues(t, 1, src.closes.Load(), name)
		assert.LessOrEqual(t, src.read.Load(), int64(MaxCopy+1), name)
	}
}

func TestStalledStreamEndsTheWait(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{time.Hour: time.Second, time.Millisecond: time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			src, _ := piped("abc")
			b := bodyOf(&http.Request{Body: src})
			next(t, &b).Close()
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			start := time.Now()
			assert.False(t, b.Replayable(ctx))
			assert.Equal(t, want, time.Since(start))
			b.Close()
			synctest.Wait()
			assert.EqualValues(t, 1, src.closes.Load())
		})
	}
}

func TestClosingAnAttemptEndsItsReadAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, w := piped("abc")
		b := bodyOf(&http.Request{Body: src})
		first := next(t, &b)
		time.AfterFunc(time.Minute, func() { first.Close() })
		_, err := io.ReadAll(first)
		require.ErrorIs(t, err, http.ErrBodyReadAfterClose)

		go finish(w)
		require.True(t, b.Replayable(t.Context()))
		assert.Equal(t, "abcdef", readAll(t, next(t, &b)))
	})
}

func TestUploadOutlivesTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, w := piped("abc")
		b := bodyOf(&http.Request{Body: src})
		first := next(t, &b)
		time.AfterFunc(time.Second, b.Close)
		time.AfterFunc(time.Minute, func() { finish(w) })
		assert.Equal(t, "abcdef", readAll(t, first))
		assert.Zero(t, src.closes.Load())
		first.Close()
		first.Close()
		assert.EqualValues(t, 1, src.closes.Load())
	})
}

func bodyOf(req *http.Request) (b Body) {
	b.Take(req)
	return b
}
