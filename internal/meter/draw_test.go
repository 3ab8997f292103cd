package meter

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	msec = time.Millisecond
	sec  = time.Second
)

func pick[T any](dice *rand.Rand, among ...T) T { return among[dice.IntN(len(among))] }

// A draw is a quota, and how it is reported.
type draw struct {
	shape  string
	n      int64
	window time.Duration
	voice  voice
	work   time.Duration
}

func drawQuota(dice *rand.Rand) draw {
	d := draw{
		shape:  pick(dice, "fixed", "log", "counter", "bucket"),
		window: pick(dice, sec, 2*sec, 5*sec, 10*sec, 30*sec, time.Minute),
		voice:  pick(dice, voice{}, voice{statesWindow: true}, voice{unixTime: true}),
	}
	d.n = int64(10 * math.Pow(20, dice.Float64()))
	d.work = min(d.window/2, pick(dice, 0, 0, 100*msec, 500*msec))
	return d
}

func (d draw) run(windows int) *run {
	return &run{server: algorithms()[d.shape](d.n, d.window).in(d.voice), lasts: time.Duration(windows) * d.window, work: d.work}
}

// A tally is the speeds and the shares of refusals over many draws, from the lowest up.
type tally struct{ speeds, refusals []float64 }

// overDraws plays flows against forty quotas, for sixty windows each. A small sliding
// counter admits fewer calls than it states, so its speed is never 1.
func overDraws(flows func(d draw, dice *rand.Rand) []*flow) (t tally) {
	for seed := range uint64(40) {
		dice := rand.New(rand.NewPCG(seed, 7))
		d := drawQuota(dice)
		r := d.run(60)
		r.play(flows(d, dice)...)
		t.speeds, t.refusals = append(t.speeds, r.speed(d.n, d.window)), append(t.refusals, r.refusals())
	}
	slices.Sort(t.speeds)
	slices.Sort(t.refusals)
	return t
}

func median(sorted []float64) float64 { return sorted[len(sorted)/2] }

func (d draw) service(load float64) []*flow {
	return []*flow{{perSecond: load * float64(d.n) / d.window.Seconds(), together: 1, deadline: 5 * sec}}
}

func TestJobUsesAnyQuotaAndIsSeldomRefused(t *testing.T) {
	got := overDraws(func(draw, *rand.Rand) []*flow { return []*flow{{workers: 128}} })
	assert.Greater(t, median(got.speeds), 0.95)
	assert.Greater(t, slices.Min(got.speeds), 0.75)
	assert.Less(t, median(got.refusals), 0.002)
	assert.Less(t, slices.Max(got.refusals), 0.1)
}

func TestClientsThatShareNothingShareAnyQuota(t *testing.T) {
	got := overDraws(func(_ draw, dice *rand.Rand) (flows []*flow) {
		for i := range pick(dice, 2, 3) {
			flows = append(flows, &flow{client: i, workers: 128})
		}
		return flows
	})
	assert.Greater(t, median(got.speeds), 0.9)
	assert.Greater(t, slices.Min(got.speeds), 0.5)
	assert.Less(t, median(got.refusals), 0.05)
}

func TestServiceUnderAnyQuotaLosesFewCalls(t *testing.T) {
	var services []*flow
	overDraws(func(d draw, _ *rand.Rand) []*flow {
		flows := d.service(0.5)
		services = append(services, flows...)
		return flows
	})
	for seed, fl := range services {
		assert.Less(t, float64(fl.failed), 0.03*float64(fl.served), "seed %d", seed)
	}
}

func TestOverloadStillUsesAnyQuota(t *testing.T) {
	got := overDraws(func(d draw, _ *rand.Rand) []*flow { return d.service(3) })
	assert.Greater(t, median(got.speeds), 0.95)
	assert.Greater(t, slices.Min(got.speeds), 0.75)
	assert.Less(t, slices.Max(got.refusals), 0.05)
}
