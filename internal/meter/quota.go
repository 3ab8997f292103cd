package meter

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A quota is one of those that a server reports. It holds the parts that learn of
// it, and chooses which of them times the calls.
type quota struct {
	name, unit string
	flight     *flight // the Meter's
	opts       *gate.Options

	// What is known.
	count       count
	coverage    coverage
	signs       signs
	others      others
	enforcement enforcement

	// What times calls.
	window window
	log    callLog
	refill refill
	shared sharedRefill
	ration ration

	checkpoint reading // where the next step starts
	blamedSeq  uint64  // calls up to this were sent before the last refusal that taught something
	absences   int     // calls in a row that were served with no word of it

	limitVaries  bool // as it does from one model to another
	seenAdmitted bool // it has been read on a call that was admitted
	untold       bool // it has been read since a store was last told
}

// A view is what any part of a quota may read.
type view struct {
	*count
	rtt, minRTT time.Duration

	pending      float64 // the cost of the calls in flight that draw on the quota
	pendingCalls int
	unread       float64 // the part of that cost which the latest reading may not show

	shape      shape
	resets     comeback
	opensEmpty bool
	shared     bool    // other clients compete for it
	share      float64 // ours, of all that is spent
	members    int     // of the fleet, if there is a store
}

func (q *quota) view() view {
	f := q.flight
	v := view{
		count: &q.count, rtt: f.rtt, minRTT: f.minRTT,
		pending:      float64(max(0, f.calls.Of(q.unit, 1)-q.coverage.exemptCost)),
		pendingCalls: max(0, f.calls.Calls()-len(q.coverage.exemptCalls)),
		shape:        q.signs.shape, resets: q.signs.resets, opensEmpty: q.signs.opensEmpty,
		shared: q.others.present() || f.members > 1, share: q.others.share(f.members), members: f.members,
	}
	v.unread = v.pending
	if v.shape != windowed || v.brief() {
		v.unread = min(v.pending, q.count.unread()) // slow work would otherwise be paid for twice
	}
	return v
}

// spare returns what the latest reading would leave after ch and the calls in flight.
func (v view) spare(ch charge) float64 { return v.left - v.unread - ch.total() }

// A state says which part of a quota times its calls.
type state int8

const (
	inWindow       state = iota // wait for the reset
	inLog                       // wait for our own calls to leave the window
	inRefill                    // go at the rate at which it comes back
	inEvenPace                  // go at one call less than it allows in a window
	inSharedWindow              // take a portion of what is left
	inSharedRefill              // go at a pace that follows its level
	notEnforced                 // go beyond it, while that is admitted
	unreadable                  // none: the pace is learned from refusals
)

// binds reports whether calls are kept within the quota.
func (s state) binds() bool { return s != notEnforced && s != unreadable }

func (q *quota) state(v view) state {
	switch {
	case q.enforcement.doubted:
		return notEnforced
	case v.shared && v.brief() && v.members <= 1 && q.opts.Refusals:
		// Between rounding and strangers, the readings say less than refusals do.
		return unreadable
	case v.shared && v.shape != windowed:
		return inSharedRefill
	case v.shared:
		return inSharedWindow
	case q.suitsEvenPace(v):
		return inEvenPace
	case q.refill.rate > 0:
		return inRefill
	case q.log.proven():
		return inLog
	}
	return inWindow
}

func (q *quota) charge(c *gate.Call) charge { return chargeFor(c, q.unit, q.count.size()) }

// tooCostly reports whether c costs more than the quota can ever hold.
func (q *quota) tooCostly(c *gate.Call) bool {
	cost, _ := c.Cost.Stated(q.unit)
	capsAll := q.count.limit > 0 && !q.limitVaries && !q.enforcement.doubted && !q.coverage.partial()
	return capsAll && float64(cost) > q.count.size()
}

// credit returns what could be spent at now.
func (q *quota) credit(v view, now mono.Time) float64 {
	if q.refill.rate > 0 && !v.shared {
		return q.refill.credit(v, now)
	}
	return v.left - v.unread
}

// creditHold returns the wait until there is enough for ch.
func (q *quota) creditHold(v view, ch charge, now mono.Time) gate.Hold {
	state, credit := q.state(v), q.credit(v, now)
	switch {
	case state == notEnforced && credit < ch.cost:
		return q.enforcement.hold(v)
	case !state.binds():
		return gate.Hold{}
	case v.asked && credit < ch.total():
		return gate.Told(v.reset, gate.Quota)
	case state == inRefill:
		return q.refill.hold(v, ch)
	case state == inEvenPace:
		return q.evenHold(v, ch)
	case state == inSharedRefill:
		return q.shared.hold(v, ch)
	case credit >= ch.total() && (state != inSharedWindow || !beyondPortion(v, ch)):
		return gate.Hold{}
	}
	due, ok := q.log.due(v, ch)
	switch {
	case ok && state == inLog:
		return gate.Likely(due, gate.Quota)
	case ok:
		return q.window.hold(v, ch, min(due, v.reset))
	}
	return q.window.hold(v, ch, v.reset)
}

// length returns the best guess at the length of the window; 0 if there is none.
func (q *quota) length() time.Duration {
	if q.log.length > 0 && (q.log.usable() || q.count.brief()) {
		return q.log.length
	}
	return cmp.Or(q.count.latest.window, q.count.longest)
}

// sent notes on what grounds c goes, so that its answer can bear them out.
func (q *quota) sent(c *gate.Call) {
	v, ch, now := q.view(), q.charge(c), c.Sent
	switch q.state(v) {
	case notEnforced:
		if ch.cost > 0 && q.credit(v, now) < ch.cost {
			q.enforcement.exceed(v, c.Seq, ch.cost)
		}
	case inRefill, inEvenPace:
		q.refill.sent(v, ch, c)
	case inSharedRefill:
		q.shared.sent(v, ch, now)
		q.refill.waited = false
	case inWindow, inLog, inSharedWindow:
		q.sentInWindow(v, c, ch)
	}
	q.log.add(now, ch.cost)
	q.count.sent(now, ch.cost)
}

func (q *quota) sentInWindow(v view, c *gate.Call, ch charge) {
	now, short, proven := c.Sent, v.spare(ch) < 0, q.log.proven()
	due, ok := q.log.due(v, ch)
	vouched := short && ok && !now.Before(due) && (proven || now.Before(v.reset) && !v.asked)
	if vouched {
		q.log.vouch(c.Seq)
	}
	certain, unearned := vouched && proven, v.shared && beyondPortion(v, ch) && !now.Before(v.reset)
	if !certain && q.window.sent(v, short || unearned, now) {
		q.count.left = v.size()
	}
	if short && v.brief() && v.resets == inFull && q.length() <= time.Second {
		// A reset in whole seconds cannot time so short a window, and an even pace need not.
		q.ration.start(now, q.length())
	}
	q.ration.sent(now, ch.cost/v.size(), q.length())
}
