package verdict

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
)

// firstValue returns the JSON value in r, or nil if it is malformed or more has
// come after it.
func firstValue(r io.Reader) []byte {
	var value json.RawMessage
	dec := json.NewDecoder(r)
	if dec.Decode(&value) != nil {
		return nil
	}
	if rest, _ := io.ReadAll(dec.Buffered()); len(bytes.TrimSpace(rest)) > 0 {
		return nil
	}
	return value
}

// unmarshal fills in what fits v, and reports whether data is JSON at all.
func unmarshal[T any](data []byte, v *T) bool {
	err := json.Unmarshal(data, v)
	_, misfit := errors.AsType[*json.UnmarshalTypeError](err)
	return err == nil || misfit
}

// A scalar is a string or a number, as text. Vendors send either for one field.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[', 'n':
	default:
		*s = scalar(data)
	}
	return nil
}

// number returns 0 for anything but a plain decimal.
func (s scalar) number() float64 {
	var n json.Number
	if json.Unmarshal([]byte(s), &n) != nil {
		return 0
	}
	value, _ := strconv.ParseFloat(string(n), 64) // out of range is infinite, which is meant
	return value
}

// maxItems bounds a list, each of whose items takes hundreds of bytes in memory
// and may take two in a body.
const maxItems = 64

// A list is the start of an array. Anything else leaves it empty.
type list[T any] struct {
	items []T
	cut   bool // there were more
}

func (l *list[T]) UnmarshalJSON(data []byte) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, _ := dec.Token(); open != json.Delim('[') {
		return nil
	}
	for dec.More() && len(l.items) < maxItems {
		var item T
		_ = dec.Decode(&item) // data is valid, so this is only a member that does not fit
		l.items = append(l.items, item)
	}
	l.cut = dec.More()
	return nil
}

// A cause holds the members that describe an error, at whatever level of a body.
type cause struct {
	Code      scalar
	ErrorCode string
	SnakeCode scalar `json:"error_code"`
	Type      string
	AWSType   string `json:"__type"`

	Message, Msg, Detail, Title, Description, Reason string
	Documentation                                    string `json:"documentation_url"`

	waits
}

type waits struct {
	RetryAfter     scalar `json:"retry_after"`
	RetryAfterMS   scalar `json:"retry_after_ms"`
	RetryInSeconds scalar `json:"retry_in_seconds"`
	RetryAfterSecs scalar `json:"retry_after_seconds"`

	Camel        scalar `json:"retryAfter"`
	CamelMS      scalar `json:"retryAfterMs"`
	CamelSeconds scalar `json:"retryAfterSeconds"`
}

// An envelope is the top level of a body.
type envelope struct {
	cause
	answer
	OK            *bool
	Error         json.RawMessage
	Parameters    waits // Telegram's
	ErrorMessages []string
}

// envelopes parses a body that is an object, or a list of them.
func envelopes(body []byte) []envelope {
	if !bytes.HasPrefix(body, []byte("[")) {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	var batch list[envelope]
	if !unmarshal(body, &batch) || batch.cut {
		return nil
	}
	return batch.items
}

// readSuccess reads a 200, in which only GraphQL and Slack put refusals.
func (f *findings) readSuccess(body []byte) {
	has := func(member string) bool { return bytes.Contains(body, []byte(member)) }
	if !has(`"error`) && !has(`"throttleStatus"`) {
		return // most successes are not worth parsing
	}
	f.readEach(envelopes(body), func(f *findings, e *envelope) {
		if f.graphQL {
			f.readAnswer(&e.answer)
		}
		var code string
		if e.OK != nil && !*e.OK && unmarshal(e.Error, &code) && codeKind(code) == Throttled {
			f.note(Throttled)
			f.readWaits(e.waits)
		}
	})
}

// readEach reads the members of a batch. Unless all were turned away, some ran.
func (f *findings) readEach(batch []envelope, read func(*findings, *envelope)) {
	var greatest Kind
	someRan, someData := false, false
	for i := range batch {
		f.Kind = None
		read(f, &batch[i])
		greatest, someRan = max(greatest, f.Kind), someRan || f.Kind == None
		someData = someData || len(batch) > 1 && hasMembers(batch[i].Data)
	}
	f.Kind = greatest
	if someData || someRan && greatest != None {
		f.noteResults()
	}
}

func (f *findings) readEnvelope(e *envelope) {
	f.readCause(&e.cause)
	f.note(problemKind(e.Type))
	f.readWaits(e.Parameters)
	f.prose = append(f.prose, e.ErrorMessages...)
	f.readError(e.Error)
	f.readAnswer(&e.answer)
}

// readError reads the "error" member, which is a code, a message or an object.
func (f *findings) readError(member json.RawMessage) {
	var text string
	if json.Unmarshal(member, &text) == nil {
		f.note(codeKind(text))
		f.prose = append(f.prose, text)
		return
	}
	var e struct {
		cause
		Errors  list[cause]
		Details json.RawMessage
	}
	if !unmarshal(member, &e) {
		return
	}
	f.readCause(&e.cause)
	f.note(codeKind(e.Type))
	f.note(metaKind(e.Type, e.Code))
	f.readReasons(e.Errors.items)
	f.readDetails(e.Details)
}

// readCause leaves out Type, which at the top level may well be the input's.
func (f *findings) readCause(c *cause) {
	f.note(max(codeKind(string(c.Code)), codeKind(string(c.SnakeCode)), codeKind(c.ErrorCode)))
	f.note(max(awsKind(string(c.Code), c.Message), awsKind(c.AWSType, c.Message)))
	f.note(salesforceKind(c.ErrorCode, c.Message))
	f.readRemarks(c)
}

// readRemarks reads all of a cause but its codes.
func (f *findings) readRemarks(c *cause) {
	if isSecondary(c.Message, c.Documentation) {
		f.note(Throttled)
		f.Secondary = true
	}
	f.readWaits(c.waits)
	for _, text := range [...]string{c.Message, c.Msg, c.Detail, c.Title, c.Description, c.Reason} {
		if text = strings.TrimSpace(text); text != "" {
			f.prose = append(f.prose, text)
		}
	}
}

func (f *findings) readWaits(w waits) {
	const (
		firstUnixSecond, lastUnixMilli = 1e9, 1e13
		longestCamel                   = 120 // more is as likely to be in milliseconds
	)
	if n := w.RetryAfter.number(); n < firstUnixSecond || n > lastUnixMilli {
		f.noteWait(n)
	}
	if n := w.Camel.number(); n <= longestCamel {
		f.noteWait(n)
	}
	f.noteWait(max(w.RetryAfterMS.number(), w.CamelMS.number()) / 1000)
	f.noteWait(max(w.RetryInSeconds.number(), w.RetryAfterSecs.number(), w.CamelSeconds.number()))
}
