package pace

import (
	"cmp"
	"math"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// A pace is retested when there has been no refusal for half of its age, and at
	// least for leastRest. So it outlives its cause by at most half as long again.
	leastRest = 15 * time.Second

	// A pace that is throttled times under one that was kept up is likely to be passing
	// trouble, and dear if it has passed. Its rests are throttledHaste times shorter.
	throttled      = 8
	throttledHaste = 4

	// A retest that spent a window is followed by a rest of retestWorth times the hold that
	// it cost. That adds no more than memory, since the hold may have been a ban.
	retestWorth = 6

	// A retest starts at twice the pace, and doubles that every boostDoubling.
	boostDoubling = 500 * time.Millisecond

	// A crawl would put off a verdict of chance for minutes. So until one has proved wrong,
	// a call is tried for every lostPerTry that are lost waiting, up to mostTries a second.
	lostPerTry = 25
	mostTries  = 1

	// burstTime is the most unused time that calls in a hurry may make up for.
	burstTime = 2 * time.Second
)

// A belief is what the cycles that have ended have shown.
type belief struct {
	curve
	chance    chanceTest
	tolerance tolerance
	halvings  float64   // of burstTime, for bursts that were refused
	since     mono.Time // when the pace was found, or last fell steeply
	peak      float64   // the highest goodput of a long, fair cycle
}

// A search finds a pace, and spaces calls by it.
type search struct {
	belief
	boost    float64 // the pace of a retest; 0 outside one
	retestAt mono.Time

	current, ended cycle
	// A cycle is stopped from its first refusal until the next call is sent. Only then
	// is it known how long the refusals lasted, and the belief is worked out.
	stopped bool
	before  belief // as the ended cycle stopped, in case that is reopened

	sharing sharing

	last    mono.Time // when a call was last sent
	even    mono.Time // the next call's turn at an even pace
	due     mono.Time // the same, less any unused time
	early   mono.Time // when a call last went before its turn
	used    mono.Time // when the pace last held a call back
	starved mono.Time // when it last cost one
}

// paceAt returns the pace in force, or 0 if there is none or it has long held no call.
func (s *search) paceAt(now mono.Time) float64 {
	if now.Sub(s.used) > memory+limit.Seconds(2/max(s.pace, slowest)) {
		return 0
	}
	return max(s.pace, s.boost)
}

// settled reports whether the pace rests on more than one cycle.
func (s *search) settled() bool { return s.pace > 0 && s.before.pace > 0 }

func (s *search) hold(now mono.Time) gate.Hold {
	if s.pace == 0 || now.Before(s.sharing.leasedUntil) {
		return gate.Hold{}
	}
	return gate.Likely(s.due, gate.Learned).And(gate.Optional(s.even, gate.Learned))
}

func (s *search) burst() time.Duration { return burstTime >> int(min(s.halvings, 62)) }

func (s *search) begin(c *gate.Call, fair bool) {
	s.current = cycle{began: c.Sent, first: c.Seq, fair: fair}
	s.sharing.changed(Turned)
}

// skipIdleTime takes the time before c, in which nothing was sent, out of the cycle,
// since it would make the server seem slow.
func (s *search) skipIdleTime(c *gate.Call) {
	switch cy := &s.current; {
	case !cy.begun():
	case s.pace == 0 && !cy.fair && cy.refused == 0:
		s.begin(c, false)
	case !c.Queued:
		cy.began = cy.began.Add(max(0, c.Sent.Sub(max(s.last, s.even))-answerWait))
	}
}

// missed takes in a call that was lost in the queue.
func (s *search) missed() {
	if s.stopped {
		s.ended.lost++
	} else {
		s.current.lost++
	}
}

// adopt takes in a call that was sent without s.
func (s *search) adopt(c *gate.Call) {
	if !s.current.begun() && !s.stopped {
		s.begin(c, false)
	}
}

