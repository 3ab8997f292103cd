package limit

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// logEntries bounds a Log. Past it, calls close in time share an entry, which
// holds each back by at most a period over logEntries.
const logEntries = 512

// A Log remembers what was spent in the last period, in bounded memory.
type Log struct {
	entries []entry
	opened  mono.Time // when the last entry began
	total   int64
}

type entry struct {
	at mono.Time
	n  int64
}

// Add records n as spent at now.
func (l *Log) Add(now mono.Time, n int64, period time.Duration) {
	l.Count(now, period)
	l.total += n
	if last := len(l.entries) - 1; last >= 0 {
		e := &l.entries[last]
		if !now.After(e.at) || last >= logEntries && now.Sub(l.opened) < period/logEntries {
			e.at, e.n = max(e.at, now), e.n+n
			return
		}
	}
	l.entries, l.opened = append(l.entries, entry{now, n}), now
}

// Count forgets what is a period old and returns the rest.
func (l *Log) Count(now mono.Time, period time.Duration) int64 {
	for len(l.entries) > 0 && now.Sub(l.entries[0].at) >= period {
		l.total -= l.entries[0].n
		l.entries = l.entries[1:]
	}
	return l.total
}

// Frees returns when no more than keep will be left within the period, or the
// zero time if that has always been so.
func (l *Log) Frees(keep int64, period time.Duration) mono.Time {
	var at mono.Time
	for i, left := 0, l.total; left > keep && i < len(l.entries); i++ {
		left -= l.entries[i].n
		at = l.entries[i].at.Add(period)
	}
	return at
}

// Clone returns a copy of l that shares nothing with it.
func (l *Log) Clone() Log {
	clone := *l
	clone.entries = slices.Clone(l.entries)
	return clone
}

// Remove takes back n of what was spent at then, or else soonest after it.
func (l *Log) Remove(then mono.Time, n int64) {
	i, _ := slices.BinarySearchFunc(l.entries, then, func(e entry, t mono.Time) int { return cmp.Compare(e.at, t) })
	for ; i < len(l.entries) && n > 0; i++ {
		back := min(n, l.entries[i].n)
		l.entries[i].n -= back
		l.total -= back
		n -= back
	}
}

// Total returns all that the log holds.
func (l *Log) Total() int64 { return l.total }
