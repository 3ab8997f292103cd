package scope

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/mono"
)

const trip = 50 * time.Millisecond

// refuser tells Groups of one call after another.
type refuser struct {
	Groups
	now  mono.Time
	pace float64
}

func newRefuser() *refuser { return &refuser{now: start} }

func (r *refuser) refuse(line string, wait time.Duration) Change {
	sent := r.now
	r.now = r.now.Add(trip)
	return r.Refused(&Refusal{Kind: *kind(line), Sent: sent, Heard: r.now, Pace: r.pace, AtLeast: max(0, wait-time.Second)})
}

func (r *refuser) admit(lines ...string) {
	for _, line := range lines {
		r.Admitted(kind(line), r.now)
		r.now = r.now.Add(trip)
	}
}

func (r *refuser) groupOf(line string) *Group { return r.Find(kind(line)) }

func (r *refuser) wantsTest(line string) bool { return r.WantsTest(r.groupOf(line), kind(line), r.now) }

func word(i int) string {
	return string([]byte{'a' + byte(i%26), 'a' + byte(i/26%26), 'a' + byte(i/676%26)})
}

func TestRefusalBindsItsOwnKindWhateverTheIDs(t *testing.T) {
	r := newRefuser()
	change := r.refuse("GET /items/1 as=x", time.Minute)

	assert.True(t, change.New)
	assert.Same(t, change.Group, r.groupOf("GET /items/2 as=x"))
	for _, other := range []string{"PUT /items/1 as=x", "GET /items/1 as=y", "GET /users/1 as=x", "GET /items/1/tags as=x"} {
		assert.Nil(t, r.groupOf(other), other)
	}
}

func TestSegmentsThatVaryAmongRefusalsAreIDs(t *testing.T) {
	r := newRefuser()
	r.refuse("POST /pods/web/eviction", time.Minute)
	r.admit("GET /pods/web", "POST /pods/web/status")
	change := r.refuse("POST /pods/db/eviction", time.Minute)

	assert.True(t, change.Widened)
	assert.NotNil(t, r.groupOf("POST /pods/cache/eviction"))
	assert.Nil(t, r.groupOf("POST /pods/cache/status"))
	assert.False(t, change.Group.Wide())
}

func TestBanIsFoundInAFewRefusals(t *testing.T) {
	routes := []string{"GET /users/%s", "GET /users/%s/repos", "PUT /orders/%s", "GET /teams/%s/members/7", "DELETE /files/%s"}
	r, refusals := newRefuser(), 0
	for i := range 1000 {
		if line := fmt.Sprintf(routes[i%len(routes)]+" as=%d", word(i), i%50); r.groupOf(line) == nil {
			r.refuse(line, time.Minute)
			refusals++
		}
	}
	assert.Equal(t, 4, refusals)
	assert.True(t, r.groupOf("GET /new").Wide())
}

func TestGroupDoesNotWidenOverAWitness(t *testing.T) {
	r := newRefuser()
	first := r.refuse("GET /history", time.Minute).Group
	r.admit("POST /chat")
	change := r.refuse("POST /chat", time.Minute)

	assert.True(t, change.New)
	assert.Same(t, first, r.groupOf("GET /history"))
}

func TestAdmissionThatRoundingExplainsIsNoWitness(t *testing.T) {
	r := newRefuser()
	r.refuse("GET /history", time.Second)
	r.admit("POST /chat")
	assert.True(t, r.refuse("POST /chat", time.Second).Widened)
}

func TestOverstatedWaitDoesNotMakeAGroupOfEachSignature(t *testing.T) {
	r := newRefuser()
	for i := 0; i < 100; i += 2 {
		r.refuse(fmt.Sprintf("GET /zones/%s as=%d", word(i), i), time.Minute)
		r.admit(fmt.Sprintf("GET /zones/%s as=%d", word(i+1), i+1))
	}
	assert.Equal(t, 1, r.Len())
	assert.False(t, r.wantsTest("GET /zones/new as=new"))
}

func TestKindsUnlikeTheLatestRefusalsLeaveAGroup(t *testing.T) {
	r := newRefuser()
	for i := range 9 {
		r.refuse(fmt.Sprintf("GET /%s/%d", word(i%2), i), 0)
	}
	assert.Nil(t, r.groupOf("GET /other/1"))
	assert.Same(t, r.groupOf("GET /aaa/1"), r.groupOf("GET /baa/1"))

	assert.True(t, r.refuse("GET /other/1", 0).Widened, "that was only a guess")
}

