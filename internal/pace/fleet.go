package pace

// This file is how the members of a fleet run one search. Whoever changes it writes it
// down as a note, which the store keeps, with a count of the calls sent and refused
// since. Every member works out the present from those, so all arrive at one pace.

import (
	"encoding/json"
	"math"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A note is written again after so many calls or so long, which bounds the work of
	// catching up, and keeps the count a measure of the present demand.
	noteCalls = 256
	noteAge   = 5 * time.Second

	// busyShare is how much of the pace a fleet must use for that to be put to the test.
	busyShare = 0.7

	// leasedFor is how long after its last word the store is left to space the calls.
	leasedFor = 3 * time.Second

	// leasesRunOut is how long members go on sending on the leases of an earlier pace.
	leasesRunOut = 300 * time.Millisecond

	// probePace spaces the members' probes while there is no other pace.
	probePace = 4
)

// A Change says how far a search has moved from its note.
type Change int8

// The values of Change.
const (
	Unchanged Change = iota // the counts say it all
	Drifted                 // a new note would do no harm
	Turned                  // only a new note can say it
	Stopped                 // by a refusal, of which the others should hear at once
)

// A Count is some attempts, of which some were refused.
type Count struct{ Sent, Refused int }

// sharing is what a Pacer has yet to tell its fleet.
type sharing struct {
	change      Change
	untold      Count
	leasedUntil mono.Time
}

func (sh *sharing) changed(c Change) { sh.change = max(sh.change, c) }

// A note is a search, as the lists that search.fields gives. Times count from its
// writing. One whose lists have other lengths is from another release, and is ignored.
type note struct {
	Numbers []float64       `json:"n"`
	Times   []time.Duration `json:"t"` // odd, or 0 for none
	Flags   []bool          `json:"f"`
	Cap     int             `json:"c"` // for the whole fleet
}

// fields returns all of s that a fleet shares.
func (s *search) fields() (numbers []*float64, times []*mono.Time, flags []*bool) {
	numbers, times, flags = []*float64{&s.boost}, []*mono.Time{&s.retestAt, &s.used, &s.starved}, []*bool{&s.stopped}
	for _, b := range []*belief{&s.belief, &s.before} {
		t := &b.chance
		numbers = append(numbers, &b.pace, &b.target, &b.cut, &b.grown, &b.regain, &b.tolerance.share)
		numbers = append(numbers, &t.seen.all, &t.seen.bad, &t.best, &t.cuts, &t.doubt, &b.halvings, &b.peak)
		numbers = append(numbers, &b.basis.calls, &b.basis.seconds)
		times, flags = append(times, &b.since, &b.tolerance.until), append(flags, &t.found)
	}
	for _, cy := range []*cycle{&s.current, &s.ended} {
		numbers = append(numbers, &cy.admitted, &cy.refused, &cy.scattered, &cy.pace)
		times = append(times, &cy.began, &cy.stopped, &cy.closed)
		flags = append(flags, &cy.fair, &cy.retest, &cy.tolerated, &cy.unavailable, &cy.held)
	}
	return numbers, times, flags
}

// Change returns how far p has moved from the last note.
func (p *Pacer) Change() Change { return p.search.sharing.change }

// Found prepares what p has learned alone to stand for a fleet of so many members,
// which are taken to have done as it has.
func (p *Pacer) Found(members int) {
	if s := &p.search; s.pace == 0 && s.stopped {
		s.ended.admitted *= float64(members)
	}
	p.search.sharing.changed(Turned)
}

// TakeCount returns the attempts since it was last called.
func (p *Pacer) TakeCount() (n Count) {
	n, p.search.sharing.untold = p.search.sharing.untold, Count{}
	return n
}

// TakeNote writes down p's search for a fleet of so many members.
func (p *Pacer) TakeNote(members int, now mono.Time) json.RawMessage {
	p.search.sharing.change = Unchanged
	n := note{Cap: p.ceiling.at(now) * members}
	numbers, times, flags := p.search.fields()
	for _, x := range numbers {
		n.Numbers = append(n.Numbers, min(*x, math.MaxFloat32))
	}
	for _, t := range times {
		var since time.Duration
		if !t.IsZero() {
			since = t.Sub(now) | 1
		}
		n.Times = append(n.Times, since)
	}
	for _, f := range flags {
		n.Flags = append(n.Flags, *f)
	}
	text, _ := json.Marshal(n) // every number is finite
	return text
}

// Hear puts in place of p's search that of a note, written age ago, brought up to date
// by what a fleet of so many members has done since. It reports whether it could be read.
func (p *Pacer) Hear(text json.RawMessage, age time.Duration, since Count, members int, now mono.Time) bool {
	var n note
	s, written := p.search, now.Add(-age)
	if json.Unmarshal(text, &n) != nil || !s.read(&n, written) {
		return false
	}
	if began := p.search.current.began; !s.current.begun() || s.current.began.Sub(began).Abs() > answerWait/5 {
		s.current.first = p.history.latest + 1 // the calls now in flight are of an earlier cycle
		s.current.lost, s.ended.lost = 0, 0
	}
	s.starved = max(s.starved, p.search.starved)
	s.catchUp(Count{since.Sent + s.sharing.untold.Sent, since.Refused + s.sharing.untold.Refused}, age, now)
	s.sharing.change, s.sharing.leasedUntil = Unchanged, now.Add(leasedFor)
	if since.Sent >= noteCalls || age > noteAge {
		s.sharing.change = Drifted
	}
	p.search = s
	if n.Cap > 0 {
		p.ceiling.share(max(1, n.Cap/max(1, members)), written)
	}
	return true
}

// Follow puts the search and the cap of heard in place of p's.
func (p *Pacer) Follow(heard *Pacer) {
	p.search, p.ceiling = heard.search, heard.ceiling
	p.search.current.first = p.history.latest + 1
}

func (s *search) read(n *note, written mono.Time) bool {
	numbers, times, flags := s.fields()
	if len(n.Numbers) != len(numbers) || len(n.Times) != len(times) || len(n.Flags) != len(flags) {
		return false
	}
	for i, x := range n.Numbers {
		*numbers[i] = max(0, x)
	}
	for i, since := range n.Times {
		if *times[i] = 0; since != 0 {
			*times[i] = written.Add(max(-limit.Forever, min(since, limit.Forever)))
		}
	}
	for i, f := range n.Flags {
		*flags[i] = f
	}
	return true
}

// catchUp takes in what the fleet has done in the last while.
func (s *search) catchUp(n Count, while time.Duration, now mono.Time) {
	cy := &s.current
	if s.stopped {
		cy = &s.ended // no call has been sent since, or there would be a newer note
	}
	cy.admitted, cy.refused = max(0, cy.admitted+float64(n.Sent-n.Refused)), cy.refused+float64(n.Refused)
	cy.shared, s.last = true, now
	switch {
	case s.stopped, s.pace == 0:
	case s.boost > 0:
		s.raiseBoost(n.Sent, while)
	case float64(n.Sent+1) >= busyShare*s.pace*while.Seconds():
		s.used = now
		for range min(n.Sent, 4*noteCalls) {
			s.grow()
		}
	}
}

// FleetPace returns the pace at which a store is to let the fleet's calls go, or 0.
func (p *Pacer) FleetPace(now mono.Time) float64 {
	s := p.search
	s.resume(now, now, p.Losing(now))
	switch pace := s.paceAt(now); {
	case pace > 0 && pace < unlimited:
		return pace
	case p.pause.on():
		return probePace
	}
	return 0
}
