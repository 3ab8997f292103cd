package fleet

// This file is how a reported window is taken back. A store charges it for every
// call of the quota, which is wrong once it turns out to count only some.

import (
	"math"
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

// A store of any release replaces a window with one that ends clearly later. So
// one is withdrawn by reporting another, outlast longer, with boundless left.
const (
	outlast   = 5 * time.Second
	boundless = math.MaxInt32
)

// A toldWindow is a window that this member has reported.
type toldWindow struct {
	name, unit string
	reset      mono.Time
	narrow     bool // it is to be withdrawn
}

// noteWindows remembers what is being reported, and forgets what has passed.
func (a *Account) noteWindows(reported []Window, now mono.Time) {
	a.windows = slices.DeleteFunc(a.windows, func(t toldWindow) bool { return !t.reset.After(now) })
	for _, w := range reported {
		i := slices.IndexFunc(a.windows, func(t toldWindow) bool { return t.name == w.Name })
		switch reset := now.Add(w.Reset); {
		case i < 0:
			a.windows = append(a.windows, toldWindow{name: w.Name, unit: w.Unit, reset: reset})
		case reset.After(a.windows[i].reset):
			a.windows[i].reset = reset
		}
	}
}

// HasWindows reports whether the store may be counting a window on this member's word.
func (a *Account) HasWindows() bool { return len(a.windows) > 0 }

// WithdrawWindows has the next exchange take those windows back.
func (a *Account) WithdrawWindows() {
	for i := range a.windows {
		a.windows[i].narrow = true
	}
}

func (a *Account) withdrawals(now mono.Time) (reports []Window) {
	for _, t := range a.windows {
		if t.narrow {
			reports = append(reports, Window{Name: t.name, Unit: t.unit, Remaining: boundless, Reset: t.reset.Sub(now) + outlast})
		}
	}
	return reports
}

// noteWithdrawn forgets the windows that the store has been told to, among reported.
func (a *Account) noteWithdrawn(reported []Window) {
	for _, w := range reported {
		if w.Remaining == boundless {
			a.windows = slices.DeleteFunc(a.windows, func(t toldWindow) bool { return t.name == w.Name })
		}
	}
}
