package limit

import "slices"

// Clone returns a copy of l that shares nothing with it.
func (l *Log) Clone() Log {
	clone := *l
	clone.entries = slices.Clone(l.entries)
	return clone
}
