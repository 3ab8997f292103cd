package limit

import (
	"slices"
	"time"
)

// Clone returns a copy of l that shares nothing with it.
func (l *Log) Clone() Log {
	clone := *l
	clone.entries = slices.Clone(l.entries)
	return clone
}

// Remove takes back n of what was spent at then, or else soonest after it.
func (l *Log) Remove(then time.Time, n int64) {
	i, _ := slices.BinarySearchFunc(l.entries, then, func(e entry, t time.Time) int { return e.at.Compare(t) })
	for ; i < len(l.entries) && n > 0; i++ {
		back := min(n, l.entries[i].n)
		l.entries[i].n -= back
		l.total -= back
		n -= back
	}
}

// Total returns all that the log holds.
func (l *Log) Total() int64 { return l.total }
