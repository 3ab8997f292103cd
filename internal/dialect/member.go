package dialect

import (
	"cmp"
	"strings"
	"time"
)

// members walks the comma-separated members of a header's lines.
type members struct {
	lines []string
	rest  string // of the current line
	text  string // the current member
	line  int    // its line, from 1
	index int    // its place among the members, from 1
}

func (m *members) next() bool {
	for m.rest == "" {
		if m.line == len(m.lines) {
			return false
		}
		m.rest = m.lines[m.line]
		m.line++
	}
	text, rest := cut(m.rest, ',')
	if isWeekday(text) { // the comma belongs to a date
		_, rest = cut(rest, ',')
		text = trim(strings.TrimSuffix(m.rest[:len(m.rest)-len(rest)], ","))
	}
	m.text, m.rest = text, rest
	m.index++
	return m.index <= maxMembers
}

func isWeekday(s string) bool {
	switch s {
	case "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun",
		"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday":
		return true
	}
	return false
}

// cut splits s at the first sep outside quotes, and trims the first part.
// An unterminated string swallows the rest, which then parses as nothing.
func cut(s string, sep byte) (before, after string) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == sep && !quoted:
			return trim(s[:i]), s[i+1:]
		}
	}
	return trim(s), ""
}

func trim(s string) string { return strings.TrimSpace(s) }

func unquote(s string) string {
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return s[1 : len(s)-1]
	}
	return s
}

// parse reads one member of a list: items and parameters between semicolons.
func (q *quota) parse(list *members, t *timeline) {
	for rest, first := list.text, true; rest != ""; first = false {
		var item string
		item, rest = cut(rest, ';')
		key, value := cut(item, '=')
		if value == "" {
			q.parseItem(item, first)
			continue
		}
		if first { // "limit=20, remaining=3": the members of a line make one quota
			q.index = list.line
		}
		q.parseParam(strings.ToLower(key), unquote(trim(value)), t)
	}
	// A proposed revision of the IETF draft renames t to w.
	if q.named && q.from.role == roleLimit && !q.reset.stated() && q.window > 0 {
		q.reset, q.window = moment{after: q.window, grain: time.Second}, 0
	}
}

func (q *quota) parseItem(item string, first bool) {
	_, rest := digits(item)
	amount := item[:len(item)-len(rest)]
	switch {
	case amount == "":
		// Hugging Face puts the algorithm's name before the policy's.
		if first || q.named && strings.HasPrefix(item, `"`) {
			q.slot, q.named = slot{label: unquote(item)}, true
		}
	case !first:
	case strings.HasPrefix(rest, ":"): // Riot's "20:1"
		q.slot, q.window = slot{label: rest}, parseWindow(rest[1:], time.Second)
		if q.window > 0 {
			q.setAmount(q.from.role, amount)
		}
	case strings.HasPrefix(rest, "/") && q.from.has(saysRate): // "100/min"
		q.window = parseWindow(rest[1:], time.Second)
		q.setAmount(q.from.role, amount)
	case strings.HasPrefix(rest, "/"): // Shopify's leaky bucket
		q.refills = q.setUsage(item)
	default:
		q.setAmount(q.from.role, item)
	}
}

// setAmount takes a number whose meaning is in the header's name, and reports
// whether s was one.
func (q *quota) setAmount(r role, s string) bool {
	n, ok := parseCount(s)
	switch {
	case !ok:
	case r == roleRemaining:
		q.setRemaining(n)
	case r == roleUsed:
		q.used = max(q.used, n)
	default:
		q.limit, q.zeroLimit = cmp.Or(q.limit, n), n == 0
	}
	return ok
}

func (q *quota) setRemaining(n int64) {
	if n != unknown && (q.remaining == unknown || n < q.remaining) {
		q.remaining = n
	}
}

// setUsage takes "used/limit", and reports whether s was that.
func (q *quota) setUsage(s string) bool {
	s, _, _ = strings.Cut(s, "(") // Salesforce adds "(appName=...)"
	before, after, _ := strings.Cut(s, "/")
	used, ok := parseCount(trim(before))
	limit, _ := parseCount(trim(after))
	if !ok || limit == 0 || q.from.role == roleRemaining || q.used != unknown && limit-used >= q.limit-q.used {
		return false
	}
	q.used, q.limit = used, limit
	return true
}

func (q *quota) parseParam(key, value string, t *timeline) {
	n, ok := parseCount(value)
	switch key {
	case "r", "a", "remaining":
		if ok {
			q.remaining = n
		}
	case "q", "limit", "total":
		q.limit = cmp.Or(n, q.limit)
	case "t", "reset", "resets":
		q.reset = parseMoment(value, time.Second, t)
	case "w", "window":
		q.window = parseWindow(value, time.Second)
	case "qu":
		if q.unit = strings.ToLower(value); q.unit == "requests" || q.unit == "request" {
			q.unit = ""
		}
	default:
		if strings.HasSuffix(key, "usage") && q.setUsage(value) { // Salesforce
			q.slot, q.named = slot{label: key}, true
		}
	}
}
