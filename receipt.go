package polite

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/polite/polite/internal/ratetext"
)

// Stats says what it took to get a response.
type Stats struct {
	Attempts int           // sent, including the one that was answered
	Waited   time.Duration // in the queue and in backoff, over all attempts
}

// StatsOf returns the Stats of a response from a [Transport]. After a redirect
// they are those of the last hop. For a nil response they are zero.
func StatsOf(resp *http.Response) Stats {
	if resp == nil {
		return Stats{}
	}
	if r := receiptOf(resp); r != nil {
		return r.stats
	}
	return Stats{Attempts: 1}
}

// SettleCost corrects the cost of the call that got resp to n of unit, once the
// true figure is known. The configured rates in that unit get back what
// [WithCost] overstated, or are charged what it left out. Quotas that the server
// reports need no correction. Settling again replaces the earlier figure.
//
// A window gets back only what it still counts. A bucket gets it all, up to its
// burst, and so can run ahead of its rate by that much for a moment.
//
// It does nothing for a call that had neither a cost nor a rate with a Unit, and
// gives nothing back once the settings have been updated.
func SettleCost(resp *http.Response, unit string, n int) {
	r := receiptOf(resp)
	if r == nil || !r.weighted {
		return
	}
	unit = ratetext.Unit(unit)
	cost := int64(max(0, min(n, maxCost)))
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.turn
	extra := cost - t.Cost.Of(unit)
	if t.host.mu.Lock(); extra > 0 {
		t.rejoin()
	}
	h, now := t.host, time.Now()
	defer h.mu.Unlock()
	if extra < 0 && t.version != h.version {
		return // today's rates may never have been charged for it
	}
	// An earlier top-up was charged when it was made, so it is given back first.
	if up := &r.topUp; extra > 0 {
		*up = topUp{unit, extra, now}
	} else if back := min(-extra, up.n); up.unit == unit && back > 0 {
		t.settle(up.at, now, unit, -back)
		up.n, extra = up.n-back, extra+back
	}
	t.settle(t.Sent, now, unit, extra)
	t.Cost = t.Cost.With(unit, cost)
	h.advancePath(&t.path, now)
}

// A receipt rides on the context of a response's request. A call that went at
// once and has no cost to settle gets none, which spares the usual path.
type receipt struct {
	stats    Stats
	weighted bool

	mu    sync.Mutex // taken before a host's
	turn  turn
	topUp topUp
}

// A topUp is the latest amount that settling added to a cost.
type topUp struct {
	unit string
	n    int64
	at   time.Time
}

// receiptKey holds the response, since a caller may reuse its request's context.
type receiptKey struct{ resp *http.Response }

func attachReceipt(resp *http.Response, r *receipt) {
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), receiptKey{resp}, r))
}

func receiptOf(resp *http.Response) *receipt {
	if resp == nil || resp.Request == nil {
		return nil
	}
	r, _ := resp.Request.Context().Value(receiptKey{resp}).(*receipt)
	return r
}

// rejoin replaces the host and quotas of t that have been forgotten, as they may
// be during a long response. t.host is locked before and after.
func (t *turn) rejoin() {
	for t.host.dropped {
		old := t.host
		old.mu.Unlock()
		t.host = old.table.get(old.key, old.table.settings.Load())
		t.host.mu.Lock()
	}
	for l, q := range t.path {
		if q != nil && !q.provisional() {
			t.path[l] = t.host.quota(q.key, time.Now())
		}
	}
}
