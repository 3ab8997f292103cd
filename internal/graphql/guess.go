package graphql

import (
	"net/http"
	"regexp"
	"strings"
)

// Addressed reports whether req's address or type shows it to be GraphQL.
func Addressed(req *http.Request) bool {
	switch req.Method {
	case http.MethodPost:
		return isEndpoint(req.URL.Path) || strings.HasPrefix(req.Header.Get("Content-Type"), "application/graphql")
	case http.MethodGet, "":
		// Without an operation, it may be a stored file of that name.
		return req.URL.RawQuery != "" && isEndpoint(req.URL.Path) && namesOperation(req.URL.RawQuery)
	}
	return false
}

func isEndpoint(path string) bool {
	for segment := range strings.SplitSeq(strings.TrimSuffix(path, ".json"), "/") {
		if strings.EqualFold(segment, "graphql") || segment == "gql" {
			return true
		}
	}
	return false
}

// StartLength is how much of a body Begins needs.
const StartLength = 512

var opening = regexp.MustCompile(`^[\s\[]*\{\s*(` +
	`"operationName"\s*:|` +
	`"query"\s*:\s*"(\s|\\[nrt])*(#|\{(\s|\\[nrt])*[\w#.]|(query|mutation|fragment)\b))`)

// Begins reports whether a JSON body starts as a GraphQL request does.
func Begins(start []byte) bool { return opening.Match(start) }
