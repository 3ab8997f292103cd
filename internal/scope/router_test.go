package scope

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A desk hands calls to a Router one after another, as the scheduler would.
type desk struct {
	*Router
	now mono.Time
	seq uint64
}

func newDesk(configured bool) *desk {
	o := &gate.Options{
		Headers: true, Refusals: true, Scopes: true,
		MaxPause: 5 * time.Minute, Belief: time.Hour, MinBackoff: time.Second, MaxBackoff: time.Minute,
	}
	return &desk{Router: NewRouter(o, new(Buckets), configured), now: mono.Now()}
}

func (d *desk) call(line string) *Call {
	req, modelName := request(line)
	d.seq++
	c := &Call{Kind: KindOf(req, modelName), Method: req.Method, Path: req.URL.Path}
	c.Call = gate.Call{ID: d.seq, Seq: d.seq, Route: c.Kind.Route(), Arrived: d.now, Sent: d.now, Slot: d.now}
	return c
}

// send has a call answered: served, or if there is a wait, refused.
func (d *desk) send(line string, wait time.Duration) {
	a := gate.Answer{Outcome: gate.Served}
	if wait > 0 {
		a = gate.Answer{Outcome: gate.Refused, Wait: wait, WaitGrain: time.Second}
	}
	d.answer(line, a)
}

func (d *desk) answer(line string, a gate.Answer) {
	c := d.call(line)
	d.Arrived(c, d.now)
	route := d.Find(c, d.now)
	d.Charge(c, route)
	d.now = d.now.Add(50 * time.Millisecond)
	a.At = d.now
	d.Answered(c, route, &a)
}

// held reports whether a call would have to wait for more than a second.
func (d *desk) held(line string) bool {
	c := d.call(line)
	return slices.ContainsFunc(d.Find(c, d.now).Gates(), func(g gate.Gate) bool {
		return g.Hold(&c.Call, d.now).Until.Sub(d.now) > time.Second
	})
}

func TestRefusalHoldsItsKindWithAnyID(t *testing.T) {
	d := newDesk(false)
	d.send("GET /items/1 as=ann", time.Minute)
	assert.True(t, d.held("GET /items/2 as=ann"))
	for _, other := range []string{"GET /items/2 as=bob", "PUT /items/1 as=ann", "GET /users/1 as=ann"} {
		assert.False(t, d.held(other), other)
	}
}

func TestRefusalOnAConfiguredRouteHoldsAllOfIt(t *testing.T) {
	d := newDesk(true)
	d.send("GET /items/1 as=ann", time.Minute)
	assert.True(t, d.held("PUT /users/2 as=bob"))
}

func TestBanOnEveryCallerIsFoundInAFewCalls(t *testing.T) {
	d := newDesk(false)
	for i := range scattered {
		d.send(fmt.Sprint("GET /items as=caller", i), time.Minute)
	}
	assert.True(t, d.held("GET /items as=newcomer"))
}

func TestCallerThatIsAdmittedDuringAWaitKeepsOthersOutOfIt(t *testing.T) {
	d := newDesk(false)
	for i := range 2 * scattered {
		d.send(fmt.Sprint("GET /items as=busy", i), 0)
		d.send(fmt.Sprint("GET /items as=busy", i), time.Minute)
		d.send("GET /items as=quiet", 0)
	}
	assert.True(t, d.held("GET /items as=busy0"))
	assert.False(t, d.held("GET /items as=newcomer"))
}

func TestGroupsLapseAndAreBounded(t *testing.T) {
	d := newDesk(false)
	for i := range 3 * maxGroups {
		d.send(fmt.Sprint("GET /items as=busy", i), 0)
		d.send(fmt.Sprint("GET /items as=busy", i), 5*time.Minute)
		d.send("GET /items as=quiet", 0)
	}
	assert.Len(t, d.groups.all, maxGroups)

	d.now = d.now.Add(10 * time.Minute)
	d.send("GET /items as=quiet", 0)
	assert.Empty(t, d.groups.all)
	assert.Empty(t, d.holds.byName)
}
