package fleet

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/gate"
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

	plain      = gate.Call{}
	background = gate.Call{Reserve: 0.1}
)

// A fakeLearner believes what the test sets, and keeps what it last heard.
type fakeLearner struct {
	belief  Belief
	windows []Window
	heard   Hearsay
}

func (l *fakeLearner) Belief(mono.Time) Belief { return l.belief }

func (l *fakeLearner) TakeWindows(mono.Time) (windows []Window) {
	windows, l.windows = l.windows, nil
	return windows
}

func (l *fakeLearner) Hear(h Hearsay, _ mono.Time) { l.heard = h }

// A rig is a Client with one account, and a store that is roundTrip away.
type rig struct {
	*testing.T
	fakeLearner
	settings  Settings
	client    *Client
	path      Path
	rates     limit.Set
	now       mono.Time
	roundTrip time.Duration
	waiting   int
}

func newRig(t *testing.T, rules ...limit.Rule) *rig {
	r := &rig{T: t, settings: Settings{Timeout: 250 * ms, Size: 1}, now: mono.UnixNano(1e18), path: make(Path, 1)}
	r.client = New(&r.settings, QuotaID{}, slices.Values(r.path))
	r.path[0] = r.client.Open(QuotaID{}, rules, &r.rates, &r.fakeLearner)
	r.path[0].Configure(rules, r.now)
	return r
}

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) next() Work { return r.client.Next(r.waiting > 0, r.now) }

// sent returns the one exchange that the client wants sent.
func (r *rig) sent() *Exchange {
	r.Helper()
	w := r.next()
	require.Len(r, w.Send, 1)
	return w.Send[0]
}

func (r *rig) admit(c gate.Call) bool {
	return r.client.Admit(r.path, Demand{Call: &c, Waiting: max(1, r.waiting)}, r.now)
}

// ask returns the request for a lease that c causes.
func (r *rig) ask(c gate.Call) *Exchange {
	r.Helper()
	require.False(r, r.admit(c))
	return r.sent()
}

func (r *rig) tell() *Exchange { return r.client.withSettled(r.path, r.now) }

func (r *rig) answer(x *Exchange, reply Reply) {
	r.pass(r.roundTrip)
	r.client.Apply(x, reply, nil, r.now)
}

func (r *rig) grant(x *Exchange) {
	r.answer(x, Reply{Calls: x.Request.Calls, Valid: max(25*ms, x.Request.Span)})
}

func (r *rig) fail(x *Exchange) { r.client.Apply(x, Reply{}, errBroken, r.now) }

func (r *rig) hold(c gate.Call) gate.Hold { return r.path[0].Lease().Hold(&c, r.now) }

func (r *rig) covers(c gate.Call) bool {
	_, l := r.path[0].find(&c, r.now)
	return l != nil
}

func (r *rig) charge(c gate.Call) int64 { return r.client.Charge(r.path, Demand{Call: &c}, r.now) }

// send sends calls one after another, on leases asked for when they are needed.
// It stops early at a request for a lease ahead, and returns that.
func (r *rig) send(calls int, apart time.Duration) (largest int, ahead *Exchange) {
	for range calls {
		r.pass(apart)
		for admitted := r.admit(plain); !admitted; admitted = r.admit(plain) {
			for _, x := range r.next().Send {
				largest = max(largest, x.Request.Calls)
				r.grant(x)
			}
		}
		r.charge(plain)
		for _, x := range r.next().Send {
			if x.ahead {
				return largest, x
			}
		}
	}
	return largest, nil
}

func (*fakeLearner) TakeSearch(mono.Time) Search { return Search{} }
