package limit

// This file is where fixed windows begin and end.

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"sort"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	day = 24 * time.Hour

	// LongestMonth is what a month counts as in a pace, which is then never too fast.
	LongestMonth = 31 * day

	// MaxMonths is the most that a window may have.
	MaxMonths = 120

	// UTC is the one Zone whose name has no area.
	UTC = "UTC"
)

// zoneName leaves out the database's EST, which has no daylight saving though
// people mean it to, and Local, which differs between the processes of a fleet.
var zoneName = regexp.MustCompile(`^[A-Za-z]{1,16}(/[\w+-]{1,20}){1,3}$`)

// CheckZone reports why windows cannot follow the named zone.
func CheckZone(name string) error {
	if name != UTC && !zoneName.MatchString(name) {
		return fmt.Errorf("time zone %.40q is not UTC or a full name such as America/Los_Angeles; "+
			"an abbreviation or an offset does not say when daylight saving applies", name)
	}
	if _, err := time.LoadLocation(name); err != nil {
		return fmt.Errorf("unknown time zone %s; check its spelling, and on a system without zone data import time/tzdata", name)
	}
	return nil
}

// CheckCalendar reports why the Months and Zone of r do not suit the rest of it.
func (r Rule) CheckCalendar() error {
	switch {
	case r.Months < 0 || r.Months > MaxMonths:
		return fmt.Errorf("a window has from 1 to %d months, not %d", MaxMonths, r.Months)
	case r.Months > 0 && r.Kind != Fixed:
		return errors.New(`months vary in length, so only a fixed window can count them, as in "5000/month fixed"; or give the period in days`)
	case r.Zone == "":
		return nil
	case r.Kind != Fixed:
		return errors.New(`only a fixed window has a time zone, as in "1000/day fixed Europe/Berlin"`)
	case r.Zone != UTC && r.Per%day != 0:
		return errors.New("a window in a time zone begins at midnight, so it needs a period of whole days or months")
	}
	return CheckZone(r.Zone)
}

// FollowsCalendar reports whether the windows of r may differ in length.
func (r Rule) FollowsCalendar() bool { return r.Months > 0 || r.Zone != "" && r.Zone != UTC }

func (r Rule) hasWindowsOf(other Rule) bool {
	return r.Per == other.Per && r.Months == other.Months && r.Zone == other.Zone
}

// Edges returns when the Fixed window that holds at begins, and when it and those
// after it end, n in all. The times count from the Unix epoch.
func (r Rule) Edges(at time.Duration, n int) []time.Duration {
	w := r.windows()
	edge := w.start(timeOf(at))
	edges := []time.Duration{sinceEpoch(edge)}
	for range n {
		edge = w.end(edge)
		edges = append(edges, sinceEpoch(edge))
	}
	return edges
}

// windows divides the time since the Unix epoch.
type windows interface {
	// start and end are those of the window that holds t.
	start(t mono.Time) mono.Time
	end(t mono.Time) mono.Time
	// skip returns the edge that is n windows after another.
	skip(edge mono.Time, n int64) mono.Time
}

// windows reads the zone anew, which is needed about once in a window: a Rule
// that held a *time.Location would not equal the same Rule after an update.
func (r Rule) windows() windows {
	if !r.FollowsCalendar() {
		return evenWindows(r.Per)
	}
	zone, err := time.LoadLocation(r.Zone)
	if err != nil {
		// It has been checked, so this is another process's rule or a passing fault.
		zone = time.UTC
	}
	return calendar{zone, r.Per, int64(r.Months)}
}

// evenWindows all have this length.
type evenWindows time.Duration

func (w evenWindows) start(t mono.Time) mono.Time { return t.Add(-sinceEpoch(t) % time.Duration(w)) }

func (w evenWindows) end(t mono.Time) mono.Time { return w.start(t).Add(time.Duration(w)) }

func (w evenWindows) skip(edge mono.Time, n int64) mono.Time {
	return edge.Add(Seconds(float64(n) * time.Duration(w).Seconds()))
}

// A calendar has windows of some months or, with none, of per's days. They are
// counted from 1 January 1970, so that three months are a quarter.
type calendar struct {
	zone   *time.Location
	per    time.Duration
	months int64
}

func (c calendar) start(t mono.Time) mono.Time { return c.skip(t, 0) }

func (c calendar) end(t mono.Time) mono.Time { return c.skip(t, 1) }

// skip searches for the first second of a window, since daylight saving may leave
// a day without a midnight, or with two, and time.Date is then of no use.
func (c calendar) skip(t mono.Time, n int64) mono.Time {
	want := c.number(t) + n
	earliest := timeOf(max(0, sinceEpoch(t)-min(c.per, Forever)-day).Truncate(time.Second))
	after := func(seconds int) mono.Time { return earliest.Add(time.Duration(seconds) * time.Second) }
	return after(sort.Search(math.MaxInt32, func(seconds int) bool { return c.number(after(seconds)) >= want }))
}

// number returns how many windows come before the one that holds t.
func (c calendar) number(t mono.Time) int64 {
	local := time.Unix(0, t.UnixNano()).In(c.zone)
	if c.months > 0 {
		return (int64(local.Year()-1970)*12 + int64(local.Month()-1)) / c.months
	}
	_, offset := local.Zone()
	return (local.Unix() + int64(offset)) / int64(c.per/time.Second)
}
