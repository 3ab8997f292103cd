package graphql

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vektah/gqlparser/v2/parser"
)

func post(target, contentType string) *http.Request {
	req := httptest.NewRequest(http.MethodPost, target, nil)
	req.Header.Set("Content-Type", contentType)
	return req
}

var documents = []struct {
	text, operation string
	query           bool
}{
	{`{viewer{id}}`, "", true},
	{`query{viewer{id}}`, "", true},
	{"\ufeff query Q($n: Int = -1.5e+3 @a(b: 1), $l: [ID!]!) @live { a: b(c: {d: [$n]}) @skip(if: true) { e, f } }", "Q", true},
	{`fragment F on User {id} query {viewer{...F ... on Bot {name} ... @include(if: true) {url}}}`, "", true},
	{`query mutation {mutation {mutation}}`, "", true},
	{"# mutation {pay}\n{a} # the end", "", true},
	{`{search(text: "\") } mutation { pay(é: \"")}`, "", true},
	{`{search(text: """ " \""" ) } mutation { pay """)}`, "", true},
	{`query A {a} mutation B {pay}`, "A", true},
	{`"Gets a." query A("The id." $id: ID) {...F} """F.""" fragment F on Q {a}`, "", true},

	{`mutation {pay}`, "", false},
	{`mutation query {query}`, "query", false},
	{`"query" mutation {pay}`, "", false},
	{`subscription {paid}`, "", false},
	{"# query {a}\rmutation {pay}", "", false},
	{`fragment query on Mutation {pay} mutation {...query}`, "", false},
	{`query A {a} mutation B {pay}`, "B", false},
	{`query A {a} mutation B {pay}`, "", false},
	{`mutation B {pay} query A {a}`, "", false},
	{`mutation A {pay} query A {a}`, "A", false},
	{`query A {a(b: "\\")} mutation B {pay(c: "")}`, "", false},
	{`query A {a(b: "#")} mutation B {pay}`, "", false},
	{`query A {a}`, "B", false},
	{`fragment F on User {id}`, "", false},

	{``, "", false},
	{`{}`, "", false},
	{`{a`, "", false},
	{`{a}}`, "", false},
	{`{a(b: 1}`, "", false},
	{`{a(b: "c)}`, "", false},
	{"{a(b: \"c\n\")}", "", false},
	{`{a(b: """c)}`, "", false},
	{strings.Repeat("{a", parser.MaxNestingDepth+1) + strings.Repeat("}", parser.MaxNestingDepth+1), "", false},
	{"{a(b:" + strings.Repeat("[", MaxBody), "", false},
	{"{" + strings.Repeat("a ", maxTokens) + "}", "", false},

	{`DELETE FROM users`, "", false},
	{`{job="api"}`, "", false},
	{`{"match_all": {}}`, "", false},
	{`{call transfer(1, 2)};`, "", false},
	{`{ set { _:a <name> "b" . } }`, "", false},
}

func TestDocument(t *testing.T) {
	for _, d := range documents {
		assert.Equal(t, d.query, selectsQuery(d.text, d.operation), "%.80s, running %q", d.text, d.operation)
	}
}

func TestOnlyReads(t *testing.T) {
	persisted := func(text string) string {
		return fmt.Sprintf(`"extensions":{"persistedQuery":{"version":1,"sha256Hash":"%x"}}`, sha256.Sum256([]byte(text)))
	}
	for body, want := range map[string]bool{
		`{"query":"{a}"}`: true,
		` {"operationName":null,"variables":{"query":"mutation{pay}"},"query":"{a}","extensions":null} `: true,
		`{"query":"query A{a} mutation B{pay}","operationName":"A"}`:                                     true,
		`[{"query":"{a}"},{"query":"query{b}"}]`:                                                         true,
		`{"query":"{a}",` + persisted("{a}") + `}`:                                                       true,

		`{"query":"\u006dutation{pay}"}`:                             false,
		`{"query":"query A{a} mutation B{pay}","operationName":"B"}`: false,
		`[{"query":"{a}"},{"query":"mutation{pay}"}]`:                false,
		`{"operationName":"A",` + persisted("query A{a}") + `}`:      false,
		`{"query":"{a}",` + persisted("mutation{pay}") + `}`:         false,
		`{"query":"{a}","id":"17"}`:                                  false,
		`{"query":"{a}","name":"a saved search"}`:                    false,
		`{"query":"mutation{pay}","query":"{a}"}`:                    false,
		`{"Query":"mutation{pay}","query":"{a}"}`:                    false,
		`{"query":"{a}"}{"query":"mutation{pay}"}`:                   false,
		`{"query":"{a}","operationName":1}`:                          false,
		`{"query":{"match_all":{}}}`:                                 false,
		`{"query":"{a}"`:                                             false,
		`{"query":"{a}"}` + strings.Repeat(" ", MaxBody):             false,
		`[[{"query":"{a}"}]]`:                                        false,
		`[]`:                                                         false,
		`null`:                                                       false,
		``:                                                           false,
	} {
		assert.Equal(t, want, OnlyReads(post("/api", "Application/JSON; charset=utf-8"), []byte(body)), "%.100s", body)
	}
}

