package pace

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const (
	// answerWait is how long others wait for the answer to a probe. Refusals come
	// quickly, so a longer silence most likely means slow work.
	answerWait = 500 * time.Millisecond

	// A pause lasts at least leastPause, doubled for each probe up to leastDoublings
	// times, so that a server which keeps asking for a microsecond gets no hot loop.
	leastPause     = time.Millisecond
	leastDoublings = 8
)

// A pause holds calls while the server seems to take none. When its wait is over
// it lets one probe through at a time, and ends once one is admitted.
type pause struct {
	cause   fate // refused or failed; pending while there is no pause
	began   mono.Time
	until   mono.Time
	covered uint64 // calls up to this Seq were sent before the latest wait
	waits   int
	backoff gate.Backoff

	only    uint64        // the ID of the call that was turned away, or 0 if several were
	stated  mono.Time     // the server has said that it takes nothing sooner, rounding apart
	refusal time.Duration // how long the latest took to come

	probe    uint64    // Seq; 0 unless one is out
	presumed mono.Time // when it is taken to have been admitted
	doubted  bool      // the probe need not wait
}

func (p *pause) on() bool { return p.cause != pending }

func (p *pause) hold() gate.Hold {
	switch {
	case p.probe != 0 && p.cause == failed:
		return gate.Likely(p.presumed, gate.Outage)
	case p.probe != 0:
		return gate.Likely(p.presumed, gate.Scout)
	case p.cause == failed:
		return gate.Likely(p.until, gate.Outage)
	case p.doubted:
		return gate.Hold{}
	}
	return gate.Told(p.until, gate.Pause)
}

// extend begins or prolongs p after c was turned away, for the server's wait or
// else for a backoff from shortest to longest. The latest call sent has Seq latest.
func (p *pause) extend(c *gate.Call, a *gate.Answer, cause fate, latest uint64, shortest, longest time.Duration, o *gate.Options) {
	if p.cause != cause {
		*p = pause{cause: cause, began: a.At, only: c.ID}
	}
	if c.ID != p.only {
		p.only = 0
	}
	wait := gate.WithJitter(a.Wait)
	if c.Seq > p.covered { // calls that were already in flight share the wait of the first
		longest = min(max(longest, o.MinBackoff), o.MaxBackoff)
		guess := p.backoff.Next(min(shortest, longest), longest)
		least := leastPause << min(p.waits, leastDoublings)
		if wait == 0 {
			wait, least = guess, min(least, o.MaxBackoff)
		}
		wait = max(wait, least)
		p.covered, p.probe, p.refusal = latest, 0, a.At.Sub(c.Sent)
		p.waits++
	}
	if a.Wait > 0 {
		p.covered, p.probe = latest, 0 // no call that is already out can end a wait that was named after it
	}
	p.until, p.stated = max(p.until, a.At.Add(wait)), max(p.stated, c.Sent.Add(a.LeastWait()))
}

// send makes c the probe. Others wait for its answer, for at least this long.
func (p *pause) send(c *gate.Call, least time.Duration) {
	if p.stale(c.Sent) {
		p.began = c.Sent // nothing shows that the server has refused all this while
	}
	if !p.doubted {
		p.until = min(p.until, c.Sent) // a wait that is probed is no longer believed
	}
	p.probe, p.presumed, p.doubted = c.Seq, c.Sent.Add(max(least, 2*p.refusal)), false
}

// impose makes p last until a time that was heard elsewhere.
func (p *pause) impose(until mono.Time, latest uint64, now mono.Time) {
	if p.cause != refused {
		*p = pause{cause: refused, began: now}
	}
	p.until, p.covered, p.probe, p.doubted = max(p.until, until), latest, 0, false
}

// stale reports whether p's wait has long been over, with no call to probe for it.
func (p *pause) stale(now mono.Time) bool { return p.probe == 0 && now.Sub(p.until) > memory }

// concerns reports whether p says anything of c. One call that is refused again and
// again says nothing of others.
func (p *pause) concerns(c *gate.Call) bool { return p.only == 0 || p.only == c.ID }

// untested reports whether p is a first named wait, which is yet to be probed.
func (p *pause) untested(now mono.Time) bool {
	return p.cause == refused && p.waits == 1 && p.probe == 0 && now.Before(p.stated)
}
