// Package docstest checks that the manual's snippets compile and its links resolve.
//
// It belongs to the root module because go test reruns a cached test only for
// changes to files under the test's own module.
package docstest

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const root = "../.."

var (
	fenceLine   = regexp.MustCompile("^\\s*(```+|~~~+)\\s*(\\w*)")
	fromLine    = regexp.MustCompile(`^\s*<!-- from: (\S+) -->\s*$`)
	headingLine = regexp.MustCompile(`^#+ +(.*\S)`)
	codeSpan    = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`(?:\]\(|^\[[^\]^]+\]: +|(?:src|href)=")([^\s)"]+)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// A page is a Markdown file.
type page struct {
	name     string // from the root, with slashes
	snippets []snippet
	links    []string
	anchors  []string
}

// A snippet is a fenced block of Go.
type snippet struct {
	at   string // the page and the first line of code, as in README.md:12
	from string // the file that it claims to be an excerpt of, if any
	code string
}

func readPage(name string) (page, error) {
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		return page{}, err
	}
	return parsePage(name, string(text))
}

func parsePage(name, text string) (page, error) {
	p := page{name: name}
	lines := strings.Split(text, "\n")
	from := ""
	for i := 0; i < len(lines); i++ {
		line := lines[i]
		if fence := fenceLine.FindStringSubmatch(line); fence != nil {
			rest := lines[i+1:]
			n := slices.IndexFunc(rest, func(s string) bool { return strings.TrimSpace(s) == fence[1] })
			if n < 0 {
				return page{}, fmt.Errorf("%s:%d: the block is not closed", name, i+1)
			}
			if language := strings.ToLower(fence[2]); language == "go" || language == "golang" {
				p.snippets = append(p.snippets, snippet{fmt.Sprintf("%s:%d", name, i+2), from, strings.Join(rest[:n], "\n")})
			}
			i, from = i+n+1, ""
		} else if m := fromLine.FindStringSubmatch(line); m != nil {
			from = m[1]
		} else if strings.TrimSpace(line) != "" {
			from = ""
			p.addProse(line)
		}
	}
	return p, nil
}

func (p *page) addProse(line string) {
	for _, m := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
		p.links = append(p.links, m[1])
	}
	if m := headingLine.FindStringSubmatch(line); m != nil {
		// As GitHub makes them, which numbers a heading that repeats.
		slug := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-")
		anchor := slug
		for n := 1; slices.Contains(p.anchors, anchor); n++ {
			anchor = fmt.Sprintf("%s-%d", slug, n)
		}
		p.anchors = append(p.anchors, anchor)
	}
}

// follow returns an error if link is relative and leads to no file or heading.
func (p *page) follow(link string) error {
	u, err := url.Parse(link)
	if err != nil || u.IsAbs() {
		return err
	}
	target := *p
	if u.Path != "" {
		name := filepath.Join(filepath.Dir(p.name), u.Path)
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%s: %s leaves the repository", p.name, link)
		}
		if filepath.Ext(name) == ".md" {
			target, err = readPage(name)
		} else {
			_, err = os.Stat(filepath.Join(root, name))
			u.Fragment = ""
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	if u.Fragment != "" && !slices.Contains(target.anchors, u.Fragment) {
		return fmt.Errorf("%s: %s names no heading", p.name, link)
	}
	return nil
}
