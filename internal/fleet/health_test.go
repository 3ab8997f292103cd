package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

// probe returns the next probe, and how long that took to come.
func (r *rig) probe() (*Exchange, time.Duration) {
	r.Helper()
	delay := r.next().WakeAt.Sub(r.now)
	r.pass(delay)
	x := r.sent()
	require.True(r, x.IsProbe())
	return x, delay
}

func TestOneLostRequestIsNoOutage(t *testing.T) {
	r := newRig(t, perSecond)
	other := Path{r.client.Open(QuotaID{}, nil, new(limit.Set), new(fakeLearner))}
	loseOne := func() {
		x := r.ask(plain)
		r.pass(ms)
		r.grant(r.client.newExchange(other, r.now))
		r.fail(x)
	}
	loseOne()
	require.NoError(t, r.client.Err())
	assert.Zero(t, r.hold(plain), "it asks again")
	loseOne()
	assert.ErrorIs(t, r.client.Err(), errBroken, "but two are")
}

func TestMemberKeepsToItsShareUntilTheOthersAreBack(t *testing.T) {
	r := newRig(t, perSecond)
	r.waiting = 1
	r.answer(r.tell(), Reply{Members: []int{4}})
	assert.Zero(t, r.path[0].Hold(&plain, r.now), "the store decides")

	r.fail(r.tell())
	assert.True(t, r.next().Changed)
	assert.True(t, r.admit(plain))
	assert.InDelta(t, 25, r.rates.Pace(), 0.01)
	assert.InDelta(t, 40*ms, r.path[0].Hold(&plain, r.now).Sure.Sub(r.now), 1e3, "with no burst")

	x, _ := r.probe()
	r.grant(x)
	require.NoError(t, r.client.Err())
	assert.Equal(t, Work{Changed: true, WakeAt: r.now.Add(2500 * ms)}, r.next())
	assert.InDelta(t, 25, r.rates.Pace(), 0.01)
	r.pass(2500 * ms)
	assert.True(t, r.next().Changed)
	assert.InDelta(t, 100, r.rates.Pace(), 0.01)
}

func TestProbesBackOffAndStopWhenIdle(t *testing.T) {
	r := newRig(t)
	r.waiting = 1
	r.fail(r.tell())
	for _, want := range []time.Duration{50 * ms, 100 * ms, 200 * ms, 400 * ms, 800 * ms, sec, sec} {
		x, delay := r.probe()
		assert.InEpsilon(t, want, delay, 0.26)
		assert.LessOrEqual(t, delay, sec)
		r.fail(x)
	}
	r.waiting = 0
	r.pass(sec)
	assert.Equal(t, Work{}, r.next())

	r.client.Arrived(&plain, r.now)
	r.client.Arrived(&plain, r.now)
	assert.True(t, r.sent().IsProbe())
}

func TestFailingClosedWaitsOnlyForTheFirstProbeAfterARest(t *testing.T) {
	r := newRig(t, perSecond)
	r.settings.FailClosed = true
	r.fail(r.ask(plain))
	assert.Equal(t, gate.Deny(gate.Store), r.hold(plain))

	r.pass(time.Minute)
	r.next()
	r.client.Arrived(&plain, r.now)
	assert.Equal(t, gate.Full(gate.Store), r.hold(plain))
	r.fail(r.sent())
	assert.True(t, r.next().Changed)
	assert.Equal(t, gate.Deny(gate.Store), r.hold(plain))
}

func TestPauseThatTheStoreMissedIsToldWhenItIsBack(t *testing.T) {
	r := newRig(t)
	r.waiting = 1
	r.fail(r.tell())
	r.belief.PausedUntil = r.now.Add(time.Minute)
	assert.Nil(t, r.client.Report(r.path, r.now))
	x, delay := r.probe()
	r.grant(x)
	assert.Equal(t, time.Minute-delay, r.sent().Request.Quotas[0].Pause)
}
