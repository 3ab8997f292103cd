package limit

import (
	"slices"
	"time"
)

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
	if now.Sub(then) >= r.Per {
		return
	}
	i, _ := slices.BinarySearchFunc(s.entries, then, func(e entry, t time.Time) int { return e.at.Compare(t) })
	// Later entries too: an extra cost was recorded when it was settled.
	for ; i < len(s.entries) && n > 0; i++ {
		back := min(n, s.entries[i].n)
		s.entries[i].n -= back
		s.total -= back
		n -= back
	}
}

func (s *sliding) used(r Rule, now time.Time) int64 { return s.Count(now, r.Per) }

// logEntries bounds a Log. Past it, calls close in time share an entry, which
// holds each back by at most a period over logEntries.
const logEntries = 512

// A Log remembers what was spent in the last period, in bounded memory.
type Log struct {
	entries []entry
	opened  time.Time // when the last entry began
	total   int64
}

type entry struct {
	at time.Time
	n  int64
}

// Add records n as spent at now.
func (l *Log) Add(now time.Time, n int64, period time.Duration) {
	l.Count(now, period)
	l.total += n
	if last := len(l.entries) - 1; last >= 0 {
		e := &l.entries[last]
		if !now.After(e.at) || last >= logEntries && now.Sub(l.opened) < period/logEntries {
			e.at, e.n = Later(e.at, now), e.n+n
			return
		}
	}
	l.entries, l.opened = append(l.entries, entry{now, n}), now
}

// Count forgets what is a period old and returns the rest.
func (l *Log) Count(now time.Time, period time.Duration) int64 {
	for len(l.entries) > 0 && now.Sub(l.entries[0].at) >= period {
		l.total -= l.entries[0].n
		l.entries = l.entries[1:]
	}
	return l.total
}

// Frees returns when no more than keep will be left within the period, or the
// zero time if that has always been so.
func (l *Log) Frees(keep int64, period time.Duration) time.Time {
	var at time.Time
	for i, left := 0, l.total; left > keep && i < len(l.entries); i++ {
		left -= l.entries[i].n
		at = l.entries[i].at.Add(period)
	}
	return at
}
