package scope

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// ModelIn returns the string under the key "model" of the JSON object that start
// begins. It is left as it is spelled there, since names in a store depend on that.
// If there is none, more reports whether the rest of the object might have one.
func ModelIn(start []byte) (name string, more bool) {
	dec := json.NewDecoder(bytes.NewReader(start))
	if open, err := dec.Token(); open != json.Delim('{') {
		return "", errors.Is(err, io.EOF)
	}
	for {
		key, err := dec.Token()
		if key == json.Delim('}') {
			return "", false
		}
		var value json.RawMessage
		if err == nil {
			err = dec.Decode(&value)
		}
		switch {
		case err != nil:
			return "", errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		case key != "model":
		case value[0] == '"':
			return string(value[1 : len(value)-1]), false
		default:
			return "", false
		}
	}
}
