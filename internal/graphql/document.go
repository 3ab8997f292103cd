package graphql

import "strings"

// maxDepth bounds the nesting of selections, and so the parser's stack.
const maxDepth = 128

// selectsQuery reports whether document is well formed, and the operation that
// a server would run for this name, which may be empty, is a query.
func selectsQuery(document, name string) bool {
	p := parser{rest: document}
	p.advance()
	matches, isQuery := 0, false
	for p.token != "" {
		kind, defined := p.definition()
		if kind != "fragment" && (name == "" || name == defined) {
			matches++
			isQuery = kind == "query"
		}
	}
	return !p.failed && matches == 1 && isQuery
}

// A parser follows the grammar of selections closely, to tell GraphQL from other
// query languages that use braces. Of arguments it only finds the end.
type parser struct {
	token  string // empty at the end, and after a failure
	rest   string
	failed bool
}

func (p *parser) fail() { *p = parser{failed: true} }

// definition reads an operation or a fragment.
func (p *parser) definition() (kind, name string) {
	switch kind = p.token; kind {
	case "{":
		kind = "query"
	case "query", "mutation", "subscription":
		p.advance()
		if p.atName() {
			name = p.name()
		}
		p.arguments()
	case "fragment":
		p.advance()
		p.name()
		p.expect("on")
		p.name()
	default:
		p.fail()
	}
	p.directives()
	p.selections(1)
	return kind, name
}

func (p *parser) selections(depth int) {
	p.expect("{")
	if depth > maxDepth || p.token == "}" {
		p.fail()
	}
	for p.token != "}" && !p.failed {
		p.selection(depth)
	}
	p.expect("}")
}

func (p *parser) selection(depth int) {
	if p.accept("...") {
		if p.accept("on") || p.atName() {
			p.name()
		}
	} else {
		p.name()
		if p.accept(":") {
			p.name()
		}
		p.arguments()
	}
	p.directives()
	if p.token == "{" {
		p.selections(depth + 1)
	}
}

func (p *parser) directives() {
	for p.accept("@") {
		p.name()
		p.arguments()
	}
}

// arguments skips a list in parentheses, if there is one.
func (p *parser) arguments() {
	if !p.accept("(") {
		return
	}
	for open := 1; open > 0 && !p.failed; p.advance() {
		switch p.token {
		case "(":
			open++
		case ")":
			open--
		case "":
			p.fail()
		}
	}
}

func (p *parser) atName() bool { return p.token != "" && startsName(p.token[0]) }

func (p *parser) name() string {
	if !p.atName() {
		p.fail()
	}
	name := p.token
	p.advance()
	return name
}

func (p *parser) accept(token string) bool {
	if p.token != token {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail()
	}
}

func (p *parser) advance() {
	text := skipIgnored(p.rest)
	n := tokenLength(text)
	if n < 0 {
		p.fail()
		return
	}
	p.token, p.rest = text[:n], text[n:]
}

// skipIgnored drops leading white space, commas and comments.
func skipIgnored(text string) string {
	for {
		text = strings.TrimLeft(text, " \t\r\n,\ufeff")
		if !strings.HasPrefix(text, "#") {
			return text
		}
		end := strings.IndexAny(text, "\r\n")
		if end < 0 {
			return ""
		}
		text = text[end:]
	}
}

// tokenLength measures the token that text begins with. It is negative if that
// is no token. A number comes out in pieces, which is enough to skip it.
func tokenLength(text string) int {
	switch {
	case text == "":
		return 0
	case strings.HasPrefix(text, `"""`):
		return blockStringLength(text)
	case text[0] == '"':
		return stringLength(text)
	case strings.HasPrefix(text, "..."):
		return len("...")
	case strings.IndexByte("!$():=@[]{}+-.", text[0]) >= 0:
		return 1
	case !continuesName(text[0]):
		return -1
	}
	n := 1
	for n < len(text) && continuesName(text[n]) {
		n++
	}
	return n
}

func stringLength(text string) int {
	for i := 1; i < len(text) && text[i] != '\n' && text[i] != '\r'; i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return -1
}

func blockStringLength(text string) int {
	const quotes = `"""`
	for i := len(quotes); i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], `\`+quotes):
			i += len(quotes)
		case strings.HasPrefix(text[i:], quotes):
			return i + len(quotes)
		}
	}
	return -1
}

func startsName(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

func continuesName(c byte) bool { return startsName(c) || '0' <= c && c <= '9' }
