package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/limit"
)

func TestCorrectionsAreBounded(t *testing.T) {
	r := newRig(t)
	for booking := int64(1000); booking > 0; booking-- {
		r.account.Correct(r.now, booking, "tokens", -1)
	}
	settled := r.tell(Report{}).Request.Settled
	require.Len(t, settled, maxSettlements)
	assert.Equal(t, Settlement{Unit: "tokens", N: maxSettlements - 1001, Booking: 1}, settled[maxSettlements-1], "with the earliest booking")
}

func TestRequestThatQueuedIsBroughtUpToDate(t *testing.T) {
	r := newRig(t)
	r.account.Correct(r.now, 7, "tokens", -1)
	r.account.Correct(r.now, 7, "tokens", 1)
	x := r.tell(Report{PausedUntil: r.now.Add(5 * sec), Holds: []Hold{{"s", r.now.Add(sec)}}, Reported: []Window{{Reset: 9 * sec}}})
	x.Begin(r.now.Add(2*sec), 0)
	assert.Equal(t, Quota{Pause: 3 * sec, Holds: []Pause{{"s", 0}}, Reported: []Window{{Reset: 7 * sec}}}, x.Request.Quotas[0])
	assert.Equal(t, []Settlement{{Unit: "tokens", N: -1, Age: 2 * sec, Booking: 7}, {Unit: "tokens", N: 1}}, x.Request.Settled)
}

func TestOnlyWhatIsSafeIsToldAgain(t *testing.T) {
	r := newRig(t)
	news := Report{PausedUntil: r.now.Add(time.Minute), Pace: 5}
	r.account.Correct(r.now, 7, "tokens", -1)
	r.account.Correct(r.now, 7, "tokens", 1)
	r.fail(r.tell(news))

	x := r.tell(news)
	assert.Equal(t, Quota{Pause: time.Minute, Pace: 5}, x.Request.Quotas[0])
	assert.Equal(t, []Settlement{{Unit: "tokens", N: 1}}, x.Request.Settled)
	r.grant(x)
	assert.Zero(t, r.tell(news).Request.Quotas[0])
}

func TestPace(t *testing.T) {
	r := newRig(t)
	told := func(pace float64) float64 { return r.tell(Report{Pace: pace}).Request.Quotas[0].Pace }
	heard := func(pace float64) float64 { return r.answer(r.tell(Report{}), Reply{Paces: []float64{pace}}).Paces[0] }
	assert.Equal(t, []float64{10, 0}, []float64{heard(10), heard(20)}, "only a newcomer starts from it")
	r.account.StartedAt(10)
	assert.Equal(t, []float64{0, 0, 11, dropped, 0}, []float64{told(10), told(10.2), told(11), told(0), told(0)})
}

func TestHoldsAreHeardAsTimes(t *testing.T) {
	r := newRig(t)
	e := r.answer(r.tell(Report{}), Reply{Holds: []Pause{{"s", sec}}})
	assert.Equal(t, []Hold{{"s", r.now.Add(sec)}}, e.Holds)
	assert.Zero(t, e.PausedUntil)
}

func TestOneLostRequestIsNoOutage(t *testing.T) {
	r := newRig(t, perSecond)
	other := []Report{{Account: r.host.NewAccount(nil)}}
	loseOne := func() Effects {
		x := r.ask(Call{}, 1)
		r.pass(ms)
		r.grant(r.host.Tell(other, r.now))
		return r.fail(x)
	}
	assert.Zero(t, loseOne())
	assert.False(t, r.host.Pending(r.account, Call{}, r.now), "it asks again")
	assert.True(t, loseOne().Changed, "but two are")
	assert.ErrorIs(t, r.host.Err(), errBroken)
}

func TestAccountsCatchUpWithAnOutage(t *testing.T) {
	r := newRig(t, perSecond)
	r.answer(r.tell(Report{}), Reply{Members: []int{4}})
	assert.Equal(t, Effects{Changed: true, ProbeAfter: firstProbeDelay}, r.fail(r.tell(Report{})))
	assert.False(t, r.host.OnLease())
	assert.True(t, r.host.Undecided(r.account))
	assert.False(t, r.host.Undecided(r.host.NewAccount(nil)))

	assert.True(t, r.host.Refresh(r.account))
	assert.False(t, r.host.Refresh(r.account), "it is drained once")
	assert.False(t, r.host.Undecided(r.account))
	assert.InDelta(t, 25, r.host.Rules(r.account)[0].PerSecond(), 0.01)

	assert.True(t, r.grant(r.host.ContinueProbing(QuotaID{}, true, r.now)).Changed)
	assert.False(t, r.host.Rejoin(r.now))
	assert.InDelta(t, 25, r.host.Rules(r.account)[0].PerSecond(), 0.01, "until the others are back too")
	r.pass(2500 * ms)
	assert.True(t, r.host.Rejoin(r.now))
	assert.Equal(t, []limit.Rule{perSecond}, r.host.Rules(r.account))
}

func TestProbesBackOffAndStopWhenIdle(t *testing.T) {
	r := newRig(t)
	delays := []time.Duration{r.fail(r.tell(Report{})).ProbeAfter}
	for range 6 {
		r.fail(r.host.ContinueProbing(QuotaID{}, true, r.now))
		after, _ := r.host.EndProbe()
		delays = append(delays, after)
	}
	assert.Equal(t, []time.Duration{50 * ms, 100 * ms, 200 * ms, 400 * ms, 800 * ms, sec, sec}, delays)
	assert.Nil(t, r.host.ContinueProbing(QuotaID{}, false, r.now))
	assert.True(t, r.host.BeginProbing())
	assert.False(t, r.host.BeginProbing())
}
