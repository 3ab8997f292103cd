package politeotel_test

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

func TestInferredScopesMakeNoSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		r := newRig(t, 0).start(api(func(*http.Request) (*http.Response, error) {
			calls++
			return reply(200, "RateLimit", "remaining=50, reset=600, limit="+strconv.Itoa(100+calls)), nil
		}), polite.Policy{})
		lines := func(tenants int) int {
			for i := range tenants {
				r.get(apiURL, strconv.Itoa(i))
			}
			return strings.Count(r.page(), "\n")
		}

		few := lines(3)
		assert.Equal(t, few, lines(300))
		assert.Equal(t, series{`polite_reason="scope",` + server: 1}, r.scrape("polite_limits_learned_total"))
	})
}

func TestCallInAScopeIsActiveOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(api(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Authorization") == "busy" {
				return reply(429, "Retry-After", "60"), nil
			}
			time.Sleep(time.Second)
			return reply(200), nil
		}), polite.Policy{MaxAttempts: 1})
		r.get(apiURL, "busy")
		var calls sync.WaitGroup
		calls.Go(func() { r.get(apiURL, "busy") })
		calls.Go(func() { r.get(apiURL, "quiet") })
		synctest.Wait()

		assert.Equal(t, series{server: 1}, r.scrape("polite_request_active"))
		assert.Equal(t, series{server: 1}, r.scrape("polite_request_waiting"))
		assert.Positive(t, r.scrape("polite_holds_total")[`polite_reason="pause",`+server])

		calls.Wait()
		for range 3 {
			time.Sleep(100 * time.Second)
			r.get(apiURL, "quiet")
		}
		assert.Equal(t, series{`polite_reason="scope",` + server: 1}, r.scrape("polite_limits_forgotten_total"))
	})
}
