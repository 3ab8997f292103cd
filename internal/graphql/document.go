package graphql

import (
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// maxTokens bounds the memory that parsing takes. The parser bounds nesting itself.
const maxTokens = 50_000

// operations returns those of a document, or none if it is malformed.
func operations(document string) ast.OperationList {
	parsed, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: document}, maxTokens)
	if err != nil {
		return nil
	}
	return parsed.Operations
}

// selectsQuery reports whether document is well formed, and the operation that
// a server would run for this name, which may be empty, is a query.
func selectsQuery(document, name string) bool {
	matches, isQuery := 0, false
	for _, op := range operations(document) {
		if name == "" || name == op.Name {
			matches++
			isQuery = op.Operation == ast.Query
		}
	}
	return matches == 1 && isQuery
}