// sent counts c as admitted, until it is known not to be.
func (s *search) sent(c *gate.Call, probe bool) {
	now := c.Sent
	if !s.current.begun() {
		s.begin(c, s.ended.begun())
	}
	if probe {
		s.used = now // the time of a pause is no sign that the pace is needless
	}
	switch pace := s.paceAt(now); {
	// A retest that no call can keep up with lets the pace lapse, which takes a while: a
	// long window may yet refuse. After a verdict of chance there is no pace to go back to.
	case pace == 0, pace >= unlimited && (s.pace >= unlimited || s.tolerance.share > 0):
		s.curve, s.boost, s.since, s.halvings = curve{}, 0, 0, 0
	case s.boost > 0:
		s.raiseBoost(1, now.Sub(s.last))
	case c.Rate > 0 && 2*pace > c.Rate: // a retest has little to find
	case !now.Before(s.retestAt) && s.current.admitted > 0:
		s.retest(c)
	}
	if cy := &s.current; cy.fair && cy.admitted >= leastRegain {
		s.peak = max(s.peak, cy.goodput(now))
	}
	s.last = now
	s.current.admitted++
	s.sharing.untold.Sent++
	if s.pace > 0 {
		s.space(c)
	}
}

// retest begins one at c.
func (s *search) retest(c *gate.Call) {
	s.boost = max(2*s.pace, 1)
	s.basis = run{s.current.admitted, c.Sent.Sub(s.current.began).Seconds()}
	if s.chance.clean(&s.current) {
		s.chance.restart(&s.current, c.Sent)
		s.halvings = max(0, s.halvings-1)
	} else if c.Sent.Sub(s.starved) < memory && s.chance.likely(&s.current) {
		// The pace costs calls and may be due to chance, which would end a retest at once.
		s.tolerance.renew(s.chance.hazard(), c.Sent)
		s.chance.cuts, s.chance.best = 0, 0
	}
	s.begin(c, false)
}

// raiseBoost takes in calls that a retest has sent in a while. None more than doubles it.
func (s *search) raiseBoost(calls int, while time.Duration) {
	s.boost = min(s.boost*math.Exp2(min(float64(calls), float64(while)/float64(boostDoubling))), unlimited)
}

// space sets the turn of the call after c.
func (s *search) space(c *gate.Call) {
	now := c.Sent
	gap := float64(c.Cost.Of(limit.Requests)) / s.paceAt(now)
	slot := limit.CatchUp(c.Slot, now, gap)
	if now.Before(s.even) {
		s.early = now
	}
	if s.boost < unlimited && c.Slot.Sub(s.even).Seconds() <= gap { // a pace that calls do not reach is not put to the test
		if s.used = now; s.boost == 0 {
			s.grow()
		}
	}
	s.due = max(s.due, slot.Add(-min(s.burst(), now.Sub(s.current.began)))).Add(limit.Seconds(gap))
	s.even = max(s.due, slot.Add(limit.Seconds(gap)))
}

// uncount takes back a call that was counted as admitted.
func (s *search) uncount(c *gate.Call) {
	cy := &s.current
	if !cy.begun() || c.Seq < cy.first {
		cy = &s.ended
	}
	cy.admitted, cy.refused = max(0, cy.admitted-1), cy.refused+1
	s.sharing.untold.Refused++
}

// counted reports whether the refusal of c, in a row from the Seq first, is part of
// those that ended the last cycle.
func (s *search) counted(c *gate.Call, first uint64) bool {
	cy := &s.current
	switch {
	case !cy.begun(), c.Seq < cy.first:
		return true
	case cy.shared: // the row is only this member's
		return cy.fair && (cy.admitted < 1 || c.Sent.Sub(s.slowed()) < leasesRunOut)
	}
	return cy.fair && first <= cy.first
}

// slowed returns when the pace last fell. That of a retest falls once, however often
// its cycle is reopened.
func (s *search) slowed() mono.Time {
	if s.ended.retest {
		return s.ended.stopped
	}
	return s.current.began
}

