package meter

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A server decides on a call.
type server func(now mono.Time, route uint64) reply

// A reply is a server's decision, before any rounding.
type reply struct {
	refused          bool
	silent           bool // it reports no quota
	limit, remaining int64
	reset            time.Duration // 0 for none
	window           time.Duration
	retry            time.Duration // until a call would be admitted

	decided mono.Time
	voice   voice
}

// A voice is how a server words its reports. The zero value gives the reset as a
// delay in whole seconds, and a refusal's wait likewise.
type voice struct {
	statesWindow bool
	unixTime     bool // the reset is a time
	roundsDown   bool // and a refusal asks for a whole window
	millis       bool
	namesNoWait  bool
	saysRefills  bool
}

// answer returns r as package dialect would read it.
func (r reply) answer(heard mono.Time) *gate.Answer {
	grain := time.Second
	if r.voice.millis {
		grain = time.Millisecond
	}
	a := &gate.Answer{Outcome: gate.Served, At: heard}
	if r.refused {
		a.Outcome = gate.Refused
	}
	if r.voice.roundsDown {
		r.retry = r.window
	}
	if r.refused && !r.voice.namesNoWait {
		a.Wait, a.WaitGrain = roundUp(r.retry, time.Second), time.Second
	}
	if r.silent {
		return a
	}
	report := dialect.Reading{Name: "quota", Limit: r.limit, Remaining: r.remaining, Refills: r.voice.saysRefills}
	if r.voice.statesWindow {
		report.Window = roundUp(r.window, time.Second)
	}
	if r.reset > 0 {
		report.Reset, report.Grain = heard.Add(roundUp(r.reset, grain)), grain
	}
	if r.voice.unixTime {
		if !r.voice.roundsDown {
			r.reset += grain - 1
		}
		report.Reset = truncate(r.decided.Add(r.reset), grain).Add(oneWay) // a Date arrives that late
	}
	a.Readings = []dialect.Reading{report}
	return a
}

func roundUp(d, grain time.Duration) time.Duration { return (d + grain - 1).Truncate(grain) }

func truncate(t mono.Time, d time.Duration) mono.Time { return t.Add(-time.Duration(t.UnixNano()) % d) }

// An algorithm makes a server that admits n calls in a window.
type algorithm func(n int64, window time.Duration) server

func algorithms() map[string]algorithm {
	return map[string]algorithm{"fixed": fixedWindow, "log": slidingLog, "counter": slidingCounter, "bucket": tokenBucket}
}

func fixedWindow(n int64, window time.Duration) server {
	var start mono.Time
	var used int64
	return func(now mono.Time, _ uint64) reply {
		if s := truncate(now, window); s != start {
			start, used = s, 0
		}
		refused, left := used == n, start.Add(window).Sub(now)
		used = min(used+1, n)
		return reply{refused: refused, limit: n, remaining: n - used, window: window, reset: left, retry: left}
	}
}

func slidingLog(n int64, window time.Duration) server {
	var log []mono.Time
	return func(now mono.Time, _ uint64) reply {
		for len(log) > 0 && now.Sub(log[0]) >= window {
			log = log[1:]
		}
		refused := int64(len(log)) == n
		if !refused {
			log = append(log, now)
		}
		left := log[0].Add(window).Sub(now)
		return reply{refused: refused, limit: n, remaining: n - int64(len(log)), window: window, reset: left, retry: left}
	}
}

func slidingCounter(n int64, window time.Duration) server {
	var start mono.Time
	var previous, current float64
	return func(now mono.Time, _ uint64) reply {
		if s := truncate(now, window); s != start {
			previous = 0
			if s.Sub(start) == window {
				previous = current
			}
			start, current = s, 0
		}
		left := start.Add(window).Sub(now)
		free := float64(n) - current - previous*float64(left)/float64(window)
		if free < 1 {
			retry := time.Duration(min(float64(left), (1-free)/previous*float64(window)))
			return reply{refused: true, limit: n, window: window, reset: left, retry: max(1, retry)}
		}
		current++
		return reply{limit: n, remaining: int64(free - 1), window: window, reset: left}
	}
}

// tokenBucket's reset is when it will be full.
func tokenBucket(n int64, window time.Duration) server {
	size, gap := float64(n), float64(window)/float64(n)
	tokens, last := size, start()
	return func(now mono.Time, _ uint64) reply {
		tokens, last = min(size, tokens+float64(now.Sub(last))/gap), now
		refused := tokens < 1
		if !refused {
			tokens--
		}
		return reply{
			refused: refused, limit: n, remaining: int64(tokens), window: window,
			reset: time.Duration((size - tokens) * gap), retry: max(1, time.Duration((1-tokens)*gap)),
		}
	}
}

// always gives one reply to every call.
func always(r reply) server { return func(mono.Time, uint64) reply { return r } }

// in words the replies of s in v.
func (s server) in(v voice) server {
	return func(now mono.Time, route uint64) reply {
		r := s(now, route)
		r.decided, r.voice = now, v
		return r
	}
}

// unenforced reports what s does, and refuses nothing.
func (s server) unenforced() server {
	return func(now mono.Time, route uint64) reply {
		r := s(now, route)
		r.refused = false
		return r
	}
}

// then hands over to next when the run is d old.
func (s server) then(d time.Duration, next server) server {
	return func(now mono.Time, route uint64) reply {
		if now.Sub(start()) < d {
			return s(now, route)
		}
		return next(now, route)
	}
}

// only serves the routes that are not covered with no limit and no report.
func (s server) only(covered func(route uint64) bool) server {
	return func(now mono.Time, route uint64) reply {
		if !covered(route) {
			return reply{silent: true}
		}
		return s(now, route)
	}
}

// cached gives stale in place of every nth reply.
func (s server) cached(n int, stale reply) server {
	calls := 0
	return func(now mono.Time, route uint64) reply {
		calls++
		if calls%n == 0 {
			return stale
		}
		return s(now, route)
	}
}
