//go:build slow

package polite_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestPastTheCapIdleQuotasGoBeforePausedOnes(t *testing.T) {
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
		if req.URL.Path == "/refused" {
			resp.StatusCode, resp.Header = http.StatusTooManyRequests, headerOf("Retry-After: 1000")
		}
		return resp, nil
	})
	underConfig(t, polite.Config{Base: base}, func(r *rig) {
		require.NoError(r, r.Update(polite.Config{})) // no record of events
		for i := range 100 {
			r.do(r.ctx, fmt.Sprintf("https://paused%d.test/refused", i))
		}
		for i := range 250_000 {
			resp, err := r.RoundTrip(r.request(r.ctx, fmt.Sprintf("https://idle%d.test/", i), nil))
			require.NoError(r, err)
			resp.Body.Close()
		}
		assert.LessOrEqual(r, len(r.Snapshot()), 200_000)
		for i := range 100 {
			r.unsent(r.do(r.ctx, fmt.Sprintf("https://paused%d.test/", i)), 0)
		}
	})
}
