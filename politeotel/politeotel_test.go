package politeotel_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/httpconv"

	"github.com/polite/polite"
	"github.com/polite/polite/politeotel"
	"github.com/polite/polite/politetest"
)

const (
	apiURL = "https://api.test/items"
	server = `server_address="api.test"`
)

func TestRefusalAndRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(script(reply(429, "Retry-After", "20"), reply(200)), polite.Policy{Learning: polite.LearnOff})
		start := time.Now()
		r.get(apiURL)

		const refused = `error_type="429",http_request_method="GET",http_response_status_code="429",`
		assert.Equal(t, series{
			refused + server: 1,
			`http_request_method="GET",http_response_status_code="200",` + server: 1,
		}, r.scrape("polite_attempt_duration_seconds_count"))
		assert.Equal(t, series{refused + server: 1}, r.scrape("polite_refusals_total"))
		assert.Equal(t, series{refused + `polite_reason="refusal",` + server: 1}, r.scrape("polite_retries_total"))
		assert.Equal(t, series{
			`http_request_method="GET",polite_reason="pause",` + server: time.Since(start).Seconds(),
		}, r.scrape("polite_wait_duration_seconds_sum"))
		assert.Empty(t, r.scrape("polite_give_ups_total"))
	})
}

func TestWaitNamesItsBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		github := politetest.New(politetest.Config{Limit: 1, Window: time.Minute, Dialect: politetest.GitHub})
		r := newRig(t, 0).start(github, polite.Policy{})
		r.get(apiURL)
		r.get(apiURL)
		assert.Contains(t, r.scrape("polite_wait_duration_seconds_count"),
			`http_request_method="GET",polite_quota_bucket="core",polite_reason="quota",`+server)
	})
}

func TestCountsAgreeWithTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 60
		limited := politetest.New(politetest.Config{Limit: 10, Dialect: politetest.RetryAfter, Latency: 40 * time.Millisecond})
		r := newRig(t, 0).start(limited, polite.Policy{})
		var waited time.Duration
		for range calls {
			resp, err := r.do(t.Context(), http.MethodGet, apiURL)
			require.NoError(t, err)
			waited += polite.StatsOf(resp).Waited
		}

		refused := limited.Counts().Refused
		require.Positive(t, refused)
		assert.EqualValues(t, refused, r.scrape("polite_refusals_total").sum())
		assert.EqualValues(t, calls+refused, r.scrape("polite_attempt_duration_seconds_count").sum())
		assert.InDelta(t, 0.04*float64(calls+refused), r.scrape("polite_attempt_duration_seconds_sum").sum(), 1e-6)
		assert.InDelta(t, waited.Seconds(), r.scrape("polite_wait_duration_seconds_sum").sum(), 1e-6)
	})
}

func TestGiveUpIsCountedAfterItsContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0).start(admitting(), polite.Policy{Rates: []polite.Rate{polite.PerMinute(1)}})
		r.get(apiURL)

		hurried, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		_, err := r.do(hurried, http.MethodGet, apiURL)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		dropped, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = r.do(dropped, http.MethodGet, apiURL)
		require.ErrorIs(t, err, context.Canceled)

		assert.Equal(t, series{
			`error_type="timeout",http_request_method="GET",polite_reason="deadline",` + server:  1,
			`error_type="canceled",http_request_method="GET",polite_reason="canceled",` + server: 1,
		}, r.scrape("polite_give_ups_total"))
	})
}

func TestStoreEventsAndFutureKinds(t *testing.T) {
	r := newRig(t, 0)
	ctx, span := r.tracers.Tracer("test").Start(t.Context(), "job")
	quota := polite.QuotaID{Host: "api.test"}
	r.recorder.OnEvent(ctx, polite.Event{Kind: polite.EventStoreDown, Quota: quota, Err: context.DeadlineExceeded})
	r.recorder.OnEvent(ctx, polite.Event{Kind: polite.EventStoreUp, Quota: quota})
	r.recorder.OnEvent(ctx, polite.Event{Kind: "not-yet-invented", Quota: quota})
	span.End()

	assert.Equal(t, series{`error_type="timeout",` + server: 1}, r.scrape("polite_store_failures_total"))
	assert.Equal(t, []string{"polite.store_down", "polite.store_up", "polite.not_yet_invented"}, eventNames(r.spans.Ended()[0]))
}

