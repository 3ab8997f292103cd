// Package politeotel reports what a [polite.Transport] does to OpenTelemetry.
//
// A [Recorder] turns the transport's events into metrics and span events, and
// its quotas into gauges:
//
//	recorder, err := politeotel.New(politeotel.Config{})
//	transport, err := polite.New(polite.Config{OnEvent: recorder.OnEvent})
//	registration, err := recorder.Observe(transport)
//
// It starts no span and records no http.client metric, so otelhttp can go on
// either side of the transport without anything being counted twice. Every
// label has a bounded set of values, and none holds a partition, a scope, a URL
// or an error's text.
//
// # Metrics
//
// From [Recorder.OnEvent], with their names in Prometheus:
//
//	polite.wait.duration     histogram  polite_wait_duration_seconds
//	polite.attempt.duration  histogram  polite_attempt_duration_seconds
//	polite.refusals          counter    polite_refusals_total
//	polite.retries           counter    polite_retries_total
//	polite.give_ups          counter    polite_give_ups_total
//	polite.store.failures    counter    polite_store_failures_total
//	polite.holds             counter    polite_holds_total
//	polite.limits.learned    counter    polite_limits_learned_total
//	polite.limits.forgotten  counter    polite_limits_forgotten_total
//
// From [Recorder.Observe]:
//
//	polite.request.waiting  up-down counter  polite_request_waiting
//	polite.request.active   up-down counter  polite_request_active
//	polite.quota.pace       gauge            polite_quota_pace_per_second
//	polite.quota.hold       gauge            polite_quota_hold_seconds
//	polite.quota.remaining  gauge            polite_quota_remaining
//	polite.quota.reset      gauge            polite_quota_reset_seconds
//
// A call that goes at once records no wait. Active calls are counted by host or
// group only, and the pace is absent if there is no ceiling.
//
// # Attributes
//
// They follow version 1.45 of the semantic conventions, and are under "polite."
// where those have no name. One that does not apply is left out.
//
//	server.address             the host
//	server.port                its port, unless that is the scheme's default
//	polite.quota.group         Policy.Group, in place of the two above
//	polite.quota.route         a pattern from Policy.Routes
//	polite.quota.bucket        the server's name for the quota, without any hash
//	polite.quota.total         true for the quota of Policy.TotalRates
//	polite.quota.unit          requests, tokens and so on; on the remainder and the reset
//	polite.reason              the Reason of an event or of a pace
//	http.request.method        a standard method, or _OTHER
//	http.response.status_code  the last attempt's, if from 100 to 599; not on waits
//	error.type                 a status from 400 up, timeout, canceled, or the
//	                           error's Go type; not on waits
//
// OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS replaces the list of standard methods.
//
// # Traces
//
// Each event but a first attempt that succeeds is added to the span in the call's
// context, as polite.wait, polite.give_up and so on. It has the attributes above,
// uncapped, and also polite.duration in seconds and http.request.resend_count.
//
// With otelhttp around the transport, the events go on the call's one span,
// http.client.request.duration is what the caller waited, and every attempt has the
// same traceparent. With otelhttp beneath it, they go on the caller's span if there is
// one, that duration is what the server took, and each attempt has a new traceparent.
// There otelhttp cannot tell a retry from a first attempt, so its spans have no
// http.request.resend_count.
package politeotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/polite/polite"
)

const (
	scopeName        = "github.com/polite/polite/politeotel"
	defaultMaxValues = 100
)

// Config is the settings of a [Recorder]. The zero Config is ready to use.
type Config struct {
	// MeterProvider makes the instruments. If nil, the global one is used.
	// There is no TracerProvider, since events join the caller's span.
	MeterProvider metric.MeterProvider

	// MaxLabelValues caps the hosts that metrics name, and likewise the routes,
	// the buckets, the units and the error types, each over all hosts. The
	// first to be seen keep their names, and the rest are reported as "_OTHER".
	// Zero means 100.
	MaxLabelValues int
}

