package verdict

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// Statuses that net/http has no name for.
const (
	StatusEnhanceYourCalm = 420
	StatusBandwidthLimit  = 509
	StatusOverloaded      = 529
)

// OfHeader returns the kind of an error whose code is repeated in a header.
func OfHeader(resp *http.Response) Kind {
	if first(resp.Header, "X-Slack-Failure") == "ratelimited" {
		return Throttled
	}
	if resp.StatusCode < http.StatusBadRequest {
		return None
	}
	f := findings{Verdict: Verdict{Kind: awsHeaderKind(resp.Header, "")}}
	f.weighProgress(resp.StatusCode)
	return f.Kind
}

func awsHeaderKind(h http.Header, message string) (kind Kind) {
	for name := range h {
		if strings.EqualFold(name, "X-Amzn-ErrorType") || strings.EqualFold(name, "X-Amzn-Query-Error") {
			kind = max(kind, awsKind(first(h, name), message))
		}
	}
	return kind
}

// first is Header.Get for a name spelled as the map has it.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Expected reports whether resp's body is worth waiting for, because some
// family refuses with such a response. A stream's never is. isGraphQL is asked
// about the request only if that makes a difference.
func Expected(req *http.Request, resp *http.Response, isGraphQL func() bool) bool {
	if resp.Body == nil || resp.Body == http.NoBody || resp.ContentLength > MaxBody {
		return false
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		return true // Google gives it the type of the stream that was asked for
	case http.StatusBadRequest, http.StatusForbidden, http.StatusTeapot, StatusEnhanceYourCalm,
		http.StatusServiceUnavailable, StatusBandwidthLimit:
		return !isStream(resp)
	case http.StatusOK:
		return mayBeSlackError(req, resp) || isGraphQL() && !isStream(resp)
	}
	mayHaveResults := failedMidway(resp.StatusCode) || resp.StatusCode == StatusOverloaded
	return mayHaveResults && isGraphQL() && !isStream(resp)
}

var streamTypes = []string{"stream", "ndjson", "jsonl", "json-seq", "multipart/", "grpc", "connect+"}

func isStream(resp *http.Response) bool {
	mediaType := strings.ToLower(first(resp.Header, "Content-Type"))
	return slices.ContainsFunc(streamTypes, func(part string) bool { return strings.Contains(mediaType, part) })
}

// mayBeSlackError reports whether a 200 is a short answer from a method such as
// /api/chat.postMessage, where {"ok":false} takes the place of a status.
func mayBeSlackError(req *http.Request, resp *http.Response) bool {
	const longestError = 256
	dir, method := path.Split(req.URL.Path)
	if dir != "/api/" && dir != "/" || resp.ContentLength > longestError {
		return false
	}
	verb := path.Ext(method)
	isMethod := verb != "" && !strings.HasSuffix(verb, "json") && strings.Trim(verb, ".0123456789") != ""
	// Slack itself marks its failures in a header, which spares its longer answers.
	spared := resp.ContentLength < 0 && first(resp.Header, "X-Slack-Req-Id") != ""
	return isMethod && !spared && strings.HasPrefix(first(resp.Header, "Content-Type"), "application/json")
}
