package polite

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/polite/polite/internal/once"
	"github.com/polite/polite/internal/replay"
)

// A series is the tries that a [loop] makes of one request. Each try reaches the
// Transport as a new call, or several if it is redirected, and the series hands
// each call what it would have known had it made the earlier attempts itself.
//
// It rides on the request's context, and belongs to the loop's goroutine.
type series struct {
	transport *Transport
	open      atomic.Bool // the next call is the try's; any other only shares its context
	prepared  bool        // the user's PrepareRetry may give each try a new nonce
	tries     int
	previous  *call          // the last of the try before
	keys      map[string]key // that the Transport has made, by host

	// Of the current try.
	hops     []*call
	sending  time.Duration // which counts against the client's Timeout
	approved bool          // another may follow
	stop     *stopError    // why none may
}

type seriesKey struct{}

type seriesContext struct {
	context.Context
	series *series
}

func (c *seriesContext) Value(key any) any {
	if key == (seriesKey{}) {
		return c.series
	}
	return c.Context.Value(key)
}

func seriesOf(ctx context.Context) *series {
	s, _ := ctx.Value(seriesKey{}).(*series)
	return s
}

// attachTo puts s in req's context, in place of the series of an earlier use.
func (s *series) attachTo(req *http.Request) {
	ctx := req.Context()
	if earlier, ok := ctx.(*seriesContext); ok {
		ctx = earlier.Context
	}
	*req = *req.WithContext(&seriesContext{ctx, s})
}

func (s *series) beginTry() {
	ran := func(c *call) bool { return c.wasSent() && c.sentOnce() && c.outcome.mayHaveRun() && !c.redirected }
	if !s.approved && slices.ContainsFunc(s.hops, ran) {
		s.stop = &stopError{reason: ReasonUnsafe} // CheckRetry has been replaced, and the write must still not be
	}
	if last := s.endTry(); last != nil {
		s.previous = last
	}
	s.tries++
	s.hops, s.sending, s.approved = nil, 0, false
	s.open.Store(true)
}

// endTry returns the try's last call, or nil if it has none or s is nil.
func (s *series) endTry() *call {
	if s == nil {
		return nil
	}
	s.open.Store(false)
	if len(s.hops) == 0 {
		return nil
	}
	return s.hops[len(s.hops)-1]
}

// joinSeries makes c a part of the series that its request belongs to, if any.
func (c *call) joinSeries() {
	s := seriesOf(c.ctx)
	if s == nil || s.transport != c.transport || !s.open.CompareAndSwap(true, false) {
		return
	}
	c.series, c.body.Shared = s, true
	s.hops = append(s.hops, c)
	if p := s.previous; p != nil {
		c.retries, c.attempts, c.doubtful, c.waited = p.retries, p.attempts, p.doubtful, p.waited
	}
}

// keyFor returns the key that an earlier try had in place of fresh. A redirect
// passes on an optional key by itself.
func (s *series) keyFor(c *call, fresh key) key {
	if k, ok := s.keys[c.hostName]; ok && fresh.made && (fresh.honoured || c.req.Response == nil) {
		return k
	}
	return fresh
}

// leave is the last thing that a call of the series does.
func (s *series) leave(c *call) {
	if c.key.made {
		s.keys[c.hostName] = c.key
	}
	s.open.Store(true)
}

// safeToRepeat reports whether the whole try may be made again, from its first hop.
func (s *series) safeToRepeat() bool {
	return !slices.ContainsFunc(s.hops, func(c *call) bool {
		passedOn := c.redirected && c.limit() != once.Nonce
		return !passedOn && !c.safeToRepeat()
	})
}

// recallBodies takes the request's body from every attempt that may still be
// reading it, since the loop is about to rewind it.
func (s *series) recallBodies(ctx context.Context, resp *http.Response) error {
	for _, c := range s.hops {
		if resp != nil && c.body.InUse() {
			replay.Keep(resp, bodyLimit, bodyPatience)
		}
		if err := c.body.Recall(ctx); err != nil {
			return err
		}
	}
	return nil
}
