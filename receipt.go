package polite

import (
	"context"
	"net/http"
	"time"

	"github.com/polite/polite/internal/ratetext"
	"github.com/polite/polite/internal/sched"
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
	if r := receiptOf(resp); r != nil && r.charge != nil {
		r.charge.Settle(ratetext.Unit(unit), int64(max(0, min(n, maxCost))))
	}
}

// A receipt rides on the context of a response's request. A call that went at
// once and has no cost to settle gets none, since a mock may share one response
// among calls.
type receipt struct {
	stats  Stats
	charge *sched.Charge // nil if there is nothing to settle
}

// receiptKey holds the response, since a caller may reuse its request's context.
type receiptKey struct{ resp *http.Response }

func (c *call) weighted() bool { return c.request.Cost != nil || c.policy.weighted }

func (c *call) needsReceipt() bool { return c.weighted() || c.attempts > 1 || c.waited > 0 }

func (c *call) attachReceipt(resp *http.Response) {
	r := &receipt{stats: Stats{c.attempts, c.waited}}
	if c.weighted() {
		r.charge = c.permit.Charge()
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), receiptKey{resp}, r))
}

func receiptOf(resp *http.Response) *receipt {
	if resp == nil || resp.Request == nil {
		return nil
	}
	r, _ := resp.Request.Context().Value(receiptKey{resp}).(*receipt)
	return r
}
