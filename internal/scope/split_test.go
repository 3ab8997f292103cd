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

func TestSparedRoutePartsTwoOthersButNotThree(t *testing.T) {
	for routes, groups := range map[int]int{2: 2, 3: 1} {
		lines := []string{"GET /a as=ann", "GET /b as=ann", "GET /c as=ann"}[:routes]
		for name, spare := range map[string]func(*desk){
			"counted": func(d *desk) { d.serve(3, "GET /health as=ann"); d.refuse(lines[0]) },
			"proven":  func(d *desk) { d.send(lines[0], 10*time.Second); d.send("GET /health as=ann", 0) },
		} {
			d := newDesk(false)
			d.serve(2, append(lines[:routes:routes], "GET /health as=ann")...)
			d.refuse(lines...)
			spare(d)
			assert.Len(t, d.groups.all, groups, "%d routes, %s", routes, name)
			assert.False(t, d.together(lines[0], "GET /health as=ann"))
		}
	}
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

func TestNewCredentialJoinsThePartThatHasItsRoute(t *testing.T) {
	for _, path := range []string{"/a", "/b"} {
		d := newDesk(false)
		d.serve(2, "GET /a as=ann", "GET /b as=bob", "GET /health as=ann")
		d.refuse("GET /a as=ann", "GET /b as=bob")
		d.serve(3, "GET /health as=ann")
		d.refuse("GET /a as=ann")
		require.Len(t, d.groups.all, 2)

		d.refuse("GET "+path+" as=ann", "GET "+path+" as=bob")
		assert.True(t, d.together("GET "+path+" as=ann", "GET "+path+" as=bob"), path)
		assert.False(t, d.together("GET /a as=ann", "GET /b as=bob"), path)
	}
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

func TestCallerThatAloneIsRefusedLeavesTheOthersTogether(t *testing.T) {
	d := newDesk(false)
	lines := []string{"GET /a as=ann", "GET /a as=bob", "GET /a as=cy"}
	d.serve(2, lines...)
	d.refuse(lines...)
	for round := range 8 {
		assert.True(t, d.together(lines[0], lines[1]) || round > 4, "parted in round %d", round)
		d.serve(1, lines[1:]...)
		d.refuse(lines[0])
	}
	assert.False(t, d.together(lines[0], lines[1]))
	assert.True(t, d.together(lines[1], lines[2]))
}

func TestPartsHaveNamesOfTheirOwn(t *testing.T) {
	d := newDesk(false)
	d.serve(2, "GET /a as=ann", "GET /b as=ann", "GET /health as=ann")
	d.refuse("GET /a as=ann")
	d.serve(3, "GET /health as=ann")
	d.refuse("GET /a as=ann", "GET /b as=ann")
	require.Len(t, d.groups.all, 2)
	assert.NotEqual(t, d.route("GET /a as=ann").ID(), d.route("GET /b as=ann").ID())
}

func TestBurstOfRefusalsIsOnePieceOfEvidence(t *testing.T) {
	c, other := count{}, contrast{1 << credential, true}
	for i := range 10 {
		c.admitted(other)
		c.refused(0, i == 0)
	}
	assert.InDelta(t, 0.69, c[other].surprise, 0.01)

	c.refused(1<<credential, false)
	assert.Empty(t, c)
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
