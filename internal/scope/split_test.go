package scope

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
)

// refuse has each call refused, with no wait named.
func (d *desk) refuse(lines ...string) {
	for _, line := range lines {
		d.answer(line, gate.Answer{Outcome: gate.Refused})
	}
}

func (d *desk) serve(times int, lines ...string) {
	for range times {
		for _, line := range lines {
			d.send(line, 0)
		}
	}
}

func (d *desk) route(line string) Route { return d.Find(d.call(line), d.now) }

func (d *desk) together(a, b string) bool { return d.route(a).group == d.route(b).group }

func TestSparedRoutePartsOthersUnlessThreeWereRefusedAtOnce(t *testing.T) {
	const health = "GET /health as=ann"
	all := []string{"GET /a as=ann", "GET /b as=ann", "GET /c as=ann"}
	for _, tc := range []struct {
		routes, admittedBetween, admittedAfter, groups int
	}{{2, 0, 3, 2}, {3, 0, 100, 1}, {3, 1, 100, 3}} {
		lines := all[:tc.routes]
		for name, spare := range map[string]func(*desk){
			"counted": func(d *desk) { d.serve(tc.admittedAfter, health); d.refuse(lines[0], lines[0]) },
			"proven":  func(d *desk) { d.send(lines[0], 10*time.Second); d.send(health, 0) },
		} {
			d := newDesk(false)
			d.serve(3, all...)
			d.serve(3, health)
			for _, line := range lines {
				d.refuse(line)
				d.serve(tc.admittedBetween, health)
			}
			spare(d)
			assert.Len(t, d.groups.all, tc.groups, "%+v, %s", tc, name)
			assert.False(t, d.together(lines[0], health))
		}
	}
}

func TestSparedRouteIsNoHintWhileOtherCallersAreSparedToo(t *testing.T) {
	d := newDesk(false)
	d.serve(3, "GET /a as=ann", "GET /b as=ann", "GET /c as=ann", "GET /a as=bob")
	d.refuse("GET /a as=ann", "GET /b as=ann")
	d.serve(3, "GET /c as=ann", "GET /a as=bob")
	d.refuse("GET /a as=ann", "GET /a as=ann")
	assert.True(t, d.together("GET /a as=ann", "GET /b as=ann"))
}

func TestSparedRoutePartsNoIDsAndIsNotTakenForOne(t *testing.T) {
	d := newDesk(false)
	ids := []string{"GET /p/1 as=ann", "GET /p/2 as=ann", "GET /p/3 as=ann"}
	d.serve(3, append(ids, "GET /p as=ann")...)
	d.refuse(ids...)
	require.True(t, d.together(ids[0], "GET /p as=ann"))

	d.send(ids[0], 10*time.Second)
	d.send("GET /p as=ann", 0)
	assert.Len(t, d.groups.all, 1)
	assert.False(t, d.together(ids[0], "GET /p as=ann"))
}

func TestRouteThatWasAdmittedDuringAWaitGetsAGroupOfItsOwn(t *testing.T) {
	d := newDesk(false)
	lines := []string{"GET /a as=ann", "GET /b as=ann", "GET /c as=ann", "GET /d as=ann"}
	d.serve(2, lines...)
	for i, line := range lines {
		d.send(line, time.Minute)
		d.serve(1, lines[i+1:]...)
	}
	assert.Len(t, d.groups.all, len(lines))
}

func TestCallersArePartedOnceOthersHaveLongBeenSpared(t *testing.T) {
	for others, parted := range map[int]bool{3: false, 100: true} {
		d := newDesk(false)
		d.serve(2, "GET /a as=ann", "GET /a as=bob")
		d.refuse("GET /a as=ann", "GET /a as=bob")
		d.serve(others, "GET /a as=quiet")
		d.refuse("GET /a as=ann")
		assert.Equal(t, !parted, d.together("GET /a as=ann", "GET /a as=bob"), others)
	}
}

func TestRefusalsThatKeepToOneCallerPartTwoSoonerThanThree(t *testing.T) {
	for callers, rounds := range map[int]int{2: hintRun, 3: goodRun} {
		d := newDesk(false)
		lines := []string{"GET /a as=ann", "GET /a as=bob", "GET /a as=cy"}[:callers]
		d.serve(2, lines...)
		d.refuse(lines...)
		for range rounds {
			require.Len(t, d.groups.all, 1)
			d.serve(1, lines[1:]...)
			d.refuse(lines[0])
		}
		assert.Len(t, d.groups.all, callers)
	}
}

