package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var simFailures = map[string]Answer{"502": simBadGateway, "503": simUnavailable, "529": simShed, "network": {Fault: Broken}}

func TestJobRidesOutAnOutage(t *testing.T) {
	const calls, lasts = 4000, 30 * time.Second
	for name, failure := range simFailures {
		for _, work := range []time.Duration{200 * time.Millisecond, 3 * time.Second} {
			t.Run(fmt.Sprint(name, " ", work), func(t *testing.T) {
				s := newSim(1, work, simDuring(10*time.Second, lasts, simRandom(1, failure)))
				score, speed := simJobTakes(s, calls, 32, lasts+calls/32*(work+2*simLeg))
				assert.Zero(t, score.failed)
				assert.Less(t, score.refused, 32+30, "each worker's call, and the probes")
				assert.Greater(t, speed, 0.93)
			})
		}
	}
}

func TestEndOfAnOutageIsNoticedWithinTwoSeconds(t *testing.T) {
	for name, routes := range map[string]func(*sim) func() uint64{
		"one route":       func(*sim) func() uint64 { return simRoute(1) },
		"several routes":  func(s *sim) func() uint64 { return func() uint64 { return 2 * s.dice.Uint64N(6) } },
		"ever new routes": func(s *sim) func() uint64 { return s.dice.Uint64 },
	} {
		t.Run(name, func(t *testing.T) {
			const back = 2*time.Minute + 2*time.Second
			s := newSim(1, 0, simDuring(time.Minute, time.Minute, simRandom(1, simBadGateway)))
			c := s.client()
			during := c.service(routes(s), 20, 0, back)
			after := c.service(routes(s), 20, back, time.Minute)
			s.run()
			assert.Less(t, during.refused, 80)
			assertUntouched(t, after)
		})
	}
}

// A service's calls that fail in the queue were held; those that reach the server were not.
func TestFailuresThatAreNoOutageAreNotHeld(t *testing.T) {
	for name, c := range map[string]struct {
		from        time.Duration
		outageAfter int
		maxPause    time.Duration
	}{
		"the host has never answered": {0, 5, time.Hour},
		"it is switched off":          {10 * time.Second, 0, time.Hour},
		"it has outlasted MaxPause":   {10 * time.Second, 5, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(1, 0, simDuring(c.from, time.Hour, simRandom(1, simBadGateway)))
			client := s.client()
			client.options.OutageAfter, client.options.MaxPause = c.outageAfter, c.maxPause
			client.service(simRoute(1), 20, 0, 30*time.Second)
			score := client.service(simRoute(1), 20, 30*time.Second, 30*time.Second)
			s.run()
			assert.Equal(t, simFaults*score.calls, score.refused)
		})
	}
}

func TestOneCallThatKeepsFailingIsNoOutage(t *testing.T) {
	p, now := New(simEpoch), simEpoch
	for seq := uint64(1); seq < 20; seq++ {
		call, answer := Call{Seq: seq, Sent: now, Route: 1, ID: min(seq, 2)}, simBadGateway
		if seq == 1 {
			answer.Fault = NoFault
		}
		p.Sent(&call, now)
		assert.False(t, p.Answered(&call, now, &answer, &Options{OutageAfter: 2, MaxPause: time.Hour}, nil))
	}
}

func TestBrokenEndpointHoldsNothingElse(t *testing.T) {
	const broken, healthy = 2, 4
	for name, failure := range simFailures {
		for _, from := range []time.Duration{0, 30 * time.Second} {
			for _, perSecond := range []float64{0.1, 5} {
				t.Run(fmt.Sprint(name, " from ", from, " beside ", perSecond), func(t *testing.T) {
					s := newSim(1, 0, simDuring(from, time.Hour, simOnRoute(broken, simRandom(1, failure))))
					c := s.client()
					rest := c.service(simRoute(healthy), perSecond, 0, 3*time.Minute)
					c.service(simRoute(broken), 20, time.Second, 3*time.Minute)
					s.run()
					assertUntouched(t, rest)
				})
			}
		}
	}
}

func TestScatteredFaultsAreNoOutage(t *testing.T) {
	const calls, workers, work = 5000, 64, 5 * time.Second
	_, speed := simJobTakes(newSim(1, work, simRandom(0.2, simBadGateway)), calls, workers, calls/workers*work)
	assert.Greater(t, speed, 0.92)
}
