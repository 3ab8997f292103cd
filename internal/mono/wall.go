package mono

import "time"

// Lead returns how far the wall clock has got ahead since the process began, by
// being set or while the machine slept.
func Lead() time.Duration {
	now := readBoth()
	// It is rounded, since the two clocks are read a moment apart.
	return UnixNano(now.UnixNano()).Sub(Of(now)).Round(time.Millisecond)
}

// readBoth is time.Now, tried again if the thread may have been paused between
// reading the wall clock and the monotonic one.
func readBoth() time.Time {
	const tries, pause = 3, 100 * time.Microsecond
	now := time.Now()
	for range tries {
		before := now
		now = time.Now()
		if now.Sub(before) < pause {
			break
		}
	}
	return now
}

// Wall returns t as the wall clock now has it, with t's own monotonic reading.
func (t Time) Wall() time.Time {
	if t.IsZero() {
		return time.Time{}
	}
	now := time.Now()
	if isMonotonic(now) && Lead() == 0 {
		return t.Std()
	}
	return now.Add(t.Sub(Of(now)))
}

// OfWall is Of for any time, even one that was parsed.
func OfWall(t time.Time) Time {
	if !t.IsZero() && !isMonotonic(t) {
		t = t.Add(-Lead())
	}
	return Of(t)
}

// isMonotonic is false of a parsed time, and of any under testing/synctest.
func isMonotonic(t time.Time) bool {
	return t.Round(0) != t // Round drops the monotonic reading, which Equal would overlook
}
