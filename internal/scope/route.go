package scope

import (
	"cmp"
	"slices"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
)

// A Call is what a Router knows of a call, across its attempts.
type Call struct {
	gate.Call
	Kind         Kind
	Method, Path string

	testing bool // this attempt goes although its group is held
}

// An ID names one of a Router's quotas. It is zero for the Router's own.
type ID struct{ Bucket, Scope string }

// A State is what is believed of one quota, for display.
type State struct {
	ID ID
	gate.State
	Hold gate.Hold
}

func (s State) and(o State) State { return State{s.ID, s.And(o.State), s.Hold.And(o.Hold)} }

// A Notice says that a pace, a cap or a scope has been learned or forgotten.
type Notice struct {
	Learned bool
	ID      ID
	Reason  gate.Reason // Learned or Scope
	Pace    float64
	Cap     int
}

// Moves are what the owner of a Router must do after a change.
type Moves struct {
	Gates   []gate.Gate // their holds may have changed, and their waiters must be routed again
	All     bool        // so must every waiter on the host
	Notices []Notice
}

func (m *Moves) add(pacers ...*pacer) {
	for _, p := range pacers {
		m.join(Moves{Gates: []gate.Gate{p.Pacer}})
	}
}

func (m *Moves) join(o Moves) {
	known := m.Gates
	for _, g := range o.Gates {
		if !slices.Contains(known, g) {
			m.Gates = append(m.Gates, g)
		}
	}
	m.All = m.All || o.All
	m.Notices = append(m.Notices, o.Notices...)
}

// A Route is the learners that a call draws on. It is comparable.
type Route struct {
	group *pacer
	hold  *pacer // of a wait that the others do not know of, or nil
	spent *pacer // of the quota, if it has one
	quota *quota
	turn  turn // or zero

	shared bool // group runs the fleet's search
}

// Shared reports whether rt's calls go at the fleet's pace.
func (rt Route) Shared() bool { return rt.shared }

// pacers returns those that rt has, widest first.
func (rt Route) pacers() []*pacer {
	return slices.DeleteFunc([]*pacer{rt.group, rt.hold, rt.spent}, isNil)
}

func isNil(p *pacer) bool { return p == nil }

// Gates returns the gates that rt's calls must pass, widest first.
func (rt Route) Gates() []gate.Gate {
	const most = 6
	gates := make([]gate.Gate, 0, most)
	for _, p := range rt.pacers() {
		gates = append(gates, p.Pacer)
	}
	gates = append(gates, rt.quota.gates()...)
	if rt.turn != (turn{}) {
		gates = append(gates, rt.turn)
	}
	return gates
}

// ID returns that of the narrowest quota on rt.
func (rt Route) ID() ID {
	if rt.hold != nil {
		return rt.hold.id
	}
	return cmp.Or(rt.quota.id, rt.group.id)
}

// Probing reports whether rt's calls go one at a time, after a refusal or in an outage.
func (rt Route) Probing() bool {
	return slices.ContainsFunc(rt.pacers(), func(p *pacer) bool { return p.Probing() })
}

// A turn is the gate, always open, of one credential in a group. Tenants that are taken
// to share a limit may each have their own, and then go fastest at equal speeds.
type turn struct {
	group      *pacer
	credential uint32
}

func (turn) Hold(*gate.Call, mono.Time) gate.Hold { return gate.Hold{} }
