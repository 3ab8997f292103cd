package queue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

const sec = time.Second

var epoch = mono.UnixNano(0)

// A spaced gate lets a call through each gap, on top of a hold that a test sets.
type spaced struct {
	gap   time.Duration
	next  mono.Time
	extra gate.Hold
}

func (g *spaced) Hold(c *gate.Call, now mono.Time) gate.Hold {
	due := g.next
	if c.Ahead != nil {
		due = max(due, now).Add(time.Duration(c.Ahead.Calls()) * g.gap)
	}
	return gate.Sure(due, gate.Rate).And(g.extra)
}

func pathOf(gates ...*spaced) (p Path) {
	for _, g := range gates {
		p = append(p, Step{Gate: g})
	}
	return p
}

func inTurns(wide, narrow *spaced) Path { return Path{{Gate: wide}, {Gate: narrow, TakesTurns: true}} }

// A rig drives a Tree as a scheduler does, and answers every call at once.
type rig struct {
	Tree[string]
	now    mono.Time
	log    []string
	stalls []string
	ended  func(w *Waiter[string], sent bool)
}

func newRig() *rig { return &rig{now: epoch, ended: func(*Waiter[string], bool) {}} }

type option func(*Waiter[string])

func within(d time.Duration) option {
	return func(w *Waiter[string]) { w.Call.Latest = w.Call.Arrived.Add(d); w.Limit = w.Call.Latest }
}

func priority(p int) option { return func(w *Waiter[string]) { w.Priority = p } }

func retry(w *Waiter[string]) { w.Retry = true }

func noWait(w *Waiter[string]) { w.Call.NoWait, w.Limit = true, w.Call.Arrived }

func (r *rig) put(name string, path Path, options ...option) *Waiter[string] {
	w := &Waiter[string]{Owner: name, Call: &gate.Call{Arrived: r.now}, Rank: r.NewRank(), MaxPause: 5 * time.Minute}
	for _, o := range options {
		o(w)
	}
	r.Arrived(path, r.now)
	r.Add(w, path, r.now)
	return w
}

func (r *rig) add(name string, path Path, options ...option) *Waiter[string] {
	w := r.put(name, path, options...)
	r.advance()
	return w
}

func (r *rig) advance() {
	for d, ok := r.Next(r.now); ok; d, ok = r.Next(r.now) {
		w, at := d.Waiter, r.now.Sub(epoch)
		switch d.Verdict {
		case Go:
			r.Sent(w)
			for _, step := range w.path {
				g := step.Gate.(*spaced)
				g.next = r.now.Add(g.gap)
			}
			r.Ended(w.path, r.now)
			r.log = append(r.log, fmt.Sprintf("%s@%v", w.Owner, at))
			r.ended(w, true)
		case Denied, Expired:
			r.Lost(d, r.now)
			r.log = append(r.log, fmt.Sprintf("%s!%s@%v", w.Owner, d.Reason, at))
			r.ended(w, false)
		case Stalled:
			r.stalls = append(r.stalls, fmt.Sprintf("%s@%v", d.Reason, at))
		}
	}
}

func (r *rig) runUntil(at time.Duration) {
	for wake := r.WakeAt(); !wake.IsZero() && wake.Sub(epoch) <= at; wake = r.WakeAt() {
		r.now = wake
		r.advance()
	}
	r.now = epoch.Add(at)
}

// expect runs the queue dry, and checks what happened and that nothing is left.
func (r *rig) expect(t *testing.T, timeline string) {
	t.Helper()
	r.runUntil(24 * time.Hour)
	assert.Equal(t, timeline, strings.Join(r.log, " "))
	assert.Nil(t, r.root)
	assert.Zero(t, r.WakeAt())
}

func TestPriorityThenRetriesThenAge(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{gap: sec})
	r.add("first", p)
	r.add("old", p, within(time.Minute))
	r.add("new", p)
	r.add("low", p, priority(-1), retry)
	r.add("retry", p, retry)
	r.add("urgent", p, priority(1))
	r.expect(t, "first@0s urgent@1s retry@2s old@3s new@4s low@5s")
}

func TestBlockedGateHoldsOnlyTheCallsBeneathIt(t *testing.T) {
	r, wide := newRig(), &spaced{gap: sec}
	slow, quick := pathOf(wide, &spaced{gap: 10 * sec}), pathOf(wide, &spaced{})
	r.add("s1", slow)
	r.add("s2", slow)
	r.add("q1", quick)
	r.add("q2", quick)
	assert.False(t, r.Clear(quick))
	r.runUntil(5 * sec)
	assert.True(t, r.Clear(quick))
	assert.False(t, r.Clear(slow))
	r.expect(t, "s1@0s q1@1s q2@2s s2@10s")
}

