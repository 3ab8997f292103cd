package politeotel_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

type namedError string

func (namedError) Error() string       { return "named" }
func (e namedError) ErrorType() string { return string(e) }

func TestLabels(t *testing.T) {
	for _, tt := range []struct {
		event polite.Event
		want  string
	}{
		{polite.Event{Quota: polite.QuotaID{Host: "api.test:8443"}}, server + `,server_port="8443"`},
		{polite.Event{Quota: polite.QuotaID{Host: "[::1]:8443"}}, `server_address="::1",server_port="8443"`},
		{polite.Event{Quota: polite.QuotaID{Host: "[::1]"}}, `server_address="::1"`},
		{polite.Event{Quota: polite.QuotaID{Group: "shop", Route: "GET /a/{id}"}}, `polite_quota_group="shop",polite_quota_route="GET /a/{id}"`},
		{polite.Event{Quota: polite.QuotaID{Bucket: "caf\xe9"}}, "polite_quota_bucket=\"caf\uFFFD\""},
		{polite.Event{Method: "QUERY"}, `http_request_method="QUERY"`},
		{polite.Event{Method: "PROPFIND"}, `http_request_method="_OTHER"`},
		{polite.Event{Method: "get"}, `http_request_method="_OTHER"`},
		{polite.Event{Status: 304}, `http_response_status_code="304"`},
		{polite.Event{Status: 404}, `error_type="404",http_response_status_code="404"`},
		{polite.Event{Status: 999}, `error_type="_OTHER"`},
		{polite.Event{Err: &net.OpError{Err: os.ErrDeadlineExceeded}}, `error_type="timeout"`},
		{polite.Event{Err: fmt.Errorf("signing: %w", context.Canceled)}, `error_type="canceled"`},
		{polite.Event{Err: fmt.Errorf("signing: %w", &net.DNSError{})}, `error_type="*net.DNSError"`},
	} {
		t.Run(tt.want, func(t *testing.T) {
			r := newRig(t, 0)
			tt.event.Kind = polite.EventAttempt
			r.recorder.OnEvent(t.Context(), tt.event)
			assert.Equal(t, series{tt.want: 1}, r.scrape("polite_attempt_duration_seconds_count"))
		})
	}
}

func TestKnownMethodsCanBeReplaced(t *testing.T) {
	t.Setenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS", " PROPFIND, GET,")
	r := newRig(t, 0)
	for _, method := range []string{"PROPFIND", "GET", "POST", "PUT"} {
		r.recorder.OnEvent(t.Context(), polite.Event{Kind: polite.EventRetry, Method: method})
	}
	assert.Equal(t, series{
		`http_request_method="PROPFIND"`: 1,
		`http_request_method="GET"`:      1,
		`http_request_method="_OTHER"`:   2,
	}, r.scrape("polite_retries_total"))
}

func TestFirstValuesKeepTheirNames(t *testing.T) {
	r := newRig(t, 1)
	for _, quota := range []polite.QuotaID{
		{Host: "a", Route: "/x", Bucket: "p"},
		{Host: "a", Route: "/x", Bucket: "q"},
		{Host: "a", Route: "/y", Bucket: "p"},
		{Host: "b:8443", Route: "/x"},
		{Group: "c"},
		{Host: "a", Route: "/x", Bucket: "p"},
	} {
		r.recorder.OnEvent(t.Context(), polite.Event{Kind: polite.EventRetry, Quota: quota})
	}
	assert.Equal(t, series{
		`polite_quota_bucket="p",polite_quota_route="/x",server_address="a"`:          2,
		`polite_quota_bucket="_OTHER",polite_quota_route="/x",server_address="a"`:     1,
		`polite_quota_bucket="_OTHER",polite_quota_route="_OTHER",server_address="a"`: 1,
		`polite_quota_route="_OTHER",server_address="_OTHER"`:                         1,
		`server_address="_OTHER"`: 1,
	}, r.scrape("polite_retries_total"))
}

func TestEachLabelIsCappedAndNothingIsLost(t *testing.T) {
	const workers, each, limit = 4, 500, 100
	for name, event := range map[string]func(string) polite.Event{
		"hosts":   func(s string) polite.Event { return polite.Event{Quota: polite.QuotaID{Host: s}} },
		"groups":  func(s string) polite.Event { return polite.Event{Quota: polite.QuotaID{Group: s}} },
		"routes":  func(s string) polite.Event { return polite.Event{Quota: polite.QuotaID{Host: "a", Route: s}} },
		"buckets": func(s string) polite.Event { return polite.Event{Quota: polite.QuotaID{Host: "a", Bucket: s}} },
		"errors":  func(s string) polite.Event { return polite.Event{Err: namedError(s)} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			var wg sync.WaitGroup
			for w := range workers {
				wg.Go(func() {
					for i := range each {
						e := event(strconv.Itoa(w*each + i))
						e.Kind = polite.EventRetry
						r.recorder.OnEvent(t.Context(), e)
					}
				})
			}
			wg.Wait()
			retries := r.scrape("polite_retries_total")
			assert.Len(t, retries, limit+1)
			assert.EqualValues(t, workers*each, retries.sum())
		})
	}
}

func TestThePageStopsGrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := 0
		inventive := api(func(*http.Request) (*http.Response, error) {
			n++
			return reply(200,
				"X-RateLimit-Bucket", fmt.Sprint("bucket", n),
				"RateLimit-Policy", fmt.Sprintf(`"p";q=1000;qu="unit%d";w=600`, n),
				"RateLimit", `"p";r=900;t=600`), nil
		})
		r := newRig(t, 5).start(inventive, polite.Policy{Partition: polite.PartitionByHeader("Authorization")})
		linesAfter := func(from, to int) int {
			for i := from; i < to; i++ {
				for _, host := range []string{"api.test", fmt.Sprintf("host%d.test", i)} {
					_, err := r.do(t.Context(), fmt.Sprint("VERB", i), fmt.Sprintf("https://%s/%d", host, i), fmt.Sprint("tenant", i))
					require.NoError(t, err)
				}
			}
			return strings.Count(r.page(), "\n")
		}
		linesAfter(0, 20)
		assert.Equal(t, linesAfter(20, 40), linesAfter(40, 400))
		assert.Contains(t, r.page(), `polite_quota_unit="_OTHER"`)
	})
}

func TestNoSecretAndNoHashIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := true
		discord := api(func(req *http.Request) (*http.Response, error) {
			if failing {
				failing = false
				return nil, errors.New("cannot reach " + req.URL.String())
			}
			return reply(200, "X-RateLimit-Bucket", "messages", "X-RateLimit-Remaining", "4", "X-RateLimit-Reset-After", "600"), nil
		})
		r := newRig(t, 0).start(discord, polite.Policy{Partition: polite.PartitionByHeader("Authorization")})
		ctx, span := r.tracers.Tracer("test").Start(t.Context(), "job")
		_, err := r.do(ctx, http.MethodGet, "https://api.test/api/v10/channels/81384788765712384/messages?key=hunter2", "Bot hunter2")
		require.NoError(t, err)
		span.End()

		reported := r.page()
		for _, e := range r.spans.Ended()[0].Events() {
			reported += fmt.Sprint(attributesOf(e))
		}
		assert.Contains(t, reported, `polite_quota_remaining{polite_quota_bucket="messages",`)
		assert.Contains(t, reported, "error.type:*errors.errorString")
		assert.NotRegexp(t, "hunter2|channels|81384788765712384|[0-9a-f]{32}", reported)
		assert.Regexp(t, "[0-9a-f]{32}", r.transport.Snapshot()[0].Quota.Partition, "the form of a hash")
	})
}
