package sched

// This file is what a host's gates are told of an attempt, from when it is sent.

import (
	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// send charges a, which could have gone at due, to all of its gates in one step.
func (h *host) send(a *attempt, due, now mono.Time) {
	h.seq++
	c := &a.call
	c.Seq, c.Sent, c.Slot = h.seq, now, h.alarm.takeSlot(due, now)
	a.state, a.flight = sent, h.flying.PushBack(a)
	for q := range a.quotas.all() {
		q.rates.Spend(c.Slot, now, c.Cost)
		q.inFlight++
	}
	partition := a.quotas[partitionLevel]
	if a.pause = partition.pause; a.pause != nil {
		a.pause.Charge(&c.Call)
	}
	if !a.accepted {
		partition.retries.earn(h.limits.RetryBudget)
	}
	a.router().Charge(c, a.route)
	h.storeCharge(a, now)
	h.touch(a)
	h.noteDelay(a, now)
}

// touch has the queue ask a's gates again.
func (h *host) touch(a *attempt) {
	for _, step := range a.path {
		h.queue.Touch(step.Gate)
	}
}

// answer tells a's gates how it went.
func (h *host) answer(a *attempt, ans gate.Answer, now mono.Time) {
	c := &a.call
	a.state, a.notBefore = answered, ans.At.Add(min(ans.Wait, limit.Forever))
	h.delays.flying += ans.At.Sub(c.Sent)
	if ans.Outcome == gate.Served {
		h.durations.add(c.Route, !a.deadline.IsZero(), ans.At.Sub(c.Sent))
	}

	global := ans.Outcome.Refusal() && ans.Scope == dialect.ScopeGlobal
	narrow := ans
	if global {
		narrow.Outcome, narrow.Wait = gate.Unknown, 0 // the learners below have only its readings to go by
	}
	advice, moves := a.router().Answered(c, a.route, &narrow)
	if global {
		advice = h.pauseAll(a, ans)
	} else if a.pause != nil {
		a.pause.Answered(&c.Call, passed(ans))
	}
	a.advice = advice
	h.move(a.quotas.base(), moves, now)
	if setApart := h.options.Scopes || a.quotas[routeLevel] != nil || ans.Bucket != ""; ans.Outcome.Refusal() && !setApart {
		h.holdRoutes(a, now)
	}
	h.queue.Ended(a.path, now)

	if ans.Outcome.Refusal() || advice.Refusal {
		c.Refusals++
	} else if ans.Fault != gate.NoFault {
		c.Faults++
	}
	if ans.Outcome.Unworked() {
		h.refund(a, now)
	}
	if ans.Outcome.Refusal() || ans.Bucket != "" {
		a.learned = a.router().Find(c, now).ID()
	}
}

// holdRoutes extends the hold that a's refusal has begun to the configured routes.
func (h *host) holdRoutes(a *attempt, now mono.Time) {
	var hold gate.Hold
	for _, g := range a.router().Find(&a.call, now).Gates() {
		hold = hold.And(g.Hold(new(gate.Call), now))
	}
	partition := a.quotas[partitionLevel]
	partition.routesHeld = max(partition.routesHeld, hold.Sure)
	h.queue.Touch(routed{partition})
}

// pauseAll holds every call of a's partition for a refusal that the server calls global.
func (h *host) pauseAll(a *attempt, ans gate.Answer) gate.Advice {
	pause := a.quotas[partitionLevel].pauser()
	if a.pause == nil {
		pause.Adopt(&a.call.Call, h.seq)
	}
	ans.Explained = true
	return pause.Answered(&a.call.Call, &ans)
}

// passed returns what an answer that is no global refusal tells a partition's pause.
func passed(ans gate.Answer) *gate.Answer {
	if ans.Outcome == gate.Unknown || ans.Outcome == gate.Incurable {
		return &gate.Answer{At: ans.At}
	}
	return &gate.Answer{At: ans.At, Outcome: gate.Served}
}

// land ends a's flight.
func (h *host) land(a *attempt, now mono.Time) {
	h.flying.Remove(a.flight)
	a.state, a.flight = over, nil
	for q := range a.quotas.all() {
		q.inFlight--
	}
	a.quotas.unpin(now)
	h.queue.Touch(a.quotas[partitionLevel])
}

// abandon ends an attempt that has no answer and never will.
func (h *host) abandon(a *attempt, now mono.Time) {
	h.answer(a, gate.Answer{At: now}, now)
	h.land(a, now)
}

// refund gives back what a refused or unsent attempt would have spent on the
// work itself. It still counts as a request.
func (h *host) refund(a *attempt, now mono.Time) {
	if a.settings != h.settings {
		return // today's rates may never have been charged for it
	}
	c := &a.call
	for _, amount := range c.Cost {
		if amount.Unit == limit.Requests {
			continue
		}
		for q := range a.quotas.all() {
			q.rates.Cancel(c.Sent, now, amount.Unit, amount.N)
		}
		h.storeCorrect(a, c.Sent, limit.Amount{Unit: amount.Unit, N: -amount.N}, now)
		c.Cost = c.Cost.With(amount.Unit, 0)
	}
}