func TestOnlyReadsHeedsTheRestOfTheRequest(t *testing.T) {
	query := []byte(`{"query":"query A{a} mutation B{pay}","operationName":"A"}`)
	assert.True(t, OnlyReads(post("/graphql?pretty=1", "application/json"), query))
	assert.False(t, OnlyReads(post("/graphql?pretty=1&operationName=B", "application/json"), query))
	assert.False(t, OnlyReads(post("/graphql", "text/plain"), query))
	assert.True(t, OnlyReads(post("/graphql", "application/graphql"), []byte(`{a}`)))
	assert.False(t, OnlyReads(post("/graphql", "application/graphql"), []byte(`mutation{pay}`)))
}

func TestQueryIsRunOnlyAtAnEndpoint(t *testing.T) {
	for path, want := range map[string]bool{
		"/": true, "/v2": true, "/api/query": true, "/shop/graphql/v1": true,
		"/graphql/saved-queries": false, "/v1/graphql/queries/7": false,
		"/saved-queries": false, "/api/v1/reports/7": false,
	} {
		assert.Equal(t, want, OnlyReads(post(path, "application/json"), []byte(`{"query":"{a}"}`)), path)
	}
}

func FuzzDocument(f *testing.F) {
	for _, d := range documents {
		f.Add(d.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if selectsQuery(text, "") {
			assert.False(t, selectsQuery(text+"\nmutation M {pay}", ""))
			assert.False(t, selectsQuery(text+"\nmutation M {pay}", "M"))
		}
		assert.False(t, selectsQuery("mutation "+text, ""))
	})
}

func TestAddressed(t *testing.T) {
	for call, want := range map[string]bool{
		"POST /graphql":                        true,
		"POST /admin/api/2026-10/graphql.json": true,
		"POST /GraphQL/v1":                     true,
		"GET /gql?query=%7Ba%7D":               true,
		"GET /fixtures/graphql.json":           false,
		"GET /fixtures/graphql.json?alt=media": false,
		"GET /search?query=graphql":            false,
		"POST /projects/graphql/notes":         false,
		"PUT /notes/graphql":                   false,
		"POST /notes/graphql-errors":           false,
	} {
		method, target, _ := strings.Cut(call, " ")
		assert.Equal(t, want, Addressed(httptest.NewRequest(method, target, nil)), call)
	}
	assert.True(t, Addressed(post("/v2", "application/graphql")))
}

func TestRequestIsGraphQLWhenItsDocumentParses(t *testing.T) {
	for body, want := range map[string]bool{
		`{"query":"{ me { id } }"}`:                                     true,
		`[ { "query" : "\n\t mutation Pay {pay}" } ]`:                   true,
		`{"operationName":"Me","variables":{},"query":"query Me {me}"}`: true,
		`{"variables":{},"query":"{me}"}`:                               true,
		`{"operationName":"import","file":"a.csv"}`:                     false,
		`{"query":"query for shoes"}`:                                   false,
		`{"query":"{ me { i`:                                            false,
		`{"query":{"match_all":{}}}`:                                    false,
		`{"query":"{\"match_all\":{}}"}`:                                false,
		`{"query":"SELECT 1"}`:                                          false,
		`{"text":"{\"query\":\"{me}\"}"}`:                               false,
	} {
		assert.Equal(t, want, MayBegin([]byte(body)) && Parses([]byte(body)), body)
	}
}