// The names and units are as permanent as the Go API: dashboards depend on them.
func TestInstruments(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	otel.SetMeterProvider(provider)
	t.Cleanup(func() { otel.SetMeterProvider(noop.NewMeterProvider()) })

	recorder, err := politeotel.New(politeotel.Config{})
	require.NoError(t, err)
	transport, err := polite.New(polite.Config{
		Base:    admitting("RateLimit", "limit=10, remaining=9, reset=600"),
		Default: polite.Policy{Rates: []polite.Rate{polite.PerSecond(1)}},
	})
	require.NoError(t, err)
	_, err = recorder.Observe(transport)
	require.NoError(t, err)
	(&rig{t: t, client: &http.Client{Transport: transport}}).get(apiURL)
	for _, kind := range []polite.EventKind{
		polite.EventWait, polite.EventAttempt, polite.EventRefusal, polite.EventRetry, polite.EventGiveUp, polite.EventStoreDown,
	} {
		recorder.OnEvent(t.Context(), polite.Event{Kind: kind})
	}
	standard, err := httpconv.NewClientRequestDuration(provider.Meter("conventions"))
	require.NoError(t, err)
	standard.Inst().Record(t.Context(), 1)

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	units, bounds := map[string]string{}, map[string][]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			if h, ok := m.Data.(metricdata.Histogram[float64]); ok {
				bounds[m.Name] = h.DataPoints[0].Bounds
			}
			if scope.Scope.Name == "github.com/polite/polite/politeotel" {
				assert.Equal(t, semconv.SchemaURL, scope.Scope.SchemaURL)
				units[m.Name] = m.Unit
			}
		}
	}
	assert.Equal(t, map[string]string{
		"polite.wait.duration":    "s",
		"polite.attempt.duration": "s",
		"polite.refusals":         "{refusal}",
		"polite.retries":          "{retry}",
		"polite.give_ups":         "{request}",
		"polite.store.failures":   "{failure}",
		"polite.request.waiting":  "{request}",
		"polite.request.active":   "{request}",
		"polite.quota.pace":       "{request}/s",
		"polite.quota.hold":       "s",
		"polite.quota.remaining":  "{unit}",
		"polite.quota.reset":      "s",
	}, units)
	assert.Equal(t, bounds[standard.Name()], bounds["polite.attempt.duration"])
}

// brokenProvider's meter makes no counter and no gauge, if it is set not to.
type brokenProvider struct {
	noop.MeterProvider
	meter brokenMeter
}

func (p brokenProvider) Meter(string, ...metric.MeterOption) metric.Meter { return p.meter }

type brokenMeter struct {
	noop.Meter
	counterErr, gaugeErr error
}

func (m brokenMeter) Int64Counter(string, ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return noop.Int64Counter{}, m.counterErr
}

func (m brokenMeter) Float64ObservableGauge(string, ...metric.Float64ObservableGaugeOption) (metric.Float64ObservableGauge, error) {
	return noop.Float64ObservableGauge{}, m.gaugeErr
}

func TestErrorsNameTheirCause(t *testing.T) {
	_, err := politeotel.New(politeotel.Config{MaxLabelValues: -1})
	assert.ErrorContains(t, err, "MaxLabelValues")

	broken := errors.New("broken")
	_, err = politeotel.New(politeotel.Config{MeterProvider: brokenProvider{meter: brokenMeter{counterErr: broken}}})
	assert.ErrorIs(t, err, broken)
	assert.ErrorContains(t, err, "polite.refusals")

	recorder, err := politeotel.New(politeotel.Config{MeterProvider: brokenProvider{meter: brokenMeter{gaugeErr: broken}}})
	require.NoError(t, err)
	_, err = recorder.Observe(new(polite.Transport))
	assert.ErrorIs(t, err, broken)
	_, err = recorder.Observe(nil)
	assert.ErrorContains(t, err, "nil")
}

func BenchmarkOnEvent(b *testing.B) {
	r := newRig(b, 0)
	e := polite.Event{Kind: polite.EventAttempt, Quota: polite.QuotaID{Host: "api.test"}, Method: http.MethodGet, Attempt: 1, Status: 200}
	b.ReportAllocs()
	for b.Loop() {
		r.recorder.OnEvent(b.Context(), e)
	}
}
