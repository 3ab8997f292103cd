package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOverloadUsesAllThatASmallSlidingCounterAdmits(t *testing.T) {
	for n := int64(3); n <= 8; n++ {
		for _, voice := range []voice{{}, {statesWindow: true}, {unixTime: true}} {
			d := draw{shape: "counter", n: n, window: sec, voice: voice, work: 100 * msec}
			r := d.run(200)
			r.play(d.service(2)...)
			assert.Greater(t, r.speed(n-1, sec), 0.9, "%+v", d)
			assert.Less(t, r.refusals(), 0.05, "%+v", d)
		}
	}
}

// Rounded resets make each of these look like a sliding second.
func TestEvenPaceIsLeftWhereItWouldOverrun(t *testing.T) {
	for _, d := range []draw{
		{shape: "bucket", n: 3, window: 2 * sec, voice: voice{unixTime: true}, work: 500 * msec},
		{shape: "counter", n: 3, window: 2 * sec},
		{shape: "counter", n: 5, window: 2 * sec, work: 500 * msec},
	} {
		r := d.run(150)
		r.play(&flow{workers: 16})
		assert.Less(t, r.refusals(), 0.1, "%+v", d)
	}
}

func TestEvenPaceKeepsTheReserve(t *testing.T) {
	d := draw{shape: "counter", n: 6, window: sec, work: 50 * msec}
	r, job := d.run(300), &flow{workers: 8, reserve: 0.5}
	r.play(job)
	assert.LessOrEqual(t, job.served, 300*3)
}

func TestQuotaOfOneHasNoEvenPace(t *testing.T) {
	r := draw{shape: "bucket", n: 1, window: sec, work: 500 * msec}.run(150)
	r.play(&flow{workers: 16})
	assert.Greater(t, r.speed(1, sec), 0.8)
}

func TestEvenPaceEndsWithTheDemand(t *testing.T) {
	r := draw{shape: "counter", n: 9, window: sec}.run(600)
	bursts := &flow{perSecond: 0.1, together: 3, deadline: 5 * sec, from: time.Minute}
	r.play(&flow{workers: 8, calls: 150}, bursts)
	assert.Zero(t, bursts.medianWait())
}
