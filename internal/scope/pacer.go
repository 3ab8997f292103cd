package scope

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

// noticeEvery is the least time between two notices of one pace.
const noticeEvery = 5 * time.Second

// A pacer is a Pacer, and what users have been told of it.
type pacer struct {
	*pace.Pacer
	id        ID
	announced gate.State
	noticedAt mono.Time
}

func (p *pacer) clone() *pacer { return &pacer{Pacer: p.Clone()} }

// notices announces a learned pace or cap when it is set, when it has halved or
// doubled, and when it is dropped.
func (p *pacer) notices(now mono.Time) []Notice {
	far := func(a, b float64) bool { return a != b && max(a, b) >= 2*min(a, b) }
	s, was := p.State(now), p.announced
	switch {
	case s.Pace == 0 && s.Cap == 0:
		return p.forget()
	case !far(s.Pace, was.Pace) && !far(float64(s.Cap), float64(was.Cap)):
		return nil
	case was != gate.State{} && now.Sub(p.noticedAt) < noticeEvery:
		return nil
	}
	p.announced, p.noticedAt = s, now
	return []Notice{{Learned: true, ID: p.id, Reason: gate.Learned, Pace: s.Pace, Cap: s.Cap}}
}

// forget takes back what has been announced.
func (p *pacer) forget() []Notice {
	if p.announced == (gate.State{}) {
		return nil
	}
	p.announced = gate.State{}
	return []Notice{{ID: p.id, Reason: gate.Learned}}
}

// unname takes back p's name too, since it no longer covers the same calls.
func (p *pacer) unname() []Notice {
	notices := p.forget()
	if p.id != (ID{}) {
		notices = append(notices, Notice{ID: p.id, Reason: gate.Scope})
	}
	p.id = ID{}
	return notices
}

// state returns what p shows in a snapshot.
func (p *pacer) state(now mono.Time) State {
	return State{ID: p.id, State: p.State(now), Hold: p.Hold(new(gate.Call), now)}
}

// silence returns an answer that only ends the call that got a.
func silence(a *gate.Answer) *gate.Answer { return &gate.Answer{At: a.At} }
