package pace

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJobFillsTheSlotsOfASlowServer(t *testing.T) {
	const calls = 3000
	for _, slots := range []int{1, 4, 20} {
		for _, work := range []time.Duration{time.Second, 20 * time.Second} {
			t.Run(fmt.Sprint(slots, " slots for ", work), func(t *testing.T) {
				ideal := calls * work / time.Duration(slots)
				score, speed := simJobTakes(newSim(1, work, simSlots(slots, simBare)), calls, 3*slots, ideal)
				assert.Zero(t, score.failed)
				assert.Less(t, score.share(score.refused), 0.05)
				assert.Greater(t, speed, 0.91)
			})
		}
	}
}

func TestServiceWaitsForASlotRatherThanBackingOff(t *testing.T) {
	s := newSim(1, 500*time.Millisecond, simSlots(5, simBare))
	score := s.client().service(simRoute(1), 5, 0, 10*time.Minute)
	s.run()
	assert.Zero(t, score.failed)
	assert.Less(t, score.share(score.refused), 0.03)
	assert.Less(t, score.share(score.late), 0.06)
}

func TestJobFollowsSlotsThatChange(t *testing.T) {
	const calls, before, work, changes = 6000, 10, 2 * time.Second, 200 * time.Second
	for _, after := range []int{4, 30} {
		server := simAll(simDuring(0, changes, simSlots(before, simBare)), simDuring(changes, 2*time.Hour, simSlots(after, simBare)))
		ideal := changes + (calls*work-before*changes)/time.Duration(after)
		score, speed := simJobTakes(newSim(1, work, server), calls, 40, ideal)
		assert.Less(t, score.share(score.refused), 0.05, "to %d", after)
		assert.Greater(t, speed, 0.88, "to %d", after)
	}
}

func TestSlowAnswersDoNotMakeARateLookLikeSlots(t *testing.T) {
	s := newSim(1, 2*time.Second, simSilent(simBucket(10, time.Second, 10)))
	c := s.client()
	simJob(3000, 64, c)
	s.run()
	assert.Zero(t, c.pacer.inferred.slots.window)
	assert.InDelta(t, 10, c.pacer.LearnedPace(), 1)
}

func TestCallsThatHangDoNotFillTheWindowForGood(t *testing.T) {
	s := newSim(1, time.Second, simSlots(2, simBare))
	c := s.client()
	simJob(300, 8, c)
	s.run()
	for range c.pacer.inferred.slots.window {
		c.seq++
		c.pacer.Sent(&Call{Seq: c.seq, Sent: s.time(), Queued: true}, s.time())
	}
	assert.True(t, c.pacer.Next(s.time(), &Demand{}, &c.options).Full)
	assert.False(t, c.pacer.Next(s.time().Add(time.Minute), &Demand{}, &c.options).Full)
}

func TestNextClientStartsAtThePaceThatTheSlotsAllowed(t *testing.T) {
	const runs, calls, slots, work = 10, 600, 10, 2 * time.Second
	var first, next simScore
	for seed := range uint64(runs) {
		var pace float64
		for _, total := range []*simScore{&first, &next} {
			s := newSim(seed, work, simSlots(slots, simBare))
			c := s.client()
			c.pacer.StartAt(pace, s.time())
			score := simJob(calls, 3*slots, c)
			s.run()
			pace = c.pacer.PaceToShare()
			total.refused += score.refused
			total.ended += score.ended
		}
	}
	assert.Less(t, next.refused, first.refused/2)
	assert.Less(t, next.ended, first.ended*103/100)
}
