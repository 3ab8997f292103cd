package pace

import (
	"cmp"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// A history keeps the calls in flight and as many again, and besides them
	// calmHistory, or troubledHistory once one has been turned away.
	calmHistory     = 16
	troubledHistory = 128
)

// A fate is what has become of an attempt.
type fate int8

const (
	pending fate = iota // which counts as admitted, since refusals are quick and work may be slow
	served
	refused
	failed
	ignored // its end says nothing of the other calls
)

// An attempt is an entry in a history.
type attempt struct {
	seq     uint64
	beside  int32 // the others that were in flight when it was sent
	fate    fate
	retried mono.Time // when it entered the queue, if an earlier attempt of its call was refused
	slow    bool      // it took longer than a served call does, so those still out may fail too
}

func (a *attempt) turnedAway() bool { return a.fate == refused || a.fate == failed }

// A history is the latest attempts, in the order sent. Evidence is read off it
// anew each time, so answers may come in any order.
type history struct {
	attempts []attempt
	troubled bool

	rtt         time.Duration // of served calls, smoothed
	flying      int
	latest      uint64    // Seq
	sent, heard mono.Time // the latest call and answer
}

func (h *history) find(seq uint64) (i int, ok bool) {
	return slices.BinarySearchFunc(h.attempts, seq, func(a attempt, seq uint64) int { return cmp.Compare(a.seq, seq) })
}

// add records that c is in flight.
func (h *history) add(c *gate.Call) {
	keep := calmHistory
	if h.troubled {
		keep = troubledHistory
	}
	h.attempts = h.attempts[max(0, len(h.attempts)-keep-2*h.flying):]
	if i, ok := h.find(c.Seq); !ok {
		a := attempt{seq: c.Seq, beside: int32(h.flying)}
		if c.Refusals > 0 {
			a.retried = c.Arrived
		}
		h.attempts = slices.Insert(h.attempts, i, a)
	}
	h.flying++
	h.latest, h.sent = max(h.latest, c.Seq), max(h.sent, c.Sent)
}

// landed records the end of a flight.
func (h *history) landed(a *gate.Answer) {
	h.flying--
	if a.Outcome != gate.Unknown || a.Fault != gate.NoFault {
		h.heard = a.At
	}
}

// settle records the fate of c, and returns the attempt.
func (h *history) settle(c *gate.Call, f fate, now mono.Time) attempt {
	took := now.Sub(c.Sent)
	if f == served {
		h.rtt = cmp.Or(h.rtt, took)
		h.rtt += (took - h.rtt) / 8
	}
	h.troubled = h.troubled || f == refused || f == failed
	i, ok := h.find(c.Seq)
	if !ok {
		return attempt{seq: c.Seq, fate: f}
	}
	a := &h.attempts[i]
	a.fate, a.slow = f, h.rtt > 0 && took > h.rtt*3/2
	return *a
}

// row returns how many attempts in a row, around a, have met its fate, and the
// Seq of the first.
func (h *history) row(a attempt) (n int, first uint64) {
	i, ok := h.find(a.seq)
	if !ok {
		return 1, a.seq
	}
	inRow := func(i int) bool {
		return 0 <= i && i < len(h.attempts) && (h.attempts[i].fate == a.fate || h.attempts[i].fate == ignored)
	}
	for inRow(i - 1) {
		i--
	}
	for first = h.attempts[i].seq; inRow(i); i++ {
		if h.attempts[i].fate == a.fate {
			n++
		}
	}
	return n, first
}

// hazard returns the share of the admitted attempts before seq that one with this
// fate followed. Under chance that is the share with the fate, but a limit or an
// outage, which comes in long rows, hardly raises it.
func (h *history) hazard(f fate, seq uint64) float64 {
	var admitted, followed float64
	end, _ := h.find(seq)
	for i := 1; i < end; i++ {
		if before := h.attempts[i-1].fate; before == served || before == pending {
			admitted++
			if h.attempts[i].fate == f {
				followed++
			}
		}
	}
	return followed / (admitted + 1)
}

// exceeds reports whether some stretch of cy, up to a, has too many refusals for this
// chance of one. A call counts once in a cycle, since one that is always refused would
// make many.
func (h *history) exceeds(chance float64, cy *cycle, a attempt) bool {
	again := func(a attempt) bool { return a.retried.After(cy.began) }
	var s sample
	i, ok := h.find(a.seq)
	for ; ok && !again(a) && i >= 0 && h.attempts[i].seq >= cy.first; i-- {
		if again(h.attempts[i]) {
			continue
		}
		isRefusal := h.attempts[i].fate == refused
		if s.add(isRefusal); isRefusal && s.share() > chance && s.surprise(chance) >= unlikely {
			return true
		}
	}
	return false
}
