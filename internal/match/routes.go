package match

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// Routes matches requests to patterns with the syntax and precedence of
// [http.ServeMux]. It is safe for concurrent use. A nil *Routes matches nothing.
type Routes struct {
	all      http.ServeMux
	subtrees http.ServeMux // only the patterns that match everything below a path
}

// A route is a pattern as the user wrote it. As a handler of a type of our
// own, it cannot be mistaken for one of the mux's redirects.
type route string

func (route) ServeHTTP(http.ResponseWriter, *http.Request) {}

// NewRoutes compiles patterns of the form "[METHOD ]/path".
// It returns nil if there are none.
func NewRoutes(patterns []string) (*Routes, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	r := new(Routes)
	for _, written := range patterns {
		pattern, err := muxPattern(written)
		if err == nil {
			err = register(&r.all, pattern, route(written))
		}
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "...}") {
			r.subtrees.Handle(pattern, route(written))
		}
	}
	// On a miss the mux would try every other method, to word a 405. This
	// fails only if the user has a pattern for everything, which does as well.
	_ = register(&r.all, "/", "")
	return r, nil
}

// muxPattern tidies a pattern, and rejects what the mux would accept but no
// request is likely to match.
func muxPattern(written string) (string, error) {
	method, p := "", strings.TrimFunc(written, isBlank)
	if i := strings.IndexFunc(p, isBlank); i >= 0 && !strings.Contains(p[:i], "/") {
		method, p = strings.ToUpper(p[:i])+" ", strings.TrimFunc(p[i:], isBlank)
	}
	// A pasted URL may hold secrets in its query or before its host.
	shown, _, hasQuery := strings.Cut(written, "?")
	switch {
	case !strings.HasPrefix(p, "/") && strings.Contains(written, "@"):
		return "", errors.New("a route has a host and a user name; give only the method and the path")
	case !strings.HasPrefix(p, "/"):
		return "", fmt.Errorf(`route %q: the path must start with "/", with no host before it, as in "GET /users/{id}"`, shown)
	case hasQuery:
		return "", fmt.Errorf("route %q: a query cannot be matched; give only the method and the path", shown)
	case strings.ContainsFunc(p, isBlank):
		return "", fmt.Errorf("route %q: the path holds a space; put the method first, and write a real space as %%20", shown)
	case p != cleanPath(p):
		return "", fmt.Errorf(`route %q: the path holds "//", "." or ".."; write %q`, shown, cleanPath(p))
	case strings.Contains(p, "/:") || strings.Contains(p, "*"):
		return "", fmt.Errorf(`route %q: write a wildcard as "{id}" and a subtree with a final "/"; a real ":" is %%3A and a real "*" is %%2A`, shown)
	}
	return method + p, nil
}

// register turns the mux's panic into an error, less its source locations.
func register(mux *http.ServeMux, pattern string, r route) (err error) {
	defer func() {
		if v := recover(); v != nil {
			cause := regexp.MustCompile(` \(registered at .*?:\d+\)`).ReplaceAllString(fmt.Sprint(v), "")
			err = fmt.Errorf("route %q: %s", r, strings.ReplaceAll(cause, "\n", " "))
		}
	}()
	mux.Handle(pattern, r)
	return nil
}

// Find returns the pattern that matches req, as it was written, or "".
// A path with "//", "." or ".." is matched in its clean form.
func (r *Routes) Find(req *http.Request) string {
	if r == nil {
		return ""
	}
	method := cmp.Or(strings.ToUpper(req.Method), http.MethodGet)
	if method == req.Method && method != http.MethodConnect {
		if found, ok := lookup(&r.all, req); ok {
			return found
		}
	}
	p := cleanPath(req.URL.EscapedPath())
	if found, ok := lookup(&r.all, probe(method, p)); ok {
		return found
	}
	// The mux would redirect /a/b to a pattern for /a/b/. That pattern does not
	// match, and it hides the one that does: the closest subtree around /a/.
	parent, _ := path.Split(p)
	found, _ := lookup(&r.subtrees, probe(method, parent))
	return found
}

func lookup(mux *http.ServeMux, req *http.Request) (pattern string, ok bool) {
	h, _ := mux.Handler(req)
	found, ok := h.(route)
	return string(found), ok
}

func probe(method, escapedPath string) *http.Request {
	plain, _ := url.PathUnescape(escapedPath) // valid, since it comes from EscapedPath
	return &http.Request{Method: method, URL: &url.URL{Path: plain, RawPath: escapedPath}}
}

// cleanPath is path.Clean for a rooted path whose final slash matters.
func cleanPath(p string) string {
	clean := path.Clean("/" + p)
	if clean != "/" && strings.HasSuffix(p, "/") {
		clean += "/"
	}
	return clean
}