// beginTrial has /slow refused until /fast is released, and returns how often that took.
func (r *refuser) beginTrial(t *testing.T) (refusals int) {
	r.pace = 10
	r.refuse("GET /slow", 0)
	r.refuse("GET /fast", 0)
	for r.groupOf("GET /fast") != nil {
		require.Less(t, refusals, 100)
		r.admit("GET /fast", "GET /slow")
		r.refuse("GET /slow", 0)
		refusals++
	}
	return refusals
}

func TestTrialThatGetsMoreThroughKeepsKindsApart(t *testing.T) {
	r := newRefuser()
	assert.Equal(t, firstRun, r.beginTrial(t))
	for range 100 {
		r.admit("GET /fast") // twenty a second
	}
	assert.True(t, r.refuse("GET /fast", 0).New)
	assert.False(t, r.refuse("GET /slow", 0).Undone)
	assert.NotSame(t, r.groupOf("GET /slow"), r.groupOf("GET /fast"))
}

func TestTrialThatGainsNothingIsUndone(t *testing.T) {
	r := newRefuser()
	r.beginTrial(t)
	formed := r.refuse("GET /fast", 0).Group
	for range 50 {
		r.admit("GET /fast")
		r.now = r.now.Add(trip) // ten a second, as before
	}
	change := r.refuse("GET /slow", 0)

	assert.True(t, change.Undone)
	assert.Equal(t, []*Group{formed}, change.Dropped)
	assert.Same(t, change.Group, r.groupOf("GET /fast"))
	assert.Equal(t, 2*firstRun, r.beginTrial(t), "the next takes a longer run")
}

func TestCallsAdmittedAmidRefusalsAreWitnesses(t *testing.T) {
	for pairs, apart := range map[int]bool{3: false, 10: true} {
		r := newRefuser()
		for range pairs {
			r.refuse("GET /slow", 0)
			r.admit("GET /fast")
		}
		assert.Equal(t, apart, r.refuse("GET /fast", 0).New)
	}
}

func TestBurstOfRefusalsDoesNotReleaseThoseBeforeIt(t *testing.T) {
	r := newRefuser()
	for _, line := range []string{"GET /a", "GET /b"} {
		for range 2 * keptRefusals {
			r.Refused(&Refusal{Kind: *kind(line), Sent: start, Heard: start.Add(trip)})
		}
	}
	assert.NotNil(t, r.groupOf("GET /a"))
}

// The scheduler counts on this.
func TestRefusedKindIsAlwaysCovered(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		r, routes := newRefuser(), 1+dice.IntN(5)
		for range 200 {
			k := kind(fmt.Sprintf("GET /%s/%d as=%d", word(dice.IntN(1+dice.IntN(routes))), dice.IntN(5), dice.IntN(1+dice.IntN(2))))
			sent := r.now.Add(-time.Duration(dice.IntN(3)) * trip)
			r.now = r.now.Add(time.Duration(dice.IntN(10)) * trip)
			switch dice.IntN(5) {
			case 0:
				r.TestAdmitted(k, sent)
			case 1, 2:
				r.Admitted(k, sent)
			default:
				wait := time.Duration(dice.IntN(4)/3) * time.Second
				r.Refused(&Refusal{Kind: *k, Sent: sent, Heard: r.now, AtLeast: wait, Pace: 10, Again: dice.IntN(4) == 0})
				require.NotNil(t, r.Find(k))
			}
		}
	}
}

func TestRandomRefusalsOfOneLimitKeepOneGroup(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	r := newRefuser()
	r.pace = 20
	divided := 0
	for i := range 20_000 {
		line := fmt.Sprintf("GET /%s/%d as=%d", word(dice.IntN(4)), i, dice.IntN(3))
		if dice.IntN(50) == 0 {
			r.refuse(line, 0)
		} else {
			r.admit(line)
		}
		divided += max(0, r.Len()-1)
	}
	assert.Less(t, divided, 200)
}

func TestTwoBadPathsDoNotHoldTheRest(t *testing.T) {
	r := newRefuser()
	r.refuse("POST /pods/web/eviction", time.Minute)
	r.refuse("GET /export", time.Minute)
	require.True(t, r.wantsTest("GET /users/ann"))
	r.TestAdmitted(kind("GET /users/ann"), r.now)

	assert.Nil(t, r.groupOf("GET /pods/web"))
	assert.NotNil(t, r.groupOf("POST /pods/web/eviction"))
	assert.NotNil(t, r.groupOf("GET /export"))
}

