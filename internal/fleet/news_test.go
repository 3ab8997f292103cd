package fleet

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

func (r *rig) correct(booking, tokens int64) {
	r.client.Correct(r.path, r.now, booking, limit.Amount{Unit: "tokens", N: tokens}, r.now)
}

func TestCorrectionsAreGatheredAndBounded(t *testing.T) {
	r := newRig(t)
	for booking := int64(1000); booking > 0; booking-- {
		r.correct(booking, -1)
	}
	assert.Empty(t, r.next().Send)
	r.pass(reportDelay)
	settled := r.sent().Request.Settled
	require.Len(t, settled, maxSettlements)
	want := Settlement{Unit: "tokens", N: maxSettlements - 1001, Age: reportDelay, Booking: 1}
	assert.Equal(t, want, settled[maxSettlements-1], "with the earliest booking")
}

func TestRequestThatQueuedIsBroughtUpToDate(t *testing.T) {
	r := newRig(t)
	r.correct(7, -1)
	r.correct(7, 1)
	r.belief = Belief{PausedUntil: r.now.Add(5 * sec)}
	r.path[0].Held(Hold{"s", r.now.Add(sec)}, r.now)
	r.windows = []Window{{Reset: 9 * sec}}
	x := r.tell()
	x.Begin(r.now.Add(2*sec), 0)
	q := x.Request.Quotas[0]
	assert.Equal(t, 3*sec, q.Pause)
	assert.Equal(t, []Pause{{"s", 0}}, q.Holds)
	assert.Equal(t, []Window{{Reset: 7 * sec}}, q.Reported)
	assert.Equal(t, []Settlement{{Unit: "tokens", N: -1, Age: 2 * sec, Booking: 7}, {Unit: "tokens", N: 1}}, x.Request.Settled)
}

func TestOnlyWhatIsSafeIsToldAgain(t *testing.T) {
	r := newRig(t)
	r.belief = Belief{PausedUntil: r.now.Add(time.Minute)}
	r.path[0].Held(Hold{"s", r.now.Add(sec)}, r.now)
	r.correct(7, -1)
	r.correct(7, 1)
	r.fail(r.tell())

	x := r.tell()
	assert.Equal(t, time.Minute, x.Request.Quotas[0].Pause)
	assert.Equal(t, []Pause{{"s", sec}}, x.Request.Quotas[0].Holds)
	assert.Equal(t, []Settlement{{Unit: "tokens", N: 1}}, x.Request.Settled)
	r.grant(x)
	assert.Nil(t, r.client.Report(r.path, r.now))
}

func TestHearsayIsNotToldBack(t *testing.T) {
	r := newRig(t)
	reply := Reply{Paused: true, Wait: sec, Holds: []Pause{{"s", 2 * sec}}}
	r.answer(r.tell(), reply)
	require.Equal(t, Hearsay{PausedUntil: r.now.Add(sec), Holds: []Hold{{"s", r.now.Add(2 * sec)}}}, r.heard)
	assert.Equal(t, gate.Told(r.now.Add(sec), gate.Pause), r.hold(plain))
	r.belief = Belief{PausedUntil: r.heard.PausedUntil}
	r.path[0].Held(r.heard.Holds[0], r.now)
	assert.Nil(t, r.client.Report(r.path, r.now))

	r.roundTrip = 10 * ms
	r.answer(r.tell(), reply)
	assert.Empty(t, r.heard.Holds, "nor heard twice")
}

func TestNoMoreHoldsAreToldThanAStoreKeeps(t *testing.T) {
	r := newRig(t)
	for i := range 3 * maxHolds {
		r.path[0].Held(Hold{strconv.Itoa(i), r.now.Add(sec)}, r.now)
	}
	assert.Len(t, r.client.Report(r.path, r.now).Request.Quotas[0].Holds, maxHolds)
	assert.Nil(t, r.client.Report(r.path, r.now))
}

func TestWindowThatCountsOnlySomeCallsIsWithdrawn(t *testing.T) {
	r := newRig(t)
	r.windows = []Window{{Name: "w", Reset: time.Hour}}
	r.grant(r.tell())
	r.belief.Partial = true
	r.fail(r.tell())

	x := r.tell()
	assert.Equal(t, []string{"w"}, x.Request.Quotas[0].Withdrawn, "until the store has heard")
	r.grant(x)
	assert.Empty(t, r.tell().Request.Quotas[0].Withdrawn)
}

func TestUsageOfAFixedWindowEndsByTheWallClock(t *testing.T) {
	const lead = 10 * time.Minute
	rule := limit.Rule{N: 100, Per: time.Hour, Kind: limit.Fixed}
	r := newRig(t, rule)
	end := rule.Lapses(r.now.Add(lead))
	x := r.tell()
	x.Begin(r.now, lead)
	r.answer(x, Reply{Spent: [][]int{{40}}})

	b, _ := r.path[0].Tightest(r.now, lead)
	assert.Equal(t, limit.Balance{Remaining: 60, Reset: end.Add(-lead)}, b)
	_, known := r.path[0].Tightest(r.now, lead+time.Hour)
	assert.False(t, known, "it passed while the machine slept")
}
