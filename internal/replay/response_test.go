package replay

import (
	"io"
	"net/http"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPeekLeavesTheWholeBody(t *testing.T) {
	data := string(noise(20_000))
	for _, limit := range []int{0, 1, minRead, len(data) - 1, len(data), len(data) + 1} {
		src := text(data)
		resp := &http.Response{Body: src}
		Peek(resp, limit, time.Minute, func(start io.Reader) {
			assert.NoError(t, iotest.TestReader(start, []byte(data[:min(limit, len(data))])))
		})
		assert.LessOrEqual(t, src.read.Load(), int64(limit))
		assert.NoError(t, iotest.TestReader(resp.Body, []byte(data)))
		assert.Zero(t, src.closes.Load())
		resp.Body.Close()
		assert.EqualValues(t, 1, src.closes.Load())
	}
}

func TestPeekWithoutReadingChangesNothing(t *testing.T) {
	src := text("abc")
	resp := &http.Response{Body: src}
	var retained io.Reader
	Peek(resp, 10, time.Minute, func(start io.Reader) { retained = start })
	assert.Empty(t, readAll(t, retained))
	assert.Same(t, src, resp.Body)
	assert.Zero(t, src.read.Load())
}

func TestPeekKeepsTheError(t *testing.T) {
	// This reader fails once, on its second Read.
	resp := &http.Response{Body: &source{r: iotest.TimeoutReader(text("abc"))}}
	check := func(r io.Reader) {
		got, err := io.ReadAll(r)
		assert.Equal(t, "abc", string(got))
		assert.Same(t, iotest.ErrTimeout, err)
	}
	Peek(resp, 10, time.Minute, check)
	check(resp.Body)
}

func TestPeekSurvivesAPanic(t *testing.T) {
	resp := &http.Response{Body: text("abcdef")}
	assert.PanicsWithValue(t, "abc", func() {
		Peek(resp, 3, time.Minute, func(start io.Reader) { panic(readAll(t, start)) })
	})
	assert.Equal(t, "abcdef", readAll(t, resp.Body))
}

// The bubble fails if a goroutine is left behind.
func TestPeekAtAStalledBody(t *testing.T) {
	for _, resumes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			src, w := piped("ab")
			time.AfterFunc(700*time.Millisecond, func() { _, _ = io.WriteString(w, "c") })
			resp := &http.Response{Body: src}
			begin := time.Now()
			Peek(resp, 10, time.Second, func(start io.Reader) {
				assert.Equal(t, "abc", readAll(t, start))
				assert.Empty(t, readAll(t, start))
			})
			assert.Equal(t, time.Second, time.Since(begin))
			if resumes {
				time.AfterFunc(time.Hour, func() { finish(w) })
				assert.Equal(t, "abcdef", readAll(t, resp.Body))
			}
			resp.Body.Close()
		})
	}
}

func TestKeep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, _ := piped("ab")
		for name, c := range map[string]struct {
			src  *source
			want string
			errs []error
			took time.Duration
		}{
			"short":   {text("ab"), "ab", nil, 0},
			"fits":    {text("abcd"), "abcd", nil, 0},
			"long":    {text("abcdefgh"), "abcd", []error{io.ErrUnexpectedEOF}, 0},
			"stalled": {stalled, "ab", []error{io.ErrUnexpectedEOF}, time.Second},
			"broken":  {&source{r: iotest.TimeoutReader(text("ab"))}, "ab", []error{io.ErrUnexpectedEOF, iotest.ErrTimeout}, 0},
		} {
			resp := &http.Response{Body: c.src}
			start := time.Now()
			Keep(resp, 4, time.Second)
			assert.Equal(t, c.took, time.Since(start), name)

			got, err := io.ReadAll(resp.Body)
			assert.Equal(t, c.want, string(got), name)
			assert.Equal(t, c.errs == nil, err == nil, name)
			for _, want := range c.errs {
				assert.ErrorIs(t, err, want, name)
			}
			require.NoError(t, resp.Body.Close())
			assert.EqualValues(t, 1, c.src.closes.Load(), name)
		}
	})
}

func TestKeepAfterAStalledPeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, w := piped("abc")
		resp := &http.Response{Body: src}
		time.AfterFunc(1500*time.Millisecond, func() { finish(w) })
		Peek(resp, 10, time.Second, func(start io.Reader) { readAll(t, start) })
		Keep(resp, 10, time.Second)
		assert.Equal(t, "abcdef", readAll(t, resp.Body))
		assert.EqualValues(t, 1, src.closes.Load())
	})
}

func TestEmptyBodiesAndUpgradesAreFree(t *testing.T) {
	for _, resp := range []*http.Response{{}, {Body: http.NoBody}, {StatusCode: http.StatusSwitchingProtocols, Body: text("abc")}} {
		body, buf := resp.Body, make([]byte, 1)
		var end error
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			Peek(resp, 10, time.Second, func(start io.Reader) { _, end = start.Read(buf) })
			Keep(resp, 10, time.Second)
		}))
		assert.Equal(t, io.EOF, end)
		assert.True(t, body == resp.Body)
	}
}