func TestAdmittedTestSplitsBusyTenantsFromTheRest(t *testing.T) {
	r := newRefuser()
	for i := range 6 {
		r.refuse(fmt.Sprintf("GET /items/%d as=busy%d", i, i%2), time.Minute)
	}
	assert.False(t, r.wantsTest("GET /items/9 as=busy0"))
	require.True(t, r.wantsTest("GET /items/9 as=quiet"))

	change := r.TestAdmitted(kind("GET /items/9 as=quiet"), r.now)
	assert.Len(t, change.Parts, 1)
	assert.Nil(t, r.groupOf("GET /items/9 as=another"))
	assert.Same(t, change.Group, r.groupOf("GET /items/9 as=busy1"))
	assert.Same(t, change.Parts[0], r.groupOf("GET /items/9 as=busy0"))
}

func TestIDThatKeepsBeingRefusedHasItsOwnLimit(t *testing.T) {
	r := newRefuser()
	for range recurring {
		r.refuse("POST /channels/1/messages", time.Minute)
	}
	require.True(t, r.wantsTest("POST /channels/2/messages"))
	r.TestAdmitted(kind("POST /channels/2/messages"), r.now)
	r.admit("POST /channels/2/messages")

	assert.True(t, r.refuse("POST /channels/3/messages", time.Minute).New)
	assert.Nil(t, r.groupOf("POST /channels/2/messages"))
}

func TestTestsRestEverLonger(t *testing.T) {
	r := newRefuser()
	for i := range 6 {
		r.refuse(fmt.Sprintf("GET /items as=busy%d", i%2), time.Minute)
	}
	tests := 0
	for end := r.now.Add(time.Minute); r.now.Before(end); r.now = r.now.Add(trip) {
		if r.wantsTest("GET /items as=quiet") {
			r.groupOf("GET /items as=quiet").BeginTest(0, r.now)
			tests++
		}
	}
	assert.Equal(t, 4, tests)
}

func TestGroupsAreBounded(t *testing.T) {
	r := newRefuser()
	for i := range 4 * maxGroups {
		line := fmt.Sprintf("GET /%s", word(i))
		r.refuse(line, time.Minute)
		r.admit("GET /fine", "GET /fine", "GET /fine")
		require.NotNil(t, r.groupOf(line))
		require.LessOrEqual(t, r.Len(), maxGroups)
	}
	for g := range r.All() {
		r.Drop(g)
	}
	assert.Zero(t, r.Groups)
}

func TestBusyKindsRefusedTogetherHoldNoOther(t *testing.T) {
	r := newRefuser()
	for tenant := range maxClasses + 1 {
		line := fmt.Sprint("GET /items as=busy", tenant)
		r.admit(line, line, line)
		for range perClass {
			r.refuse(line, 0)
		}
		require.NotNil(t, r.groupOf("GET /items as=busy0"))
		assert.Equal(t, tenant == maxClasses, r.groupOf("GET /items as=quiet") != nil, "after %d tenants", tenant+1)
	}
}

func TestCredentialsThatArriveAgainAreNoSignatures(t *testing.T) {
	r := newRefuser()
	r.refuse("GET /a as=x", time.Minute)
	r.refuse("GET /a as=y", time.Minute)
	for _, tenant := range []string{"p", "q", "p", "q"} {
		assert.False(t, r.wantsTest("GET /a as=z"))
		r.Arrived(kind("GET /a as=" + tenant))
	}
	assert.True(t, r.wantsTest("GET /a as=z"))
}

func TestCallThatCannotWaitGetsATestAfterOneThatCould(t *testing.T) {
	r := newRefuser()
	r.refuse("GET /a", time.Minute)
	g, soon := r.refuse("GET /b", time.Minute).Group, r.now.Add(time.Second)
	g.BeginTest(0, r.now)
	g.Hurry(r.now.Add(time.Hour))
	assert.False(t, r.wantsTest("GET /c"))

	g.Hurry(soon)
	require.True(t, r.wantsTest("GET /c"))
	g.BeginTest(soon, r.now)
	g.Hurry(soon)
	assert.False(t, r.wantsTest("GET /c"))
}
