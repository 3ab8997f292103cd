package politeotel_test

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/polite/polite"
)

// spanPerCall gives each call one span, which includes its waits and retries.
func spanPerCall(cfg polite.Config, opts ...otelhttp.Option) (*http.Client, error) {
	transport, err := polite.New(cfg)
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: otelhttp.NewTransport(transport, opts...)}, nil
}

// spanPerAttempt gives each attempt a span, which excludes all waiting.
func spanPerAttempt(cfg polite.Config, opts ...otelhttp.Option) (*http.Client, error) {
	return polite.Wrap(&http.Client{Transport: otelhttp.NewTransport(nil, opts...)}, cfg)
}

// tracedWrite makes, within a span named "job", a write that is refused once.
// It returns the spans in the order they ended, and the headers of each attempt.
func tracedWrite(t *testing.T, layer func(polite.Config, ...otelhttp.Option) (*http.Client, error)) (*rig, []sdktrace.ReadOnlySpan, []http.Header) {
	var mu sync.Mutex
	var seen []http.Header
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if seen = append(seen, req.Header); len(seen) == 1 {
			w.Header().Set("Retry-After-Ms", "200")
			http.Error(w, "slow down", http.StatusTooManyRequests)
		}
	}))
	defer srv.Close()

	r := newRig(t, 0)
	var err error
	r.client, err = layer(polite.Config{OnEvent: r.recorder.OnEvent},
		otelhttp.WithTracerProvider(r.tracers), otelhttp.WithMeterProvider(r.meters), otelhttp.WithPropagators(propagation.TraceContext{}))
	require.NoError(t, err)
	ctx, job := r.tracers.Tracer("test").Start(t.Context(), "job")
	resp, err := r.do(ctx, http.MethodPost, srv.URL)
	require.NoError(t, err)
	job.End()

	mu.Lock()
	defer mu.Unlock()
	require.Len(t, seen, 2)
	assert.Equal(t, 2, polite.StatsOf(resp).Attempts)
	assert.NotEmpty(t, seen[0].Get("Idempotency-Key"))
	assert.Equal(t, seen[0].Get("Idempotency-Key"), seen[1].Get("Idempotency-Key"))
	assert.EqualValues(t, 2, r.scrape("polite_attempt_duration_seconds_count").sum())
	return r, r.spans.Ended(), seen
}

func eventsOfOneRetry() []string {
	return []string{"polite.attempt", "polite.refusal", "polite.retry", "polite.wait", "polite.attempt"}
}

func TestOtelhttpAround(t *testing.T) {
	r, spans, seen := tracedWrite(t, spanPerCall)
	require.Len(t, spans, 2)
	call, job := spans[0], spans[1]
	assert.Equal(t, eventsOfOneRetry(), eventNames(call))
	assert.Empty(t, job.Events())
	for _, header := range seen {
		assert.Contains(t, header.Get("Traceparent"), call.SpanContext().SpanID().String())
	}
	assert.EqualValues(t, 1, r.scrape("http_client_request_duration_seconds_count").sum())

	// The two instrumentations can be joined on the conventions' attributes.
	theirs := attributesOf(sdktrace.Event{Attributes: call.Attributes()})
	ours := attributesOf(call.Events()[4])
	for _, key := range []string{"server.address", "server.port", "http.request.method", "http.response.status_code"} {
		assert.NotEmpty(t, ours[key], key)
		assert.Equal(t, theirs[key], ours[key], key)
	}
}

func TestOtelhttpBeneath(t *testing.T) {
	r, spans, seen := tracedWrite(t, spanPerAttempt)
	require.Len(t, spans, 3)
	job := spans[2]
	assert.Equal(t, eventsOfOneRetry(), eventNames(job))
	for i, attempt := range spans[:2] {
		assert.Equal(t, job.SpanContext().SpanID(), attempt.Parent().SpanID())
		assert.Contains(t, seen[i].Get("Traceparent"), attempt.SpanContext().SpanID().String())
	}
	assert.False(t, spans[0].EndTime().After(job.Events()[3].Time), "the refused attempt's span must not include the wait")
	assert.EqualValues(t, 2, r.scrape("http_client_request_duration_seconds_count").sum())
}

func TestSpanEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1).start(script(reply(200), reply(503), reply(502)), polite.Policy{MaxFaults: 2})
		ctx, span := r.tracers.Tracer("test").Start(t.Context(), "job")
		_, err := r.do(ctx, http.MethodGet, "https://first.test") // adds no event, and fills the cap
		require.NoError(t, err)
		start := time.Now()
		_, err = r.do(polite.WithIdempotencyKey(ctx, "k"), "PURGE", apiURL)
		require.NoError(t, err)
		span.End()

		job := r.spans.Ended()[0]
		require.Equal(t, []string{"polite.attempt", "polite.retry", "polite.wait", "polite.attempt", "polite.give_up"}, eventNames(job))
		assert.Equal(t, map[string]string{
			"server.address":               "api.test",
			"http.request.method":          "_OTHER",
			"http.request.method_original": "PURGE",
			"http.request.resend_count":    "1",
			"http.response.status_code":    "502",
			"error.type":                   "502",
			"polite.reason":                "attempts",
		}, attributesOf(job.Events()[4]))

		wait := attributesOf(job.Events()[2])
		assert.Equal(t, "backoff", wait["polite.reason"])
		assert.NotContains(t, wait, "http.response.status_code")
		waited, err := time.ParseDuration(wait["polite.duration"] + "s")
		require.NoError(t, err)
		assert.InDelta(t, time.Since(start), waited, 1)
	})
}

func eventNames(span sdktrace.ReadOnlySpan) (names []string) {
	for _, e := range span.Events() {
		names = append(names, e.Name)
	}
	return names
}

func attributesOf(e sdktrace.Event) map[string]string {
	attrs := map[string]string{}
	for _, kv := range e.Attributes {
		attrs[string(kv.Key)] = kv.Value.String()
	}
	return attrs
}
