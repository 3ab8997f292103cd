package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

func TestLeaseRunsFromTheAnswer(t *testing.T) {
	r := newRig(t, perSecond)
	r.roundTrip = 2 * ms
	assert.Zero(t, r.hold(plain), "nothing has been asked for")
	x := r.ask(plain)
	assert.Equal(t, gate.Full(gate.Store), r.hold(plain))
	r.answer(x, Reply{Calls: 5, Wait: sec, Valid: 25 * ms, Booking: 7})
	assert.Equal(t, gate.Sure(r.now.Add(sec), gate.Rate), r.hold(plain))
	r.pass(sec)
	assert.EqualValues(t, 7, r.charge(plain))
	assert.False(t, r.covers(plain), "more than was asked for is not taken")
}

func TestLeaseSize(t *testing.T) {
	largest := func(r *rig, calls int, apart time.Duration) int {
		n, _ := r.send(calls, apart)
		return n
	}
	assert.Equal(t, 1, largest(newRig(t, perSecond), 100, 10*ms), "few calls")
	assert.Equal(t, 25, largest(newRig(t, perSecond), 200, ms), "as many as go in a lease's time")
	assert.Equal(t, 1+9, largest(newRig(t, daily), 100, 0), "a tenth of what was sent, of a durable quota")

	r := newRig(t)
	r.windows = []Window{{}}
	assert.Equal(t, 1+9, largest(r, 100, 0), "a reported quota is durable")
}

func TestLapsedCallsGoBackOnce(t *testing.T) {
	r := newRig(t, daily)
	r.send(100, 0)
	for r.covers(plain) {
		r.charge(plain)
	}
	x := r.ask(plain)
	require.Equal(t, 11, x.Request.Calls)
	r.answer(x, Reply{Calls: 11, Valid: 25 * ms, Booking: 7})
	r.charge(plain)
	assert.Equal(t, Work{WakeAt: r.now.Add(25*ms + reportDelay)}, r.next())

	r.pass(sec)
	unsent := Settlement{N: -10, Age: sec, Unsent: true, Booking: 7}
	assert.Equal(t, []Settlement{unsent}, r.sent().Request.Settled)
	assert.Empty(t, r.ask(plain).Request.Settled)
}

func TestLateCallsDoNotBunch(t *testing.T) {
	r := newRig(t, perSecond)
	r.send(200, ms)
	r.pass(30 * ms)
	r.waiting = 100
	r.answer(r.ask(plain), Reply{Calls: 20, Gap: 10 * ms, Valid: sec})
	r.pass(200 * ms)
	var atOnce int
	for ; r.covers(plain) && !r.hold(plain).Blocks(r.now); atOnce++ {
		r.charge(plain)
	}
	assert.Equal(t, 3, atOnce)
}

func TestOnlyADistantSteadyMemberAsksAhead(t *testing.T) {
	for name, c := range map[string]struct {
		roundTrip, apart time.Duration
		want             bool
	}{
		"near":        {ms / 2, 0, false},
		"a zone away": {ms, 10 * ms, true},
		"sparse":      {50 * ms, sec, false},
		"steady":      {50 * ms, 100 * ms, true},
	} {
		r := newRig(t, perSecond)
		r.roundTrip = c.roundTrip
		_, ahead := r.send(1+steadyRun, c.apart)
		assert.Equal(t, c.want, ahead != nil, name)
	}
}

func TestLeaseAhead(t *testing.T) {
	askAhead := func(t *testing.T) (*rig, *Exchange) {
		r := newRig(t, perSecond)
		r.roundTrip = 50 * ms
		_, x := r.send(100, 0)
		require.NotNil(t, x)
		return r, x
	}
	t.Run("follows the current one", func(t *testing.T) {
		r, x := askAhead(t)
		assert.Equal(t, 125*ms, x.Request.Span)
		assert.Equal(t, x.Request.Span, x.Request.MaxWait)
		r.answer(x, Reply{Calls: 1, Valid: sec, Booking: 7})
		r.pass(500 * ms)
		assert.EqualValues(t, 7, r.charge(plain))
	})
	t.Run("holds nothing if there is none", func(t *testing.T) {
		r, x := askAhead(t)
		r.answer(x, Reply{Paused: true, Wait: time.Hour})
		assert.Zero(t, r.heard.PausedUntil)
		assert.False(t, r.hold(plain).Blocks(r.now))
	})
}

func TestTurnIsAskedForInTime(t *testing.T) {
	r := newRig(t, perSecond)
	r.roundTrip = 50 * ms
	asked := r.now
	r.answer(r.ask(plain), Reply{Wait: sec})
	assert.Equal(t, asked.Add(sec), r.hold(plain).Until)
}

func TestDenialHoldsOnlyCallsThatWouldGetTheSame(t *testing.T) {
	r := newRig(t, perSecond)
	hurried := gate.Call{Latest: r.now.Add(sec), Cost: limit.Cost{{Unit: "tokens", N: 10}}}
	r.answer(r.ask(hurried), Reply{Wait: time.Minute})
	assert.Equal(t, r.now.Add(time.Minute), r.hold(hurried).Sure)
	assert.Zero(t, r.hold(gate.Call{Cost: hurried.Cost}), "patient")
	assert.Zero(t, r.hold(gate.Call{Latest: hurried.Latest}), "cheap")
}

func TestReserve(t *testing.T) {
	t.Run("background calls keep no urgent one from asking", func(t *testing.T) {
		r := newRig(t, daily)
		x := r.ask(background)
		assert.InDelta(t, 0.1, x.Request.Reserve, 0)
		assert.Zero(t, r.hold(plain))
		r.answer(x, Reply{Wait: 3 * sec})
		assert.Equal(t, r.now.Add(3*sec), r.hold(background).Until)
		assert.Zero(t, r.hold(plain))
	})
	t.Run("nor go on its lease", func(t *testing.T) {
		r := newRig(t, daily)
		r.grant(r.ask(plain))
		assert.False(t, r.covers(background))
	})
	t.Run("an urgent call takes their slot, if it can wait for that", func(t *testing.T) {
		r := newRig(t, perSecond)
		r.answer(r.ask(background), Reply{Calls: 1, Wait: sec, Valid: sec})
		assert.False(t, r.covers(gate.Call{NoWait: true}))
		require.True(t, r.covers(plain))
		r.charge(plain)
		assert.False(t, r.covers(background))
	})
}

func TestNewRatesVoidALease(t *testing.T) {
	r := newRig(t, perSecond)
	r.grant(r.ask(plain))
	r.path[0].Configure([]limit.Rule{perSecond}, r.now)
	assert.True(t, r.covers(plain))
	r.path[0].Configure([]limit.Rule{daily}, r.now)
	assert.False(t, r.covers(plain))
}
