package scope

// This file is which of a Router's pacers runs the fleet's search. A fleet has one for
// each quota, begun by the first member to be refused, and named for the calls that it
// covers. Any other limit in the same quota is learned by each member alone.

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// A Search is a fleet's, as the store has it.
type Search struct {
	Text    string // empty if there is none
	Age     time.Duration
	Since   pace.Count
	Members int
}

// searchText is the form of a Search's Text.
type searchText struct {
	Scope string          `json:"scope"`
	Note  json.RawMessage `json:"note"`
}

// shared is a Router's part in its fleet's search. The zero value has heard of none.
type shared struct {
	name    Name
	heard   *pace.Pacer // as last heard, while the search restrains calls and pacer is nil
	pacer   *pacer      // that runs it here, or nil
	members int
}

func (n Name) covers(k *Kind) bool { return n == k.exact().only(n.fixed).name() }

// sharedGroup returns the one whose pacer runs the fleet's search, or nil.
func (r *Router) sharedGroup() *group {
	i := slices.IndexFunc(r.groups.all, func(g *group) bool { return g.pacer == r.shared.pacer })
	if i < 0 {
		return nil
	}
	return r.groups.all[i]
}

// SharedPacer returns the one that runs the fleet's search, or nil.
func (r *Router) SharedPacer() *pace.Pacer {
	if p := r.shared.pacer; p != nil && r.options.Refusals && (r.sharedGroup() != nil || !r.infers() && p == r.groups.rest) {
		return p.Pacer
	}
	return nil
}

// offer makes p, which has just learned from the refusal of c, run the fleet's search
// if there is none, or if that covers c.
func (r *Router) offer(p *pacer, c *Call) (moves Moves) {
	sh := &r.shared
	switch {
	case sh.members == 0, r.SharedPacer() != nil:
	case sh.name == Name{}:
		sh.pacer = p
		p.Found(sh.members)
		moves.add(p)
	case sh.name.covers(&c.Kind):
		sh.pacer = p
		moves.add(p)
	}
	return moves
}

// Join has c, which is about to go, follow the fleet's search if that covers it. It
// then counts as refused, so that this member need not be.
func (r *Router) Join(c *Call, now mono.Time) (moves Moves) {
	sh, gs := &r.shared, &r.groups
	running := r.SharedPacer()
	restrains := sh.heard != nil || running != nil && running.Restrains(now)
	if !restrains || !r.options.Refusals || !sh.name.covers(&c.Kind) {
		return moves
	}
	if r.infers() && gs.find(&c.Kind) == nil {
		_, moves = gs.refused(c, &gate.Answer{At: now, Outcome: gate.Refused}, gs.rest.clone)
	}
	if running == nil {
		sh.pacer = gs.pacerOf(&c.Kind)
		sh.pacer.Follow(sh.heard)
		sh.heard = nil
		moves.add(sh.pacer)
	}
	return moves
}

// TakeSearch returns the Text of a new Search. There must be a SharedPacer.
func (r *Router) TakeSearch(now mono.Time) string {
	sh, covered := &r.shared, pattern{}
	if g := r.sharedGroup(); g != nil {
		covered = g.pattern()
		if !g.narrow() && sh.name.covers(&g.refused[0].kind) {
			covered = covered.only(sh.name.fixed) // other members have seen it to be wider
		}
	}
	sh.name = covered.name()
	text, _ := json.Marshal(searchText{sh.name.String(), sh.pacer.TakeNote(sh.members, now)}) // the note is JSON
	return string(text)
}

// HearSearch takes in what the store has.
func (r *Router) HearSearch(s Search, now mono.Time) (moves Moves) {
	sh := &r.shared
	sh.members, sh.heard = max(1, s.Members), nil
	var text searchText
	name, ok := Name{}, json.Unmarshal([]byte(s.Text), &text) == nil
	if ok {
		name, ok = ParseName(text.Scope)
	}
	p := r.SharedPacer()
	if !ok {
		if sh.name = (Name{}); p != nil && p.Restrains(now) {
			p.Found(1) // the store has lost it
		}
		return moves
	}
	sh.name = name
	if g := r.sharedGroup(); g != nil && !slices.ContainsFunc(g.refused, func(r refusal) bool { return name.covers(&r.kind) }) {
		moves.add(sh.pacer)
		sh.pacer, p = nil, nil // another member was first, with another limit
	}
	if p != nil {
		p.Hear(text.Note, s.Age, s.Since, sh.members, now)
		return Moves{Notices: sh.pacer.notices(now)}
	}
	if p = pace.New(r.options); p.Hear(text.Note, s.Age, s.Since, sh.members, now) && (p.Restrains(now) || p.FleetPace(now) > 0) {
		sh.heard = p
	}
	return moves
}
