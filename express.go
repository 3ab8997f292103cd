package polite

// This file is a short cut for the commonest call: a plain read from a host that
// has never pushed back. It keeps the same accounts as the queue but sets up no
// call, which halves the cost. Whatever is not plain takes the usual way.

import (
	"net/http"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/pace"
)

// isPlain reports whether calls under p need nothing but its rates.
func (p *policy) isPlain() bool {
	return p.Partition == nil && p.routes == nil && p.totalRules == nil && p.Group == "" && !p.weighted &&
		p.MaxInFlight == noCap && p.AttemptTimeout <= 0 && p.Refused == nil && p.CheckRetry == nil
}

// expressTurn takes a turn for req if it is plain and can go at once.
func (t *table) expressTurn(req *http.Request, s *settings, turn *turn) bool {
	if s.logger != nil || s.onEvent != nil || s.fleet.store != nil || req.Method != http.MethodGet || req.URL == nil {
		return false
	}
	ctx := req.Context()
	if req.Body != nil && req.Body != http.NoBody || ctx.Value(optionsKey{}) != nil || ctx.Err() != nil {
		return false
	}
	h := t.find(req.URL.Host)
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	q := h.main
	now, ok := t.quickNow()
	if !ok || q == nil || q.line != nil || h.learned > 0 || h.version != s.version || !h.policy.plain || h.otherPort ||
		!q.pacer.Calm(now) {
		return false
	}
	due := q.rates.Due(now, nil, nil)
	if due.After(now) {
		return false
	}
	h.seq++
	turn.Seq, turn.Sent, turn.host, turn.path[partitionLevel] = h.seq, now, h, q
	turn.open, turn.version = true, h.version
	q.users++
	q.charge(turn.Call, h.slot(due, now), 0)
	q.faults.earn()
	return true
}

// expressAnswer ends an express turn if resp says nothing that bears on the
// pace or calls for a retry.
func (t *turn) expressAnswer(resp *http.Response) bool {
	if resp == nil || resp.StatusCode >= http.StatusBadRequest {
		return false
	}
	h, q, now := t.host, t.path[partitionLevel], t.now()
	if s := dialect.Read(resp.Header, t.Sent, now, &h.clock, nil); len(s.Readings) > 0 || s.Bucket != "" {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t.open = false
	q.pacer.Answered(t.Call, now, pace.Answer{Verdict: pace.Admitted}, &h.policy.learning, nil)
	q.inFlight--
	q.users--
	if q.line != nil {
		h.advance(q, time.Now())
	}
	return true
}

// express sends req on a turn from expressTurn.
func (t *Transport) express(req *http.Request, s *settings, turn *turn) (*http.Response, error) {
	defer turn.abandon()
	resp, err := roundTrip(s.base, req, 0, nil)
	if turn.expressAnswer(resp) {
		return resp, nil
	}
	c := call{host: turn.host, turn: *turn, resp: resp, err: err, attempts: 1}
	c.settings, c.seq, turn.open = s, turn.Seq, false
	return c.run(t, req)
}
