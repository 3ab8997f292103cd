// Package idem tells when an idempotency key that the caller never asked for is
// what stands between a call and its answer: because the server replays what it
// first said under the key, or will not take the key at all.
//
// The root package's rekey.go acts on that, for a key that is not relied on:
//
//   - If the server replays a refusal and marks it, as with Idempotent-Replayed,
//     repeats a redirect, or says that the key belongs to the earlier attempt, the
//     call is sent again at once with a new key.
//   - If it gives the same refusal twice running, or three times for overload, each
//     further attempt takes a new key.
//   - If it answers 400 or 422 with nothing but an error that rejects the key, the
//     call is sent again at once with none, and the route gets none for an hour.
//
// An attempt that is repeated at once counts against neither MaxAttempts nor
// WithoutRetry.
package idem

import (
	"bytes"
	"compress/gzip"
	"hash/crc32"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/polite/polite/internal/verdict"
)

// MaxBody is the longest body that can be a complaint about a key.
const MaxBody = 8 << 10

// A Print stands for an answer. A replay has the print of the original, which
// leaves out the headers that are set afresh on the way out. It is never zero.
type Print struct {
	status int
	hint   string // where or when to come back
	body   uint32
}

// OfRedirect returns the print of a redirect, which needs no body.
func OfRedirect(resp *http.Response) Print {
	return Print{status: resp.StatusCode, hint: resp.Header.Get("Location")}
}

// A Complaint is what an answer holds against the request's key.
type Complaint int8

// The values of Complaint.
const (
	NoComplaint Complaint = iota
	Mentioned             // it is about the key, but does not say that no work was done
	Reused                // the key belongs to another request
	Unwanted              // the key, or its form, is not accepted here
)

// An Answer is what a response says about the key of its request.
type Answer struct {
	Print     Print
	Replayed  bool // the server says so
	Complaint Complaint
}

var (
	replayMark = regexp.MustCompile(`(?i)idempoten.*(replay|cache)`)
	denial     = regexp.MustCompile(`(?i)^\s*(false|0|no|miss|\?0)?\s*$`)

	// These tell of a request that has run or is running, or that needs a key.
	hasRun = regexp.MustCompile(`duplicate|progress|(still|already|currently|being|been|is|was) process|outstanding|concurrent|already (exists|completed|executed)|required|missing`)

	ofAnother = regexp.MustCompile(`different|mismatch`)
	reused    = regexp.MustCompile(`the same|already (been )?used|re-?use`)
	unwanted  = regexp.MustCompile(`\bnot\b|n't|cannot|invalid|unsupported|unexpected|unknown|unrecogni[sz]ed|malformed|forbid|disallow|illegal|reject|must|only|` +
		`should|expected|too (long|short)`)

	// ofAnItem finds an error that belongs to one item of several, of which others may have run.
	ofAnItem = regexp.MustCompile(`\b(row|line|index|item|record)"?\s*[:#]?\s*"?\d`)
)

// ReadsBody reports whether resp's body can tell [Read] anything.
func ReadsBody(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusConflict, http.StatusUnprocessableEntity, http.StatusTooManyRequests:
		return true
	}
	return false
}

// Read returns what resp says about the key that was sent in the named header.
// start is the start of its body, up to MaxBody and one byte more, or nil.
func Read(resp *http.Response, start []byte, header, key string) Answer {
	if resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect {
		return Answer{Print: OfRedirect(resp), Replayed: Replayed(resp.Header)}
	}
	a := Answer{
		Print:    Print{resp.StatusCode, resp.Header.Get("Retry-After"), crc32.ChecksumIEEE(start)},
		Replayed: Replayed(resp.Header),
	}
	if ReadsBody(resp) && resp.StatusCode != http.StatusTooManyRequests {
		a.Complaint = complaint(resp, start, header, key)
	}
	return a
}

// Replayed reports whether a response with the header h is marked as a replay.
func Replayed(h http.Header) bool {
	for name, values := range h {
		if replayMark.MatchString(name) && len(values) > 0 && !denial.MatchString(values[0]) {
			return true
		}
	}
	return false
}

// decoded undoes the compression that net/http leaves to a caller who asked for it.
func decoded(h http.Header, body []byte) []byte {
	if !strings.EqualFold(h.Get("Content-Encoding"), "gzip") {
		return body
	}
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil
	}
	body, _ = io.ReadAll(io.LimitReader(r, MaxBody+1)) // a part does not parse
	return body
}

func complaint(resp *http.Response, start []byte, header, key string) Complaint {
	body := decoded(resp.Header, start)
	text := strings.ToLower(string(body))
	if key != "" {
		// An error about something else may echo the key.
		echo := regexp.MustCompile(`"[^"]*"\s*:\s*\[?\s*"` + regexp.QuoteMeta(key) + `"`)
		text = echo.ReplaceAllString(text, "")
	}
	switch {
	case !strings.Contains(text, "idempoten") && !strings.Contains(text, strings.ToLower(header)):
		return NoComplaint
	case len(body) > MaxBody, !verdict.OnlyAnError(resp.Header, bytes.NewReader(start)), hasRun.MatchString(text), ofAnItem.MatchString(text):
		return Mentioned
	case ofAnother.MatchString(text):
		return Reused
	case resp.StatusCode == http.StatusConflict: // the IETF draft's status for a key whose request is still running
		return Mentioned
	case reused.MatchString(text):
		return Reused
	case unwanted.MatchString(text):
		return Unwanted
	}
	return Mentioned
}
