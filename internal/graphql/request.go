// Package graphql tells whether a request is GraphQL, and whether it only reads.
package graphql

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"mime"
	"net/http"
	"strings"
)

// MaxBody is the longest request that is examined.
const MaxBody = 256 << 10

// OnlyReads reports whether req, whose whole body is given, surely runs nothing
// but GraphQL queries. Whatever two servers might read differently is in doubt,
// and so is a persisted query whose text is not sent.
func OnlyReads(req *http.Request, body []byte) bool {
	if len(body) > MaxBody || namesOperation(req.URL.RawQuery) || !mayExecute(req.URL.Path) {
		return false
	}
	switch mediaType, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); mediaType {
	case "application/graphql":
		return selectsQuery(string(body), "")
	case "application/json", "application/graphql+json":
		return allQueries(body)
	}
	return false
}

// namesOperation reports whether a URL's parameters say what to run. Some
// servers prefer them to the body.
func namesOperation(rawQuery string) bool {
	for pair := range strings.SplitSeq(rawQuery, "&") {
		switch name, _, _ := strings.Cut(pair, "="); name {
		case "query", "operationName", "extensions", "id", "documentId", "doc_id", "queryId":
			return true
		}
	}
	return false
}

// allQueries is OnlyReads for one request in JSON, or a batch of them.
func allQueries(body []byte) bool {
	var batch []json.RawMessage
	if json.Unmarshal(body, &batch) != nil {
		return json.Valid(body) && isQuery(body)
	}
	for _, request := range batch {
		if !isQuery(request) {
			return false
		}
	}
	return len(batch) > 0
}

// isQuery takes the members one by one, since json.Unmarshal would hide one that
// comes twice or in another letter case. One that GraphQL does not define may be
// a stored operation's id, or show that "query" is just a field of some record.
func isQuery(request []byte) bool {
	dec := json.NewDecoder(bytes.NewReader(request))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return false
	}
	var document, operation string
	var extra extensions
	seen := map[json.Token]bool{}
	for dec.More() {
		name, err := dec.Token()
		if err != nil || seen[name] {
			return false
		}
		seen[name] = true
		switch name {
		case "query":
			err = dec.Decode(&document)
		case "operationName":
			err = dec.Decode(&operation)
		case "variables":
			err = dec.Decode(new(json.RawMessage))
		case "extensions":
			err = dec.Decode(&extra)
		default:
			return false
		}
		if err != nil {
			return false
		}
	}
	return extra.agreeWith(document) && selectsQuery(document, operation)
}

type extensions struct {
	PersistedQuery *struct{ SHA256Hash string }
}

// agreeWith reports whether the persisted query, if one is named, is document.
func (e extensions) agreeWith(document string) bool {
	if e.PersistedQuery == nil {
		return true
	}
	sum := sha256.Sum256([]byte(document))
	return strings.EqualFold(e.PersistedQuery.SHA256Hash, hex.EncodeToString(sum[:]))
}
