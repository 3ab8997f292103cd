package politeconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// A node is a key or a value. It is never an alias, but what one stands for.
type node struct {
	*yaml.Node
	setting string // the one that it is a value of, for errors
}

// An entry is a key with its value.
type entry struct{ key, value node }

func (e entry) is(name string) bool { return fold(e.key.Value) == fold(name) }

// fold drops the letter case and separators by which one name may be spelled.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if isBlank(c) || c == '_' || c == '.' || unicode.Is(unicode.Dash, c) {
			return -1
		}
		return unicode.ToLower(c)
	}, name)
}

func verbatim(name string) string { return name }

// isBlank includes the invisible marks that come along with a paste.
func isBlank(c rune) bool { return unicode.IsSpace(c) || unicode.Is(unicode.Cf, c) }

func (n node) child(i int) node {
	c := n.Content[i]
	if c.Kind == yaml.AliasNode {
		c = c.Alias
	}
	return node{c, n.setting}
}

// text is n's value if it is a scalar, and empty otherwise.
func (n node) text() string { return strings.TrimFunc(n.Value, isBlank) }

func (n node) isNull() bool {
	return n.Kind == yaml.ScalarNode && (n.Tag == "!!null" || n.text() == "")
}

// says reports whether n is one of words.
func (n node) says(words ...string) bool {
	text := fold(n.Value)
	for _, word := range words {
		if text == fold(word) {
			return true
		}
	}
	return false
}

// items returns the values of a list, of which n may be the only one.
func (n node) items() []node {
	if n.Kind != yaml.SequenceNode {
		return []node{n}
	}
	items := make([]node, len(n.Content))
	for i := range items {
		items[i] = n.child(i)
	}
	return items
}

// settings returns the entries of a mapping whose keys are names of settings.
func (n node) settings() ([]entry, error) { return n.entries(fold) }

// entries returns the entries of a mapping, followed by those that it merges in
// with "<<" and does not override. Keys with one identity are the same key.
func (n node) entries(identity func(string) string) ([]entry, error) {
	if n.isNull() {
		return nil, nil
	}
	if n.Kind != yaml.MappingNode {
		// A lone value is not quoted: it may be all of some other file.
		return nil, n.errorf(`expected keys with values, as in "key: value", with a space after the colon`)
	}
	var entries, merged []entry
	lines := make(map[string]int)
	for i := 0; i < len(n.Content); i += 2 {
		e := entry{n.child(i), n.child(i + 1)}
		if e.key.Kind != yaml.ScalarNode {
			return nil, e.key.errorf(`a key must be text; one such as "[::1]:8443" needs quotes`)
		}
		if line, seen := lines[identity(e.key.Value)]; seen {
			return nil, e.key.errorf("%s is a duplicate of the key on line %d; keep one", e.key.quotedKey(), line)
		}
		lines[identity(e.key.Value)] = e.key.Line
		if e.key.Tag != "!!merge" {
			entries = append(entries, e)
			continue
		}
		for _, source := range e.value.items() {
			more, err := source.entries(identity)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	for _, e := range merged {
		if _, seen := lines[identity(e.key.Value)]; !seen {
			lines[identity(e.key.Value)] = e.key.Line
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func (n node) errorf(format string, args ...any) error {
	place := fmt.Sprintf("line %d", n.Line)
	if n.setting != "" {
		place += ": " + n.setting
	}
	return fmt.Errorf("%s: %w", place, fmt.Errorf(format, args...))
}

// isNot returns the error for a value of the wrong form.
func (n node) isNot(expected string) error {
	return n.errorf("%s is not %s", n.quotedValue(), expected)
}

// No setting holds a secret, but one may be pasted in the wrong place. Tokens
// and URLs are told from mistyped settings by their length and their marks.
var (
	secretMark = regexp.MustCompile(`[@?=:]|[\w+-]{14}|(?i:bearer|basic) |(?s:.){81}`)
	plainKey   = regexp.MustCompile(`^[\pL_. /{}*$-]{0,32}\d{0,2}$`)
	hostName   = regexp.MustCompile(`^[a-z\d*-]{1,24}(\.[a-z\d-]{1,24}){1,6}(:\d{1,5})?$`)
)

func (n node) mayBeSecret() bool { return secretMark.MatchString(n.text()) }

func (n node) quotedValue() string {
	switch {
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.mayBeSecret():
		return "the value"
	}
	return strconv.Quote(n.text())
}

func (n node) quotedKey() string {
	if n.mayBeSecret() && !plainKey.MatchString(n.text()) && !hostName.MatchString(n.text()) {
		return "this key"
	}
	return strconv.Quote(n.text())
}
