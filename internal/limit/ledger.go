package limit

import (
	"math"
	"time"

	"github.com/polite/polite/internal/mono"
)

// The log of a sliding Ledger is exact up to exactEntries. Past that, calls in
// one of ledgerCells parts of the period share an entry at the later time.
const (
	exactEntries = 32
	ledgerCells  = 128
	mostEntries  = 256
)

// A Ledger is the account of one Rule as plain data, for a store to keep. Unlike
// a Set it takes bookings for the future. Its times count from the Unix epoch.
type Ledger struct {
	Rule

	Full time.Duration // when a Bucket will be

	Opens, Ends time.Duration // the latest Fixed window that was drawn on
	Count       int64         // spent in it

	Log []Booking // of a Sliding window, oldest first
}

// A Booking is an amount that was spent at one time.
type Booking struct {
	At time.Duration
	N  int64
}

func timeOf(d time.Duration) mono.Time { return mono.UnixNano(int64(d)) }

func sinceEpoch(t mono.Time) time.Duration { return time.Duration(t.UnixNano()) }

// Capacity returns the most that can be spent at once without debt.
func (l *Ledger) Capacity() int64 { return l.capacity() }

// Refill returns how long the rule takes, in the long run, to allow n.
func (l *Ledger) Refill(n int64) time.Duration { return Seconds(float64(n) / l.PerSecond()) }

func (l *Ledger) fixed() *fixed { return &fixed{end: timeOf(l.Ends), count: l.Count} }

func (l *Ledger) sliding() *sliding {
	s := new(sliding)
	for _, b := range l.Log {
		s.entries = append(s.entries, entry{timeOf(b.At), b.N})
		s.total += b.N
	}
	return s
}

// Due returns the first time, from now on, at which n may be spent and leave
// keep, once ahead has been. More than the capacity goes when nothing is spent.
func (l *Ledger) Due(now time.Duration, ahead, n, keep int64) time.Duration {
	n = min(n, l.capacity()-keep)
	rest := l.Rule
	rest.N -= keep
	var due mono.Time
	switch l.Kind {
	case Bucket:
		due = timeOf(max(l.Full, now) + l.Refill(ahead+n+keep-l.capacity()))
	case Fixed:
		// The count of the windows before one that is booked ahead is no longer known.
		due = max(l.fixed().due(rest, timeOf(now), ahead, n), timeOf(l.Opens))
	case Sliding:
		due = l.sliding().due(rest, timeOf(now), ahead, n)
	}
	return sinceEpoch(min(max(due, timeOf(now)), timeOf(now+Forever)))
}

// Used returns how much of the capacity is spent or booked at a time.
func (l *Ledger) Used(at time.Duration) int64 {
	switch l.Kind {
	case Fixed:
		return l.fixed().used(timeOf(at))
	case Sliding:
		return l.sliding().used(l.Rule, timeOf(at))
	}
	return int64(min(math.Ceil(max(0, l.Full-at).Seconds()*l.PerSecond()-roundingError), 1<<62))
}

// Window returns the Fixed window that a call at this time draws on.
func (l *Ledger) Window(at time.Duration) (opens, ends time.Duration) {
	if at < l.Ends {
		return l.Opens, l.Ends
	}
	edges := l.Edges(at, 1)
	return edges[0], edges[1]
}

// Spend books n at a time.
func (l *Ledger) Spend(at time.Duration, n int64) {
	switch l.Kind {
	case Bucket:
		l.Full = min(max(l.Full, at)+l.Refill(n), at+Forever)
	case Fixed:
		l.Count = l.Used(at) + n
		l.Opens, l.Ends = l.Window(at)
	case Sliding:
		l.book(at, n)
	}
}

// book stands in for Log.Add, which would forget what lapses before a booking
// for the future, though it counts until then.
func (l *Ledger) book(at time.Duration, n int64) {
	if entries := len(l.Log); entries > 0 {
		last := &l.Log[entries-1]
		cell := max(1, l.Per/ledgerCells)
		sharesCell := entries >= exactEntries && at/cell == last.At/cell
		if at <= last.At || sharesCell || entries >= mostEntries {
			last.At, last.N = max(at, last.At), last.N+n
			return
		}
	}
	l.Log = append(l.Log, Booking{at, n})
}

// Refund gives back n of what was booked for then.
func (l *Ledger) Refund(then, now time.Duration, n int64) {
	switch l.Kind {
	case Bucket:
		l.Full = max(l.Full-l.Refill(n), min(l.Full, now))
	case Fixed:
		// A later time is from before the clock was set back, so its window is unknown.
		if l.Opens <= then && then < l.Ends {
			l.Count = max(0, l.Count-n)
		}
	case Sliding:
		s := l.sliding()
		s.refund(l.Rule, timeOf(then), timeOf(now), n)
		for i, e := range s.entries {
			l.Log[i].N = e.n
		}
	}
}

// Rested returns when nothing will be spent.
func (l *Ledger) Rested() time.Duration {
	if len(l.Log) > 0 {
		return l.Log[len(l.Log)-1].At + l.Per
	}
	return max(l.Full, l.Ends)
}

// Trim forgets the bookings that no longer count.
func (l *Ledger) Trim(now time.Duration) {
	for len(l.Log) > 0 && l.Log[0].At+l.Per <= now {
		l.Log = l.Log[1:]
	}
}

// Rewind follows a clock that was set back from one time to another, as if no
// time had passed. A Fixed window then lasts until the next of its usual ends.
func (l *Ledger) Rewind(from, to time.Duration) {
	by := from - to
	for i := range l.Log {
		l.Log[i].At -= by
	}
	l.Full = max(0, l.Full-by)
	if l.Ends <= from {
		l.Opens, l.Ends, l.Count = 0, 0, 0
		return
	}
	l.Opens, l.Ends = l.Opens-by, sinceEpoch(l.Lapses(timeOf(l.Ends-by-1)))
}
