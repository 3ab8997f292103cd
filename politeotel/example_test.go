package politeotel_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/polite/polite"
	"github.com/polite/polite/politeotel"
	"github.com/polite/polite/politetest"
)

func newTransport(provider metric.MeterProvider) (*polite.Transport, error) {
	recorder, err := politeotel.New(politeotel.Config{MeterProvider: provider})
	if err != nil {
		return nil, err
	}
	transport, err := polite.New(polite.Config{OnEvent: recorder.OnEvent})
	if err != nil {
		return nil, err
	}
	if _, err := recorder.Observe(transport); err != nil {
		return nil, err
	}
	return transport, nil
}

func Example() {
	api := httptest.NewServer(politetest.New(politetest.Config{Limit: 5000, Window: time.Hour, Dialect: politetest.GitHub}))
	defer api.Close()

	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		log.Panic(err)
	}
	transport, err := newTransport(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
	if err != nil {
		log.Panic(err)
	}

	resp, err := (&http.Client{Transport: transport}).Get(api.URL)
	if err != nil {
		log.Panic(err)
	}
	resp.Body.Close()

	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if strings.HasPrefix(family.GetName(), "polite_") {
			fmt.Println(family.GetName())
		}
	}
	// Output:
	// polite_attempt_duration_seconds
	// polite_quota_hold_seconds
	// polite_quota_remaining
	// polite_quota_reset_seconds
	// polite_request_active
	// polite_request_waiting
}
