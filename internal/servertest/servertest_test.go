package servertest

import (
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNginx(t *testing.T) {
	for limit, want := range map[LimitReq][]int{
		{PerSecond: 1}:                        {200, 503, 503, 503},
		{PerSecond: 1, Burst: 2, Status: 429}: {200, 200, 200, 429},
	} {
		url := Nginx(t, limit)
		var got []int
		for range want {
			resp, err := http.Get(url + "/any/path")
			require.NoError(t, err)
			resp.Body.Close()
			got = append(got, resp.StatusCode)
		}
		assert.Equal(t, want, got, "%+v", limit)
	}
}

// ending records how a test was ended.
type ending struct {
	testing.TB
	how string
}

func (e *ending) Skipf(format string, args ...any)  { e.end("skip: "+format, args) }
func (e *ending) Fatalf(format string, args ...any) { e.end("fail: "+format, args) }

func (e *ending) end(format string, args []any) {
	e.how = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestLookPathWithoutTheProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for ci, want := range map[string]string{
		"":     "skip: this test needs nginx on PATH",
		"true": "fail: this test needs nginx on PATH, and is not skipped when CI is set",
	} {
		t.Setenv("CI", ci)
		e := &ending{TB: t}
		var wg sync.WaitGroup
		wg.Go(func() { LookPath(e, "nginx") })
		wg.Wait()
		assert.Equal(t, want, e.how)
	}
}
