package docstest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/servertest"
)

// supplied are the packages that a fragment may use without importing them.
const supplied = `
	bytes context encoding/json errors flag fmt io log log/slog net/http net/http/httptest
	net/url os strconv strings sync testing testing/synctest time
	github.com/hashicorp/go-retryablehttp
	github.com/redis/go-redis/v9
	github.com/polite/polite
	github.com/polite/polite/politeconfig
	github.com/polite/polite/politefile
	github.com/polite/polite/politeotel
	github.com/polite/polite/politeredis
	github.com/polite/polite/politetest`

// free are the variables that a fragment may use without declaring them.
const free = `var (
	ctx         context.Context
	client      *http.Client
	req         *http.Request
	resp        *http.Response
	transport   *polite.Transport
	redisClient redis.UniversalClient
	t           *testing.T
)`

var (
	packageClause  = regexp.MustCompile(`(?m)^package \w+`)
	leadingImports = regexp.MustCompile(`^(\s*import\s*(\([^)]*\)|.*))*`)
	unused         = regexp.MustCompile(`^declared and not used|imported (as \w+ )?and not used$`)
)

// A checker judges snippets against the code of every module in the workspace.
type checker struct {
	fset     *token.FileSet
	importer types.Importer
	compiled []string // the workspace's Go files, by absolute path
}

func newChecker(t *testing.T) *checker {
	if _, err := os.Stat(filepath.Join(root, "politeredis")); err != nil {
		servertest.Missing(t, "a checkout, since a module's zip lacks the nested modules")
	}
	c := &checker{fset: token.NewFileSet()}
	c.compiled = goList(t, "-tags=slow", "-f", `{{range .GoFiles}}{{$.Dir}}/{{println .}}{{end}}`+
		`{{range .TestGoFiles}}{{$.Dir}}/{{println .}}{{end}}{{range .XTestGoFiles}}{{$.Dir}}/{{println .}}{{end}}`, "work")
	for i, file := range c.compiled {
		c.compiled[i] = filepath.Clean(file)
		// The test cache sees what this process looks at, but not what go list does.
		require.FileExists(t, file)
	}

	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, strings.Fields(supplied)...)...) {
		pkg, file, _ := strings.Cut(line, " ")
		exports[pkg] = file
	}
	c.importer = importer.ForCompiler(c.fset, "gc", func(pkg string) (io.ReadCloser, error) {
		if exports[pkg] == "" {
			return nil, errors.New("not among the packages supplied to snippets")
		}
		return os.Open(exports[pkg])
	})
	return c
}

// goList returns the lines that go list prints in the workspace.
func goList(t *testing.T, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	cmd.Env = append(cmd.Environ(), "GOWORK=auto")
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func (c *checker) check(s snippet) error {
	switch {
	case s.from != "":
		return c.checkExcerpt(s)
	case packageClause.MatchString(s.code):
		return c.compile(false, lineDirective(s)+s.code)
	}

	imports := leadingImports.FindString(s.code)
	head := "package p\n" + importsBeside(imports) + lineDirective(s) + imports
	body, context := s.code[len(imports):], "package p\n"+importsBeside("")+free

	// A fragment is statements unless it parses as declarations.
	if _, err := parser.ParseFile(c.fset, "", head+body, 0); err == nil {
		return c.compile(true, context, head+body)
	}
	if imports != "" {
		head += ";"
	}
	return c.compile(true, context, head+"func _() error {"+body+"\nreturn nil }")
}

// lineDirective makes errors name the line of the page.
func lineDirective(s snippet) string { return "//line " + s.at + "\n" }

// importsBeside imports every supplied package that own does not.
func importsBeside(own string) string {
	var b strings.Builder
	for pkg := range strings.FieldsSeq(supplied) {
		if !strings.Contains(own, `"`+pkg+`"`) {
			fmt.Fprintf(&b, "import %q\n", pkg)
		}
	}
	return b.String()
}

// compile type-checks a package. A fragment may leave names for the reader to use.
func (c *checker) compile(fragment bool, sources ...string) error {
	var files []*ast.File
	for _, source := range sources {
		file, err := parser.ParseFile(c.fset, "", source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	var errs []error
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if e, ok := errors.AsType[types.Error](err); !fragment || !ok || !unused.MatchString(e.Msg) {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("p", c.fset, files, nil) // Error has had every error
	return errors.Join(errs...)
}

func (c *checker) checkExcerpt(s snippet) error {
	file, err := filepath.Abs(path.Join(root, s.from))
	if err != nil {
		return err
	}
	if !slices.Contains(c.compiled, file) {
		return fmt.Errorf("%s: %s is not a compiled file", s.at, s.from)
	}
	source, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if !strings.Contains(unindent(string(source)), unindent(s.code)) {
		return fmt.Errorf("%s: not an excerpt of %s", s.at, s.from)
	}
	return nil
}

// unindent also puts a line break at each end, so that only whole lines match.
func unindent(code string) string {
	var b strings.Builder
	for line := range strings.Lines(code) {
		b.WriteString("\n" + strings.TrimSpace(line))
	}
	return b.String() + "\n"
}
