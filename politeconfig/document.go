package politeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits that Parse documents.
const (
	maxBytes  = 256 << 10
	maxDepth  = 16
	maxValues = 50_000
	maxRoutes = 500 // http.ServeMux may compare each with every other
)

var (
	errEmpty   = errors.New("the text is empty, or has only comments; write {} for no settings")
	errTooDeep = fmt.Errorf("the nesting is more than %d levels deep", maxDepth)
)

// readDocument returns the one document in text, known to be within the limits.
func readDocument(text []byte) (node, error) {
	if len(text) > maxBytes {
		return node{}, fmt.Errorf("the text is %d bytes long, and the most is %d", len(text), maxBytes)
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if len(bytes.TrimSpace(text)) == 0 {
		return node{}, errEmpty // the library would complain of a tab
	}
	if json.Valid(text) {
		text = jsonToken.ReplaceAllFunc(text, respell)
	}

	root := node{Node: &yaml.Node{Kind: yaml.ScalarNode}}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return node{}, syntaxError(err)
		}
		next := node{Node: document.Content[0]}
		switch {
		case next.isNull():
		case root.isNull():
			root = next
		default:
			return node{}, next.errorf("a second document begins here; remove the --- before it")
		}
	}
	if root.isNull() {
		return node{}, errEmpty
	}
	_, err := root.size()
	return root, err
}

// jsonToken matches the parts of valid JSON that the YAML library may reject: a
// string, with its colon if it is a key, and a tab.
var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?|\t`)

// respell writes a jsonToken as YAML has it, on as many lines. The library knows
// neither \/ nor surrogate pairs, and wants a colon on the line of its key.
func respell(token []byte) []byte {
	end := bytes.LastIndexByte(token, '"') + 1
	var text string
	if json.Unmarshal(token[:end], &text) != nil {
		return []byte(" ") // the tab
	}
	spelled := strconv.AppendQuote(nil, text)
	if gap, isKey := bytes.CutSuffix(token[end:], []byte(":")); isKey {
		spelled = append(spelled, ':')
		spelled = append(spelled, bytes.ReplaceAll(gap, []byte("\t"), nil)...)
	}
	return spelled
}

// syntaxError adds the usual remedy to the library's error. The line that it
// gives is at times the one before, or where the enclosing block begins.
func syntaxError(err error) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	remedy := ""
	switch {
	case strings.Contains(cause, "exceeded max depth"):
		return errTooDeep
	case strings.Contains(cause, "unknown anchor"): // which it would quote
		return errors.New("an alias has no anchor before it; text that starts with * needs quotes")
	case strings.Contains(cause, "expected alphabetic or numeric"):
		remedy = `; a host such as "*.example.com" needs quotes`
	case strings.Contains(cause, "cannot start any token"), strings.Contains(cause, "tab character"):
		remedy = "; indent with spaces, not tabs, and put text that starts with @, % or ` in quotes"
	case strings.Contains(cause, "mapping values are not allowed"):
		remedy = "; look there and just above for wrong indentation, a // comment, a no-break space or a space in header:NAME"
	case strings.Contains(cause, "did not find expected"):
		remedy = "; check the indentation, commas and brackets from there on, and inside brackets put a pattern with {braces} in quotes"
	case strings.Contains(cause, "UTF-8"), strings.Contains(cause, "control characters"):
		remedy = "; save the file as UTF-8 text"
	}
	return fmt.Errorf("not YAML or JSON: %s%s", cause, remedy)
}

// size counts the keys and values in n with its aliases expanded, and stops as
// soon as there are too many or they lie too deep, as in an alias to itself.
func (n node) size() (int, error) {
	count := 0
	var walk func(n node, depth int) error
	walk = func(n node, depth int) error {
		count++
		switch {
		case count > maxValues:
			return n.errorf("with aliases expanded, there are more than %d keys and values", maxValues)
		case depth >= maxDepth && n.Kind != yaml.ScalarNode:
			return n.errorf("%w", errTooDeep)
		case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" && n.Tag != "!!merge":
			return n.errorf("a tag such as !include or !env is not understood; write the value itself")
		}
		for i := range n.Content {
			if err := walk(n.child(i), depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	err := walk(n, 0)
	return count, err
}
