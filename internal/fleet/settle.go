package fleet

// This file is the corrections that the store has yet to hear of.

import (
	"slices"
	"time"

	"github.com/polite/polite/internal/mono"
)

const (
	// ReportDelay gathers settled costs, most of which then ride on a lease.
	// A pause that grows by less is not worth a report of its own either.
	ReportDelay = 100 * time.Millisecond

	// maxSettlements is how many are kept apart before they are added together.
	maxSettlements = 16
)

// A settlement is a Settlement whose Age is counted from at, unless that is zero.
type settlement struct {
	Settlement
	at mono.Time
}

func (s *settlement) resembles(t settlement) bool {
	datedAlike := s.at.IsZero() == t.at.IsZero() && (s.Booking == 0) == (t.Booking == 0)
	return s.Unit == t.Unit && s.Unsent == t.Unsent && (s.N > 0) == (t.N > 0) && datedAlike
}

// settle notes a correction for the store. Two that are added together take the
// earlier time, with which a store gives back no more than it should.
func (a *Account) settle(s Settlement, at mono.Time) {
	if s.N == 0 {
		return
	}
	if s.N > 0 || len(a.settled) >= maxSettlements {
		for i := range slices.Backward(a.settled) {
			if old := &a.settled[i]; old.resembles(settlement{s, at}) {
				old.N, old.at, old.Booking = old.N+s.N, min(old.at, at), min(old.Booking, s.Booking)
				return
			}
		}
	}
	a.settled = append(a.settled, settlement{s, at})
}

// Correct notes that a call sent at sent, on the lease with this booking, cost
// extra more of unit. It reports whether EndDelay is to be called after ReportDelay.
func (a *Account) Correct(sent mono.Time, booking int64, unit string, extra int64) (startDelay bool) {
	if extra > 0 {
		sent, booking = 0, 0 // it is charged from now, as without a store
	}
	a.settle(Settlement{Unit: unit, N: extra, Booking: booking}, sent)
	startDelay, a.reporting = !a.reporting, true
	return startDelay
}

// EndDelay reports whether there are corrections that no lease has carried.
func (a *Account) EndDelay() bool {
	a.reporting = false
	return len(a.settled) > 0
}
