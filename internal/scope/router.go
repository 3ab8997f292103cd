package scope

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// lapseEvery is how often a Router looks for what it can forget.
const lapseEvery = 10 * time.Second

// A Router owns the learners of one partition or configured route, and chooses
// among them for each call.
type Router struct {
	options    *gate.Options
	configured bool

	groups groups
	quotas quotas
	holds  holds
	shared shared

	latestSeq uint64
	heldUntil mono.Time
	lapsedAt  mono.Time
}

// NewRouter returns a Router that knows nothing. The Routers of a host share o and b.
// On a configured route, a refusal holds every call.
func NewRouter(o *gate.Options, b *Buckets, configured bool) *Router {
	r := &Router{
		options: o, configured: configured,
		groups: groups{rest: &pacer{Pacer: pace.New(o)}},
		quotas: quotas{options: o, buckets: b, byKey: make(map[quotaKey]*quota)},
	}
	r.quotas.seen = &r.groups.seen
	return r
}

// infers reports whether a refusal is taken to cover only some calls.
func (r *Router) infers() bool { return r.options.Scopes && !r.configured }

// Arrived takes in an attempt that is about to enter the queue.
func (r *Router) Arrived(c *Call, now mono.Time) Moves {
	var moves Moves
	if now.Sub(r.lapsedAt) >= lapseEvery || len(r.quotas.byKey) > maxQuotas {
		r.lapsedAt = now
		r.holds.lapse(now)
		moves.join(r.groups.lapse(now))
		moves.join(r.quotas.lapse(now))
	}
	moves.join(r.Join(c, now))
	c.testing = r.chooseTest(c, false, now)
	if rt := r.Find(c, now); !rt.Probing() && rt.quota.meter.Arrived(&c.Call, now) {
		moves.join(Moves{Gates: rt.quota.gates()})
	}
	return moves
}

func (r *Router) chooseTest(c *Call, doomed bool, now mono.Time) bool {
	return r.infers() && c.Refusals+c.Faults == 0 && r.holds.find(&c.Kind, now) == nil && r.groups.test(c, doomed, now)
}

// Doomed takes in a call that is about to be denied, and may make a test of it.
func (r *Router) Doomed(c *Call, on Route, now mono.Time) Moves {
	c.testing = c.testing || r.chooseTest(c, true, now)
	if !on.Probing() && on.quota.meter.Arrived(&c.Call, now) {
		return Moves{Gates: on.quota.gates()}
	}
	return Moves{}
}

// Find returns the route of c. It may make a learner that is new, and changes nothing else.
func (r *Router) Find(c *Call, now mono.Time) Route {
	rt := Route{group: r.groups.rest, quota: r.quotas.find(c, now)}
	rt.spent = rt.quota.pacer
	if !c.testing {
		rt.group = r.groups.pacerOf(&c.Kind)
	}
	// While calls are being lost, the newest should go first, whoever's it is.
	if rt.group != r.groups.rest && !rt.group.Losing(now) && r.groups.seen.credentials.twice(c.Kind.credential()) {
		rt.turn = turn{rt.group, c.Kind.values[credential]}
	}
	rt.shared = rt.group.Pacer == r.SharedPacer()
	if h := r.holds.find(&c.Kind, now); h != nil {
		enforces := func(p *pacer) bool { return !p.PausedUntil().Before(h.until) }
		if !slices.ContainsFunc(rt.pacers(), enforces) {
			rt.hold = h.enforcer(r.options, now)
		}
	}
	return rt
}

// Charge takes in a call that is being sent.
func (r *Router) Charge(c *Call, on Route) {
	r.latestSeq = c.Seq
	if r.infers() && c.Refusals+c.Faults == 0 {
		r.groups.seen.note(&c.Kind)
	}
	for _, p := range on.pacers() {
		p.Charge(&c.Call)
	}
	on.quota.meter.Charge(&c.Call)
	on.quota.used = max(on.quota.used, c.Sent)
}

// Missed takes in a call that was lost for want of time or room.
func (r *Router) Missed(c *Call, on Route, now mono.Time) {
	for _, p := range on.pacers() {
		p.Missed(&c.Call, now)
	}
	on.quota.meter.Missed(&c.Call, now)
}

