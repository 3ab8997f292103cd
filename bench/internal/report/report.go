// Package report puts measured tables into docs/ and the README.
package report

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/cpuid/v2"
	"github.com/stretchr/testify/require"
)

// Docs is the docs directory as seen from a package directly under bench.
const Docs = "../../docs/"

// A Table is a header row followed by the other rows.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// String returns t in Markdown.
func (t Table) String() string {
	var b strings.Builder
	for i, row := range t {
		b.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return b.String()
}

// Publish logs text with a line that names the hardware. If update is set, they
// also replace the named section of the page, unless the test has failed.
func Publish(t *testing.T, update bool, section, text string) {
	t.Helper()
	text += fmt.Sprintf("\nMeasured on %s, %d cores, %s/%s, %s.\n",
		cpuid.CPU.BrandName, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version())
	t.Log("\n" + text)
	write(t, update, Docs+"benchmarks.md", section, "\n\n"+text+"\n")
}

// Headline is Publish for the README, where text may be a table or a few words
// within a line, and the hardware is left to the page that it links to.
func Headline(t *testing.T, update bool, section, text string) {
	t.Helper()
	if strings.Contains(text, "\n") {
		text = "\n\n" + text + "\n"
	}
	t.Log(text)
	write(t, update, Docs+"../README.md", section, text)
}

func write(t *testing.T, update bool, path, section, text string) {
	t.Helper()
	if !update || t.Failed() {
		return
	}
	old, err := os.ReadFile(path)
	require.NoError(t, err)
	page, err := replace(string(old), section, text)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(page), 0o644))
}

func replace(page, section, text string) (string, error) {
	begin, end := "<!-- begin "+section+" -->", "<!-- end "+section+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("the page has no %s followed by %s", begin, end)
	}
	return before + begin + text + end + after, nil
}

// Percent formats a share with the given number of decimals.
func Percent(share float64, decimals int) string {
	return fmt.Sprintf("%.*f%%", decimals, 100*share)
}

// Met is the cell that says whether a target was met.
func Met(ok bool) string {
	if ok {
		return "yes"
	}
	return "**no**"
}
