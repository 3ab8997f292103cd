package polite

import (
	"context"
	"log/slog"
	"time"
)

// log records e as Config.Logger says.
func (e *Event) log(ctx context.Context, logger *slog.Logger) {
	level := slog.LevelWarn
	switch e.Kind {
	case EventAttempt:
		return
	case EventWait:
		level = slog.LevelDebug
	case EventRefusal, EventRetry, EventHold, EventSlow, EventLearn, EventForget, EventStoreUp:
		level = slog.LevelInfo
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	var attrs []slog.Attr
	for _, a := range [...]slog.Attr{
		slog.String("host", e.Quota.Host),
		slog.String("group", e.Quota.Group),
		slog.String("partition", e.Quota.Partition),
		slog.String("route", e.Quota.Route),
		slog.String("bucket", e.Quota.Bucket),
		slog.String("scope", e.Quota.Scope),
		slog.String("method", e.Method),
		slog.String("reason", string(e.Reason)),
	} {
		if a.Value.String() != "" {
			attrs = append(attrs, a)
		}
	}
	if e.Attempt != 0 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Status != 0 {
		attrs = append(attrs, slog.Int("status", e.Status))
	}
	if e.Duration != 0 {
		attrs = append(attrs, slog.Duration("duration", e.Duration))
	}
	if e.Kind == EventHold && e.Duration != 0 {
		attrs = append(attrs, slog.Time("until", time.Now().Add(e.Duration)))
	}
	if e.Pace != 0 {
		attrs = append(attrs, slog.Float64("pace", e.Pace))
	}
	if e.Cap != 0 {
		attrs = append(attrs, slog.Int("cap", e.Cap))
	}
	if e.Kind == EventSlow {
		attrs = append(attrs, slog.Int("waiting", e.Waiting))
	}
	logger.LogAttrs(ctx, level, "polite: "+string(e.Kind), attrs...)
}
