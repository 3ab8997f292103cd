package limit

import "time"

// fixed counts in windows aligned to the Unix epoch.
type fixed struct {
	end   time.Time // of the window that count belongs to
	count int64
}

// window returns the end of the window that holds now, and its count.
func (f *fixed) window(r Rule, now time.Time) (time.Time, int64) {
	// The wall clock alone, since that is what the server's windows follow.
	if now = now.Round(0); now.Before(f.end) {
		return f.end, f.count
	}
	return now.Add(r.Per - time.Duration(now.UnixNano())%r.Per), 0
}

func (f *fixed) due(r Rule, now time.Time, ahead, n int64) time.Time {
	end, count := f.window(r, now)
	if ahead+n <= r.N-count {
		return time.Time{}
	}
	whole := (min(count, r.N) + ahead + n - 1) / r.N
	return now.Add(end.Sub(now)).Add(Seconds(float64(max(0, whole-1)) * r.Per.Seconds()))
}

func (f *fixed) spend(r Rule, _, now time.Time, n int64) {
	f.end, f.count = f.window(r, now)
	f.count += n
}

func (f *fixed) refund(r Rule, then, _ time.Time, n int64) {
	if !then.Before(f.end.Add(-r.Per)) {
		f.count = max(0, f.count-n)
	}
}

func (f *fixed) used(r Rule, now time.Time) int64 {
	_, count := f.window(r, now)
	return count
}

// sliding never allows more than N in any period.
type sliding struct{ Log }

func (s *sliding) due(r Rule, now time.Time, ahead, n int64) time.Time {
	whole := (ahead + n - 1) / r.N
	due := s.Frees(r.N-(ahead+n-whole*r.N), r.Per)
	if whole == 0 {
		return due
	}
	return Later(due, now).Add(Seconds(float64(whole) * r.Per.Seconds()))
}

func (s *sliding) spend(r Rule, _, now time.Time, n int64) { s.Add(now, n, r.Per) }

func (s *sliding) refund(r Rule, then, now time.Time, n int64) {
	if now.Sub(then) < r.Per {
		s.Remove(then, n) // from later entries too: an extra cost was recorded when it was settled
	}
}

func (s *sliding) used(r Rule, now time.Time) int64 { return s.Count(now, r.Per) }
