package pace

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

// A meteredServer answers a call on a route.
type meteredServer func(now mono.Time, route uint64) meteredReply

// A meteredReply is a server's decision, before any rounding.
type meteredReply struct {
	refused          bool
	silent           bool // it reports no quota
	limit, remaining int64
	reset            time.Duration // 0 for none
	window           time.Duration // 0 if not stated
	resetAt          mono.Time     // in place of reset, as a Unix time is
	retry            time.Duration // until a call would be admitted
}

// answer rounds the times up to seconds, as most servers' headers do.
func (r meteredReply) answer(heard mono.Time) Answer {
	roundUp := func(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
	a := Answer{Admission: Admitted}
	if r.refused {
		a.Admission, a.Wait = Refused, roundUp(r.retry)
		a.AtLeast = max(0, a.Wait-time.Second)
	}
	if !r.silent {
		a.Readings = []dialect.Reading{{Name: "quota", Limit: r.limit, Remaining: r.remaining, Window: r.window}}
		if r.reset > 0 {
			a.Readings[0].Reset, a.Readings[0].Grain = heard.Add(roundUp(r.reset)), time.Second
		}
		if !r.resetAt.IsZero() {
			a.Readings[0].Reset = truncate(r.resetAt.Add(time.Second-1), time.Second)
		}
	}
	return a
}

func truncate(t mono.Time, d time.Duration) mono.Time { return t.Add(-time.Duration(t.UnixNano()) % d) }

func meteredFixedWindow(n int64, window time.Duration) meteredServer {
	var start mono.Time
	var used int64
	return func(now mono.Time, _ uint64) meteredReply {
		if s := truncate(now, window); s != start {
			start, used = s, 0
		}
		refused, left := used == n, start.Add(window).Sub(now)
		used = min(used+1, n)
		return meteredReply{refused: refused, limit: n, remaining: n - used, reset: left, retry: left}
	}
}

func meteredSlidingLog(n int64, window time.Duration) meteredServer {
	var log []mono.Time
	return func(now mono.Time, _ uint64) meteredReply {
		for len(log) > 0 && now.Sub(log[0]) >= window {
			log = log[1:]
		}
		refused := int64(len(log)) == n
		if !refused {
			log = append(log, now)
		}
		left := log[0].Add(window).Sub(now)
		return meteredReply{refused: refused, limit: n, remaining: n - int64(len(log)), reset: left, retry: left}
	}
}

func meteredSlidingCounter(n int64, window time.Duration) meteredServer {
	var start mono.Time
	var previous, current float64
	return func(now mono.Time, _ uint64) meteredReply {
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
			return meteredReply{refused: true, limit: n, reset: left, retry: max(1, retry)}
		}
		current++
		return meteredReply{limit: n, remaining: int64(free - 1), reset: left}
	}
}

// meteredBucket's reset is when it will be full.
func meteredBucket(n int64, window time.Duration) meteredServer {
	size, gap := float64(n), float64(window)/float64(n)
	tokens, last := size, meteredStart()
	return func(now mono.Time, _ uint64) meteredReply {
		tokens, last = min(size, tokens+float64(now.Sub(last))/gap), now
		refused := tokens < 1
		if !refused {
			tokens--
		}
		return meteredReply{
			refused: refused, limit: n, remaining: int64(tokens),
			reset: time.Duration((size - tokens) * gap), retry: max(1, time.Duration((1-tokens)*gap)),
		}
	}
}

// meteredAlways gives one reply to every call.
func meteredAlways(reply meteredReply) meteredServer {
	return func(mono.Time, uint64) meteredReply { return reply }
}

// stating adds the window's length to the replies of s.
func (s meteredServer) stating(window time.Duration) meteredServer {
	return func(now mono.Time, route uint64) meteredReply {
		reply := s(now, route)
		reply.window = window
		return reply
	}
}

// inUnixTime gives the resets of s as times rather than delays.
func (s meteredServer) inUnixTime() meteredServer {
	return func(now mono.Time, route uint64) meteredReply {
		reply := s(now, route)
		reply.resetAt = now.Add(reply.reset)
		return reply
	}
}

// unenforced reports what s does, and refuses nothing.
func (s meteredServer) unenforced() meteredServer {
	return func(now mono.Time, route uint64) meteredReply {
		reply := s(now, route)
		reply.refused = false
		return reply
	}
}

// then hands over to next when the run is d old.
func (s meteredServer) then(d time.Duration, next meteredServer) meteredServer {
	return func(now mono.Time, route uint64) meteredReply {
		if now.Sub(meteredStart()) < d {
			return s(now, route)
		}
		return next(now, route)
	}
}

// only serves the routes that are not covered with no limit and no report.
func (s meteredServer) only(covered func(route uint64) bool) meteredServer {
	return func(now mono.Time, route uint64) meteredReply {
		if !covered(route) {
			return meteredReply{silent: true}
		}
		return s(now, route)
	}
}

// cached gives stale in place of every nth reply.
func (s meteredServer) cached(n int, stale meteredReply) meteredServer {
	calls := 0
	return func(now mono.Time, route uint64) meteredReply {
		calls++
		if calls%n == 0 {
			return stale
		}
		return s(now, route)
	}
}