// A Recorder reports on any number of transports. Make one with [New]. It is
// safe for concurrent use.
type Recorder struct {
	meter  metric.Meter
	labels *labels

	waits, attempts                           metric.Float64Histogram
	refusals, retries, giveUps, storeFailures metric.Int64Counter
	holds, learned, forgotten                 metric.Int64Counter
}

// New returns a Recorder with the given settings.
func New(cfg Config) (*Recorder, error) {
	if cfg.MaxLabelValues < 0 {
		return nil, errors.New("politeotel: MaxLabelValues must not be negative; labels are always capped")
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
	b := builder{meter: meter}
	r := &Recorder{
		meter:  meter,
		labels: newLabels(cmp.Or(cfg.MaxLabelValues, defaultMaxValues)),

		// A wait runs from a slot at a high rate to an hourly reset.
		waits: b.histogram("polite.wait.duration", "Duration of waits in the queue or in backoff.",
			0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600),
		// These are the boundaries of http.client.request.duration.
		attempts: b.histogram("polite.attempt.duration", "Duration of attempts, up to their response headers.",
			0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),

		refusals:      b.counter("polite.refusals", "{refusal}", "Attempts that the server refused."),
		retries:       b.counter("polite.retries", "{retry}", "Decisions to make another attempt."),
		giveUps:       b.counter("polite.give_ups", "{request}", "Calls not sent, or not retried although that might have helped."),
		storeFailures: b.counter("polite.store.failures", "{failure}", "Times that the shared store went down."),

		holds:     b.counter("polite.holds", "{hold}", "Times that a quota's calls began a long wait."),
		learned:   b.counter("polite.limits.learned", "{limit}", "Paces and scopes that were inferred."),
		forgotten: b.counter("polite.limits.forgotten", "{limit}", "Inferred paces and scopes that were dropped."),
	}
	if b.err != nil {
		return nil, b.err
	}
	return r, nil
}

// OnEvent records e in the metrics, and on the span in ctx if there is one.
// Use it as [polite.Config.OnEvent], or call it from a hook of your own.
func (r *Recorder) OnEvent(ctx context.Context, e polite.Event) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() && !routine(e) {
		span.AddEvent(spanEventName(e.Kind), trace.WithAttributes(r.labels.forSpan(e)...))
	}
	switch e.Kind {
	case polite.EventWait:
		r.waits.Record(ctx, e.Duration.Seconds(), r.labels.forMetric(e))
	case polite.EventAttempt:
		r.attempts.Record(ctx, e.Duration.Seconds(), r.labels.forMetric(e))
	case polite.EventRefusal:
		r.refusals.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventRetry:
		r.retries.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventGiveUp:
		r.giveUps.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventHold:
		r.holds.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventLearn:
		r.learned.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventForget:
		r.forgotten.Add(ctx, 1, r.labels.forMetric(e))
	case polite.EventStoreDown:
		r.storeFailures.Add(ctx, 1, r.labels.forMetric(e))
	}
}

// routine reports whether e is a first attempt that went well. A span keeps
// few events, and in a long job these would crowd out the ones that matter.
func routine(e polite.Event) bool {
	return e.Kind == polite.EventAttempt && e.Attempt == 1 && errorType(e) == ""
}

// A builder makes instruments, and gathers their errors for one check.
type builder struct {
	meter metric.Meter
	err   error
}

func (b *builder) check(name string, err error) {
	if err != nil {
		b.err = errors.Join(b.err, fmt.Errorf("politeotel: %s: %w", name, err))
	}
}

func (b *builder) histogram(name, about string, bounds ...float64) metric.Float64Histogram {
	h, err := b.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about),
		metric.WithExplicitBucketBoundaries(bounds...))
	b.check(name, err)
	return h
}

func (b *builder) counter(name, unit, about string) metric.Int64Counter {
	c, err := b.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
	b.check(name, err)
	return c
}

func (b *builder) level(name, unit, about string) metric.Int64ObservableUpDownCounter {
	c, err := b.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
	b.check(name, err)
	return c
}

func (b *builder) gauge(name, unit, about string) metric.Float64ObservableGauge {
	g, err := b.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
	b.check(name, err)
	return g
}
