// Package verdict reads what a response's body says about limits.
//
// A body is parsed, and a code counts only in a place where some family of APIs
// puts its own, so words in echoed input or stored data are no signal. Prose can
// qualify a refusal that a code or a status has shown. The few messages that
// stand in for a code are matched from their first letter.
package verdict

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

// MaxBody is the longest body that is read, before and after decompression.
const MaxBody = 64 << 10

// A Kind is what a response says became of its request.
type Kind int8

// The values of Kind. Where the parts of a body disagree, the greater wins.
const (
	None        Kind = iota
	Throttled        // a limit turned it away before any work was done
	Overloaded       // likewise, but the server is busy whatever our pace
	Interrupted      // it met a limit, perhaps after some of the work was done
	Spent            // a quota of a day or longer turned it away
	Incurable        // no wait will get it admitted
	Served           // it ran, and there is data beside the errors
)

// A Topic is what an error's prose is about.
type Topic int8

// The values of Topic.
const (
	Silent Topic = iota // there is no body, or it could not be read
	Other
	Limits
	Access
)

// A Verdict is everything that one body says.
type Verdict struct {
	Kind      Kind
	Begun     bool          // some of the work may have been done, whatever else is said
	Topic     Topic         // of a 403 only
	Secondary bool          // the limit is GitHub's secondary one
	Wait      time.Duration // 0 if none is named
	Bucket    Bucket
}

// A Bucket is a quota of points that refills steadily.
type Bucket struct {
	Size      int64 // 0 if none is reported
	Available int64
	FullIn    time.Duration
}

// Reading returns b, as reported at now, in the form that headers are read into.
func (b Bucket) Reading(now mono.Time) dialect.Reading {
	return dialect.Reading{
		Name: "throttleStatus", Unit: "points", Limit: b.Size, Remaining: b.Available,
		Reset: now.Add(b.FullIn), Grain: time.Millisecond, Refills: true,
	}
}

// Read interprets the body of resp, which it takes from r. It waits for no more
// than one document. One that is malformed, cut short or longer than MaxBody
// gives no Kind. graphQL is whether the request was GraphQL, since other answers
// have members named data and errors too.
func Read(resp *http.Response, r io.Reader, graphQL bool) Verdict {
	body, err := open(r, first(resp.Header, "Content-Encoding"))
	if err != nil {
		return Verdict{}
	}
	opening, err := skipSpace(body)
	if err != nil {
		return Verdict{}
	}
	isJSON := opening == '{' || opening == '['
	f := findings{graphQL: graphQL}
	switch {
	case resp.StatusCode < http.StatusBadRequest:
		if isJSON {
			f.readSuccess(firstValue(body))
		}
		f.weighProgress(resp.StatusCode)
		return f.Verdict
	case isJSON:
		f.readEach(envelopes(firstValue(body)), (*findings).readEnvelope)
	case resp.StatusCode == http.StatusForbidden:
		// Failing a code, the words of a page or of plain text give the topic.
		text, _ := io.ReadAll(io.LimitReader(body, maxProse)) // what has come is enough
		f.readXML(bytes.NewReader(text))
		if len(f.prose) == 0 {
			f.prose = []string{string(text)}
		}
	case opening == '<':
		f.readXML(body)
	}
	return f.verdict(resp)
}

// open returns the first MaxBody bytes of r, decompressed.
func open(r io.Reader, encoding string) (*bufio.Reader, error) {
	r = io.LimitReader(r, MaxBody)
	var err error
	switch strings.ToLower(encoding) {
	case "", "identity":
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(r)
	case "deflate":
		r, err = zlib.NewReader(r)
	default:
		err = errors.ErrUnsupported
	}
	return bufio.NewReader(io.LimitReader(r, MaxBody)), err
}

// skipSpace returns the first byte after white space and any byte order mark,
// and leaves it unread.
func skipSpace(r *bufio.Reader) (byte, error) {
	for {
		c, err := r.ReadByte()
		if err != nil {
			return 0, err
		}
		if strings.IndexByte(" \t\r\n\ufeff", c) < 0 {
			return c, r.UnreadByte()
		}
	}
}

// findings is what has been gathered from a body so far.
type findings struct {
	Verdict
	graphQL bool
	prose   []string // the errors' own messages
	quotas  []string // the names of the quotas that were exceeded

	mayHaveBegun bool // a sign too weak to outweigh a 429
}

func (f *findings) note(k Kind) { f.Kind = max(f.Kind, k) }

// noteResults records that there are results beside the errors. Outside GraphQL
// they may only describe the error, so the rest of the response still counts.
func (f *findings) noteResults() {
	f.Begun = true
	if f.graphQL {
		f.note(Served)
	}
}

// noteWait keeps the longest wait. An absurd one is cut short of overflowing.
func (f *findings) noteWait(seconds float64) {
	if seconds > 0 {
		f.Wait = max(f.Wait, duration(seconds))
	}
}

func duration(seconds float64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(seconds, century) * float64(time.Second))
}

// verdict weighs the findings against the status and the prose.
func (f *findings) verdict(resp *http.Response) Verdict {
	status, prose := resp.StatusCode, strings.Join(f.prose, "\n")
	f.note(awsHeaderKind(resp.Header, prose))
	f.weighProgress(status)
	if f.Kind == Throttled || f.Kind == None && status == http.StatusTooManyRequests {
		f.note(lasting(prose, f.quotas))
	}
	if status == http.StatusForbidden {
		f.Topic = topicOf(prose)
	}
	return f.Verdict
}

// weighProgress settles whether a limit was met before any of the work was done.
func (f *findings) weighProgress(status int) {
	inDoubt := f.mayHaveBegun || f.Kind == Interrupted || failedMidway(status)
	f.Begun = f.Begun || inDoubt && status != http.StatusTooManyRequests
	switch {
	case f.Begun && f.Kind != None && f.Kind <= Spent:
		f.Kind = Interrupted
	case f.Kind == Interrupted:
		f.Kind = Throttled
	}
}

// failedMidway reports whether a status tells of a failure rather than of a
// request turned away. The limit may then be one that the server itself met.
func failedMidway(status int) bool {
	return status == http.StatusInternalServerError || status == http.StatusBadGateway || status == http.StatusGatewayTimeout
}
