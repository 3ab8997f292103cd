package ratetext

import (
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode"
)

// A scanner takes words and numbers, as people type them, off the front
// of a rate's text.
type scanner struct {
	rest string // never starts with a space
}

func newScanner(text string) *scanner {
	text = strings.Map(func(c rune) rune {
		switch {
		case unicode.Is(unicode.Cf, c): // invisible, and comes along with a paste
			return -1
		case c == '’':
			return '\''
		}
		return c
	}, text)
	text = strings.Join(strings.Fields(text), " ")
	// Some readers of environment files leave a value's quotes on.
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		text = strings.TrimSpace(text[1 : n-1])
	}
	return &scanner{text}
}

func (s *scanner) skip(n int) { s.rest = strings.TrimPrefix(s.rest[n:], " ") }

func (s *scanner) span(in func(rune) bool) int {
	return len(s.rest) - len(strings.TrimLeftFunc(s.rest, in))
}

// peek returns the leading run of runes that are in a class, in lower case.
func (s *scanner) peek(in func(rune) bool) string {
	return strings.ToLower(s.rest[:s.span(in)])
}

// take consumes what peek returns.
func (s *scanner) take(in func(rune) bool) string {
	run := s.peek(in)
	s.skip(s.span(in))
	return run
}

// word consumes the next word if it is one of words. A digit ends a word, as
// in "burst20".
func (s *scanner) word(words ...string) bool {
	inWord := func(c rune) bool { return InUnit(c) && !unicode.IsDigit(c) }
	return slices.Contains(words, s.peek(inWord)) && s.take(inWord) != ""
}

// symbol consumes the next byte if it is one of set.
func (s *scanner) symbol(set string) bool {
	if s.rest == "" || strings.IndexByte(set, s.rest[0]) < 0 {
		return false
	}
	s.skip(1)
	return true
}

// quoted consumes text in double quotes and returns it as written.
func (s *scanner) quoted() (string, bool) {
	inner, opened := strings.CutPrefix(s.rest, `"`)
	inner, _, closed := strings.Cut(inner, `"`)
	if !opened || !closed {
		return "", false
	}
	s.skip(len(inner) + len(`""`))
	return inner, true
}

func (s *scanner) digitAt(i int) bool {
	return i < len(s.rest) && '0' <= s.rest[i] && s.rest[i] <= '9'
}

func (s *scanner) atNumber() bool {
	return s.digitAt(0) || s.digitAt(1) && s.rest[0] == '.'
}

// number consumes an exact decimal number. It must follow atNumber.
func (s *scanner) number() (*big.Rat, error) {
	const groupMarks = ",_' "
	end := 0
	for s.digitAt(end) || s.digitAt(end+1) && strings.IndexByte("."+groupMarks, s.rest[end]) >= 0 {
		end++
	}
	text := s.rest[:end]
	if s.digitAt(end+1) && strings.IndexByte("eExX", s.rest[end]) >= 0 {
		// The rest of "1e3" would otherwise pass for a unit.
		return nil, fmt.Errorf("%q is not a plain number; write its digits out", s.peek(InUnit))
	}
	s.skip(end)

	whole, fraction, _ := strings.Cut(text, ".")
	groups := strings.FieldsFunc(whole, func(c rune) bool { return strings.ContainsRune(groupMarks, c) })
	leadsThousands := len(groups) > 0 && len(groups[0]) <= 3 && whole[0] != '0'
	switch {
	case strings.ContainsAny(fraction, "."+groupMarks),
		len(groups) > 1 && (!leadsThousands || slices.ContainsFunc(groups[1:], func(g string) bool { return len(g) != 3 })):
		return nil, fmt.Errorf("%q is ambiguous; write decimals with a point, as in 1.5, and thousands as 1500 or 1,500", text)
	case len(groups) == 1 && leadsThousands && len(fraction) == 3:
		return nil, fmt.Errorf("%q is ambiguous; write %s%s for thousands, or %s0 for decimals", text, whole, fraction, text)
	}
	n, _ := new(big.Rat).SetString("0" + strings.Join(groups, "") + "." + fraction) // only digits are left
	return n, nil
}
