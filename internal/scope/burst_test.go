package scope

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/dialect"
)

// A briefServer has counters that reset each second.
type briefServer struct {
	*reader
	limit   int64
	counter func(route string, key int) string
	dice    *rand.Rand
}

func byPath(route string, _ int) string { return route }
func byKey(_ string, key int) string    { return fmt.Sprint(key) }
func byNothing(string, int) string      { return "" }

func (s *briefServer) report(line string, used int64) (*Report, []dialect.Reading) {
	heard := s.now.Add(trip)
	reading := dialect.Reading{Limit: s.limit, Remaining: max(0, s.limit-used), Reset: heard.Add(time.Second), Grain: time.Second}
	return &Report{Kind: *kind(line), Sent: s.now, Heard: heard, Admitted: used <= s.limit}, []dialect.Reading{reading}
}

// burst sends 24 calls at once, on two routes and under three keys. They arrive in one
// random order, and are answered in another.
func (s *briefServer) burst() {
	used := map[string]int64{}
	var answers []func()
	for _, i := range s.dice.Perm(24) {
		route, key := []string{"GET /orders", "GET /orders/7/items"}[i%2], i%3
		used[s.counter(route, key)]++
		r, readings := s.report(fmt.Sprint(route, " as=", key), used[s.counter(route, key)])
		answers = append(answers, func() { s.Read(r, readings) })
	}
	for _, i := range s.dice.Perm(len(answers)) {
		answers[i]()
	}
	s.now = s.now.Add(time.Second)
}

func TestBurstShowsWhoIsCountedTogether(t *testing.T) {
	for name, counter := range map[string]func(string, int) string{"route": byPath, "key": byKey, "nothing": byNothing} {
		for seed := range uint64(50) {
			s := briefServer{newReader(), int64(2 + seed%7), counter, rand.New(rand.NewPCG(seed, 1))}
			s.burst()
			s.burst()
			assert.Equal(t, name != "route", s.shared("GET /orders as=0", "GET /orders/7/items as=0"), "by %s, seed %d", name, seed)
			assert.Equal(t, name != "key", s.shared("GET /orders as=0", "GET /orders as=1"), "by %s, seed %d", name, seed)
		}
	}
}

func TestResetInALaterBurstSplitsNothing(t *testing.T) {
	s := briefServer{newReader(), 2, byNothing, rand.New(rand.NewPCG(1, 1))}
	for range 20 {
		s.burst()
		for i, line := range []string{"GET /orders", "GET /orders", "GET /users", "GET /users"} {
			s.Read(s.report(line+" as=0", int64(1+i%2)))
		}
		s.now = s.now.Add(5 * time.Second)
	}
	assert.False(t, s.Divided())
}

// alternate sends two calls a second, one on each route.
func (s *briefServer) alternate(seconds int, usedBySecond int64) {
	for range seconds {
		s.Read(s.report("GET /orders as=0", 1))
		s.Read(s.report("GET /users as=0", usedBySecond))
		s.now = s.now.Add(time.Second)
	}
}

func TestOneCallThatFindsTheCounterFullSplitsNothing(t *testing.T) {
	s := briefServer{reader: newReader(), limit: 2}
	for range 20 {
		s.alternate(1, 1)
		s.alternate(1, 2)
	}
	assert.False(t, s.Divided())
}

func TestPastBurstsDoNotBarASplit(t *testing.T) {
	s := briefServer{reader: newReader(), limit: 2}
	s.alternate(100, 2)
	s.alternate(10, 1)
	assert.False(t, s.shared("GET /orders as=0", "GET /users as=0"))
}

func TestHintsThatHaveAnotherCauseSplitNothing(t *testing.T) {
	for name, c := range map[string]struct {
		limit  int64
		second string
		rare   featureSet
	}{
		"a signature":      {2, "GET /orders as=1", 1 << credential},
		"nothing at stake": {100, "GET /users as=0", 0},
	} {
		s := briefServer{reader: newReader(), limit: c.limit}
		for range 20 {
			s.Read(s.report("GET /orders as=0", 1))
			r, readings := s.report(c.second, 1)
			r.Rare = c.rare
			s.Read(r, readings)
			s.now = s.now.Add(time.Second)
		}
		assert.False(t, s.Divided(), name)
	}
}

func TestHintFromAnotherCallerSetsNoRouteApart(t *testing.T) {
	s := briefServer{reader: newReader(), limit: 2}
	b := burst{sampleOf(s.report("GET /orders as=0", 1)), sampleOf(s.report("GET /users as=1", 1))}
	byCallers, _ := b.weigh(callerFeatures)
	byPath, _ := b.weigh(routeFeatures)
	assert.Positive(t, byCallers)
	assert.Zero(t, byPath)
}
