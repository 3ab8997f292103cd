package politeotel

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/polite/polite"
)

// The conventions have no word for these, and ask that additions stay out of
// their namespaces.
const (
	groupKey    = attribute.Key("polite.quota.group")
	routeKey    = attribute.Key("polite.quota.route")
	bucketKey   = attribute.Key("polite.quota.bucket")
	totalKey    = attribute.Key("polite.quota.total")
	unitKey     = attribute.Key("polite.quota.unit")
	reasonKey   = attribute.Key("polite.reason")
	durationKey = attribute.Key("polite.duration")
)

// other is the conventions' stand-in for a value outside the known set.
const other = "_OTHER"

// usualAttributes is room for the attributes of most events.
const usualAttributes = 8

// labels chooses attributes, and keeps those of metrics within bounds.
type labels struct {
	methods []string

	// A route is counted with its host, and a bucket with both, so that the
	// caps add up instead of multiplying.
	hosts, routes, buckets roster[polite.QuotaID]
	units, errorTypes      roster[string]
	limit                  int
}

func newLabels(limit int) *labels {
	// The conventions require a way to replace the list, and name this one.
	methods := cmp.Or(strings.TrimSpace(os.Getenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS")),
		"CONNECT,DELETE,GET,HEAD,OPTIONS,PATCH,POST,PUT,QUERY,TRACE")
	return &labels{methods: strings.Fields(strings.ReplaceAll(methods, ",", " ")), limit: limit}
}

// forMetric returns the labels of e, all from bounded sets.
func (l *labels) forMetric(e polite.Event) metric.MeasurementOption {
	attrs := appendQuota(make([]attribute.KeyValue, 0, usualAttributes), l.bound(e.Quota))
	attrs = l.appendCall(attrs, e)
	if hasOutcome(e) {
		failure := errorType(e)
		if e.Err != nil && !l.errorTypes.admit(failure, l.limit) {
			failure = other
		}
		attrs = appendOutcome(attrs, e.Status, failure)
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

// forSpan returns the attributes of e. They make no series, so need no cap.
func (l *labels) forSpan(e polite.Event) []attribute.KeyValue {
	attrs := l.appendCall(appendQuota(nil, public(e.Quota)), e)
	if e.Method != "" && !slices.Contains(l.methods, e.Method) {
		attrs = append(attrs, semconv.HTTPRequestMethodOriginal(e.Method))
	}
	if hasOutcome(e) {
		attrs = appendOutcome(attrs, e.Status, errorType(e))
		if e.Attempt > 1 {
			attrs = append(attrs, semconv.HTTPRequestResendCount(e.Attempt-1))
		}
	}
	if e.Duration > 0 {
		attrs = append(attrs, durationKey.Float64(e.Duration.Seconds()))
	}
	return attrs
}

// hasOutcome is false for a wait, whose status is that of an earlier attempt.
func hasOutcome(e polite.Event) bool { return e.Kind != polite.EventWait }

func spanEventName(kind polite.EventKind) string {
	return "polite." + strings.ReplaceAll(string(kind), "-", "_")
}

// public returns id without the hashes that tell tenants, resources and scopes apart.
// A server may send any bytes, and one that is not UTF-8 fails a whole export.
func public(id polite.QuotaID) polite.QuotaID {
	bucket, _, _ := strings.Cut(id.Bucket, "#")
	return polite.QuotaID{Host: valid(id.Host), Group: valid(id.Group), Route: valid(id.Route), Bucket: valid(bucket), Total: id.Total}
}

func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// bound returns the name under which metrics report id.
func (l *labels) bound(id polite.QuotaID) polite.QuotaID {
	id = public(id)
	scope := polite.QuotaID{Host: id.Host, Group: id.Group}
	if !l.hosts.admit(scope, l.limit) {
		// Routes and buckets stay apart from hosts, so that no call in flight
		// is counted twice.
		return polite.QuotaID{Host: other, Route: masked(id.Route), Bucket: masked(id.Bucket), Total: id.Total}
	}
	if scope.Route = id.Route; id.Route != "" && !l.routes.admit(scope, l.limit) {
		id.Route, id.Bucket = other, masked(id.Bucket)
		return id
	}
	if scope.Bucket = id.Bucket; id.Bucket != "" && !l.buckets.admit(scope, l.limit) {
		id.Bucket = other
	}
	return id
}

func masked(name string) string {
	if name == "" {
		return ""
	}
	return other
}

func (l *labels) unit(name string) string {
	if name = valid(cmp.Or(name, "requests")); l.units.admit(name, l.limit) {
		return name
	}
	return other
}

func appendQuota(attrs []attribute.KeyValue, id polite.QuotaID) []attribute.KeyValue {
	server := url.URL{Host: id.Host}
	attrs = appendString(attrs, semconv.ServerAddressKey, server.Hostname())
	if port, err := strconv.Atoi(server.Port()); err == nil {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	attrs = appendString(attrs, groupKey, id.Group)
	attrs = appendString(attrs, routeKey, id.Route)
	attrs = appendString(attrs, bucketKey, id.Bucket)
	if id.Total {
		attrs = append(attrs, totalKey.Bool(true))
	}
	return attrs
}

func (l *labels) appendCall(attrs []attribute.KeyValue, e polite.Event) []attribute.KeyValue {
	method := e.Method
	if !slices.Contains(l.methods, method) {
		method = masked(method)
	}
	attrs = appendString(attrs, semconv.HTTPRequestMethodKey, method)
	return appendString(attrs, reasonKey, string(e.Reason))
}

func appendOutcome(attrs []attribute.KeyValue, status int, failure string) []attribute.KeyValue {
	if validStatus(status) {
		attrs = append(attrs, semconv.HTTPResponseStatusCode(status))
	}
	return appendString(attrs, semconv.ErrorTypeKey, failure)
}

func appendString(attrs []attribute.KeyValue, key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return attrs
	}
	return append(attrs, key.String(value))
}

func validStatus(status int) bool { return status >= 100 && status <= 599 }

// errorType returns the error.type of e's outcome, or "" if it was no error.
// It is never an error's text, which may hold a URL.
func errorType(e polite.Event) string {
	if err, ok := errors.AsType[net.Error](e.Err); ok && err.Timeout() || errors.Is(e.Err, context.DeadlineExceeded) {
		return "timeout"
	}
	switch {
	case errors.Is(e.Err, context.Canceled):
		return "canceled"
	case e.Err != nil:
		return semconv.ErrorType(e.Err).Value.AsString()
	case e.Status < http.StatusBadRequest:
		return ""
	case validStatus(e.Status):
		return strconv.Itoa(e.Status)
	}
	return other
}

// A roster remembers the first keys that it is shown. It never forgets one,
// because neither does a cumulative metric forget a series.
type roster[K comparable] struct {
	mu   sync.RWMutex
	keys map[K]bool
}

// admit reports whether key is on the roster, adding it if there is room.
func (r *roster[K]) admit(key K, limit int) bool {
	r.mu.RLock()
	known, full := r.keys[key], len(r.keys) >= limit
	r.mu.RUnlock()
	if known || full {
		return known
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys == nil {
		r.keys = make(map[K]bool)
	}
	if len(r.keys) < limit {
		r.keys[key] = true
	}
	return r.keys[key]
}
