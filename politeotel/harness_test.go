package politeotel_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/polite/polite"
	"github.com/polite/polite/politeotel"
)

// A rig is a transport that reports to the real SDK and its Prometheus exporter.
type rig struct {
	t            testing.TB
	registry     *prometheus.Registry
	meters       *sdkmetric.MeterProvider
	tracers      *sdktrace.TracerProvider
	spans        *tracetest.SpanRecorder
	recorder     *politeotel.Recorder
	transport    *polite.Transport
	registration metric.Registration
	client       *http.Client
}

// newRig returns a rig that is yet to be given its transport by start.
func newRig(t testing.TB, maxLabelValues int) *rig {
	r := &rig{t: t, registry: prometheus.NewPedanticRegistry(), spans: tracetest.NewSpanRecorder()}
	exporter, err := otelprom.New(otelprom.WithRegisterer(r.registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	require.NoError(t, err)
	// The SDK's own cap is off, so that it cannot stand in for ours.
	r.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter), sdkmetric.WithCardinalityLimit(0))
	r.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.recorder, err = politeotel.New(politeotel.Config{MeterProvider: r.meters, MaxLabelValues: maxLabelValues})
	require.NoError(t, err)
	return r
}

func (r *rig) start(base http.RoundTripper, policy polite.Policy) *rig {
	var err error
	r.transport, err = polite.New(polite.Config{Base: base, Default: policy, OnEvent: r.recorder.OnEvent})
	require.NoError(r.t, err)
	r.registration, err = r.recorder.Observe(r.transport)
	require.NoError(r.t, err)
	r.client = &http.Client{Transport: r.transport}
	return r
}

// do makes a call, with an Authorization header if one is given.
func (r *rig) do(ctx context.Context, method, url string, authorization ...string) (*http.Response, error) {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("{}") // or it would get no key
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	req.Header["Authorization"] = authorization
	resp, err := r.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp, err
}

func (r *rig) get(url string, authorization ...string) {
	_, err := r.do(r.t.Context(), http.MethodGet, url, authorization...)
	assert.NoError(r.t, err)
}

// page returns what Prometheus would be served.
func (r *rig) page() string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(r.t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

// series holds a metric's values by their labels, as the page spells them.
type series map[string]float64

func (r *rig) scrape(name string) series {
	found := series{}
	for line := range strings.Lines(r.page()) {
		if rest, ok := strings.CutPrefix(line, name+"{"); ok {
			end := strings.LastIndex(rest, "} ")
			value, err := strconv.ParseFloat(strings.TrimSpace(rest[end+1:]), 64)
			require.NoError(r.t, err)
			found[rest[:end]] = value
		}
	}
	return found
}

func (s series) sum() (total float64) {
	for _, v := range s {
		total += v
	}
	return total
}

// api is a base transport that needs no socket, whatever the URL.
type api func(*http.Request) (*http.Response, error)

func (f api) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// reply returns a response with the given header names and values.
func reply(status int, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Set(header[i], header[i+1])
	}
	return resp
}

// admitting answers every call with 200.
func admitting(header ...string) api {
	return func(*http.Request) (*http.Response, error) { return reply(http.StatusOK, header...), nil }
}

// script answers one call after another with the given responses.
func script(replies ...*http.Response) api {
	return func(*http.Request) (*http.Response, error) {
		next := replies[0]
		replies = replies[1:]
		return next, nil
	}
}
