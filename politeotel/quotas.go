package politeotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/polite/polite"
)

// Observe reports t's quotas at every collection, from one
// [polite.Transport.Snapshot]. Quotas that share their labels, as a host's
// partitions and inferred scopes do, are reported together: their calls are added
// up, and the other figures are those of the worst off.
//
// The meter provider keeps t alive until the registration is unregistered.
func (r *Recorder) Observe(t *polite.Transport) (metric.Registration, error) {
	if t == nil {
		return nil, errors.New("politeotel: Observe needs a Transport, not nil")
	}
	b := builder{meter: r.meter}
	g := gauges{
		waiting:   b.level("polite.request.waiting", "{request}", "Calls waiting in the queue."),
		active:    b.level("polite.request.active", "{request}", "Calls in flight."),
		pace:      b.gauge("polite.quota.pace", "{request}/s", "Ceiling on the pace of calls."),
		hold:      b.gauge("polite.quota.hold", "s", "Time until the server takes calls again."),
		remaining: b.gauge("polite.quota.remaining", "{unit}", "What is left of the tightest reported quota or configured window."),
		reset:     b.gauge("polite.quota.reset", "s", "Time until the tightest reported quota or configured window is reset."),
	}
	if b.err != nil {
		return nil, b.err
	}
	registration, err := r.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		states, now := t.Snapshot(), time.Now()
		for id, s := range r.labels.summarize(states) {
			g.observe(o, id, s, now)
		}
		return nil
	}, g.waiting, g.active, g.pace, g.hold, g.remaining, g.reset)
	if err != nil {
		return nil, fmt.Errorf("politeotel: %w", err)
	}
	return registration, nil
}

// A summary is the quotas that are reported under one name.
type summary struct {
	waiting, inFlight int64
	pace              float64 // the slowest; 0 if none has a ceiling
	reason            polite.Reason
	heldUntil         time.Time
	lowest            map[string]balance // by unit
}

type balance struct {
	remaining int64
	reset     time.Time
}

func (l *labels) summarize(states []polite.QuotaState) map[polite.QuotaID]*summary {
	summaries := make(map[polite.QuotaID]*summary)
	for _, q := range states {
		id := l.bound(q.Quota)
		s := summaries[id]
		if s == nil {
			s = &summary{lowest: make(map[string]balance)}
			summaries[id] = s
		}
		s.waiting += int64(q.Waiting)
		if q.Quota.Scope == "" { // a scope's calls are in flight on its host too
			s.inFlight += int64(q.InFlight)
		}
		if q.Pace > 0 && (s.pace == 0 || q.Pace < s.pace) {
			s.pace, s.reason = q.Pace, q.Reason
		}
		if q.HeldUntil.After(s.heldUntil) {
			s.heldUntil = q.HeldUntil
		}
		if q.Remaining >= 0 {
			unit := l.unit(q.Unit)
			if low, ok := s.lowest[unit]; !ok || q.Remaining < low.remaining {
				s.lowest[unit] = balance{q.Remaining, q.Reset}
			}
		}
	}
	return summaries
}

type gauges struct {
	waiting, active              metric.Int64ObservableUpDownCounter
	pace, hold, remaining, reset metric.Float64ObservableGauge
}

func (g *gauges) observe(o metric.Observer, id polite.QuotaID, s *summary, now time.Time) {
	with := func(key attribute.Key, value string) metric.ObserveOption {
		return metric.WithAttributes(appendString(appendQuota(nil, id), key, value)...)
	}
	until := func(t time.Time) float64 { return max(0, t.Sub(now).Seconds()) }
	quota := metric.WithAttributes(appendQuota(nil, id)...)

	o.ObserveInt64(g.waiting, s.waiting, quota)
	// A call is in flight on every quota that it draws on, but the series of an
	// UpDownCounter must add up. Each call has exactly one quota of this kind.
	if id.Route == "" && id.Bucket == "" && !id.Total {
		o.ObserveInt64(g.active, s.inFlight, quota)
	}
	o.ObserveFloat64(g.hold, until(s.heldUntil), quota)
	if s.pace > 0 {
		o.ObserveFloat64(g.pace, s.pace, with(reasonKey, string(s.reason)))
	}
	for unit, low := range s.lowest {
		o.ObserveFloat64(g.remaining, float64(low.remaining), with(unitKey, unit))
		if !low.reset.IsZero() {
			o.ObserveFloat64(g.reset, until(low.reset), with(unitKey, unit))
		}
	}
}
