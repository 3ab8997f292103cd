package pace

// This file draws worlds at random, and says what a client must reach in each.

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/polite/polite/internal/gate"
)

// A mark is the worst score that passes. Speed is the ideal time over the time taken.
type mark struct {
	served, refused, speed float64
	wait                   time.Duration // 0 for any
}

// A draw is a world, with the mark that most runs are to reach and one that all must.
type draw struct {
	world
	good, least mark
}

func (m mark) reached(s score, ideal time.Duration) bool {
	return s.served >= m.served && s.refused <= m.refused && (m.wait == 0 || s.wait <= m.wait) && speed(s, ideal) >= m.speed
}

func speed(s score, ideal time.Duration) float64 {
	return s.served * min(1, ideal.Seconds()/s.took.Seconds())
}

type dice struct{ *rand.Rand }

// between is uniform on a logarithmic scale.
func (d dice) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

type named[T any] struct {
	name string
	it   T
}

var (
	algorithms = []named[algorithm]{
		{"fixed", fixedWindow}, {"log", slidingLog}, {"counter", slidingCounter}, {"token", tokenBucket},
	}
	voices = []named[voice]{{"silent", silent}, {"retry-after", retryAfter}}
)

// drawJob returns a job against a limit that only its refusals show. In the group
// "crowd" several clients share it, and in "shift" it changes half-way.
func drawJob(d dice, group string) draw {
	window := pick(d, sec, 2*sec, 5*sec, 10*sec, 30*sec, minute)
	n := int(d.between(10, min(600, 300*window.Seconds())))
	a, v := pick(d, algorithms...), pick(d, voices...)
	if (group == "blind" || group == "told") && d.IntN(5) == 0 {
		a, n = named[algorithm]{"leaky", leakyBucket}, min(n, int(10*window.Seconds()))
	}
	w := world{server: limits(a.it, n, window, v.it), workers: pick(d, 1, 4, 16, 32, 64, 128)}
	w.work = min(pick(d, 0, 0, 100*msec, 500*msec, 2*sec), window/2)
	w.calls = max(3000, 30*n, 100*w.workers) + n/2
	refused, after := 0.04, n
	switch group {
	case "told":
		w.told, refused = window/time.Duration(n)+time.Millisecond/2, 0.02
	case "crowd":
		w.clients, refused = min(pick(d, 2, 3, 5, 10), n/5), 0.05
		w.workers, w.calls = w.clients*min(w.workers, 8), max(w.calls, 1000*w.clients)
	case "shift":
		after = max(10, int(float64(n)*pick(d, .25, .5, 2, 4)))
		w.server = until(time.Duration(w.calls/2/n)*window, w.server, limits(a.it, after, window, v.it))
		w.calls += 15 * after
	}
	w.name = fmt.Sprintf("%s %d then %d per %v, %s, %d workers in %d, work %v", a.name, n, after, window, v.name, w.workers, max(1, w.clients), w.work)
	return draw{w, mark{served: 1, refused: refused, speed: 0.9}, mark{served: 1, refused: 3 * refused, speed: 0.75}}
}

// drawTrouble returns a job that meets no limit, but trouble that comes and goes.
func drawTrouble(d dice, _ string) draw {
	from, lasts := pick(d, 2*sec, 20*sec), pick(d, 3*sec, 15*sec, minute, 3*minute)
	trouble := pick(d, []named[func() server]{
		{"outage", turnsAway(1, badGateway)},
		{"outage of 503s", turnsAway(1, unavailable)},
		{"ban", turnsAway(1, tooMany)},
		{"ban with a wait", turnsAway(1, retryAfter(10*sec))},
		{"throttle", limits(leakyBucket, 1, 5*sec, silent)},
	}...)
	w := world{workers: pick(d, 1, 8, 64, 300)}
	w.work = max(pick(d, 100*msec, 100*msec, 500*msec), time.Duration(w.workers)*10*msec)
	w.server = during(from+2*w.work, lasts, trouble.it, healthy)
	w.calls = w.workers * int(max(2*lasts, 2*minute)/(w.work+44*msec))
	w.name = fmt.Sprintf("%s from %v for %v, %d workers, work %v", trouble.name, from, lasts, w.workers, w.work)
	return draw{w, mark{served: 0.995, refused: 0.15, speed: 0.7}, mark{served: 0.95, refused: 1, speed: 0.4}}
}

// drawNoise returns a job of which a share of the calls is refused at random.
func drawNoise(d dice, _ string) draw {
	share, a := pick(d, .01, .03, .1, .3), pick(d, tooMany, retryAfter(sec), retryAfter(3*sec))
	w := world{server: turnsAway(share, a), workers: pick(d, 1, 4, 16, 64), work: pick(d, 100*msec, 400*msec, 2*sec)}
	w.calls = max(3000, 300*w.workers)
	w.name = fmt.Sprintf("%v refused, wait %v, %d workers, work %v", share, a.Wait, w.workers, w.work)
	peer := speed(w.play(retrying), w.play(ideal).took)
	return draw{w, mark{served: 0.999, refused: 1, speed: 0.7 * peer}, mark{served: 0.99, refused: 1, speed: 0.3 * peer}}
}

