// Package dialect reads what a response's headers say about rate limits, in
// whichever convention the server uses. It decides nothing: what counts as a
// refusal, and how long to wait, is up to the caller.
//
// Each header's name is read as words, which give it a role (limit, remaining,
// reset...) and a family. The values of one family then make up its quotas.
//
// # Names
//
// Letter case does not matter, and a malformed value spoils no other. A name is
// about a quota if it contains limit, quota, remain or reset, and also says more
// than pagination would: rate, quota, throttle, api, call, request or info, or
// limit with a window. Its words, in any order, then give the meaning:
//
//	remaining, left, available              what remains, rounded down
//	used, usage, consumed, observed, count  what is spent
//	reset, next, time-remaining             a time; in seconds unless the name says ms
//	window, period, interval, policy        the length of the window
//	limit, max, total, or none of those     the size of the quota
//	second to year, daily, 10-second        the window itself; a month is 30 days
//	tokens, points and so on (unit.go)      the unit; otherwise requests
//
// Headers whose other words match describe one quota: Acme-Quota-Hourly-Max goes
// with Acme-Quota-Hourly-Used. Commas and repeated lines separate quotas, which
// are paired by position, so 5,000 is two numbers. A quota that is stated in two
// conventions counts once. A reset with no remainder is no quota, but serves as
// the wait of a refusal that names no other.
//
// A name with retry and either after or in is a wait. Of several the longest wins,
// unless it is in whole seconds and a finer one, above zero, is at most a second
// shorter: Retry-After: 1 with X-Retry-In: 45ms is 45 ms, but with
// Retry-After-Ms: 0 it is 1 s. X-Amz-Retry-After is in milliseconds, and Sentry's
// longest wait counts whatever its category.
//
// # Values
//
//	RateLimit-Limit: 20, 20;w=1, 900;w=3600    IETF drafts up to 03
//	RateLimit-Policy: 20;w=1, 900;w=3600       04 to 06
//	RateLimit: limit=20, remaining=3, reset=9  07
//	RateLimit: "burst";r=3;t=9                 08 and later, with the next
//	RateLimit-Policy: "burst";q=20;w=60;qu="requests"
//	RateLimit: "burst";a=3;w=9                 proposed
//	76;w=21600                                 Docker Hub
//	used/size, api-usage=used/limit            Shopify, Salesforce
//	total=100; remaining=99; resets=41         Zendesk
//	20:1,100:120                               Riot: counts and seconds
//	200,2000                                   Strava
//
// The IETF's partition keys (pk) are not tracked: of a policy that is listed for
// several, the one with the least remaining is read. Its policy names and GitLab's
// RateLimit-Name are no [Signals.Bucket], since they name limits that apply together.
//
// OpenAI-style names with no window in them, Anthropic's names and Shopify's
// used/size are taken to refill continuously, so their reset means "full again".
//
// These are not read:
//
//   - quotas on a cached response, one whose Age is above zero;
//   - concurrency gauges, and Atlassian's Beta- fields, which are not enforced;
//   - pagination, storage quotas, object metadata, Content-* and Access-Control-*;
//   - negative amounts, since Azure sends -1 for "unknown";
//   - reasons and flags, such as Stripe-Rate-Limited-Reason, RateLimit-Reason,
//     X-Rate-Limit-Type, X-Rate-Limit-Problem and X-Envoy-Ratelimited.
//
// # Times
//
// A time is seconds (0.625), a duration (1m30s), a Unix time in seconds down to
// nanoseconds, an HTTP date in any of its three forms or with UTC or a numeric
// zone, or ISO 8601 with a zone. A number is a Unix time if as such it falls between
// September 2001 and 2106, or within a year of now. A time more than 292 years away
// is malformed. A reset given as a delay beats one given as a date, and dates are
// corrected by a [Clock].
package dialect

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/mono"
)

// MaxReadings is the most quotas Read reports for one response.
const MaxReadings = 8

// Bounds on the work one response can cause. What lies beyond them is ignored.
const (
	maxName    = 80   // bytes in a header's name
	maxFields  = 64   // relevant headers
	maxValue   = 2048 // bytes in all the lines of one header
	maxMembers = 32   // lines, and list members, of one header
	maxQuotas  = 64   // quotas compared to find the tightest
	maxLabel   = 128  // bytes in the name of a policy, unit or bucket
)

// A Reading is the state of one quota as one response reports it.
type Reading struct {
	Name      string        // unique in a response and stable between responses
	Unit      string        // "" for requests, otherwise lower case, such as "tokens"
	Limit     int64         // stated, or used plus remaining; 0 if unknown
	Remaining int64         // stated, or limit minus used; can exceed Limit
	Reset     mono.Time     // zero if not stated; may be past
	Grain     time.Duration // resolution of the stated reset
	Window    time.Duration // 0 if not stated
	Refills   bool          // the quota is known to refill continuously: Reset means "full"
}

// Advice is the server's opinion on whether to repeat a call.
type Advice int8

// The values of Advice. Where headers disagree, the greater wins.
const (
	Unsaid Advice = iota
	Retry
	DontRetry
)

// Scope is how far the server says a refusal reaches.
type Scope int8

// The values of Scope. Where headers disagree, the greater wins.
const (
	Unscoped Scope = iota
	ScopeBucket
	ScopeGlobal
)

