package storetest

import (
	"time"
	_ "time/tzdata" // so that the suite runs on any system

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

const pacific = "America/Los_Angeles"

// Daily returns a window that begins at midnight in a zone.
func Daily(n int, zone string) polite.Rate {
	return polite.Rate{N: n, Per: day, Window: polite.FixedWindow, Zone: zone}
}

// Monthly returns a window of a calendar month in UTC.
func Monthly(n int) polite.Rate { return polite.Rate{N: n, Months: 1, Window: polite.FixedWindow} }

// PassTo sets the clock to a time in UTC, such as "2027-03-14 08:00".
func (r *Rig) PassTo(text string) {
	at, err := time.Parse("2006-01-02 15:04", text)
	require.NoError(r, err)
	r.Pass(time.Duration(at.UnixNano()) - Midnight - r.Now)
}

func testCalendarWindows(s suite) {
	const hour = time.Hour
	s.run("a day is shorter when daylight saving begins", func(r *Rig) {
		r.PassTo("2027-03-14 07:00")
		r.Member("a", Daily(1, pacific)).Gets(0, hour, (1+23)*hour, (1+23+24)*hour)
	})
	s.run("and longer when it ends", func(r *Rig) {
		r.PassTo("2027-11-07 07:00")
		require.Equal(r, 5, r.Member("a", Daily(5, pacific)).TakesAll())
		r.Pass(25*hour - sec)
		assert.Zero(r, r.Member("b", Daily(5, pacific)).TakesAll())
		r.Pass(sec)
		assert.Equal(r, 5, r.Member("b", Daily(5, pacific)).TakesAll())
	})
	s.run("months have their own lengths", func(r *Rig) {
		r.PassTo("2028-01-31 00:00")
		a := r.Member("a", Monthly(1))
		a.MaxWait = 1000 * day
		a.Gets(0, day, (1+29)*day, (1+29+31)*day, (1+29+31+30)*day)
	})
	s.run("however far ahead calls are booked, each month gets its own", func(r *Rig) {
		a := r.Member("a", Monthly(1))
		a.MaxWait = 1000 * day
		a.Gets(0)
		for month := time.February; month < 24; {
			lease := a.Ask(1)
			want := time.Date(2027, month, 1, 0, 0, 0, 0, time.UTC)
			require.EqualValues(r, want.UnixNano(), Midnight+r.Now+lease.Wait, want)
			if month += time.Month(lease.Calls); lease.Calls == 0 {
				r.Pass(lease.Wait)
			}
		}
	})
	s.run("a lease ends with its window", func(r *Rig) {
		r.PassTo("2027-03-01 00:00")
		r.Pass(-10 * ms)
		assert.Equal(r, 10*ms, r.Member("a", Monthly(9)).Ask(1).Valid)
	})
	s.run("a refund reaches its own window and no other", func(r *Rig) {
		a := r.Member("a", Monthly(10))
		r.PassTo("2027-01-31 12:00")
		january := a.Ask(4)
		r.PassTo("2027-02-01 00:00")
		february := a.Ask(3)
		require.Equal(r, 7, a.TakesAll())
		r.PassTo("2027-02-28 23:00")
		assert.Zero(r, a.Settling(polite.Settlement{N: -4, Booking: january.Booking}).TakesAll())
		assert.Equal(r, 3, a.Settling(polite.Settlement{N: -3, Booking: february.Booking}).TakesAll())
	})
	s.run("what is spent is told until the window is booked past", func(r *Rig) {
		r.PassTo("2027-01-31 12:00")
		a := r.Member("a", Monthly(2))
		for _, want := range []int{1, 2, 2} {
			assert.Equal(r, [][]int{{want}}, a.Ask(1).Spent)
		}
	})
	s.run("a window is charged its part of an outage", func(r *Rig) {
		r.PassTo("2027-02-01 09:00")
		a := r.Member("a", Daily(100, pacific))
		assert.Equal(r, 75, a.Settling(polite.Settlement{N: 100, Age: 4 * hour}).TakesAll())
	})
	s.run("a new zone starts with what was spent, and has its own midnight", func(r *Rig) {
		r.Member("a", Fixed(3, day)).Gets(0, 0)
		r.Member("a", Daily(3, pacific)).Gets(0, 8*hour)
	})
	s.run("it counts the calls of a member that does not state it", func(r *Rig) {
		r.Member("quiet", Monthly(10)).Gets(0)
		r.Pass(5 * day)
		r.Member("other").Gets(0, 0, 0)
		assert.Equal(r, 6, r.Member("quiet", Monthly(10)).TakesAll())
	})
}
