// Otel is a user's program that needs politeotel. See .ci/install.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/polite/polite"
	"github.com/polite/polite/politeotel"
)

func main() {
	reader := metric.NewManualReader()
	recorder, err := politeotel.New(politeotel.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	if err != nil {
		log.Fatal(err)
	}
	client, err := polite.Wrap(http.DefaultClient, polite.Config{OnEvent: recorder.OnEvent})
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Get(httptest.NewServer(http.NotFoundHandler()).URL)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()

	var got metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &got); err != nil {
		log.Fatal(err)
	}
	if len(got.ScopeMetrics) == 0 {
		log.Fatal("the call left no metric")
	}
	fmt.Println("ok  a call was measured")
}
