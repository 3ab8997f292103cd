package ratetext

import (
	"strings"
	"unicode"
)

// InUnit reports whether c may be part of the name of a unit.
func InUnit(c rune) bool {
	return unicode.IsLetter(c) || unicode.IsDigit(c) || c == '-' || c == '_'
}

// Unit returns the one spelling under which a unit is counted, so that a
// rate, a cost and a header agree. Requests are "".
func Unit(unit string) string {
	switch unit = strings.ToLower(strings.TrimSpace(unit)); unit {
	case "r", "req", "reqs", "request", "requests", "call", "calls", "query", "queries", "hit", "hits", "times":
		return ""
	case "token":
		return "tokens"
	}
	return unit
}
