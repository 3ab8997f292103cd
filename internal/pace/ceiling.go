package pace

import (
	"cmp"
	"slices"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// A cap grows by one after capRegain admissions at it, then after half as many, and in
	// the end doubles in each round trip. One that is in doubt starts from quickRegain.
	capRegain   = 40
	quickRegain = 4

	// Above a cap at least capShare of the attempts fail slowly, and capRatio times
	// the share below it. Faults that come at any load make none.
	capShare = 0.4
	capRatio = 4

	// A quick refusal marks a sharp limit, above which nearly all are refused. A limit on
	// the rate also refuses more of the calls that have others beside them, but lets many by.
	sharpShare = 0.75

	// weighed bounds the attempts that are compared, and so the work for a refusal.
	weighed = 512
)

// A ceiling is a cap on the calls in flight, for a server that turns calls away
// when it has too many in progress.
type ceiling struct {
	calls int // 0 for no cap
	found int // the cap that the history last showed, or 0 once lowering it has not helped

	lowered uint64    // calls up to this Seq were sent before it last was
	regain  float64   // admissions at the cap that earn one more call
	grown   float64   // those so far
	full    mono.Time // when a call last filled it
}

func (cl *ceiling) at(now mono.Time) int {
	if now.Sub(cl.full) > memory {
		return 0
	}
	return cl.calls
}

func (cl *ceiling) hold(h *history, now mono.Time) gate.Hold {
	if n := cl.at(now); n == 0 || h.flying < n {
		return gate.Hold{}
	}
	// Calls that hang must not hold the rest for good.
	return gate.Full(gate.Learned).And(gate.Optional(cl.full.Add(memory+1), gate.Learned))
}

func (cl *ceiling) sent(h *history, now mono.Time) {
	if cl.calls = cl.at(now); h.flying >= cl.calls {
		cl.full = now
	}
}

// share takes the cap that a fleet gave each member at a time.
func (cl *ceiling) share(calls int, at mono.Time) {
	if cl.calls == 0 || calls < cl.calls && at.After(cl.full) {
		*cl = ceiling{calls: calls, found: calls, regain: capRegain, full: at}
	}
}

func (cl *ceiling) admitted(a attempt) {
	if cl.calls == 0 || int(a.beside)+1 < cl.calls {
		return
	}
	if cl.grown++; cl.grown >= cl.regain {
		cl.calls += int(min(float64(cl.calls), max(1, 1/cl.regain)))
		cl.regain, cl.grown = cl.regain/2, 0
	}
}

// explains takes in an attempt that was turned away, and reports whether that was
// for the number in flight.
func (cl *ceiling) explains(h *history, a attempt, now mono.Time) bool {
	beside := int(a.beside)
	row, first := h.row(a)
	level, regain := threshold(h, a), max(capRegain, float64(cl.calls))
	switch {
	case level > 0 && beside >= level:
		cl.found = level
	case cl.calls > 0 && a.seq <= cl.lowered:
		return beside >= cl.calls
	case a.slow && beside > 0 && longRow(row, h.hazard(a.fate, first)): // swamped, perhaps by others
		level, regain = (beside+1)/2, 2*quickRegain
		cl.found = level
	case cl.calls == 0, !a.slow && beside+1 < cl.calls*3/4: // too far under the cap for that to be the cause
		return false
	default:
		// Under a cap the history soon has nothing above it to compare with. So step down,
		// and if halving it has not helped let it rise. Dropping it would send a whole queue at once.
		level = cl.calls - 1 - cl.calls/10
		if !a.slow && cl.found < cl.calls {
			level = max(level, cl.found)
		}
		if cl.found == 0 || 2*level < cl.found {
			cl.found, cl.regain = 0, min(cl.regain, 1)
			if a.slow {
				cl.regain = quickRegain
			}
			return a.slow && beside > 0
		}
	}
	if cl.calls == 0 || level < cl.calls {
		cl.calls, cl.lowered = level, h.latest
	}
	cl.regain, cl.grown, cl.full = regain, 0, now
	return true
}

// threshold returns the number in flight that best parts the served attempts from
// those turned away, or 0 if none does so better than luck would.
func threshold(h *history, last attempt) (level int) {
	var all, below sample
	var answered []attempt
	end, _ := h.find(last.seq + 1)
	for _, a := range h.attempts[max(0, end-weighed):end] {
		if a.fate != ignored && (a.fate != pending || !last.slow) {
			answered = append(answered, a)
			all.add(a.turnedAway())
		}
	}
	slices.SortFunc(answered, func(a, b attempt) int { return cmp.Compare(a.beside, b.beside) })
	best, least := float64(unlikely), sharpShare
	if last.slow {
		least = capShare
	}
	for i, a := range answered {
		above := sample{all.all - below.all, all.bad - below.bad}
		if i > 0 && a.beside > answered[i-1].beside && above.share() > max(least, capRatio*below.share()) {
			if s := below.surprise(all.share()) + above.surprise(all.share()); s > best {
				level, best = int(a.beside), s
			}
		}
		below.add(a.turnedAway())
	}
	return level
}