// Signals is everything one response's headers say about limits.
type Signals struct {
	Wait      time.Duration // Retry-After or its best relative; 0 if none, zero or past
	WaitGrain time.Duration // resolution of Wait; 0 unless Asked
	Asked     bool          // a well-formed wait was present, even a zero one
	Reset     time.Duration // until the latest reset that came with no remainder; 0 if none or past
	Advice    Advice
	Bucket    string // the server's name for the quota this call drew on
	Scope     Scope
	Readings  []Reading // at most MaxReadings, those with the least remaining
}

// Read interprets the headers of a response, whatever its status, to a request
// sent at sent and answered at now. The result does not depend on the map's
// order or on the letter case of its keys, except that a Reading's Name may be
// one of them.
func Read(h http.Header, sent, now mono.Time, clock *Clock) Signals {
	var date, age header
	fields := make([]field, 0, 4)
	for key, lines := range h {
		switch {
		case len(lines) == 0:
		case strings.EqualFold(key, "Date"):
			date.offer(key, lines[0])
		case strings.EqualFold(key, "Age"):
			age.offer(key, lines[0])
		default:
			if n := parseName(key); n.role != unrelated {
				fields = keepFirst(fields, field{n, key, bounded(lines)})
			}
		}
	}
	t := timeline{clock: clock, sent: sent, now: now, date: date.value}
	return interpret(fields, &t, isPositive(age.value))
}

func isPositive(count string) bool {
	n, _ := parseCount(count)
	return n > 0
}

// interpret reads the values of fields, which are in the order of their roles.
func interpret(fields []field, t *timeline, cached bool) Signals {
	if cached {
		t.date = "" // it tells when the response was made, not what time it is
	}
	var s Signals
	var w waits
	qs := make(quotas, 0, 2)
	for i := range fields {
		switch f := &fields[i]; {
		case f.has(metaUsage):
			w.offer(timeToRegainAccess(f.lines))
		case f.role == roleWait:
			w.read(f, t)
		case f.role < roleRemaining:
			s.readLabel(f)
		case !cached:
			qs = qs.read(f, t)
		}
	}
	wait := w.best()
	s.Wait, s.WaitGrain, s.Asked = wait.after, wait.grain, wait.stated()
	s.Readings, s.Reset = qs.report(t)
	return s
}

// A header is one line of a header that has a single value.
type header struct{ key, value string }

// offer chooses among spellings of one name in a way that ignores map order.
func (h *header) offer(key, value string) {
	if (h.key == "" || key < h.key) && len(value) <= maxValue {
		*h = header{key, trim(value)}
	}
}

// A field is a header that says something about limits.
type field struct {
	name
	key   string
	lines []string
}

// readingOrder is by role. Short names come first within one, so that no flood
// of headers can push Retry-After out.
func readingOrder(a, b field) int {
	return cmp.Or(cmp.Compare(a.role, b.role), cmp.Compare(len(a.key), len(b.key)), cmp.Compare(a.key, b.key))
}

// keepFirst puts f in its place among fields, of which it keeps at most maxFields.
func keepFirst(fields []field, f field) []field {
	i, _ := slices.BinarySearchFunc(fields, f, readingOrder)
	fields = slices.Insert(fields, i, f)
	return fields[:min(len(fields), maxFields)]
}

// bounded returns the leading lines that are within the bounds.
func bounded(lines []string) []string {
	size := 0
	for i, line := range lines {
		if size += len(line); size > maxValue || i == maxMembers {
			return lines[:i]
		}
	}
	return lines
}

// readLabel reads a field whose value is a word rather than a quantity.
func (s *Signals) readLabel(f *field) {
	for _, line := range f.lines {
		value := trim(line)
		is := func(word string) bool { return strings.EqualFold(value, word) }
		switch {
		case f.role == roleAdvice && is("true"):
			s.Advice = max(s.Advice, Retry)
		case f.role == roleAdvice && is("false"):
			s.Advice = DontRetry
		case f.role == roleGlobal && is("true"), f.role == roleScope && is("global"):
			s.Scope = ScopeGlobal
		case f.role == roleScope && (is("user") || is("shared")):
			s.Scope = max(s.Scope, ScopeBucket)
		case f.role == roleBucket && s.Bucket == "" && len(value) <= maxLabel:
			s.Bucket = value
		}
	}
}

// waits holds the longest wait asked for at each of two resolutions.
type waits struct{ coarse, fine moment }

func (w *waits) read(f *field, t *timeline) {
	list := members{lines: f.lines}
	for list.next() {
		text := list.text
		if f.has(byCategory) {
			text, _, _ = strings.Cut(text, ":")
		}
		w.offer(t.local(parseMoment(text, f.tick(), t)))
	}
}

func (w *waits) offer(m moment) {
	m.after = max(m.after, 0)
	longest := &w.coarse
	if m.grain < time.Second {
		longest = &w.fine
	}
	if m.stated() && (!longest.stated() || m.after > longest.after) {
		*longest = m
	}
}

// best prefers the fine wait where the coarse one could be its rounding, and
// otherwise the longer. Azure sends 0 ms beside a real wait in seconds.
func (w *waits) best() moment {
	if !w.coarse.stated() || w.fine.after > 0 && w.fine.after >= w.coarse.after-time.Second {
		return w.fine
	}
	return w.coarse
}