// Answered takes in the end of an attempt, once for every Charge.
func (r *Router) Answered(c *Call, sent Route, answer *gate.Answer) (gate.Advice, Moves) {
	a := *answer
	if !r.options.Headers {
		a.Readings, a.Bucket = nil, ""
	}
	q, moves := r.quotas.subject(c, sent.quota, &a)
	a.Explained = r.tellMeters(c, sent.quota, q, &a)

	// One pacer learns from the answer, and it may not be one that was charged.
	var advice gate.Advice
	var learner *pacer
	switch {
	case a.Outcome.Refusal() && blamesQuota(&a):
		if q.pacer == nil {
			q.pacer = &pacer{Pacer: pace.New(r.options)}
			moves.join(Moves{Gates: q.gates()})
		}
		learner, q.pacer.id = q.pacer, q.id
		advice = r.tell(learner, c, sent, &a)
	case r.infers():
		var more Moves
		learner, advice, more = r.tellGroup(c, sent, &a)
		moves.join(more)
	default:
		learner = r.groups.pacerOf(&c.Kind)
		advice = r.tell(learner, c, sent, &a)
	}
	for _, p := range sent.pacers() {
		switch {
		case p == learner:
		case a.Outcome == gate.Served && (p != sent.group || c.testing):
			p.Answered(&c.Call, &a)
		default:
			p.Answered(&c.Call, silence(&a))
		}
	}
	c.testing = false
	if (a.Outcome.Refusal() || advice.Refusal) && learner != q.pacer && learner.Change() == pace.Stopped {
		moves.join(r.offer(learner, c))
	}

	if until := min(a.At.Add(a.Wait), learner.PausedUntil()); a.Outcome.Refusal() && r.options.Scopes && until.After(a.At) {
		r.holds.add(c.Kind.exact().name(), until)
	}
	if q.unsorted && (q.slows(c, a.At) || q.slows(new(Call), a.At)) {
		q.unsorted = false
		moves.join(Moves{Gates: q.gates()})
	}
	q.used = max(q.used, a.At, q.hold(new(gate.Call), a.At).Likely)
	r.heldUntil = max(r.heldUntil, q.used, learner.PausedUntil())
	moves.Notices = append(moves.Notices, learner.notices(a.At)...)
	return advice, moves
}

// blamesQuota reports whether a refusal is down to the counter that it reports.
func blamesQuota(a *gate.Answer) bool {
	return a.Explained || a.Spent() || a.Bucket != "" && a.Scope == dialect.ScopeBucket
}

// tellMeters tells an answer to the meter of its subject, and reports whether that
// explains a refusal.
func (r *Router) tellMeters(c *Call, sent, subject *quota, a *gate.Answer) (explained bool) {
	if sent != subject {
		unread := silence(a)
		if sent.key.unseen && a.Outcome.Admitted() {
			unread.Outcome = a.Outcome
		}
		sent.meter.Answered(&c.Call, unread)
		subject.meter.Adopt(&c.Call, r.latestSeq)
	}
	return subject.meter.Answered(&c.Call, a)
}

// tellGroup tells an answer to the pacer of c's group, which a refusal may begin or widen.
func (r *Router) tellGroup(c *Call, sent Route, a *gate.Answer) (*pacer, gate.Advice, Moves) {
	gs := &r.groups
	own := gs.find(&c.Kind)
	fault := a.Fault != gate.NoFault || a.Shed
	inOutage := func(g *group) bool { return g.faulted && g.pacer.Probing() }
	switch {
	case a.Outcome.Refusal() && !a.Shed, fault && own == nil && slices.ContainsFunc(gs.all, inOutage):
		g, moves := gs.refused(c, a, gs.rest.clone)
		advice := r.tell(g.pacer, c, sent, a)
		if own == nil && advice.Held && a.Wait > 0 {
			gs.rest.Pause(a.At, a.At) // the wait may be for them too, so one goes first
		}
		return g.pacer, advice, moves

	case fault:
		// Only the pacer can tell whether a fault is one of an outage, or a refusal.
		p := gs.pacerOf(&c.Kind)
		before := gs.rest.clone()
		advice := r.tell(p, c, sent, a)
		if !advice.Held && !advice.Refusal {
			return p, advice, Moves{}
		}
		_, moves := gs.refused(c, a, func() *pacer { return before })
		if p == gs.rest {
			gs.rest = before
		}
		return p, advice, moves

	case a.Outcome == gate.Served:
		moves := gs.admitted(c)
		p := gs.rest
		if !c.testing {
			p = gs.pacerOf(&c.Kind)
		}
		return p, r.tell(p, c, sent, a), moves
	}
	return sent.group, r.tell(sent.group, c, sent, a), Moves{}
}

// tell tells an answer to p, whether or not p was charged for the call.
func (r *Router) tell(p *pacer, c *Call, sent Route, a *gate.Answer) gate.Advice {
	if !slices.Contains(sent.pacers(), p) {
		p.Adopt(&c.Call, r.latestSeq)
	}
	return p.Answered(&c.Call, a)
}

// States returns what is believed of each quota. The first is the Router's own.
func (r *Router) States(now mono.Time) []State {
	byID := map[ID]State{{}: r.groups.rest.state(now)}
	add := func(s State) { byID[s.ID] = s.and(byID[s.ID]) }
	for _, g := range r.groups.all {
		add(g.pacer.state(now))
	}
	for _, q := range r.quotas.byKey {
		add(State{q.id, q.meter.State(now), q.hold(new(gate.Call), now)})
	}
	for _, h := range r.holds.byName {
		if h.pacer != nil && !h.over(now) {
			add(h.pacer.state(now))
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b State) int {
		return cmp.Or(cmp.Compare(a.ID.Bucket, b.ID.Bucket), cmp.Compare(a.ID.Scope, b.ID.Scope))
	})
}

// HeldUntil returns the end of the longest hold of any learner, which may have passed.
func (r *Router) HeldUntil(mono.Time) mono.Time { return r.heldUntil }
