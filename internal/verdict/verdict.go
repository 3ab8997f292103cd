// Package verdict reads what a response says became of its request: which limit
// it met, if any, and whether work may have been done all the same.
//
// The two are judged apart. A limit is known by a code from the table in
// signs.go, which counts only in a place where some family of APIs puts its own,
// so words in echoed input or stored data are no signal. Prose can qualify a
// refusal that a code or a status has shown.
//
// For work, the burden of proof is on the response. It is clear of it only if the
// body was read whole and is nothing but an account of an error (work.go), and
// either the status is itself a refusal or the code came under the status that
// its family gives it. Only a body that shows no sign of being data, such as a
// proxy's page, leaves a 429 to speak for itself.
package verdict

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

// A Kind is what a response says its request met.
type Kind int8

// The values of Kind. Where the parts of a response disagree, the greater wins.
const (
	None       Kind = iota
	Throttled       // a limit on our pace
	Overloaded      // a server that is busy whatever our pace
	Locked          // one object that is busy for a moment
	Spent           // a quota of a day or longer
	Incurable       // an obstacle that no retry will get past
	Served          // it ran, and there is data beside the errors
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

// A Verdict is everything that one response says.
type Verdict struct {
	Kind      Kind
	Begun     bool          // some of the work may have been done, whatever else is said
	Unended   bool          // it is a text that may refuse, and only its start was read; see [TextShowsWork]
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

// Read returns the verdict on resp, whose body it takes from r. r must end in
// io.EOF only where the body does. graphQL is whether the request was GraphQL,
// since other answers have members named data and errors too.
func Read(resp *http.Response, r io.Reader, graphQL bool) Verdict {
	f := findings{status: resp.StatusCode, graphQL: graphQL}
	b := readBody(resp, r)
	switch b.format {
	case unknown:
		f.Begun = true
	case opaque:
		f.Begun, f.Unended = graphQL || !refuses(f.status), mediaType(resp) == "text/plain"
	case words:
		f.readWords(b.text)
		f.Unended = mayRefuse(f.status)
	case inJSON:
		f.readJSON(b.root)
	case inXML:
		f.readXML(b.root)
	}
	v := f.verdict(resp.Header)
	// Most responses cannot be refusals, and are not kept waiting for their end.
	if b.root.isContainer() && !v.Begun && (v.Kind != None || mayRefuse(f.status)) {
		v.Begun = f.showsWork(b.root) || !b.ends()
	}
	return v
}

// TextShowsWork reads to its end a body whose verdict was Unended, and reports whether
// it tells of work, or might have in a part that did not come. [Read] leaves that
// out, since a refusal should hold other calls at once.
func TextShowsWork(resp *http.Response, r io.Reader) bool {
	start, err := open(r, first(resp.Header, "Content-Encoding"))
	if err != nil {
		return !errors.Is(err, io.EOF) && !errors.Is(err, errors.ErrUnsupported) // a page in Brotli stays a page
	}
	text, err := io.ReadAll(start)
	return tellsOfWork(string(text)) || err != nil && !pageStart.Match(text)
}

// OnlyAnError reports whether a whole body, under these headers, is nothing but an
// account of an error.
func OnlyAnError(h http.Header, r io.Reader) bool {
	return !Read(&http.Response{StatusCode: http.StatusTooManyRequests, Header: h}, r, false).Begun
}

// Unread returns the verdict on resp when its body is not worth waiting for. head
// is from [OfHeader].
func Unread(resp *http.Response, head Verdict) Verdict {
	head.Begun = head.Begun || hasBody(resp) && !isPage(resp)
	return head
}

// OfHeader returns the verdict on resp by its status and headers alone.
func OfHeader(resp *http.Response) Verdict {
	f := findings{status: resp.StatusCode}
	f.readHeader(resp.Header, "")
	f.Begun = f.unproven()
	return f.Verdict
}

// findings is what has been gathered from a response so far.
type findings struct {
	Verdict
	status  int
	graphQL bool
	prose   []string // the errors' own messages
	quotas  []string // the names of the quotas that were exceeded

	proven   bool // a code came under the status that its family gives it
	doubtful bool // it may be about a part of the request; too weak to outweigh a 429
}

func (f *findings) note(k Kind) { f.Kind = max(f.Kind, k) }

// look notes the sign, if any, that code is in one of these places, and reports
// whether there was one.
func (f *findings) look(in place, code, message string) bool {
	s, ok := signOf(in, code, message)
	if ok {
		f.note(s.kind)
		f.proven = f.proven || s.proves(f.status)
		f.doubtful = f.doubtful || s.late
		f.Secondary = f.Secondary || s.secondary
	}
	return ok
}

// noteWait keeps the longest wait.
func (f *findings) noteWait(seconds float64) {
	if seconds > 0 {
		f.Wait = max(f.Wait, duration(seconds))
	}
}

// duration cuts an absurd time short of overflowing.
func duration(seconds float64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(seconds, century) * float64(time.Second))
}

// unproven reports whether a code was found that leaves open whether work was done.
func (f *findings) unproven() bool {
	return f.Kind != None && !refuses(f.status) && (!f.proven || f.doubtful)
}

// verdict weighs the findings against the headers, the status and the prose.
func (f *findings) verdict(h http.Header) Verdict {
	prose := strings.TrimSpace(strings.Join(f.prose, "\n"))
	f.readHeader(h, prose)
	f.Begun = f.Begun || f.unproven() || tellsOfWork(prose)
	if f.Kind == Throttled || f.Kind == None && f.status == http.StatusTooManyRequests {
		f.note(lasting(prose, f.quotas))
	}
	if f.status == http.StatusForbidden && len(f.prose) > 0 {
		f.Topic = topicOf(prose)
		// "Try again later" is also said of a wrong password.
		f.Begun = f.Begun || f.Kind == None && !namesLimit(prose)
	}
	return f.Verdict
}
