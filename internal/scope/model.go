package scope

import "bytes"

// ModelIn returns the string under the key "model" of the JSON object that
// start begins, as it is spelled there. If it finds none, more reports whether
// the rest of the object might have one.
//
// encoding/json would check and copy every message on the way to the key, and
// cannot be given a body that is cut short.
func ModelIn(start []byte) (name []byte, more bool) {
	var text []byte // the latest string
	depth, isModel := 0, false
	for i := 0; i < len(start); i++ {
		switch start[i] {
		case ' ', '\t', '\r', '\n':
			continue
		case ':':
			isModel = depth == 1 && string(text) == "model"
			continue
		case '{':
			depth++
		case '[':
			if depth > 0 {
				depth++
			}
		case '}', ']':
			depth--
		case '"':
			length := stringLength(start[i+1:])
			if length < 0 {
				return nil, depth > 0
			}
			text = start[i+1:][:length]
			i += length + 1
			if isModel {
				return text, false
			}
		}
		if depth <= 0 || isModel {
			return nil, false
		}
	}
	return nil, true
}

// stringLength returns the offset of the quote that ends a JSON string, or -1.
func stringLength(rest []byte) int {
	for from := 0; ; {
		next := bytes.IndexByte(rest[from:], '"')
		if next < 0 {
			return -1
		}
		quote := from + next
		backslashes := quote - len(bytes.TrimRight(rest[:quote], `\`))
		if backslashes%2 == 0 {
			return quote
		}
		from = quote + 1
	}
}
