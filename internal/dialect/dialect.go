// Package dialect reads what a response's headers say about rate limits, in
// whichever convention the server uses. It decides nothing: what counts as a
// refusal, and how long to wait, is up to the caller.
//
// Each header's name is read as words, which give it a role (limit, remaining,
// reset...) and a family. The values of one family then make up its quotas.
package dialect

import (
	"net/http"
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
// sent at sent and answered at now. Readings are appended to buf[:0]. The
// result does not depend on the map's order or on the letter case of its keys,
// except that a Reading's Name may be one of them.
func Read(h http.Header, sent, now mono.Time, clock *Clock, buf []Reading) Signals {
	if len(h) == 0 {
		return Signals{Readings: buf[:0]}
	}
	var date, age header
	var usual triple
	fields := make([]field, 0, 16) // on the stack, and enough for any known API
	for key, lines := range h {
		switch {
		case len(lines) == 0:
		case len(key) == len("Date") && strings.EqualFold(key, "Date"):
			date.offer(key, lines[0])
		case len(key) == len("Age") && strings.EqualFold(key, "Age"):
			age.offer(key, lines[0])
		case usual.take(key, lines):
		case mayMatter(key):
			fields = insert(fields, key, lines)
		}
	}

	var t timeline
	t.clock, t.sent, t.now, t.date = clock, sent, now, date.value
	cached := age.value != "" && isPositive(age.value)
	var r Reading
	if len(fields) == 0 && !cached && usual.read(&t, &r) {
		return Signals{Readings: append(buf[:0], r)}
	}
	fields = usual.addTo(fields)
	if len(fields) == 0 {
		return Signals{Readings: buf[:0]}
	}
	return interpret(fields, &t, cached, buf)
}

func isPositive(count string) bool {
	n, _ := parseCount(count)
	return n > 0
}

// interpret reads the values of fields, which are in the order of their roles.
func interpret(fields []field, t *timeline, cached bool, buf []Reading) Signals {
	if cached {
		t.date = "" // it tells when the response was made, not what time it is
	}
	var s Signals
	var w waits
	qs := make(quotas, 0, MaxReadings)
	for i := range fields {
		switch f := &fields[i]; {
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
	s.Readings, s.Reset = qs.report(t, buf[:0])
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

// insert adds a header to fields, if it is relevant, in the order they must be
// read in. Short names come first within a role, so that no flood of headers
// can push Retry-After out.
func insert(fields []field, key string, lines []string) []field {
	var n name
	if n.parse(key); n.role == unrelated {
		return fields
	}
	i := len(fields)
	for i > 0 && !fields[i-1].precedes(n.role, key) {
		i--
	}
	if i == maxFields {
		return fields
	}
	fields = append(fields[:min(len(fields), maxFields-1)], field{})
	copy(fields[i+1:], fields[i:])
	f := &fields[i]
	f.name, f.key, f.lines = n, key, bounded(lines)
	return fields
}

func (f *field) precedes(r role, key string) bool {
	switch {
	case f.role != r:
		return f.role < r
	case len(f.key) != len(key):
		return len(f.key) < len(key)
	}
	return f.key < key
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
		m := t.local(parseMoment(text, f.tick(), t))
		m.after = max(m.after, 0)
		longest := &w.coarse
		if m.grain < time.Second {
			longest = &w.fine
		}
		if m.stated() && (!longest.stated() || m.after > longest.after) {
			*longest = m
		}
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
