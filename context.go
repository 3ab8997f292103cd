package polite

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/ratetext"
)

// maxCost keeps sums of costs far from overflow, on 32-bit targets too.
const maxCost = math.MaxInt32

// maxKeyLength is the longest key that Stripe, the most generous API, takes.
const maxKeyLength = 255

// options is what a caller has asked for through the context.
type options struct {
	priority int
	cost     limit.Cost
	key      string
	noRetry  bool
	noWait   bool
	safe     bool
	err      error // a bad argument, reported by the call since With cannot
}

type optionsKey struct{}

func optionsOf(ctx context.Context) options {
	o, _ := ctx.Value(optionsKey{}).(options)
	return o
}

// optionsFor returns the options of a call. Beneath another Transport, that one
// does the retrying; and a request that a middleware makes on the side, say for a
// token, must not take the key, cost or safety of the call whose context it has.
func optionsFor(req *http.Request, outer *outerAttempt) options {
	o := optionsOf(req.Context())
	switch {
	case outer == nil:
	case outer.sends(req):
		o.noRetry = true
	default:
		return options{priority: o.priority, noRetry: o.noRetry, noWait: o.noWait}
	}
	return o
}

func withOption(ctx context.Context, set func(*options)) context.Context {
	o := optionsOf(ctx)
	set(&o)
	return context.WithValue(ctx, optionsKey{}, o)
}

// WithPriority returns a context whose calls go ahead of all waiting calls of
// lower priority. The default is 0. Priority is strict: while more urgent calls
// fill the whole rate, the others wait until their contexts end.
func WithPriority(ctx context.Context, priority int) context.Context {
	return withOption(ctx, func(o *options) { o.priority = priority })
}

// WithCost returns a context whose calls spend n of unit, such as "tokens", on
// each attempt that is not refused, against the rates and reported quotas in
// that unit. By default a call costs one request and nothing else; the empty
// unit sets the number of requests. It outranks [Policy.Costs] in its unit. A call
// whose n is negative or above 2^31-1 fails. Correct an estimate afterwards with
// [SettleCost].
//
// Reported quotas have the units that their headers name: "tokens",
// "input-tokens" and "output-tokens" for OpenAI and Anthropic.
func WithCost(ctx context.Context, unit string, n int) context.Context {
	return withOption(ctx, func(o *options) {
		if n < 0 || n > maxCost {
			o.err = fmt.Errorf("polite: WithCost: %d is not from 0 to %d", n, maxCost)
		}
		o.cost = o.cost.With(ratetext.Unit(unit), int64(n))
	})
}

// WithIdempotencyKey returns a context whose write carries key, unless the
// request has a key already. Like a key in the request's header, it declares
// that the server deduplicates, so the write is sent again after a fault. Use
// the context for one write only. The key must be 1 to 255 printable ASCII
// characters, or the call fails.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return withOption(ctx, func(o *options) {
		o.key = strings.TrimSpace(key)
		unprintable := func(r rune) bool { return r < ' ' || r > '~' }
		if o.key == "" || len(o.key) > maxKeyLength || strings.ContainsFunc(o.key, unprintable) {
			o.err = fmt.Errorf("polite: WithIdempotencyKey: a key is 1 to %d printable ASCII characters", maxKeyLength)
		}
	})
}

// WithSafeRetry returns a context whose calls are declared harmless to repeat,
// whatever their method, such as a search sent as a POST. Like a GET, they are
// sent again after a fault, though the server may then have executed them twice.
func WithSafeRetry(ctx context.Context) context.Context {
	return withOption(ctx, func(o *options) { o.safe = true })
}

// WithoutRetry returns a context whose calls are attempted once. They are
// still paced, and a refusal still holds the queue for the others.
func WithoutRetry(ctx context.Context) context.Context {
	return withOption(ctx, func(o *options) { o.noRetry = true })
}

// WithoutWait returns a context whose calls go at once or fail with a
// [*WaitError]. Since a retry would wait, they are attempted once.
func WithoutWait(ctx context.Context) context.Context {
	return withOption(ctx, func(o *options) { o.noWait, o.noRetry = true, true })
}