func TestGateUnderTwoParentsHoldsBoth(t *testing.T) {
	r, shared := newRig(), &spaced{gap: sec}
	a, b := pathOf(&spaced{}, shared), pathOf(&spaced{}, shared)
	r.add("a1", a)
	r.add("b1", b)
	r.add("a2", a)
	assert.Len(t, r.Under(shared), 2)
	r.expect(t, "a1@0s b1@1s a2@2s")
}

func TestSiblingsTakeTurnsOnlyIfTheirStepsSaySo(t *testing.T) {
	for timeline, path := range map[string]func(wide, narrow *spaced) Path{
		"a@0s a@1s b@2s a@3s b@4s a@5s": inTurns,
		"a@0s a@1s a@2s a@3s b@4s b@5s": func(wide, narrow *spaced) Path { return pathOf(wide, narrow) },
	} {
		r, wide := newRig(), &spaced{gap: sec}
		paths := map[rune]Path{'a': path(wide, &spaced{}), 'b': path(wide, &spaced{})}
		for _, name := range "aaaabb" {
			r.add(string(name), paths[name])
		}
		r.expect(t, timeline)
	}
}

func TestMovedCallKeepsItsRank(t *testing.T) {
	r, wide := newRig(), &spaced{gap: sec}
	from, to := pathOf(wide, &spaced{extra: gate.Full(gate.InFlight)}), pathOf(wide, &spaced{})
	r.add("first", to)
	moved := r.add("moved", from)
	r.add("later", to)
	r.Add(moved, to, r.now)
	r.advance()
	r.expect(t, "first@0s moved@1s later@2s")
}

func TestFrozenCallHoldsThoseBehindIt(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{gap: sec})
	r.add("a", p)
	b := r.add("b", p)
	r.add("c", p)
	b.Frozen = true
	r.runUntil(3 * sec)
	b.Frozen = false
	r.Add(b, p, r.now)
	r.advance()
	r.expect(t, "a@0s b@3s c@4s")
}

func TestCallSitsOutItsOwnWaitWithoutHoldingOthers(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{})
	r.add("told", p, retry, func(w *Waiter[string]) { w.NotBefore = epoch.Add(3 * sec) })
	r.add("other", p)
	r.expect(t, "other@0s told@3s")
}

func TestWhatEachHoldDoesToACallWithTenSeconds(t *testing.T) {
	in := func(d time.Duration) mono.Time { return epoch.Add(d) }
	for timeline, hold := range map[string]gate.Hold{
		"a@9s":          gate.Told(in(9*sec), gate.Pause),
		"a!deadline@0s": gate.Sure(in(10*sec), gate.Rate),
		"a!@10s":        gate.Likely(in(time.Minute), gate.Learned),
		"a@2.5s":        gate.Optional(in(time.Minute), gate.Scout),
		"a!cost@0s":     gate.Deny(gate.TooCostly),
	} {
		r := newRig()
		r.add("a", pathOf(&spaced{extra: hold}), within(10*sec))
		r.expect(t, timeline)
	}
}

func TestOnlyTheServersWordCountsTowardsMaxPause(t *testing.T) {
	r := newRig()
	r.add("told", pathOf(&spaced{extra: gate.Told(epoch.Add(time.Hour), gate.Pause)}))
	r.add("rate", pathOf(&spaced{extra: gate.Sure(epoch.Add(time.Hour), gate.Rate)}))
	r.expect(t, "told!max-pause@0s rate@1h0m0s")
}

func TestCallsAheadCanDoomANewOne(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{gap: sec})
	r.add("a", p)
	r.add("b", p)
	r.add("c", p)
	late := r.add("late", p, within(3*sec))
	assert.Equal(t, epoch.Add(3*sec), r.RetryAt(late, r.now))
	r.add("urgent", p, within(3*sec), priority(1))
	r.expect(t, "a@0s late!deadline@0s urgent@1s b@2s c@3s")
}

func TestNewHoldEndsTheWaitingCallsThatItDooms(t *testing.T) {
	r, wide := newRig(), &spaced{}
	p := pathOf(wide, &spaced{gap: 5 * sec})
	r.add("a", p)
	r.add("patient", p)
	r.add("doomed", p, within(30*sec))
	wide.extra = gate.Told(epoch.Add(time.Minute), gate.Pause)
	r.Touch(wide)
	r.advance()
	r.expect(t, "a@0s doomed!deadline@0s patient@1m0s")
}

