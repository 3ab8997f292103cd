package pace

// This file is the servers that the learners are tested against.

import (
	"math"
	"math/rand/v2"
	"time"
)

// A simRequest is what a server sees of an attempt.
type simRequest struct {
	at    time.Duration // since the start
	route uint64
	busy  int // requests being served
}

// A simServer turns a request away with an Answer, or admits it with the zero one.
type simServer func(r simRequest) Answer

// A simLimit returns how long until a request would be admitted, or 0 if it is.
type simLimit func(at time.Duration) time.Duration

func simSilent(l simLimit) simServer {
	return func(r simRequest) Answer {
		if l(r.at) == 0 {
			return Answer{}
		}
		return Answer{Admission: Refused}
	}
}

func simRetryAfter(l simLimit) simServer {
	return func(r simRequest) Answer {
		if wait := l(r.at); wait > 0 {
			return simAsks((wait + time.Second - 1).Truncate(time.Second))
		}
		return Answer{}
	}
}

func simNginx(l simLimit) simServer {
	return func(r simRequest) Answer {
		if l(r.at) == 0 {
			return Answer{}
		}
		return simUnavailable
	}
}

var (
	simBare        = Answer{Admission: Refused}
	simShed        = Answer{Admission: Refused, Shed: true}
	simBadGateway  = Answer{Admission: Admitted, Fault: Broken}
	simUnavailable = Answer{Admission: Admitted, Fault: Unavailable}
)

// simAsks is a refusal with a Retry-After in whole seconds.
func simAsks(wait time.Duration) Answer {
	return Answer{Admission: Refused, Wait: wait, AtLeast: wait - time.Second}
}

func simBucket(n int, per time.Duration, size int) simLimit {
	gap, tokens := float64(per)/float64(n), float64(size)
	var last time.Duration
	return func(at time.Duration) time.Duration {
		tokens, last = math.Min(float64(size), tokens+float64(at-last)/gap), at
		if tokens < 1 {
			return time.Duration((1-tokens)*gap) + 1
		}
		tokens--
		return 0
	}
}

// simPhase keeps the start of a test off the edge of a window.
const simPhase = 23370 * time.Millisecond

func simFixedWindow(n int, per time.Duration) simLimit {
	var start time.Duration
	used := 0
	return func(at time.Duration) time.Duration {
		at += simPhase
		if s := at.Truncate(per); s != start {
			start, used = s, 0
		}
		if used == n {
			return start + per - at
		}
		used++
		return 0
	}
}

func simSlidingLog(n int, per time.Duration) simLimit {
	var log []time.Duration
	return func(at time.Duration) time.Duration {
		for len(log) > 0 && at-log[0] >= per {
			log = log[1:]
		}
		if len(log) == n {
			return log[0] + per - at
		}
		log = append(log, at)
		return 0
	}
}

func simSlidingCounter(n int, per time.Duration) simLimit {
	var start time.Duration
	var previous, current float64
	return func(at time.Duration) time.Duration {
		at += simPhase
		if s := at.Truncate(per); s != start {
			if s-start > per {
				current = 0
			}
			start, previous, current = s, current, 0
		}
		left := start + per - at
		free := float64(n) - current - previous*float64(left)/float64(per)
		switch {
		case free >= 1:
			current++
			return 0
		case previous > 0:
			return min(left, time.Duration((1-free)/previous*float64(per))+1)
		}
		return left
	}
}

func simSlots(n int, refusal Answer) simServer {
	return func(r simRequest) Answer {
		if r.busy < n {
			return Answer{}
		}
		return refusal
	}
}

// simRandom gives a share of requests this answer, whatever their pace.
func simRandom(share float64, a Answer) simServer {
	dice := rand.New(rand.NewPCG(3, math.Float64bits(share)))
	return func(simRequest) Answer {
		if dice.Float64() < share {
			return a
		}
		return Answer{}
	}
}

func simDuring(from, lasts time.Duration, s simServer) simServer {
	return func(r simRequest) Answer {
		if r.at < from || r.at-from >= lasts {
			return Answer{}
		}
		return s(r)
	}
}

func simOnRoute(route uint64, s simServer) simServer {
	return func(r simRequest) Answer {
		if r.route != route {
			return Answer{}
		}
		return s(r)
	}
}

// simAll admits what all of servers do.
func simAll(servers ...simServer) simServer {
	return func(r simRequest) Answer {
		for _, s := range servers {
			if a := s(r); simTurnedAway(&a) {
				return a
			}
		}
		return Answer{}
	}
}

func simTurnedAway(a *Answer) bool { return a.Admission != Unknown || a.Fault != NoFault }
