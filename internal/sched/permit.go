package sched

import (
	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A Permit is leave to send one attempt, which has been charged to all of its gates.
// It must end with Done, Cancel or Abandon.
type Permit struct{ attempt *attempt }

// Sent returns when the permit was given.
func (p Permit) Sent() mono.Time { return p.attempt.call.Sent }

// Clock returns what is known of the host's clock. It needs no lock.
func (p Permit) Clock() *dialect.Clock { return &p.attempt.host.clock }

// Habits returns what is known of the host's way of refusing. It needs no lock.
func (p Permit) Habits() *classify.Habits { return &p.attempt.host.habits }

// Done reports the attempt's answer. With bodyOpen it stays in flight until Release.
func (p Permit) Done(ans gate.Answer, bodyOpen bool) gate.Advice {
	a := p.attempt
	h := a.host
	h.do(func(now mono.Time) {
		h.answer(a, ans, now)
		h.storeAnswered(a, ans.Outcome.Refusal(), now)
		if !bodyOpen {
			h.land(a, now)
		}
	})
	a.told = true
	return a.advice
}

// Release ends the flight of an attempt whose body was open.
func (p Permit) Release() {
	a := p.attempt
	a.host.do(func(now mono.Time) { a.host.land(a, now) })
}

// Cancel ends a permit on which nothing was sent.
func (p Permit) Cancel() {
	a := p.attempt
	a.host.do(func(now mono.Time) {
		a.host.refund(a, now)
		a.host.abandon(a, now)
	})
	a.told = true
}

// Abandon ends a permit that has not ended otherwise, as after a panic. The zero
// Permit has.
func (p Permit) Abandon() {
	if a := p.attempt; a != nil && !a.told {
		a.host.do(a.withdraw)
	}
}

// An Outlook is what another attempt of a call would face.
type Outlook struct {
	ResumeAt mono.Time // as far as is known, when the queue will let it go
	Latest   mono.Time // for sending it; zero if it has no deadline
	TooLong  bool      // the server holds it for longer than MaxPause
}

// Outlook is for after Done.
func (p Permit) Outlook(r *Request) (o Outlook) {
	a := p.attempt
	h := a.host
	h.do(func(now mono.Time) {
		next := a.call
		next.Cost, next.Arrived, next.Latest = r.Cost, now, h.durations.latest(next.Route, a.deadline, now)
		hold := a.pathOn(a.router().Find(&next, now)).Hold(&next.Call, now)
		o = Outlook{max(now, hold.Sure), next.Latest, hold.Outlasts(h.options.MaxPause, now)}
	})
	return o
}

// SpendRetry takes a retry after a fault out of the budget, if there is one left.
func (p Permit) SpendRetry() (ok bool) {
	a := p.attempt
	a.host.do(func(mono.Time) { ok = a.quotas[partitionLevel].retries.spend(a.host.limits.RetryBudget) })
	return ok
}
