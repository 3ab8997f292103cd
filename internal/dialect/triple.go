package dialect

import (
	"strings"
	"time"
)

// A triple is the headers that most APIs send on every response: a limit, a
// remainder and a reset, each one whole number. When they are all there is, it
// gives the same Reading as the general reader, for a third of the work.
type triple struct {
	limit, remaining, reset tripleField
}

type tripleField struct {
	key   string
	lines []string
}

// take keeps a header if it is one of the three, and reports whether it did.
func (t *triple) take(key string, lines []string) bool {
	var f *tripleField
	switch strings.TrimPrefix(key, "X-") {
	case "Ratelimit-Limit":
		f = &t.limit
	case "Ratelimit-Remaining":
		f = &t.remaining
	case "Ratelimit-Reset":
		f = &t.reset
	default:
		return false
	}
	if f.key != "" {
		return false // it has come both with and without the prefix
	}
	f.key, f.lines = key, lines
	return true
}

// read fills in a zero r, and reports false if the headers need the general reader.
func (t *triple) read(line *timeline, r *Reading) bool {
	limit, hasLimit := t.limit.number()
	remaining, hasRemaining := t.remaining.number()
	reset, hasReset := t.reset.number()
	if !hasLimit || !hasRemaining || !hasReset || limit == 0 {
		return false
	}
	if prefix := t.limit.key[0]; t.remaining.key[0] != prefix || t.reset.key[0] != prefix {
		return false
	}
	r.Name, r.Limit, r.Remaining = t.remaining.key, limit, remaining
	if m := line.local(numericMoment(reset, 0, time.Second, time.Second, line)); m.stated() {
		r.Reset, r.Grain = line.now.Add(m.after), m.grain
	}
	return true
}

// number returns the field's value, if that is digits alone and sure to fit.
func (f *tripleField) number() (n int64, ok bool) {
	const maxDigits = 18
	if len(f.lines) != 1 || len(f.lines[0]) == 0 || len(f.lines[0]) > maxDigits {
		return 0, false
	}
	for _, c := range []byte(f.lines[0]) {
		digit := c - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + int64(digit)
	}
	return n, true
}

// addTo hands the headers over to the general reader.
func (t *triple) addTo(fields []field) []field {
	for _, f := range [...]*tripleField{&t.limit, &t.remaining, &t.reset} {
		if f.key != "" {
			fields = insert(fields, f.key, f.lines)
		}
	}
	return fields
}
