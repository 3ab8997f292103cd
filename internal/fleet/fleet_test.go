package fleet

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

var (
	errBroken = errors.New("broken")
	perSecond = limit.Rule{N: 100, Per: sec}
	daily     = limit.Rule{N: 10_000, Per: 24 * time.Hour, Kind: limit.Fixed}
)

// A rig is a Host with one account, and a store that is roundTrip away.
type rig struct {
	*testing.T
	host      *Host
	account   *Account
	now       mono.Time
	roundTrip time.Duration
}

func newRig(t *testing.T, rules ...limit.Rule) *rig {
	h := &Host{Settings: Settings{Timeout: 250 * ms, Size: 1}}
	return &rig{T: t, host: h, account: h.NewAccount(rules), now: mono.UnixNano(1e18)}
}

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) quotas() []Report { return []Report{{Account: r.account}} }

func (r *rig) ask(c Call, waiting int) *Exchange {
	return r.host.Ask(r.quotas(), Demand{Call: c, Waiting: waiting, MaxWait: time.Minute}, r.now)
}

func (r *rig) tell(news Report) *Exchange {
	news.Account = r.account
	return r.host.TellSettled([]Report{news}, r.now)
}

func (r *rig) answer(x *Exchange, reply Reply) Effects {
	r.pass(r.roundTrip)
	return r.host.Apply(x, reply, nil, r.now)
}

func (r *rig) grant(x *Exchange) Effects {
	return r.answer(x, Reply{Calls: x.Request.Calls, Valid: max(25*ms, x.Request.Span)})
}

func (r *rig) fail(x *Exchange) Effects { return r.host.Apply(x, Reply{}, errBroken, r.now) }

func (r *rig) covers(c Call) bool { return r.host.Covers(r.account, c, r.now) }

func (r *rig) spend(c Call) int64 { return r.host.Spend(r.account, c, r.now) }

func (r *rig) runsLow() bool { return r.host.RunsLow(r.account, Demand{}, r.now) }

// send sends calls one after another, on leases asked for when they are needed.
func (r *rig) send(calls int, apart time.Duration) (largest int) {
	for range calls {
		r.pass(apart)
		if !r.covers(Call{}) {
			x := r.ask(Call{}, 1)
			largest = max(largest, x.Request.Calls)
			r.grant(x)
		}
		r.spend(Call{})
	}
	return largest
}

func TestLeaseRunsFromTheAnswer(t *testing.T) {
	r := newRig(t, perSecond)
	r.roundTrip = 2 * ms
	x := r.ask(Call{}, 1)
	assert.True(t, r.host.Pending(r.account, Call{}, r.now))
	r.answer(x, Reply{Calls: 5, Wait: sec, Valid: 25 * ms, Booking: 7})
	assert.False(t, r.host.Pending(r.account, Call{}, r.now))
	assert.Equal(t, r.now.Add(sec), r.host.Next(r.account, Call{}, r.now))
	r.pass(sec)
	assert.EqualValues(t, 7, r.spend(Call{}))
	assert.False(t, r.covers(Call{}), "more than was asked for is not taken")
}

func TestLeaseSize(t *testing.T) {
	assert.Equal(t, 1, newRig(t, perSecond).send(100, 10*ms), "few calls")
	assert.Equal(t, 25, newRig(t, perSecond).send(200, ms), "as many as go in a lease's time")
	assert.Equal(t, 1+9, newRig(t, daily).send(100, 0), "a tenth of what was sent, of a durable quota")

	r := newRig(t)
	r.grant(r.host.Ask([]Report{{Account: r.account, Reported: []Window{{}}}}, Demand{Waiting: 1}, r.now))
	assert.Equal(t, 1+9, r.send(100, 0), "a reported quota is durable")
}

func TestLapsedCallsGoBackOnce(t *testing.T) {
	r := newRig(t, daily)
	r.send(100, 0)
	x := r.ask(Call{}, 1)
	require.Equal(t, 11, x.Request.Calls)
	lapses := r.answer(x, Reply{Calls: 11, Valid: 25 * ms, Booking: 7}).Lapses
	assert.Equal(t, r.now.Add(25*ms), lapses)
	r.spend(Call{})
	assert.False(t, r.account.GiveBackLapsed(r.now))

	r.pass(sec)
	assert.True(t, r.account.GiveBackLapsed(r.now))
	assert.Equal(t, []Settlement{{N: -10, Age: sec, Unsent: true, Booking: 7}}, r.tell(Report{}).Request.Settled)
	assert.Empty(t, r.ask(Call{}, 1).Request.Settled)
}

