package docstest

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func manual(t *testing.T) []page {
	names, err := fs.Glob(os.DirFS(root), "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	var pages []page
	for _, name := range append(names, "README.md", "CHANGELOG.md", "politefile/FORMAT.md", "politeredis/FORMAT.md") {
		if p, err := readPage(name); assert.NoError(t, err) {
			pages = append(pages, p)
		}
	}
	return pages
}

func TestManual(t *testing.T) {
	c := newChecker(t)
	for _, p := range manual(t) {
		t.Run(p.name, func(t *testing.T) {
			for _, err := range faults(c, p) {
				t.Error(err)
			}
		})
	}
}

func faults(c *checker, p page) []error {
	var errs []error
	for _, s := range p.snippets {
		if err := c.check(s); err != nil {
			errs = append(errs, err)
		}
	}
	for _, link := range p.links {
		if err := p.follow(link); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func TestFaultsAreFound(t *testing.T) {
	block := func(code string) string { return "```go\n" + code + "\n```\n" }
	const from = "<!-- from: internal/docstest/docs_test.go -->\n"
	c := newChecker(t)
	for _, tt := range []struct{ name, text, want string }{
		{"statements", block("n := 1\n_, err := client.Do(req)\nreturn err"), ""},
		{"declarations", block("func f() polite.Rate { return polite.PerSecond(1) }"), ""},
		{"own imports", block("import \"time\"\n\nd := time.Second"), ""},
		{"unknown name", "\n" + block("n := 1\npolite.PerFortnight(n)"), "docs/x.md:4: undefined: polite.PerFortnight"},
		{"wrong type", block(`func f() { polite.PerSecond("1") }`), "docs/x.md:2: cannot use"},
		{"bad syntax", block("polite.Config{...}"), "docs/x.md:2: expected operand"},
		{"program", block("package main\nfunc main() {}"), ""},
		{"program without its import", block("package main\nfunc main() { fmt.Println() }"), "undefined: fmt"},
		{"program with an unused name", block("package main\nfunc main() { n := 1 }"), "not used"},
		{"excerpt", from + block("var errs []error\n  for _, s := range p.snippets {"), ""},
		{"excerpt with a gap", from + block("var errs []error\nreturn errs"), "not an excerpt"},
		{"excerpt of half a line", from + block("var errs"), "not an excerpt"},
		{"excerpt of no code", "<!-- from: LICENSE -->\n" + block("MIT License"), "not a compiled file"},
		{"links", "# It's `here`\n# It's here\n[a](#its-here-1) [b](../LICENSE) [c](https://example.com) `f[T](x)`", ""},
		{"no file", "![a](gone.svg)", "gone.svg"},
		{"no page", "[a]: gone.md", "gone.md"},
		{"no heading", "[a](#gone)", "names no heading"},
		{"no heading there", "# Gone\n[a](development.md#gone)", "names no heading"},
		{"outside", "[a](../..)", "leaves the repository"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			p, err := parsePage("docs/x.md", tt.text)
			require.NoError(t, err)
			require.NotZero(t, len(p.snippets)+len(p.links))
			errs := faults(c, p)
			if tt.want == "" {
				assert.Empty(t, errs)
			} else if assert.Len(t, errs, 1) {
				assert.ErrorContains(t, errs[0], tt.want)
			}
		})
	}
}