func TestPartsHaveNamesOfTheirOwn(t *testing.T) {
	d := newDesk(false)
	d.serve(3, "GET /a as=ann", "GET /b as=ann", "GET /c as=bob")
	d.send("GET /a as=ann", 10*time.Second)
	d.send("GET /c as=bob", 0)
	require.NotZero(t, d.route("GET /a as=ann").group.id)

	for range hintRun + goodRun {
		d.now = d.now.Add(10 * time.Second)
		d.serve(1, "GET /a as=ann")
		d.refuse("GET /b as=ann")
	}
	require.Len(t, d.groups.all, 2)
	assert.NotEqual(t, d.groups.all[0].pacer.id, d.groups.all[1].pacer.id)
}

func TestBurstOfRefusalsIsOnePieceOfEvidence(t *testing.T) {
	var c count
	other := contrast{byCaller, 1 << credential}
	for i := range 10 {
		c.admitted(other, true)
		c.refused(0, i == 0)
	}
	assert.InDelta(t, 0.69, c.unlike[other].surprise, 0.01)

	c.refused(1<<credential, false)
	assert.Empty(t, c.unlike)
}

func TestCredentialOutlastsTheIDsOfOthers(t *testing.T) {
	d := newDesk(false)
	d.serve(2, "GET /items as=ann")
	for i := range 4 * keptValues {
		d.send(fmt.Sprintf("GET /items/%d as=bob", i), 0)
	}
	assert.False(t, d.groups.seen.rare(&d.call("GET /items as=ann").Kind).has(credential))
}

func TestIDThatEveryTenantUsesOnceIsAPassingOne(t *testing.T) {
	d := newDesk(false)
	d.serve(2, "GET /days/1 as=ann", "GET /days/1 as=bob", "GET /days/1 as=cy")
	d.serve(1, "GET /days/2 as=ann", "GET /days/2 as=bob")
	d.send("GET /days/2 as=cy", time.Minute)
	assert.True(t, d.held("GET /days/3 as=cy"))
}

func TestCredentialsOfAGroupTakeTurnsUntilCallsAreLost(t *testing.T) {
	d := newDesk(false)
	lines := []string{"GET /a as=ann", "GET /a as=bob"}
	d.serve(2, lines...)
	assert.Equal(t, d.route(lines[0]).Gates(), d.route(lines[1]).Gates())

	d.refuse(lines...)
	require.True(t, d.together(lines[0], lines[1]))
	assert.False(t, d.route(lines[0]) == d.route(lines[1]))

	d.Missed(d.call(lines[0]), d.route(lines[0]), d.now)
	assert.True(t, d.route(lines[0]) == d.route(lines[1]))
}

func TestFixedSegmentRecursThoughFewTenantsRepeatIt(t *testing.T) {
	d := newDesk(false)
	for i := range 200 {
		d.serve(2, fmt.Sprint("GET /api/items as=user", i))
	}
	d.serve(2, "GET /api/search as=user0")
	assert.Zero(t, d.groups.seen.rare(&d.call("GET /api/search as=user199").Kind))
}

// The queue's work for a call grows with the nodes that share one gate.
func TestTurnsOfTwoRoutersAreDifferentGates(t *testing.T) {
	var turns []turn
	for range 2 {
		d := newDesk(false)
		d.serve(2, "GET /a as=ann")
		d.refuse("GET /a as=ann")
		turns = append(turns, d.route("GET /a as=ann").turn)
	}
	assert.False(t, turns[0] == turns[1])
}

func TestRareCredentialIsNoOtherCallerThanNone(t *testing.T) {
	d := newDesk(false)
	lines := []string{"GET /a", "GET /b", "GET /c"}
	d.serve(2, lines...)
	d.refuse("GET /a as=once")
	for i := range 2 * goodRun {
		d.serve(1, lines[i%3])
		d.refuse(lines[i%3])
	}
	assert.Len(t, d.groups.all, 1)
}

func TestNewCallerFreesNoRouteForOthers(t *testing.T) {
	d := newDesk(false)
	d.serve(3, "GET /a as=ann", "GET /b as=ann", "GET /c as=ann", "GET /d as=ann")
	d.refuse("GET /a as=ann", "GET /b as=ann")
	d.send("GET /c as=ann", 15*time.Second)
	d.send("GET /d as=newcomer", 0)
	assert.True(t, d.held("GET /d as=ann"))
}

func TestFirstCallOfARouteIsNotTakenForAnID(t *testing.T) {
	d := newDesk(false)
	lines := []string{"GET /a as=ann", "GET /b as=ann", "GET /c as=ann"}
	d.serve(3, lines...)
	d.refuse(lines...)
	d.refuse(lines...)
	d.send(lines[0], 10*time.Second)
	d.send("GET /health as=ann", 0)
	assert.Len(t, d.groups.all, 1)
}

func TestRunOfRefusalsWithNothingAdmittedPartsNoCallers(t *testing.T) {
	d := newDesk(false)
	d.serve(2, "GET /a as=ann", "GET /a as=bob")
	d.refuse("GET /a as=ann")
	for range 2 * goodRun {
		d.refuse("GET /a as=bob")
	}
	assert.Len(t, d.groups.all, 1)
}
