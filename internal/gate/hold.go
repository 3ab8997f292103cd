package gate

import (
	"cmp"
	"time"

	"github.com/polite/polite/internal/mono"
)

// A Hold says when a call may go. Each of its times is no earlier than the one
// above it. The zero Hold lets the call go, and so does one whose times have passed.
type Hold struct {
	Told   mono.Time // the server has said that it takes nothing sooner
	Sure   mono.Time // nothing goes sooner, so a call that cannot wait that long is denied
	Likely mono.Time // a sooner call would probably be refused; it waits, but is not denied early
	Until  mono.Time // the rest is a courtesy, which a call that is short of time skips

	Full   bool   // the call must also wait for an answer, from the server or the store
	Reason Reason // for the wait
	Denial Reason // if not empty, the call is not to wait at all
}

// Told returns a hold on the server's word. MaxPause applies to it.
func Told(t mono.Time, r Reason) Hold {
	return Hold{Told: t, Sure: t, Likely: t, Until: t, Reason: r}
}

// Sure returns a hold that the user's settings make certain.
func Sure(t mono.Time, r Reason) Hold { return Hold{Sure: t, Likely: t, Until: t, Reason: r} }

// Likely returns a hold that rests on a guess.
func Likely(t mono.Time, r Reason) Hold { return Hold{Likely: t, Until: t, Reason: r} }

// Optional returns a hold that a call may skip.
func Optional(t mono.Time, r Reason) Hold { return Hold{Until: t, Reason: r} }

// Full returns a hold that lasts until an answer comes. If it is joined with a
// time, the gate is asked again then as well.
func Full(r Reason) Hold { return Hold{Full: true, Reason: r} }

// Deny returns a hold that turns the call away.
func Deny(r Reason) Hold { return Hold{Denial: r} }

// And returns the hold that lasts until both h and o have ended.
func (h Hold) And(o Hold) Hold {
	reason := h.Reason
	if o.Full && !h.Full || o.Full == h.Full && o.Until.After(h.Until) {
		reason = o.Reason
	}
	return Hold{
		Told: max(h.Told, o.Told), Sure: max(h.Sure, o.Sure), Likely: max(h.Likely, o.Likely), Until: max(h.Until, o.Until),
		Full: h.Full || o.Full, Reason: reason, Denial: cmp.Or(h.Denial, o.Denial),
	}
}

// Pressed returns h without its courtesy.
func (h Hold) Pressed() Hold {
	if !h.Full {
		h.Until = h.Likely
	}
	return h
}

// Blocks reports whether h keeps a call from going at now.
func (h Hold) Blocks(now mono.Time) bool { return h.Full || h.Denial != "" || h.Until.After(now) }

// Outlasts reports whether the server holds the call for longer than maxPause.
func (h Hold) Outlasts(maxPause time.Duration, now mono.Time) bool {
	return h.Denial == MaxPause || h.Told.After(now) && h.Told.Sub(now)-MostJitter(maxPause) > maxPause
}
