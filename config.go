package polite

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"
)

// Config is the settings of a [Transport]. The zero Config is ready to use.
type Config struct {
	// Base sends each attempt. Put whatever must be fresh on every attempt,
	// such as a token or a signature, in here rather than around the
	// Transport. A write whose key is not relied on reaches it without GetBody,
	// so that net/http cannot resend it. If nil, http.DefaultTransport is looked
	// up for each call. Should that lead back to this Transport, the one that it
	// was when the Transport was made is used.
	Base http.RoundTripper

	// Default is the policy for every host. Each host has a quota of its own.
	Default Policy

	// Hosts holds policies for particular hosts, keyed by "api.example.com",
	// "api.example.com:8443" or "*.example.com", in any letter case. The most
	// specific key wins, and a zero field in its Policy inherits from Default.
	// A name may have up to 253 bytes.
	Hosts map[string]Policy

	// Logger records waits at Debug; refusals, retries, long or constant waiting
	// and what is learned at Info; and calls given up at Warn. It is never given
	// a credential, URL or body. If nil, nothing is logged.
	Logger *slog.Logger

	// OnEvent, if not nil, is told of every [Event]. It runs on the goroutine of
	// a call, with that call's context, so it should be quick.
	OnEvent func(context.Context, Event)

	// Store, if not nil, shares rates, pauses and reported quotas with every
	// process that uses the same store. If nil, they hold for this Transport.
	Store Store

	// StoreTimeout is how long the Store may answer nothing before it counts as
	// failed; requests that queue behind others do not time out. It must cover
	// opening a connection. Zero means 250 ms, which few calls will notice, or
	// for a distant Store eight of its quickest round trips, up to a second.
	// For package politefile's it means 5 seconds.
	StoreTimeout time.Duration

	// FleetSize is the number of processes to assume while the Store has never
	// been reached. When it fails, each process keeps to the rates divided by
	// the number last seen, or else by this. Zero means 1, so set it to keep a
	// fleet that starts during an outage within the limit.
	FleetSize int

	// FailClosed makes calls fail with [ErrStoreDown] while the Store does,
	// for a limit that must hold exactly. FailOpen lets them go on at their share.
	// If neither is set, package politefile's Store fails closed, and others open.
	FailClosed bool
	FailOpen   bool
}

// A Policy says how calls to a host are paced and retried.
//
// A zero field takes its value from [Config.Default], and failing that the
// default given below. To undo an inherited value, use a negative number for
// no cap, and an empty non-nil slice or map for none.
type Policy struct {
	// Rates are ceilings that all hold at once and that no header raises.
	// With a Partition, each partition has them to itself. If there are none,
	// the only ceiling is the one learned from the server. Give a long quota a
	// [Rate.Window], or calls are spaced evenly over all of its period.
	Rates []Rate

	// Routes gives some calls a quota of their own, with rates that hold on
	// top of Rates. Keys are [http.ServeMux] patterns without a host, such as
	// "POST /v1/items/{id}". A refusal on a route holds that route alone, so a
	// route is worth listing even with no rates.
	Routes map[string][]Rate

	// Costs says what calls spend, as [WithCost] does, by patterns like those of
	// Routes. The most specific pattern applies, and a call's context outranks
	// it in each unit that it names.
	Costs map[string][]Cost

	// Partition, if not nil, names the credential or tenant that a call is
	// counted against; see [PartitionByHeader]. Each value has its own quota.
	// Values are treated as secrets: only a hash is kept. It may read up to
	// 1 MiB of the body, for up to 10 s.
	Partition func(*http.Request) string

	// TotalRates hold for all partitions together, for an API that also limits
	// an application or an address as a whole.
	TotalRates []Rate

	// Group, if not empty, puts all hosts with that name on one quota. Their
	// policies must agree on everything that governs it. Group is not
	// inherited.
	Group string

	// MaxInFlight caps the calls in progress to a host, or for each partition
	// if there are any. A call counts until its response body is closed or read
	// to the end, its context ends, or its connection is upgraded. Zero means no cap.
	MaxInFlight int

	// MaxQueue caps the calls waiting on a quota, so that overload shows as
	// [ErrQueueFull] instead of as memory. A retry is never turned away. Zero
	// means 10,000.
	MaxQueue int

	// MaxPause is the longest hold by the server that calls sit out; past it
	// they end at once. Waits caused by configured rates do not count.
	// Zero means 5 minutes, which spans the usual windows but not an hourly one.
	MaxPause time.Duration

	// MaxWait is the longest that each attempt of a call waits in the queue or on
	// the server's word, whatever its deadline. Zero means no limit.
	MaxWait time.Duration

	// MinBackoff and MaxBackoff bound the waits that the Transport chooses itself,
	// which double from the one to the other. They do not bound a wait that the
	// server names. Zero means 250 ms and 30 s, or what is inherited, as far as
	// the other of the two allows. Neither may be negative.
	MinBackoff time.Duration
	MaxBackoff time.Duration

	// Learning says what the pace is learned from. Zero means [LearnAll].
	Learning LearnMode

	// Spread is the last share of a reported quota that is spread over the
	// time to its reset instead of being spent at full speed, up to 1 for all
	// of it. Negative means none. Zero means a tenth, and only if the reset is
	// within a minute or the quota refills continuously, so that a job that
	// fits a long quota is never slowed. Nor, then, is a call that leaves a reserve.
	Spread float64

	// Reserve is the share, below 1, of each reported quota and each configured
	// window or burst that only calls of priority above 0 may spend; see
	// [WithPriority]. What they leave of it is room for other clients.
	// Zero or negative means none.
	Reserve float64

	// Scope says which calls a refusal or a reported quota is taken to cover.
	// Zero means [ScopeInferred].
	Scope ScopeMode

	// OutageAfter is how many different calls must fail in a row, on a host
	// that was healthy, for the rest to be held while it is probed, for at most
	// MaxPause. Negative means never. Zero means 5.
	OutageAfter int

	// RetryBudget is how many retries after a fault a host, or each of its
	// partitions, may make for each call, so that an outage is not amplified.
	// A bare 503 on a route that was being served is exempt, since it may be a
	// refusal. Negative means no cap. Zero means a tenth.
	RetryBudget float64

	// MaxAttempts caps the attempts of a call; 1 means never retry.
	// Zero means 10, enough backoff to outlast a one-minute window, not counting
	// those that only test whether a block or an outage is over.
	MaxAttempts int

	// MaxFaults caps the attempts of a call that may end in a network error or
	// a transient 5xx, except those that the queue answers with a pace or a
	// hold. Zero means 3, since a failing server needs rest.
	MaxFaults int

	// AttemptTimeout limits the wait for one attempt's response headers. Time
	// in the queue and reading the body do not count. Zero means no limit.
	AttemptTimeout time.Duration

	// RefusalStatuses lists further statuses by which this server says "not
	// now" without doing the work, such as nginx's 503. Writes that get them
	// are sent again, so list only what is certain. The default is none.
	RefusalStatuses []int

	// Bodies says whether the Transport may look into bodies for refusals, waits
	// and models. Zero means [BodiesRead].
	Bodies BodyMode

	// Refused, if not nil, recognises refusals beyond those that are known. It
	// sees each response and returns whether the server declined without doing
	// the work, and how long it asked to wait, or 0 if unknown. That wait
	// outranks the response's headers. It may read the body for up to 64 KiB and
	// 500 ms; the caller still gets all of it.
	Refused func(*http.Response) (refused bool, wait time.Duration)

	// CheckRetry, if not nil, decides in place of the Transport whether an
	// outcome is worth another attempt. It has the shape of go-retryablehttp's
	// hook; its error is not used. The caps above and the rules for writes
	// still apply, and it may read the body as Refused may. A refusal that it
	// declines holds no other call.
	CheckRetry func(context.Context, *http.Response, error) (bool, error)

	// SafeRetry lists calls that are harmless to repeat, as [WithSafeRetry] does,
	// by patterns like those of Routes, such as "POST /search".
	SafeRetry []string

	// Keys says whether writes get an idempotency key, and whether the server
	// is known to honour it. Zero means [KeysSent].
	Keys KeyMode

	// KeyHeader names the header that carries the key.
	// Empty means "Idempotency-Key".
	KeyHeader string
}

