// Package dialect reads what a response's headers say about rate limits, in
// whichever convention the server uses. It decides nothing: what counts as a
// refusal, and how long to wait, is up to the caller.
package dialect

import (
	"net/http"
	"sync/atomic"
	"time"
)

// MaxReadings is the most quotas Read reports for one response.
const MaxReadings = 8

// A Reading is the state of one quota as one response reports it.
type Reading struct {
	Name      string        // tells this quota from the others; stable between responses
	Unit      string        // "" for requests, otherwise lower case, such as "tokens"
	Limit     int64         // 0 if not stated
	Remaining int64         // always known
	Reset     time.Time     // on the local clock; zero if not stated; may be past
	Grain     time.Duration // resolution of the stated reset
	Window    time.Duration // 0 if not stated
	Refills   bool          // the quota refills continuously and Reset means "full"
}

// Advice is the server's opinion on whether to repeat a call.
type Advice int8

// The values of Advice.
const (
	Unsaid Advice = iota
	Retry
	DontRetry
)

// Scope is how far the server says a refusal reaches.
type Scope int8

// The values of Scope.
const (
	Unscoped Scope = iota
	ScopeBucket
	ScopeGlobal
)

// Signals is everything one response's headers say about limits.
type Signals struct {
	Wait      time.Duration // Retry-After or its best relative; 0 if none, zero or past
	WaitGrain time.Duration // resolution of Wait
	Asked     bool          // a well-formed wait was present, even a zero one
	Advice    Advice
	Bucket    string // the server's name for the quota this call drew on
	Scope     Scope
	Readings  []Reading
}

// A Clock estimates how far one server's clock is from ours.
type Clock struct{ offset atomic.Int64 }

// Read interprets h.
func Read(h http.Header, sent, now time.Time, clock *Clock, buf []Reading) Signals {
	return Signals{Readings: buf[:0]}
}

// Resource returns the part of a URL path that splits a Discord-style bucket.
func Resource(path string) string { return "" }

// SecondaryLimit reports whether body tells of GitHub's secondary limit.
func SecondaryLimit(body []byte) bool { return false }
