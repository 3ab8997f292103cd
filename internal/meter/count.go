package meter

// This file is what the server has said of one quota, before any guess at how it works.

import (
	"math"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// firstGuess is the wait for a spent quota that names neither a reset nor a
	// short window. It doubles while that finds nothing, up to maxGuess.
	firstGuess = 2 * time.Second
	maxGuess   = time.Minute

	// overtaking is how much later than another a call can be sent and yet be
	// counted first, on any network worth pacing on.
	overtaking = 50 * time.Millisecond
)

// A reading is one report of a quota.
type reading struct {
	remaining float64
	reset     mono.Time     // as stated; zero if not
	grain     time.Duration // to which that is rounded
	window    time.Duration // as stated; 0 if not

	// Of the call that brought it.
	charge
	seq         uint64
	sent, heard mono.Time
	served      bool
	refused     bool // and there is too little left for it

	// As it arrived.
	latestSeq uint64  // of the calls sent
	admitted  float64 // the cost of all our calls that had been
}

// earliestReset returns the time before which a window cannot have reset. It
// allows a grain for the rounding, half for the Date, and the answer's delay.
func (r *reading) earliestReset() mono.Time {
	return r.reset.Add(-r.grain*3/2 - r.heard.Sub(r.sent))
}

// A count is the state of a quota by the server's word.
type count struct {
	limit   float64       // as stated; 0 if not
	most    float64       // the greatest remainder seen
	longest time.Duration // the longest wait to a reset seen

	latest reading // by the server's order, as far as that can be told
	left   float64 // its remainder, less the calls since whose answers left it out

	reset mono.Time     // when to look again if too little is left
	asked bool          // reset is the wait that a refusal named, which beats all else
	guess time.Duration // the wait to reset, if the server names none

	since limit.Log // the calls that the server may have counted after that of latest, and that one

	admitted float64   // the cost of all our calls that were
	lastSent mono.Time // of a call that draws on the quota
}

func (n *count) size() float64 { return max(n.most, n.limit, 1) }

// evenRate returns a whole quota in every window, in units a second.
func (n *count) evenRate() float64 {
	return n.size() / max(n.longest, time.Millisecond).Seconds()
}

// fillRate returns the least rate that fills a bucket by a reset that means "full".
func (n *count) fillRate(r *reading) float64 {
	toReset := r.reset.Sub(r.sent) + r.grain
	if toReset <= 0 {
		return 0
	}
	return max(0, n.size()-r.remaining-1) / toReset.Seconds()
}

// isFull reports whether r counts nothing but its own call.
func (n *count) isFull(r *reading) bool { return n.limit > 0 && r.remaining+r.cost >= n.limit }

// brief reports whether the reset is always so near that rounding hides how the
// quota comes back.
func (n *count) brief() bool {
	return n.limit > 0 && n.longest > 0 && n.longest <= 3*n.latest.grain
}

func (n *count) sent(at mono.Time, cost float64) {
	n.lastSent, n.asked = at, false
	n.since.Add(at, toInt(cost), time.Hour)
}

// unread returns the most that our calls have spent which the latest reading does not show.
func (n *count) unread() float64 { return max(0, float64(n.since.Total())-n.latest.cost) }

// note takes in what is true of a report however old it is, and returns its reading.
func (n *count) note(c *gate.Call, a *gate.Answer, report *dialect.Reading, ch charge, latestSeq uint64) reading {
	if a.Outcome.Admitted() {
		n.admitted += ch.cost
	}
	r := reading{
		remaining: float64(report.Remaining), reset: report.Reset, grain: report.Grain, window: report.Window,
		charge: ch, seq: c.Seq, sent: c.Sent, heard: a.At, served: served(a),
		refused:   a.Outcome.Refusal() && float64(report.Remaining) < ch.cost,
		latestSeq: latestSeq, admitted: n.admitted,
	}
	n.most = max(n.most, r.remaining)
	if !r.reset.IsZero() {
		n.longest = max(n.longest, r.reset.Sub(r.heard), r.grain)
	}
	return r
}

// follows reports whether the server surely counted the call of r after that of
// the latest reading.
func (n *count) follows(r *reading) bool {
	return n.latest.sent.IsZero() || r.seq > n.latest.latestSeq || r.sent.Sub(n.latest.sent) >= overtaking
}

// believe makes r the latest reading.
func (n *count) believe(r *reading, follows bool) {
	now := r.heard
	countsDown := !n.asked && !n.latest.reset.IsZero() && r.remaining < n.latest.remaining
	n.latest, n.left, n.asked = *r, r.remaining, false
	n.since.Count(now, now.Sub(r.sent)+overtaking)

	switch {
	case countsDown && r.reset.After(n.reset) && n.reset.After(now) && r.earliestReset().Before(n.reset):
		// The same reset: rounding and slow answers only ever make it look later.
	case r.reset.After(now):
		n.reset = r.reset
	case !r.reset.IsZero():
		// Rounded down, or stale: either way it tells only that it is near.
		n.reset = max(r.reset.Add(r.grain), now.Add(r.grain/4))
	case r.window > 0 && r.window <= maxGuess:
		n.reset = now.Add(r.window)
	default:
		if n.left >= r.total() {
			n.guess = 0
		} else if follows {
			n.guess = min(2*n.guess, maxGuess)
		}
		n.guess = max(n.guess, firstGuess)
		n.reset = now.Add(n.guess)
	}
}

// deduct takes in a call that was not refused, and whose answer left the quota out.
func (n *count) deduct(cost float64) { n.left, n.admitted = n.left-cost, n.admitted+cost }

// obey lets the wait that a refusal names beat the reset.
func (n *count) obey(until mono.Time) { n.reset, n.asked = until, true }

// A charge is what one call asks of one quota.
type charge struct {
	cost    float64
	reserve float64 // what must be left after it
}

func (ch charge) total() float64 { return ch.cost + ch.reserve }

// chargeFor takes a call that states no cost to cost something, or it would be sent
// into a spent quota. No reserve keeps a call from a quota that is full.
func chargeFor(c *gate.Call, unit string, size float64) charge {
	const roundingError = 1e-9
	ch := charge{cost: 1}
	if n, ok := c.Cost.Stated(unit); ok {
		ch.cost = float64(n)
	}
	ch.reserve = max(0, min(math.Floor(c.Reserve*size+roundingError), size-ch.cost))
	return ch
}

// toInt rounds an amount down to the range of a count. The greatest int64, which
// servers send for "no limit", is beyond that range as a float64.
func toInt(amount float64) int64 {
	if amount >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(max(0, amount))
}
