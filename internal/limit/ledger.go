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
//
// Released versions of module politefile are built against later versions of
// this package, so Ledger and Rule may gain names but must not lose any.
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

// restore returns a counter with the ledger's account, as seen from now.
func (l *Ledger) restore(now time.Duration) counter {
	switch l.Kind {
	case Fixed:
		return &fixed{end: timeOf(l.Ends), count: l.Count}
	case Sliding:
		s := new(sliding)
		for _, b := range l.Log {
			s.entries = append(s.entries, entry{timeOf(b.At), b.N})
			s.total += b.N
		}
		return s
	}
	// A Limiter's tokens cannot be set, so it spends a whole number of them, at
	// the time that leaves it full at Full.
	owed := int64(min(math.Ceil(max(0, l.Full-now).Seconds()*l.PerSecond()), math.MaxInt32))
	since := timeOf(l.Full - l.Refill(owed))
	b := newBucket(l.Rule)
	b.spend(&l.Rule, since, since, owed)
	return b
}

// save takes over the account of a counter that came from restore.
func (l *Ledger) save(c counter) {
	switch c := c.(type) {
	case *fixed:
		if ends := sinceEpoch(c.end); ends != l.Ends {
			l.Opens, l.Ends = ends-l.Per, ends
		}
		l.Count = c.count
	case *sliding:
		for i, e := range c.entries {
			l.Log[i].N = e.n
		}
	case *bucket:
		owed := float64(l.capacity()) - c.tokensAt(c.last)
		l.Full = sinceEpoch(c.last) + Seconds(owed/l.PerSecond())
	}
}

// Due returns the first time, from now on, at which n may be spent and leave
// keep, once ahead has been. More than the capacity goes when nothing is spent.
func (l *Ledger) Due(now time.Duration, ahead, n, keep int64) time.Duration {
	rule := l.Rule
	if l.Kind == Bucket {
		n += keep
	} else {
		rule.N -= keep
	}
	due := l.restore(now).due(&rule, timeOf(now), ahead, min(n, rule.capacity()))
	// The count of the windows before one that is booked ahead is no longer known.
	earliest := timeOf(max(now, l.Opens))
	return sinceEpoch(min(max(due, earliest), timeOf(now+Forever)))
}

// Used returns how much of the capacity is spent or booked at a time.
func (l *Ledger) Used(at time.Duration) int64 { return l.restore(at).used(&l.Rule, timeOf(at)) }

// WindowEnd returns the end of the Fixed window that a call at this time draws on.
func (l *Ledger) WindowEnd(at time.Duration) time.Duration {
	end, _ := (&fixed{end: timeOf(l.Ends)}).window(&l.Rule, timeOf(at))
	return sinceEpoch(end)
}

// Spend books n at a time.
func (l *Ledger) Spend(at time.Duration, n int64) {
	if l.Kind == Sliding {
		l.book(at, n)
		return
	}
	c := l.restore(at)
	c.spend(&l.Rule, timeOf(at), timeOf(at), min(n, math.MaxInt))
	l.save(c)
	l.Full = min(l.Full, at+Forever)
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
	if l.Kind == Fixed && then >= l.Ends {
		return // the clock has been set back since, so its window is unknown
	}
	c := l.restore(now)
	c.refund(&l.Rule, timeOf(then), timeOf(now), n)
	l.save(c)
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
	last := l.Ends - by - 1
	l.Opens, l.Ends = l.Opens-by, last-last%l.Per+l.Per
}