func TestLateCallsDoNotBunch(t *testing.T) {
	r := newRig(t, perSecond)
	r.send(200, ms)
	r.answer(r.ask(Call{}, 100), Reply{Calls: 20, Gap: 10 * ms, Valid: sec})
	r.pass(200 * ms)
	var atOnce int
	for ; r.covers(Call{}) && !r.host.Next(r.account, Call{}, r.now).After(r.now); atOnce++ {
		r.spend(Call{})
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
		r.send(1+steadyRun, c.apart)
		assert.Equal(t, c.want, r.runsLow(), name)
	}
}

func TestLeaseAhead(t *testing.T) {
	askAhead := func(t *testing.T) (*rig, *Exchange) {
		r := newRig(t, perSecond)
		r.roundTrip = 50 * ms
		for r.send(1, 0); !r.runsLow(); {
			r.send(1, 0)
		}
		return r, r.host.AskAhead(r.quotas(), Demand{}, r.now)
	}
	t.Run("follows the current one", func(t *testing.T) {
		r, x := askAhead(t)
		assert.Equal(t, 125*ms, x.Request.Span)
		assert.Equal(t, x.Request.Span, x.Request.MaxWait)
		assert.False(t, r.runsLow(), "one is enough")
		r.answer(x, Reply{Calls: 1, Valid: sec, Booking: 7})
		assert.False(t, r.runsLow(), "one is enough")
		r.pass(500 * ms)
		assert.EqualValues(t, 7, r.spend(Call{}))
	})
	t.Run("holds nothing if there is none", func(t *testing.T) {
		r, x := askAhead(t)
		assert.Zero(t, r.answer(x, Reply{Paused: true, Wait: time.Hour}).PausedUntil)
		assert.False(t, r.host.Due(r.account, Call{}, r.now).After(r.now))
		assert.False(t, r.runsLow())
	})
}

func TestTurnIsAskedForInTime(t *testing.T) {
	r := newRig(t, perSecond)
	r.roundTrip = 50 * ms
	asked := r.now
	r.answer(r.ask(Call{}, 1), Reply{Wait: sec})
	assert.Equal(t, asked.Add(sec), r.host.Next(r.account, Call{}, r.now))
}

func TestReserve(t *testing.T) {
	urgent, background := Call{}, Call{Reserve: 0.1}
	t.Run("background calls keep no urgent one from asking", func(t *testing.T) {
		r := newRig(t, daily)
		x := r.ask(background, 1)
		assert.InDelta(t, 0.1, x.Request.Reserve, 0)
		assert.False(t, r.host.Pending(r.account, urgent, r.now))
		r.answer(x, Reply{Wait: 30 * sec})
		assert.Equal(t, r.now.Add(30*sec), r.host.Next(r.account, background, r.now))
		assert.Zero(t, r.host.Next(r.account, urgent, r.now))
	})
	t.Run("nor go on its lease", func(t *testing.T) {
		r := newRig(t, daily)
		r.grant(r.ask(urgent, 1))
		assert.False(t, r.covers(background))
	})
	t.Run("an urgent call takes their slot, if it can wait for that", func(t *testing.T) {
		r := newRig(t, perSecond)
		r.answer(r.ask(background, 1), Reply{Calls: 1, Wait: sec, Valid: sec})
		assert.False(t, r.covers(Call{NoWait: true}))
		require.True(t, r.covers(urgent))
		r.spend(urgent)
		assert.False(t, r.covers(background))
	})
}

func TestNewRatesVoidALease(t *testing.T) {
	r := newRig(t, perSecond)
	r.grant(r.ask(Call{}, 1))
	r.host.SetRules(r.account, []limit.Rule{perSecond})
	assert.True(t, r.covers(Call{}))
	r.host.SetRules(r.account, []limit.Rule{daily})
	assert.False(t, r.covers(Call{}))
}
