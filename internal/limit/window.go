package limit

import (
	"time"

	"github.com/polite/polite/internal/mono"
)

// fixed counts in windows that follow each other.
type fixed struct {
	end   mono.Time // of the window that count belongs to
	count int64
}

// windowEnd returns the end of the window that a call at now draws on.
func (f *fixed) windowEnd(r Rule, now mono.Time) mono.Time {
	if now.Before(f.end) {
		return f.end
	}
	return r.windows().end(now)
}

func (f *fixed) due(r Rule, now mono.Time, ahead, n int64) mono.Time {
	count := f.used(now)
	if ahead+n <= r.N-count {
		return 0
	}
	end := f.windowEnd(r, now)
	if filled := (min(count, r.N) + ahead + n - 1) / r.N; filled > 1 {
		return r.windows().skip(end, filled-1)
	}
	return end
}

func (f *fixed) spend(r Rule, now mono.Time, n int64) {
	f.end, f.count = f.windowEnd(r, now), f.used(now)+n
}

func (f *fixed) used(now mono.Time) int64 {
	if now.Before(f.end) {
		return f.count
	}
	return 0
}

// wallFixed is fixed by the wall clock, which is what a server's windows follow.
type wallFixed struct {
	fixed fixed
	lead  func() time.Duration // as mono.Lead
	began mono.Time            // the first spending in the window, by a clock that is never set
}

func (w *wallFixed) due(r Rule, now mono.Time, ahead, n int64) mono.Time {
	lead := w.lead()
	due := w.fixed.due(r, now.Add(lead), ahead, n)
	if due.IsZero() {
		return due
	}
	return due.Add(-lead)
}

func (w *wallFixed) spend(r Rule, _, now mono.Time, n int64) {
	end := w.fixed.end
	w.fixed.spend(r, now.Add(w.lead()), n)
	if w.fixed.end != end {
		w.began = now
	}
}

func (w *wallFixed) refund(_ Rule, then, _ mono.Time, n int64) {
	if !then.Before(w.began) {
		w.fixed.count = max(0, w.fixed.count-n)
	}
}

func (w *wallFixed) used(_ Rule, now mono.Time) int64 { return w.fixed.used(now.Add(w.lead())) }

// sliding never allows more than N in any period.
type sliding struct{ Log }

func (s *sliding) due(r Rule, now mono.Time, ahead, n int64) mono.Time {
	whole := (ahead + n - 1) / r.N
	due := s.Frees(r.N-(ahead+n-whole*r.N), r.Per)
	if whole == 0 {
		return due
	}
	return max(due, now).Add(Seconds(float64(whole) * r.Per.Seconds()))
}

func (s *sliding) spend(r Rule, _, now mono.Time, n int64) { s.Add(now, n, r.Per) }

func (s *sliding) refund(r Rule, then, now mono.Time, n int64) {
	if now.Sub(then) < r.Per {
		s.Remove(then, n) // from later entries too: an extra cost was recorded when it was settled
	}
}

func (s *sliding) used(r Rule, now mono.Time) int64 { return s.Count(now, r.Per) }