// A KeyMode says how idempotency keys are used for POST and PATCH.
type KeyMode int

const (
	// KeysSent adds a key but does not rely on it: a write that may have been
	// executed is not sent again, because most servers ignore keys. The key is
	// replaced if the server replays a refusal or a redirect under it, and left
	// out if the server rejects it.
	KeysSent KeyMode = iota + 1

	// KeysTrusted declares that the server deduplicates by key, so a write is
	// sent again after a fault as well.
	KeysTrusted

	// KeysOff adds no key. A key that the caller sets still counts.
	KeysOff
)

// A LearnMode says what a [Transport] learns its pace from. In every mode, a
// refusal holds the queue for as long as the server asks, and the first calls
// on a quota go in a few widening rounds.
type LearnMode int

const (
	// LearnAll follows quota headers and infers the limit from refusals.
	LearnAll LearnMode = iota + 1

	// LearnHeaders follows quota headers only, for servers whose refusals
	// have nothing to do with the pace.
	LearnHeaders

	// LearnOff keeps to the configured rates alone.
	LearnOff
)

// A ScopeMode says which calls a server's limit is taken to cover.
type ScopeMode int

const (
	// ScopeInferred works out from the answers whether a limit belongs to a
	// route, a method, a credential or a model, and holds only those calls.
	ScopeInferred ScopeMode = iota + 1

	// ScopeHost takes every limit for the whole host's, unless Routes, Partition
	// or a bucket that the server names sets it apart.
	ScopeHost
)

// A BodyMode says whether a [Transport] looks into bodies.
type BodyMode int

const (
	// BodiesRead looks at the start of error responses and GraphQL answers, and
	// of JSON requests that can be read again. The caller gets every byte.
	BodiesRead BodyMode = iota + 1

	// BodiesIgnored goes by statuses and headers alone. Refused and CheckRetry
	// may still read a response.
	BodiesIgnored
)

// PartitionByHeader returns a [Policy.Partition] that gives each value of the
// named request header a quota of its own. The header must be set before the
// request reaches the Transport.
func PartitionByHeader(name string) func(*http.Request) string {
	name = http.CanonicalHeaderKey(strings.TrimSpace(name))
	return func(req *http.Request) string { return headerValue(req.Header, name) }
}

// headerValue is Header.Get for a map whose keys may be in any letter case.
func headerValue(h http.Header, name string) string {
	if v := h[name]; len(v) > 0 && v[0] != "" {
		return v[0]
	}
	for key, v := range h {
		if len(v) > 0 && v[0] != "" && strings.EqualFold(key, name) {
			return v[0]
		}
	}
	return ""
}
