package pace

// This file is the servers that the simulation runs against.

import (
	"math/rand/v2"
	"time"

	"github.com/polite/polite/internal/gate"
)

// A server answers a call that reaches it at a time since the start.
type server func(at time.Duration, c *gate.Call) reply

type reply struct {
	gate.Answer
	retry time.Duration // until a call would be admitted
	takes time.Duration // in place of the world's work
	done  func()
}

func (r *reply) end() {
	if r.done != nil {
		r.done()
	}
}

var (
	ok          = gate.Answer{Outcome: gate.Served}
	tooMany     = gate.Answer{Outcome: gate.Refused}
	badGateway  = gate.Answer{Outcome: gate.Failed, Fault: gate.Broken}
	unavailable = gate.Answer{Outcome: gate.Failed, Fault: gate.Bare503}
	overloaded  = gate.Answer{Outcome: gate.Refused, Shed: true}
)

// retryAfter returns a 429 that names a wait, rounded up to a second.
func retryAfter(wait time.Duration) gate.Answer {
	return gate.Answer{Outcome: gate.Refused, Wait: max(sec, (wait + sec - 1).Truncate(sec)), WaitGrain: sec}
}

// A voice is how a limiter refuses.
type voice func(retry time.Duration) gate.Answer

func silent(time.Duration) gate.Answer { return tooMany }

// A limiter returns 0 if it admits a call, and otherwise how long until it would.
type limiter func(at time.Duration) time.Duration

// An algorithm makes a limiter of n calls in a window.
type algorithm func(n int, window time.Duration) limiter

// offset keeps a run from starting at a window's edge.
const offset = 23370 * msec

func fixedWindow(n int, window time.Duration) limiter {
	var start time.Duration
	used := 0
	return func(at time.Duration) time.Duration {
		if at += offset; at.Truncate(window) != start {
			start, used = at.Truncate(window), 0
		}
		if used == n {
			return start + window - at
		}
		used++
		return 0
	}
}

func slidingLog(n int, window time.Duration) limiter {
	var log []time.Duration
	return func(at time.Duration) time.Duration {
		for len(log) > 0 && at-log[0] >= window {
			log = log[1:]
		}
		if len(log) == n {
			return log[0] + window - at
		}
		log = append(log, at)
		return 0
	}
}

func slidingCounter(n int, window time.Duration) limiter {
	var start time.Duration
	var previous, current float64
	return func(at time.Duration) time.Duration {
		at += offset
		if s := at.Truncate(window); s != start {
			if previous = 0; s-start == window {
				previous = current
			}
			start, current = s, 0
		}
		left := start + window - at
		free := float64(n) - current - previous*float64(left)/float64(window)
		switch {
		case free >= 1:
			current++
			return 0
		case previous > 0:
			return min(left, time.Duration((1-free)/previous*float64(window))+1)
		}
		return left
	}
}

func bucketOf(size, n int, window time.Duration) limiter {
	gap, tokens := float64(window)/float64(n), float64(size)
	var last time.Duration
	return func(at time.Duration) time.Duration {
		tokens, last = min(float64(size), tokens+float64(at-last)/gap), at
		if tokens < 1-1e-9 {
			return time.Duration((1-tokens)*gap) + 1
		}
		tokens--
		return 0
	}
}

func tokenBucket(n int, window time.Duration) limiter { return bucketOf(n, n, window) }

func leakyBucket(n int, window time.Duration) limiter { return bucketOf(1, n, window) }

func smallBucket(n int, window time.Duration) limiter {
	return bucketOf(max(2, int(float64(n)/window.Seconds()/2)), n, window)
}

func limits(a algorithm, n int, window time.Duration, v voice) func() server {
	return func() server {
		admit := a(n, window)
		return func(at time.Duration, _ *gate.Call) reply {
			if retry := admit(at); retry > 0 {
				return reply{Answer: v(retry), retry: retry}
			}
			return reply{Answer: ok}
		}
	}
}

// turnsAway gives this answer to a share of the calls, whatever their pace.
func turnsAway(share float64, a gate.Answer) func() server {
	return func() server {
		dice := rand.New(rand.NewPCG(3, 4))
		return func(time.Duration, *gate.Call) reply {
			if dice.Float64() < share {
				return reply{Answer: a}
			}
			return reply{Answer: ok}
		}
	}
}

var healthy = turnsAway(0, ok)

// hasSlots serves n calls at once, and gives any more this answer.
func hasSlots(n int, a gate.Answer) func() server {
	return func() server {
		busy := 0
		return func(time.Duration, *gate.Call) reply {
			if busy == n {
				return reply{Answer: a, retry: 20 * msec}
			}
			busy++
			return reply{Answer: ok, done: func() { busy-- }}
		}
	}
}

// congested slows down as calls pile up. Those beyond n get this answer, after as much work.
func congested(n int, work time.Duration, a gate.Answer) func() server {
	return func() server {
		busy := 0
		return func(time.Duration, *gate.Call) reply {
			busy++
			r := reply{Answer: ok, takes: work + work*time.Duration(min(busy, 4*n))/time.Duration(n), done: func() { busy-- }}
			if busy > n {
				r.Answer, r.retry = a, 20*msec
			}
			return r
		}
	}
}

// until is one server for a time, and another from then on.
func until(end time.Duration, before, after func() server) func() server {
	return func() server {
		first, second := before(), after()
		return func(at time.Duration, c *gate.Call) reply {
			if at < end {
				return first(at, c)
			}
			return second(at, c)
		}
	}
}

func during(from, lasts time.Duration, trouble, otherwise func() server) func() server {
	return until(from, otherwise, until(from+lasts, trouble, otherwise))
}