// stop ends the current cycle at c, which got a as one of a row.
func (s *search) stop(c *gate.Call, a *gate.Answer, row int) {
	cy := s.current
	cy.tolerated = s.tolerance.share > 0
	if s.pace == 0 { // under a pace, the first refusal would have stopped it
		cy.scattered = max(0, cy.refused-float64(row))
	}
	s.chance.review(&s.tolerance, &cy, a.At)
	cy.stopped, cy.closed, cy.unavailable = c.Sent, c.Sent, a.Outcome == gate.Unavailable
	if cy.retest = s.boost > 0; !cy.retest {
		cy.pace = s.pace
		if c.Rate > 0 && c.Queued && cy.admitted >= measuredOver { // the configured pace may be the one that failed
			cy.pace = min(cmp.Or(s.pace, c.Rate), c.Rate)
		}
	}
	if a.Spent() {
		s.chance.cuts = 0 // the server has said that it is no chance
	}
	s.ended, s.before = cy, s.belief
	s.current, s.boost, s.stopped = cycle{}, 0, true
	s.sharing.changed(Stopped)
}

// reopen stops the ended cycle again, since its refusals were not over.
func (s *search) reopen() {
	if !s.ended.begun() || s.current.begun() && !s.current.fair {
		return
	}
	s.ended.admitted += s.current.admitted
	s.ended.refused += s.current.refused
	s.current, s.boost, s.stopped = cycle{}, 0, true
	s.sharing.changed(Stopped)
}

// closedUntil records that the way is closed after the stopped cycle.
func (s *search) closedUntil(t mono.Time) {
	if s.stopped {
		s.ended.held, s.ended.closed = true, max(s.ended.closed, t)
	}
}

// resume sets the pace as the first call after a stopped cycle is sent. Idle time
// since the way opened says nothing of the server.
func (s *search) resume(now, opened mono.Time, losing bool) {
	if !s.stopped {
		return
	}
	cy, was := &s.ended, s.before
	s.belief, s.stopped = was, false
	if was.pace == 0 && (cy.admitted == 0 || !cy.fair && (cy.refused <= 1 || cy.unavailable)) {
		return // it may be passing trouble, and the next cycle is a fair one
	}
	if !cy.retest && !cy.tolerated {
		s.chance.weigh(cy, now)
	}
	end := now
	if !cy.shared { // other members may not have been idle
		end = min(now, max(opened, s.even).Add(answerWait))
	}
	s.curve = was.following(cy, end)
	// A burst may be refused at a pace that is right, so bursts are cut before the pace is.
	// But none explains refusals that have gone on for longer than it could last.
	burst := cy.stopped.Sub(s.early) < answerWait && (s.last.Sub(cy.stopped) < burstTime || cy.refused < measuredOver)
	if cy.pace > 0 && burst && s.burst().Seconds()*cy.pace >= 1 {
		s.halvings, s.curve = was.halvings+1, was.curve
	}
	if floor := min(cy.lost/lostPerTry/max(1, now.Sub(cy.began).Seconds()), mostTries); s.pace < floor && s.chance.doubt == 0 {
		s.pace, s.target = floor, max(floor, s.target)
	}
	// A steep fall is new trouble, unless it only takes back what a retest had claimed.
	if s.since.IsZero() || retestGain*s.target < cy.pace && was.basis.calls > 0 {
		s.since = now
	}
	s.used, s.due, s.retestAt = now, now, now.Add(s.rest(now))
	if s.chance.futile(s.pace, losing) {
		s.boost, s.since = max(4*s.chance.best, s.pace, 2), 0
		s.chance.conclude(&s.tolerance, now)
	}
}

// rest returns the time from the end of a cycle to the next retest.
func (s *search) rest(now mono.Time) time.Duration {
	if now.Sub(s.starved) <= leastRest {
		return leastRest
	}
	rest := now.Sub(s.since) / 2
	if throttled*s.target < s.peak {
		rest /= throttledHaste
	}
	if cy := &s.ended; cy.retest && cy.admitted >= scant {
		rest = max(rest, min(retestWorth*now.Sub(cy.stopped), rest+memory))
	}
	return max(rest, leastRest)
}
