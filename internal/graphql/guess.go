package graphql

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
)

// Addressed reports whether req's address or type shows it to be GraphQL.
func Addressed(req *http.Request) bool {
	switch req.Method {
	case http.MethodPost:
		return endsInName(req.URL.Path) || strings.HasPrefix(req.Header.Get("Content-Type"), "application/graphql")
	case http.MethodGet, "":
		// Without an operation, it may be a stored file of that name.
		return req.URL.RawQuery != "" && hasName(req.URL.Path) && namesOperation(req.URL.RawQuery)
	}
	return false
}

func isName(segment string) bool {
	segment = strings.TrimSuffix(segment, ".json")
	return strings.EqualFold(segment, "graphql") || segment == "gql"
}

func isVersion(segment string) bool {
	return len(segment) > 1 && segment[0] == 'v' && '0' <= segment[1] && segment[1] <= '9'
}

func hasName(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if isName(segment) {
			return true
		}
	}
	return false
}

// endsInName reports whether path ends in GraphQL's name, and perhaps a version.
// Further up, that may be the name of a user or a project.
func endsInName(path string) (named bool) {
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && !isVersion(segment) {
			named = isName(segment)
		}
	}
	return named
}

// mayExecute reports whether path is one where a query is run. Any that names a
// collection, even below the endpoint, may be where queries are saved.
func mayExecute(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && segment != "api" && segment != "query" && !isVersion(segment) {
			return endsInName(path)
		}
	}
	return true
}

// StartLength is how much of a body MayBegin needs.
const StartLength = 512

var opening = regexp.MustCompile(`^[\s\[]*\{\s*"(query|operationName|variables|extensions)"\s*:`)

// MayBegin reports whether a JSON body that starts so is worth reading to its
// end, to see whether it [Parses].
func MayBegin(start []byte) bool { return opening.Match(start) }

// Parses reports whether a JSON body is a request, or a batch of them, whose
// document is well-formed GraphQL.
func Parses(body []byte) bool {
	type request struct{ Query string }
	batch := make([]request, 1)
	if json.Unmarshal(body, &batch[0]) != nil && json.Unmarshal(body, &batch) != nil {
		return false
	}
	return len(batch) > 0 && len(operations(batch[0].Query)) > 0
}