// drawService returns calls with deadlines. The marks go by what a plain client and
// plain retry serve.
//
//	room     it asks for less than a limit allows
//	overload it asks for up to five times as much
//	replicas several clients ask for about as much, or more
//	timeouts it is a job, whose deadlines an even pace would meet
//	chance   there is no limit, but a share of the calls is turned away
//	strain   there is no limiter, and the server fails when too many calls are in progress
func drawService(d dice, group string) draw {
	perSecond, window := d.between(2, 25), pick(d, sec, sec, 10*sec, minute)
	if group == "timeouts" {
		perSecond, window = perSecond/2, pick(d, sec, 10*sec, minute, minute)
	}
	n := int(perSecond*window.Seconds() + 1)
	perSecond = float64(n) / window.Seconds()
	a, v := pick(d, append(algorithms, named[algorithm]{"bucket", smallBucket})...), pick(d, voices...)
	w := world{
		name: fmt.Sprintf("%s %d per %v, %s", a.name, n, window, v.name), server: limits(a.it, n, window, v.it),
		together: pick(d, 1, 1, 8), deadline: pick(d, 2*sec, 5*sec, 15*sec), work: pick(d, 0, 100*msec, 400*msec),
	}
	load, faults := 1.0, false
	switch group {
	case "room":
		load = pick(d, .3, .6, .85)
	case "overload":
		load = pick(d, 1.3, 2, 5)
	case "replicas":
		load, w.clients = pick(d, .8, 1.5, 3), pick(d, 2, 4, 8)
	case "strain":
		work, a := pick(d, 200*msec, 500*msec), pick(d, badGateway, badGateway, unavailable, tooMany)
		slots := int(2*perSecond*work.Seconds()) + 4
		perSecond, load = float64(slots)/(2*work.Seconds()), pick(d, 1.2, 2, 4)
		w.server, w.deadline = congested(slots, work, a), max(w.deadline, 5*sec)
		w.name = fmt.Sprintf("%d at once for %v, then fault %d", slots, work, a.Fault)
	case "chance":
		share, a := pick(d, .02, .1, .3, .5, .7), pick(d, tooMany, tooMany, retryAfter(sec), retryAfter(sec), unavailable, badGateway)
		w.server, faults = turnsAway(share, a), a.Fault != gate.NoFault
		w.name = fmt.Sprintf("%v turned away, fault %d, wait %v", share, a.Fault, a.Wait)
	}
	if group == "timeouts" {
		w.deadline, w.calls = pick(d, 5*sec, 10*sec, 30*sec), max(1500, 5*n)
		w.workers = max(1, min(pick(d, 1, 4, 16, 32), int(perSecond*w.deadline.Seconds()/3)))
	} else {
		w.perSecond = load * perSecond
		w.lasts = max(2*minute, 6*window, time.Duration(1500/w.perSecond)*sec)
	}
	w.name += fmt.Sprintf(", %.1f/s by %d or %d workers in %d, work %v, deadline %v",
		w.perSecond, w.together, w.workers, cmp.Or(w.clients, 1), w.work, w.deadline)
	return markService(w, group, load, faults)
}

func markService(w world, group string, load float64, faults bool) draw {
	d := draw{w, mark{refused: 10}, mark{refused: 10}}
	if load > 1 { // waiting cannot serve more, so what is served should be prompt
		d.good.wait = max(250*msec+time.Duration(float64(w.together+1)*load/w.perSecond*float64(sec)), w.deadline/5)
	}
	if group == "strain" {
		d.good.served, d.good.refused, d.least.served = 0.7/load, 0.2, 0.35/load
		return d
	}
	once := w.play(plain)
	best := once.served
	if !faults {
		best = max(best, w.play(retrying).served)
	}
	d.good.served, d.least.served = 0.9*best-0.01, max(0.8*once.served, 0.6*best)
	switch group {
	case "room", "overload":
		d.good.refused = 0.05 + once.refused/3
	case "replicas":
		d.good.refused = 0.05 + once.refused*3/4
	case "timeouts":
		d.good = mark{served: best - 0.02, refused: 0.1, speed: 0.75 * best}
	}
	return d
}

var groups = map[string]func(dice, string) draw{
	"told": drawJob, "blind": drawJob, "crowd": drawJob, "shift": drawJob, "trouble": drawTrouble, "noise": drawNoise,
	"room": drawService, "overload": drawService, "replicas": drawService,
	"timeouts": drawService, "chance": drawService, "strain": drawService,
}

func drawOf(group string, seed int) draw {
	return groups[group](dice{rand.New(rand.NewPCG(uint64(seed), uint64(group[0])<<8|uint64(group[1])))}, group)
}

// idealTime returns how long the world's job takes at best, or 0 for a service.
func (w world) idealTime() time.Duration {
	if w.workers == 0 {
		return 0
	}
	return w.play(ideal).took
}
