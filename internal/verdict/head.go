package verdict

import (
	"net/http"
	"path"
	"regexp"
	"strings"
)

// Statuses that net/http has no name for.
const (
	statusPartialSuccess  = 294 // GraphQL over HTTP's, for data beside errors
	StatusEnhanceYourCalm = 420
	statusBandwidthLimit  = 509
	StatusOverloaded      = 529
)

// refuses reports whether a status says by itself that no work was done.
func refuses(status int) bool {
	return status == http.StatusTooManyRequests || status == StatusOverloaded || status == http.StatusTooEarly
}

// mayRefuse reports whether a status can say so with no code in the body.
func mayRefuse(status int) bool {
	switch status {
	case http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusTeapot, StatusEnhanceYourCalm:
		return true
	}
	return refuses(status)
}

// readHeader looks for codes in headers. message is the body's, if it was read.
func (f *findings) readHeader(h http.Header, message string) {
	for name := range h {
		for _, known := range headerPlaces {
			if (known.in == slackFailure || f.status >= http.StatusBadRequest) && strings.EqualFold(name, known.name) {
				f.look(known.in, first(h, name), message)
			}
		}
	}
}

// first is Header.Get for a name spelled as the map has it.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Expected reports whether resp's body is worth waiting for, because some
// family refuses with such a response. head is from [OfHeader]. isGraphQL is asked
// about the request only if that makes a difference.
func Expected(req *http.Request, resp *http.Response, head Verdict, isGraphQL func() bool) bool {
	switch {
	case !hasBody(resp):
		return false
	case refuses(resp.StatusCode):
		return true // Google gives it the type of the stream that was asked for
	case resp.ContentLength > MaxBody:
		return false
	}
	telling := head.Kind != None || mayCarryCode(req, resp, isGraphQL)
	return telling && !streamType.MatchString(mediaType(resp))
}

// mayCarryCode reports whether some family puts a limit's code under resp's status.
func mayCarryCode(req *http.Request, resp *http.Response, isGraphQL func() bool) bool {
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusTeapot, StatusEnhanceYourCalm,
		http.StatusServiceUnavailable, statusBandwidthLimit:
		return true
	case http.StatusRequestEntityTooLarge:
		return first(resp.Header, "Retry-After") != ""
	case http.StatusOK:
		return mayBeSlackError(req, resp) || isGraphQL()
	case statusPartialSuccess, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return isGraphQL()
	}
	return false
}

var streamType = regexp.MustCompile(`stream|ndjson|jsonl|json-seq|multipart/|grpc|connect\+`)

func hasBody(resp *http.Response) bool { return resp.Body != nil && resp.Body != http.NoBody }

func mediaType(resp *http.Response) string {
	return strings.ToLower(first(resp.Header, "Content-Type"))
}

// isPage reports whether a body is declared to be for people to read.
func isPage(resp *http.Response) bool { return strings.Contains(mediaType(resp), "html") }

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
	return isMethod && !spared && strings.HasPrefix(mediaType(resp), "application/json")
}
