package pace

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/gate"
)

// Were such refusals put down to the retest, which teaches nothing, the pace would never fall.
func TestRefusalsLongAfterAFleetsRetestEndACycleOfTheirOwn(t *testing.T) {
	s := search{
		ended:   cycle{began: epoch, stopped: epoch, retest: true},
		current: cycle{began: epoch.Add(sec), first: 10, admitted: 3, fair: true, shared: true},
	}
	c := &gate.Call{Seq: 14, Sent: epoch.Add(sec + 50*msec)}
	assert.False(t, s.counted(c, c.Seq))

	s.ended.retest = false
	assert.True(t, s.counted(c, c.Seq), "a cut has yet to reach the other members")
}

func TestRetestThatIsRefusedAtOnceLeavesThePaceFreeToRise(t *testing.T) {
	s := search{stopped: true, ended: cycle{began: epoch, stopped: epoch, closed: epoch, refused: 1, retest: true, held: true}}
	s.before.curve = curve{pace: 0.2, target: 0.2, regain: leastRegain}
	s.resume(epoch.Add(sec), epoch.Add(sec), false)
	assert.InDelta(t, 0.2, s.pace, 0)
	assert.InDelta(t, leastRegain, s.regain, 0)
}