func TestCallThatIsNotToWaitSkipsCourtesyAndWaitsOnlyForTheStore(t *testing.T) {
	later := epoch.Add(sec)
	for timeline, hold := range map[string]gate.Hold{
		"a@0s":         gate.Optional(later, gate.Scout),
		"a!no-wait@0s": gate.Likely(later, gate.Learned),
		"a!@1s":        gate.Full(gate.Store),
	} {
		r := newRig()
		r.add("a", pathOf(&spaced{extra: hold}), noWait, func(w *Waiter[string]) { w.Limit = later })
		r.expect(t, timeline)
	}
}

func TestCallThatIsNotToWaitEndsTheCourtesyOfAnotherLine(t *testing.T) {
	r, wide := newRig(), &spaced{extra: gate.Optional(epoch.Add(sec), gate.Learned)}
	r.add("a", inTurns(wide, new(spaced)))
	r.add("b", inTurns(wide, new(spaced)), noWait, func(w *Waiter[string]) { w.Limit = 0 })
	r.expect(t, "a@0s b@0s")
}

func TestLongWaitIsAnnouncedOnce(t *testing.T) {
	for want, hold := range map[string]gate.Hold{
		"pause@0s":     gate.Told(epoch.Add(time.Minute), gate.Pause),
		"in-flight@5s": gate.Full(gate.InFlight),
		"":             gate.Told(epoch.Add(4*sec), gate.Pause),
	} {
		r, p := newRig(), pathOf(&spaced{extra: hold})
		for i := range 20 {
			r.runUntil(time.Duration(i) * sec)
			r.add("a", p)
		}
		assert.Equal(t, want, strings.Join(r.stalls, " "))
	}
}

// offer sends a service's calls at random, from now until end.
func (r *rig) offer(p Path, perSecond float64, patience, end time.Duration) {
	dice := rand.New(rand.NewPCG(1, 2))
	for at := r.now.Sub(epoch); at < end; at += time.Duration(dice.ExpFloat64() / perSecond * float64(sec)) {
		r.runUntil(at)
		r.add("service", p, within(patience))
	}
}

func TestOverloadedServiceIsServedPromptlyAndAJobBesideItIsNotStarved(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{gap: sec / 10})
	var waits []time.Duration
	jobCalls := 0
	r.ended = func(w *Waiter[string], sent bool) {
		switch {
		case w.Owner == "job":
			jobCalls++
			r.put("job", p)
		case sent:
			waits = append(waits, r.now.Sub(w.Call.Arrived))
		}
	}
	for range 8 {
		r.add("job", p)
	}
	r.offer(p, 20, 5*sec, 2*time.Minute)
	slices.Sort(waits)
	assert.Less(t, waits[len(waits)/2], sec/4)
	assert.InDelta(t, 600, len(waits), 60)
	assert.InDelta(t, 600, jobCalls, 60)
}

func TestOrderReturnsOnceNoCallIsLost(t *testing.T) {
	r, p := newRig(), pathOf(&spaced{gap: sec})
	r.offer(p, 3, 5*sec, time.Minute)
	r.runUntil(2 * time.Minute)
	r.log = nil
	for _, name := range []string{"a", "b", "c"} {
		r.add(name, p, within(5*sec))
	}
	r.expect(t, "a@2m0s b@2m1s c@2m2s")
}

func TestJobLosesOneCallForEachTimeoutAndKeepsItsOrder(t *testing.T) {
	const workers, patience, held = 8, 10 * sec, 55 * sec
	r, p := newRig(), pathOf(&spaced{gap: sec / 4, extra: gate.Told(epoch.Add(held), gate.Quota)})
	var lost, lostLater int
	r.ended = func(_ *Waiter[string], sent bool) {
		switch {
		case !sent && r.now.Sub(epoch) <= held:
			lost++
		case !sent:
			lostLater++
		}
		r.put("job", p, within(patience))
	}
	for range workers {
		r.add("job", p, within(patience))
	}
	r.runUntil(3 * time.Minute)
	assert.LessOrEqual(t, lost, workers*int(held/patience)+leastCredit)
	assert.Zero(t, lostLater)
}

func TestServiceHearsAtOnceThatItsCallsAreDoomed(t *testing.T) {
	for _, perSecond := range []float64{0.5, 5, 200} {
		r, p := newRig(), pathOf(&spaced{extra: gate.Told(epoch.Add(4*time.Minute), gate.Pause)})
		var atOnce, all float64
		r.ended = func(w *Waiter[string], _ bool) {
			if all++; r.now == w.Call.Arrived {
				atOnce++
			}
		}
		r.offer(p, perSecond, 5*sec, 3*time.Minute)
		require.Positive(t, all)
		assert.Greater(t, atOnce/all, 0.8, "at %v a second", perSecond)
	}
}
