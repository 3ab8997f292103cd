package pace

// This file is what a Pacer notes of every call, before anything has gone wrong.

import (
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

const (
	// smoothing is about how many calls a running mean follows, as in TCP.
	smoothing = 8

	// A caller that sends nothing for idleGap had nothing to send.
	idleGap = 500 * time.Millisecond

	// memory is how long a sign of the caller's habits, or an unused guess, is
	// kept, and the period over which throughput is measured. It spans the usual windows.
	memory = time.Minute
)

// flight is the calls in flight on a quota, and how long they take.
type flight struct {
	pending    limit.Tally // sent and not answered
	last       uint64      // Seq of the latest call sent
	sent       mono.Time   // and when
	beforeLast uint64
	heard      mono.Time     // when the latest answer came
	rtt        time.Duration // of calls that were served, once one has been
	minRTT     time.Duration
	members    int32   // clients known to share the quota; 0 if there is no telling
	stride     float32 // by how much Seq usually rises from one call to the next
	rttKnown   bool
}

func (f *flight) add(c *Call) {
	if f.last > 0 {
		f.stride += (float32(c.Seq-f.last) - f.stride) / smoothing
	}
	f.pending.Add(c.Cost)
	f.beforeLast, f.last, f.sent = f.last, c.Seq, c.Sent
}

// timed records that c was answered at now.
func (f *flight) timed(c *Call, now mono.Time, served bool) {
	rtt := now.Sub(c.Sent)
	if f.heard.IsZero() || rtt < f.minRTT {
		f.minRTT = rtt
	}
	switch {
	case !f.rttKnown:
		f.rtt, f.rttKnown = rtt, served
	case served:
		f.rtt += (rtt - f.rtt) / smoothing
	}
	f.heard = now
}

// between returns about how many calls were sent after one Seq, up to another.
func (f *flight) between(from, to uint64) float64 {
	return float64(to-from) / float64(max(1, f.stride))
}

// A run is the calls since the last hold, or since the caller was last idle.
type run struct {
	began mono.Time
	calls float64 // less those refused
}

func (r *run) count(sent mono.Time) {
	if r.began.IsZero() {
		r.began = sent
	}
	r.calls++
}

func (r *run) uncount() { r.calls = max(0, r.calls-1) }

// traffic is how calls come, and how many get through.
//
// A job sends a call when another has been answered, and makes no more while it
// waits: a wrong guess only slows it. A service's calls come whatever became of
// the others, so under too low a pace they pile up and fail.
type traffic struct {
	run run

	unprompted float32   // the share of calls that came with no answer since the one before
	arrived    mono.Time // when the latest came
	serving    mono.Time // when the caller last behaved as a service
	free       mono.Time // when a call last went without waiting
	backlogged mono.Time // when calls had last been waiting for a while
	missed     mono.Time // when a call last failed in the queue

	period    mono.Time // when the current one began
	count     float32   // calls served in it
	peak      float32   // calls served in the best one
	peakEnded mono.Time // when half as many were last served in one
}

func (t *traffic) sent(f *flight, c *Call, newRun bool) {
	idle := !c.Queued && f.pending.Calls() == 0 && c.Sent.Sub(f.heard) > idleGap && !f.heard.IsZero()
	if newRun || idle {
		t.run = run{}
	}
	t.run.count(c.Sent)

	if !c.Queued {
		t.free = c.Sent
	} else if c.Sent.Sub(t.free) > 2*idleGap {
		t.backlogged = c.Sent
	}

	if idle {
		t.serving = c.Sent
	}
}

func (t *traffic) arrive(f *flight, now mono.Time) {
	// At least half of the calls that come at random are unprompted.
	const slowly, fewest = 4 * smoothing, 0.25
	t.unprompted -= t.unprompted / slowly
	if t.arrived.After(f.heard) && now.After(t.arrived) && !f.heard.IsZero() {
		t.unprompted += 1.0 / slowly
	}
	t.arrived = now
	if t.unprompted > fewest {
		t.serving = now
	}
}

func (t *traffic) admitted(now mono.Time) {
	if now.Sub(t.period) >= memory {
		t.period, t.count = now, 0
	}
	t.count++
	if now.Sub(t.period) < memory/8 {
		return // a burst is not sustained
	}
	t.peak = max(t.peak, t.count)
	if 2*t.count >= t.peak {
		t.peakEnded = now
	}
}

// interrupt starts a new period, since the server has stayed closed.
func (t *traffic) interrupt() { t.period = 0 }

// sustained returns the best throughput over a whole period, in calls a second.
func (t *traffic) sustained() float64 { return float64(t.peak) / memory.Seconds() }

func (t *traffic) isService(now mono.Time) bool { return now.Sub(t.serving) < memory }

func (t *traffic) losesCalls(now mono.Time) bool { return now.Sub(t.missed) < memory }
